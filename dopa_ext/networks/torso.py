"""From an observation's parts to one vector of features."""

import itertools
import math
from typing import Any

from dopa_ext.compute.backend import keras, tf
from dopa_ext.core.errors import ConfigError
from dopa_ext.core.specs import LEGAL
from dopa_ext.networks.architectures import MLP, Architecture, Convolutional
from dopa_ext.networks.builder import Builder, own_layer_input
from dopa_ext.networks.layers import Affine, Composite, Conv, Link

Observation = dict[str, tf.Tensor]
_DEFAULT_HEAD_SIZE = 128


class Torso(Composite):
    """Convolutions on each picture, then dense layers over all parts side by side.

    With `leave_last`, the last dense layer is left for the caller to make, `head_size` wide.
    `side_input` is the width of a vector that joins the parts before the dense layers.
    """

    def __init__(
        self, builder: Builder, prefix: str = "", leave_last: bool = False, side_input: int = 0
    ) -> None:
        super().__init__()
        self._builder = builder
        design = builder.design(prefix)
        self.own_layer = design if isinstance(design, keras.Layer) else None
        architecture = design if self.own_layer is None else Architecture()
        self.activation = architecture.activation
        self._bounds = design.input_bounds(builder.inputs) if isinstance(design, MLP) else None
        self.branches: dict[str, list[Conv]] = {}
        self._flattened: list[Link] = []
        self.width = 0
        if self.own_layer is None:
            for name in [name for name in builder.inputs if name != LEGAL]:
                self._add_branch(name, architecture, prefix)
        else:
            self.width = math.prod(self._encode(builder.example())[0].shape)
        sizes = list(architecture.hidden_sizes)
        self.head_size = sizes[-1] if sizes else _DEFAULT_HEAD_SIZE
        if leave_last and (len(sizes) > 1 or self._flattened):
            sizes = sizes[:-1]
        if side_input and not sizes:  # Else the side input could never interact with the parts.
            sizes = [_DEFAULT_HEAD_SIZE]
        self.hidden = [
            builder.dense(f"{prefix}dense_{i}", size, self.activation)
            for i, size in enumerate(sizes)
        ]
        self.width = sizes[-1] if sizes else self.width

    def call(self, observation: Observation, side_input: tf.Tensor | None = None) -> tf.Tensor:
        features = self._encode(observation)
        if side_input is not None:
            features = tf.concat([features, side_input], axis=1)
        for layer in self.hidden:
            features = layer(features)
        return features

    def links(self, readers: list[Affine]) -> list[Link]:
        """Every hidden layer's link, given the layers that read this torso's features."""
        if self.own_layer is not None:
            raise ConfigError(
                f"A recycler cannot tell how the layers of {type(self.own_layer).__name__} feed "
                "each other. Use @MLP, @SmallCNN or @NatureCNN, or set recycler = None."
            )
        links = []
        for branch in self.branches.values():
            links += [Link(layer, [reader]) for layer, reader in itertools.pairwise(branch)]
        chain = [*([layer] for layer in self.hidden), readers]
        links += [link._replace(readers=chain[0]) for link in self._flattened]
        return links + [Link(layer, chain[i + 1]) for i, layer in enumerate(self.hidden)]

    def _add_branch(self, name: str, architecture: Any, prefix: str) -> None:
        shape, branch = self._builder.inputs[name].shape, []
        if len(shape) == 3 and isinstance(architecture, Convolutional):
            label = prefix if name == "picture_0" else f"{prefix}{name}_"
            padding = architecture.padding
            for i, (filters, size, stride) in enumerate(architecture.convolutions):
                lost = size - 1 if padding == "valid" else 0
                if min(shape[:2]) <= lost:
                    raise ConfigError(
                        f"A {self._builder.inputs[name].shape} picture is too small for "
                        f"{type(architecture).__name__}. Use @SmallCNN, or padding = 'same'."
                    )
                shape = (*(math.ceil((side - lost) / stride) for side in shape[:2]), filters)
                geometry = {"size": size, "stride": stride, "padding": padding}
                branch.append(
                    self._builder.conv(f"{label}conv_{i}", filters, self.activation, **geometry)
                )
        if branch:
            self._flattened.append(Link(branch[-1], [], self.width, shape[0] * shape[1]))
        self.branches[name] = branch
        self.width += math.prod(shape)

    def _encode(self, observation: Observation) -> tf.Tensor:
        parts = self._builder.scaled(observation)
        if self.own_layer is not None:
            return _flatten(self.own_layer(own_layer_input(parts), training=False))
        if self._bounds is not None:
            low, high = self._bounds
            parts["vector"] = 2 * (parts["vector"] - low) / (high - low) - 1
        for name, branch in self.branches.items():
            for layer in branch:
                parts[name] = layer(parts[name])
        flat = [_flatten(part) for part in parts.values()]
        return flat[0] if len(flat) == 1 else tf.concat(flat, axis=1)


def _flatten(values: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.reshape(values, [-1, math.prod(values.shape[1:])]), tf.float32)
