"""The one trick: while a function is traced, a method of a user's object has a stand-in.

Researchers bring any Keras layer and any subclass, and neither Keras nor Python has a hook for
the four things that we must know or decide there:

- K-FAC and ReDo need each layer's inputs and pre-activations.
- Dropout must draw from the run's seed, and not from a state of its own.
- Keras's Normalization must compute from its weights, and not from the copy that it has cached.
- A plain number that a loss reads becomes a constant, so a later change of it must be an error.

Each stand-in lasts for one `with` block. Afterwards the user's object is as it was.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from dopa_ext.compute import noise, shortcuts
from dopa_ext.compute.backend import keras, tf


class Call(NamedTuple):
    layer: keras.Layer
    inputs: tf.Tensor  # A tensor that only this call reads.
    preactivations: tf.Tensor
    outputs: tf.Tensor


@contextlib.contextmanager
def recording(layers: Sequence[keras.Layer]) -> Iterator[list[Call]]:
    """Lists these layers' calls in the block. Open it inside the traced function."""
    calls: list[Call] = []
    with contextlib.ExitStack() as stack:
        stack.enter_context(shortcuts.for_compiler(None))
        for layer in layers:
            stack.enter_context(_replaced(layer, "call", _recorder(layer, calls)))
        yield calls


@contextlib.contextmanager
def seeded_by_the_run(generators: Sequence[keras.random.SeedGenerator]) -> Iterator[None]:
    """Makes Keras's generators give the seeds of the enclosing `noise.seeded` block."""
    with contextlib.ExitStack() as stack:
        for each in generators:
            stack.enter_context(_replaced(each, "next", lambda ordered=True: noise.next_seed()))
        yield


@contextlib.contextmanager
def with_stored_statistics(layers: Sequence[keras.layers.Normalization]) -> Iterator[None]:
    """Makes these layers read their weights, which a load or a target's copy may have changed."""
    with contextlib.ExitStack() as stack:
        for layer in (layer for layer in layers if layer.weights):
            for name in ("mean", "variance"):
                stack.enter_context(_replaced(layer, name, None))
            layer.finalize_state()
        yield


@contextlib.contextmanager
def attributes_read(owner: Any) -> Iterator[dict[str, Any]]:
    """Collects the plain numbers and NumPy generators that the block reads from `owner`."""
    found: dict[str, Any] = {}
    cls: Any = type(owner)
    own, ordinary = vars(owner), cls.__getattribute__

    def read(instance: Any, name: str) -> Any:
        value = ordinary(instance, name)
        # A property is computed from other attributes, which are collected in its place.
        stored = instance is owner and (name in own or getattr(cls, name, None) is value)
        if stored and isinstance(value, int | float | np.number | np.random.Generator):
            found[name] = value
        return value

    with _replaced(cls, "__getattribute__", read):
        yield found


def _recorder(layer: keras.Layer, calls: list[Call]) -> Callable[..., tf.Tensor]:
    call, activation = layer.call, getattr(layer, "activation", None)

    def record(inputs: tf.Tensor, *arguments: Any, **keywords: Any) -> tf.Tensor:
        inputs, seen = tf.identity(inputs), []

        def activate(preactivations: tf.Tensor) -> tf.Tensor:
            seen.append(preactivations)
            return preactivations if activation is None else activation(preactivations)

        with _replaced(layer, "activation", activate):
            outputs = call(inputs, *arguments, **keywords)
        calls.append(Call(layer, inputs, seen[0] if seen else outputs, outputs))
        return outputs

    return record


@contextlib.contextmanager
def _replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    # A layer's own __setattr__ would track the stand-in as one of its parts.
    plain: Any = type if isinstance(owner, type) else object
    before = [vars(owner)[name]] if name in vars(owner) else []
    plain.__setattr__(owner, name, value)
    try:
        yield
    finally:
        if before:
            plain.__setattr__(owner, name, before[0])
        else:
            plain.__delattr__(owner, name)
