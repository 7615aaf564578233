"""Shows K-FAC and ReDo the inputs and outputs of dense and convolutional layers, in any network."""

import contextlib
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from dopa_ext.compute import shortcuts
from dopa_ext.compute.backend import keras, tf
from dopa_ext.networks.layers import Bias, Conv, Dense, Named, NoisyDense, parts_of

# A subclass with a `call` of its own may compute anything.
_PLAIN_CALLS = {cls.call for cls in (keras.layers.Dense, keras.layers.Conv2D, Dense, Conv, Bias)}
_NAME_BY_KERAS = re.compile(r"(dense|conv2d)(_\d+)?")


class Call(NamedTuple):
    layer: keras.Layer
    inputs: tf.Tensor  # A tensor that only this call reads.
    preactivations: tf.Tensor
    outputs: tf.Tensor


def is_plain(layer: keras.Layer) -> bool:
    """Whether it is an activation of `inputs @ kernel + bias`, with units on the last axis."""
    ordinary = getattr(layer, "groups", 1) == 1 and not getattr(layer, "lora_enabled", False)
    channels_last = getattr(layer, "data_format", "channels_last") == "channels_last"
    return type(layer).call in _PLAIN_CALLS and ordinary and channels_last


def affine_layers(networks: Any) -> list[keras.Layer]:
    """The plain layers, and the noisy ones."""
    layers = parts_of(networks, keras.Layer)
    return [layer for layer in layers if is_plain(layer) or isinstance(layer, NoisyDense)]


def layer_names(layers: Sequence[keras.Layer]) -> dict[keras.Layer, str]:
    """A name for each layer, distinct and the same in every process, as Keras's own are not."""
    names: dict[keras.Layer, str] = {}
    for i, layer in enumerate(layers):
        numbered = not isinstance(layer, Named) and _NAME_BY_KERAS.fullmatch(layer.name)
        name = f"layer_{i}" if numbered else layer.name
        names[layer] = f"{name}_{i}" if name in names.values() else name
    return names


@contextlib.contextmanager
def recording(layers: Sequence[keras.Layer]) -> Iterator[list[Call]]:
    """Lists these layers' calls in the block. Open it inside the traced function."""
    calls: list[Call] = []
    with contextlib.ExitStack() as stack:
        stack.enter_context(shortcuts.allowed(False))
        for layer in layers:
            stack.enter_context(_replaced(layer, "call", _recorder(layer, calls)))
        yield calls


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
def _replaced(layer: keras.Layer, name: str, value: Any) -> Iterator[None]:
    attributes = vars(layer)  # Past Keras's tracking of attributes.
    before = {name: attributes[name]} if name in attributes else {}
    attributes[name] = value
    try:
        yield
    finally:
        del attributes[name]
        attributes.update(before)
