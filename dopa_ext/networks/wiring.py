"""Finds, in the traced graph of any network, where each hidden unit's output goes.

It follows only operations that it knows to keep units apart. So a layer's readers are either
all found, or the layer is named as one that cannot be recycled.
"""

import collections
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dopa_ext.compute.backend import keras, tf
from dopa_ext.compute.interception import Call
from dopa_ext.networks.affine import layer_names

_ACTIVATIONS = {"Relu", "Relu6", "LeakyRelu", "Elu", "Selu", "Tanh", "Sigmoid", "Softplus"}
_SUMS, _PRODUCTS = {"Add", "AddV2", "AddN", "BiasAdd", "Sub"}, {"Mul", "RealDiv"}
_ELEMENTWISE = {*_ACTIVATIONS, *_SUMS, *_PRODUCTS, "Identity", "IdentityN", "StopGradient", "Cast"}
_ELEMENTWISE |= {"Neg", "Abs", "Square", "Pow", "Erf", "Erfc", "Exp", "Maximum", "Minimum"}
_NONLINEAR = {*_ACTIVATIONS, "Erf", "Erfc", "Exp", "Maximum"}
_SPATIAL = {"MaxPool", "AvgPool", "Pad"}
_RESHAPES, _REDUCTIONS = {"Reshape", "Squeeze", "ExpandDims"}, {"Mean", "Max", "Sum"}
_SHAPE_ONLY = {"Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike"}

NORMS = keras.layers.BatchNormalization | keras.layers.LayerNormalization

Units = np.ndarray  # For each entry of a tensor's last axis, this has the entry's unit, or -1.


class Link(NamedTuple):
    """Holds a hidden layer, and the layers that take its units as inputs."""

    name: str
    layer: keras.Layer
    readers: list[tuple[keras.Layer, Units]]
    norms: list[
        tuple[keras.Layer, Units]
    ]  # Keras's batch and layer norms on the way to the readers.
    obstacle: str | None  # This says why the readers are not all known.


class Wiring(NamedTuple):
    links: list[Link]  # These are in the order of their calls.
    outputs: dict[str, keras.Layer]
    last: list[str]  # The hidden layers that no other hidden layer reads.
    networks: Sequence[keras.Layer]


class _Obstacle(Exception):
    """Says why a layer's units cannot be followed."""


class Graph:
    """Holds one recorded forward pass, from `inputs` to `outputs`, in the graph being traced."""

    def __init__(self, calls: Sequence[Call], inputs: Any, outputs: Any) -> None:
        graph = tf.nest.flatten(inputs)[0].graph
        self._operations = graph.get_operations()  # Each follows the ones that it reads.
        self._outputs = {tensor.ref() for tensor in tf.nest.flatten(outputs)}
        self._norms = [c for c in calls if isinstance(c.layer, NORMS)]
        self._layer_norms = {c.inputs.op: c for c in self._norms if _is_layer_norm(c)}
        affine = [c for c in calls if not isinstance(c.layer, NORMS)]
        self._calls = [call for call in affine if call.outputs.graph is graph]
        self._call_counts = collections.Counter(call.layer for call in affine)
        self.names = layer_names(list(dict.fromkeys(call.layer for call in self._calls)))
        # This says what each tensor is computed from: the nearest layers before it, and the inputs.
        self._sources: dict[Any, set[Any]] = collections.defaultdict(set)
        starts = {tensor.op: {"inputs"} for tensor in tf.nest.flatten(inputs)}
        starts |= {call.outputs.op: {call.layer} for call in self._calls}
        for op in self._operations:
            before = () if op.type in _SHAPE_ONLY else (self._sources[x.op] for x in op.inputs)
            self._sources[op] = starts.get(op) or set().union(*before)
        read = set().union(*(self._sources[call.inputs.op] for call in self._calls))
        self._roles = {
            layer: getattr(layer, "role", "hidden" if layer in read else "output")
            for layer in self.names
        }

    def wiring(self, networks: Sequence[keras.Layer]) -> Wiring:
        hidden = [layer for layer, role in self._roles.items() if role == "hidden"]
        last = dict.fromkeys(hidden)
        for call in (call for call in self._calls if call.layer in hidden):
            last = {x: None for x in last if x not in self._sources[call.inputs.op]}
            last[call.layer] = None
        return Wiring(
            [self._link(layer) for layer in hidden],
            {self.names[layer]: layer for layer, role in self._roles.items() if role == "output"},
            [self.names[layer] for layer in last],
            networks,
        )

    def activations(self) -> dict[str, list[tf.Tensor]]:
        """Gives each call's outputs after the nonlinearity, which may be a layer of its own."""
        found = collections.defaultdict(list)
        for call in (call for call in self._calls if self._roles[call.layer] == "hidden"):
            linear = call.layer.activation is keras.activations.linear
            found[self.names[call.layer]].append(self._activated(call) if linear else call.outputs)
        return found

    def _activated(self, call: Call) -> tf.Tensor:
        """Gives the first tensor past a nonlinearity through which all the layer's output passes.

        That tensor is the end of a swish or a PReLU, and not one of their parts.
        """
        entries, width = {other.inputs.op for other in self._calls}, call.outputs.shape[-1]
        unvisited, nonlinear = self._readers_of(call.outputs.op), set()
        for op in self._operations:
            if op not in unvisited:
                continue
            unvisited.remove(op)
            if op.type in _NONLINEAR or any(x.op in nonlinear for x in op.inputs):
                nonlinear.add(op)
            fits = op in nonlinear and op.outputs and op.outputs[0].shape[-1:] == [width]
            if fits and (not unvisited or op in entries):
                return op.outputs[0]
            if op in entries:
                break
            norm = self._layer_norms.get(op)  # A layer norm's own operations are no activation.
            unvisited |= self._readers_of(norm.outputs.op if norm else op)
        return call.outputs

    def _readers_of(self, op: tf.Operation) -> set[tf.Operation]:
        readers = (reader for tensor in op.outputs for reader in tensor.consumers())
        return {x for x in readers if x in self._sources and x.type not in _SHAPE_ONLY}

    def _link(self, layer: keras.Layer) -> Link:
        held: dict[Any, Any] = {
            call.outputs.ref(): np.arange(call.outputs.shape[-1])
            for call in self._calls
            if call.layer is layer
        }
        entries = {call.inputs.op: call.layer for call in self._calls}
        readers: list[tuple[keras.Layer, Any]] = []
        try:
            for op in self._operations:
                given = [held.get(tensor.ref()) for tensor in op.inputs]
                if op.type in _SHAPE_ONLY or all(units is None for units in given):
                    continue
                if op in self._layer_norms:  # Only the mean and the deviation mix its units.
                    held[self._layer_norms[op].outputs.ref()] = given[0]
                elif op not in entries:
                    held.update(self._through(op, given))
                elif self._call_counts[entries[op]] > 1:
                    raise _Obstacle("a layer that reads it is called more than once")
                else:
                    readers.append((entries[op], given[0]))
            if held.keys() & self._outputs:
                raise _Obstacle("it reaches the network's output directly")
            if not all(w.trainable for x in (layer, *dict(readers)) for w in x.weights):
                raise _Obstacle("it or a layer that reads it is frozen")
        except _Obstacle as obstacle:
            return Link(self.names[layer], layer, [], [], str(obstacle))
        norms = [(c.layer, held[c.outputs.ref()]) for c in self._norms if c.outputs.ref() in held]
        return Link(self.names[layer], layer, readers, norms, None)

    def _through(self, op: tf.Operation, given: list[Any]) -> dict[Any, Units]:
        """Gives the units that the operation's results hold."""
        if op.type == "IdentityN":
            pairs = zip(op.outputs, given, strict=True)
            return {result.ref(): units for result, units in pairs if units is not None}
        units = next(each for each in given if each is not None)
        others = [x for x, each in zip(op.inputs, given, strict=True) if each is None]
        if op.type in _SUMS and any(self._sources[x.op] for x in others):
            raise _Obstacle("it is on a residual path")
        result = op.outputs[0] if op.outputs else None
        width = result.shape[-1] if result is not None and result.shape.rank else None
        if op.type == "ConcatV2" and width and _takes_last_axis(op, op.inputs[-1]):
            pieces = zip(op.inputs[:-1], given, strict=False)
            filled = [np.full(x.shape[-1], -1) if each is None else each for x, each in pieces]
            return {op.outputs[0].ref(): np.concatenate(filled)}
        if op.type in _RESHAPES and width and width % len(units) == 0:
            # Flattening an image repeats its channels, once for each position.
            return {op.outputs[0].ref(): np.tile(units, width // len(units))}
        agree = all(each is None or np.array_equal(each, units) for each in given)
        if width == len(units) and agree and _keeps_last_axis(op):
            return {op.outputs[0].ref(): units}
        raise _Obstacle(f"the operation {op.type} may mix its units")


def _is_layer_norm(call: Call) -> bool:
    """Says whether the call is of a layer norm whose weights have an entry for each unit."""
    if not isinstance(call.layer, keras.layers.LayerNormalization):
        return False
    return np.ravel(call.layer.axis)[-1] in (-1, call.inputs.shape.rank - 1)


def _keeps_last_axis(op: tf.Operation) -> bool:
    if op.type in _REDUCTIONS:
        return not _takes_last_axis(op, op.inputs[1])
    if op.type == "StridedSlice":
        forwards = np.all(tf.get_static_value(op.inputs[3]) == 1)
        return bool(forwards) and not op.get_attr("shrink_axis_mask")
    return op.type in _ELEMENTWISE or op.type in _SPATIAL


def _takes_last_axis(op: tf.Operation, axes: tf.Tensor) -> bool:
    values, rank = tf.get_static_value(axes), op.inputs[0].shape.rank
    if values is None:
        raise _Obstacle(f"the axis of the operation {op.type} is not constant")
    return bool(np.any(values % rank == rank - 1))
