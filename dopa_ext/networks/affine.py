"""Finds and names, in any network, the dense and convolutional layers of K-FAC and ReDo."""

import re
from collections.abc import Sequence
from typing import Any

from dopa_ext.compute.backend import keras
from dopa_ext.networks.layers import Bias, Conv, Dense, Named, NoisyDense, parts_of

# A subclass with a `call` of its own may compute anything.
_PLAIN_CALLS = {cls.call for cls in (keras.layers.Dense, keras.layers.Conv2D, Dense, Conv, Bias)}
_NAME_BY_KERAS = re.compile(r"(dense|conv2d)(_\d+)?")


def is_plain(layer: keras.Layer) -> bool:
    """Says whether the layer activates `inputs @ kernel + bias`, with units on the last axis."""
    ordinary = getattr(layer, "groups", 1) == 1 and not getattr(layer, "lora_enabled", False)
    channels_last = getattr(layer, "data_format", "channels_last") == "channels_last"
    return type(layer).call in _PLAIN_CALLS and ordinary and channels_last


def affine_layers(networks: Any) -> list[keras.Layer]:
    """Gives the networks' plain dense and convolutional layers, and the noisy ones."""
    layers = parts_of(networks, keras.Layer)
    return [layer for layer in layers if is_plain(layer) or isinstance(layer, NoisyDense)]


def layer_names(layers: Sequence[keras.Layer]) -> dict[keras.Layer, str]:
    """Gives each layer a distinct name that, unlike Keras's own, is the same in every process."""
    names: dict[keras.Layer, str] = {}
    for i, layer in enumerate(layers):
        numbered = not isinstance(layer, Named) and _NAME_BY_KERAS.fullmatch(layer.name)
        name = f"layer_{i}" if numbered else layer.name
        names[layer] = f"{name}_{i}" if name in names.values() else name
    return names
