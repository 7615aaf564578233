"""Obando-Ceron et al. (2024), "Mixtures of experts unlock parameter scaling for deep RL"."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import gin

from dopa_ext.compute.backend import keras, tf
from dopa_ext.core.errors import ConfigError
from dopa_ext.core.limits import Ensemble
from dopa_ext.networks.architectures import Architecture, ImageArchitecture, NatureCNN, SideBySide
from dopa_ext.networks.builder import Builder
from dopa_ext.networks.layers import Composite, Named


class Expert(Composite):
    """Maps tokens [rows, width] through dense layers, and linearly back to that shape."""

    def __init__(self, builder: Builder, name: str, torso: Architecture, width: int) -> None:
        super().__init__()
        self.hidden = [
            builder.dense(f"{name}_dense_{i}", size, torso.activation)
            for i, size in enumerate(torso.hidden_sizes)
        ]
        self.back = builder.without_noise().dense(f"{name}_back", width, None)

    def call(self, tokens: tf.Tensor, noisy: bool = False) -> tf.Tensor:
        for layer in self.hidden:
            tokens = layer(tokens, noisy=noisy)
        return self.back(tokens)


class Mixture(Named):
    """Sends an image's positions, as tokens, to its experts' slots, and gathers the results."""

    def __init__(
        self, experts: Callable[[int], Sequence[Any]], selected: int | None, **keywords: Any
    ) -> None:
        self._initializer = keywords.pop("initializer")
        super().__init__(**keywords)
        self._make_experts, self._selected = experts, selected

    def build(self, input_shape: tuple[int, ...]) -> None:
        tokens, width = math.prod(input_shape[1:-1]), input_shape[-1]
        self.experts = list(self._make_experts(width))
        count = len(self.experts)
        # Each expert has this many.
        self._slots = math.ceil(tokens * (self._selected or 1) / count)
        shape = (width, count) if self._selected else (width, count, self._slots)
        self.router = self.add_weight(shape, self._initializer, name="router")

    def call(self, images: tf.Tensor, noisy: bool = False) -> tf.Tensor:
        """Mixes images [batch, height, width, channels], and gives the same shape."""
        width, count = images.shape[-1], len(self.experts)
        tokens = tf.reshape(images, [-1, math.prod(images.shape[1:-1]), width])
        logits = tokens @ tf.reshape(self.router, [width, -1])
        dispatch, combine = self._top_k(logits) if self._selected else self._soft(logits)
        slots = tf.split(tf.matmul(dispatch, tokens, transpose_a=True), count, axis=1)
        results = [
            tf.reshape(expert(tf.reshape(own, [-1, width]), noisy=noisy), [-1, self._slots, width])
            for expert, own in zip(self.experts, slots, strict=True)
        ]
        return tf.reshape(combine @ tf.concat(results, axis=1), [-1, *images.shape[1:]])

    def _soft(self, logits: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Gives the dispatch and combine weights of Puigcerver et al. (2024), eqs. 1 and 2.

        The logits and both results are [batch, tokens, slots of all experts].
        """
        return tf.nn.softmax(logits, axis=1), tf.nn.softmax(logits, axis=2)

    def _top_k(self, logits: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Routes each token to its top k experts (Shazeer et al., 2017).

        An expert serves its first tokens, and the tokens beyond its slots give zero.
        """
        probabilities = tf.nn.softmax(logits)  # [batch, tokens, experts]
        best = tf.math.top_k(probabilities, self._selected).indices
        chosen = tf.reduce_sum(tf.one_hot(best, len(self.experts), dtype=tf.int32), axis=2)
        slot = tf.cumsum(chosen, axis=1) * chosen - 1  # -1 is in no slot.
        dispatch = tf.one_hot(slot, self._slots, dtype=logits.dtype)
        shape = [-1, logits.shape[1], len(self.experts) * self._slots]
        return tf.reshape(dispatch, shape), tf.reshape(dispatch * probabilities[..., None], shape)


@gin.configurable
class SoftMoE(Architecture):
    """Replaces a torso's dense layers by a mixture of experts, each of which has those layers."""

    torso: Callable[[], Any] = NatureCNN  # The torso, which is @NatureCNN, @SmallCNN or @ImpalaCNN.
    num_experts: Ensemble = 8  # How many experts share the torso's positions.
    # Routes each position to this many experts. None is the soft mixture, where every expert gets a
    # share.
    num_selected_experts: Ensemble | None = None

    def encoder(self, builder: Builder, prefix: str) -> keras.Layer:
        torso = self.torso()
        if not isinstance(torso, ImageArchitecture):
            raise ConfigError("SoftMoE.torso takes @NatureCNN, @SmallCNN or @ImpalaCNN.")
        if (self.num_selected_experts or 1) > self.num_experts:
            raise ConfigError(
                f"SoftMoE cannot select {self.num_selected_experts} of {self.num_experts} experts. "
                "Lower num_selected_experts."
            )
        builder = torso.styled(builder)
        if not (branches := torso.branches(builder, prefix)):
            raise ConfigError("SoftMoE needs an image, whose positions are its tokens. Use @MLP.")
        for part, layers in branches.items():
            layers.append(self._mixture(builder, f"{prefix}{part}_mixture", torso))
        return SideBySide(branches)

    def _mixture(self, builder: Builder, name: str, torso: Architecture) -> Mixture:
        def experts(width: int) -> list[Expert]:
            names = (f"{name}_expert_{i}" for i in range(self.num_experts))
            return [Expert(builder, each, torso, width) for each in names]

        settings = {"name": name, "dtype": builder.hidden_dtype, "initializer": builder.lecun(name)}
        return Mixture(experts, self.num_selected_experts, **settings)
