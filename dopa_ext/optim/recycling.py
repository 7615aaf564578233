"""Dormant neurons, and ways to bring them back (Sokar et al., 2023).

Every period here counts updates.
"""

from collections.abc import Sequence
from typing import Any

import gin
import numpy as np

from dopa_ext.compute.backend import tf
from dopa_ext.core.errors import ConfigError
from dopa_ext.core.hyperparameters import Count, Hyperparameters, Natural, NonNegative
from dopa_ext.core.seeding import derive_seed
from dopa_ext.networks.layers import Affine, Call, Link
from dopa_ext.optim.learner import Learner

Scores = dict[str, np.ndarray]  # By layer name, one for each unit.


def dormancy_scores(calls: Sequence[Call], links: Sequence[Link]) -> dict[str, tf.Tensor]:
    """Eq. 1: each hidden unit's mean absolute output, over its layer's mean. [units] a layer."""
    scores = {}
    for layer in (link.producer for link in links):
        outputs = [tf.reshape(c.outputs, [-1, layer.units]) for c in calls if c.layer is layer]
        activity = tf.reduce_mean(tf.abs(tf.cast(tf.concat(outputs, 0), tf.float32)), axis=0)
        scores[layer.name] = activity / (tf.reduce_mean(activity) + 1e-9)
    return scores


@gin.configurable
class DormancyMonitor(Hyperparameters):
    """Measures beside every recycler. As the `recycler` itself, it only measures."""

    threshold: NonNegative = 0.025
    period: Count = 1000
    batch_size: Count = 64

    def fractions(self, scores: Scores) -> dict[str, float]:
        dormant = {name: score <= self.threshold for name, score in scores.items()}
        layers = {f"dormant_fraction/{name}": float(x.mean()) for name, x in dormant.items()}
        return {"dormant_fraction": float(np.concatenate(list(dormant.values())).mean()), **layers}


class Recycler(Hyperparameters):
    reset_period: Count = 1000
    reset_start_step: Natural = 0
    reset_end_step: Count | None = None

    def due(self, updates: int) -> bool:
        before_end = self.reset_end_step is None or updates < self.reset_end_step
        return updates % self.reset_period == 0 and updates >= self.reset_start_step and before_end

    def check(self, links: Sequence[Link]) -> None:
        """Refuses a network that these settings do not fit."""

    def recycle(
        self, links: Sequence[Link], scores: Scores, learners: Sequence[Learner], seed: int
    ) -> int:
        """Changes the network, and returns how many units it drew anew."""
        raise NotImplementedError


@gin.configurable
class NeuronRecycler(Recycler):
    """ReDo (algorithm 1): dormant units get new incoming weights, and no outgoing ones."""

    dead_neurons_threshold: NonNegative = 0.1

    def recycle(
        self, links: Sequence[Link], scores: Scores, learners: Sequence[Learner], seed: int
    ) -> int:
        masks = [scores[link.producer.name] <= self.dead_neurons_threshold for link in links]
        found = [(link, mask) for link, mask in zip(links, masks, strict=True) if mask.any()]
        for link, dormant in found:
            _redraw(link.producer, dormant, learners, seed)
        # Only now: a weight between two dormant units must end at zero.
        for link, dormant in found:
            for reader in link.readers:
                rows = np.zeros((reader.kernel_shape[-2], 1), bool)
                feeding = np.tile(dormant, link.repeats)
                rows[link.offset : link.offset + len(feeding), 0] = feeding
                for weight in reader.weights:
                    if len(weight.shape) > 1:
                        _overwrite(weight.value, rows, 0.0, learners)
        return sum(int(mask.sum()) for mask in masks)


@gin.configurable
class LayerReset(Recycler):
    """The paper's baseline (Nikishin et al., 2022): draws the last layers anew, whole."""

    reset_start_layer_idx: int = -1  # Among the hidden layers; the outputs always follow.

    def check(self, links: Sequence[Link]) -> None:
        if not -len(links) <= self.reset_start_layer_idx <= len(links):
            raise ConfigError(
                f"LayerReset.reset_start_layer_idx = {self.reset_start_layer_idx} is not allowed: "
                f"give a number from {-len(links)} to {len(links)} for this network."
            )

    def recycle(
        self, links: Sequence[Link], scores: Scores, learners: Sequence[Learner], seed: int
    ) -> int:
        hidden = [link.producer for link in links]
        outputs = {r.name: r for link in links for r in link.readers if r not in hidden}
        layers = [*hidden[self.reset_start_layer_idx :], *outputs.values()]
        for layer in layers:
            _redraw(layer, np.ones(layer.units, bool), learners, seed)
        return sum(layer.units for layer in layers)


def _redraw(layer: Affine, units: np.ndarray, learners: Sequence[Learner], seed: int) -> None:
    for name, values in layer.draw_weights(derive_seed(seed, layer.name)).items():
        _overwrite(getattr(layer, name).value, units, values, learners)


def _overwrite(
    variable: tf.Variable, where: np.ndarray, values: Any, learners: Sequence[Learner]
) -> None:
    variable.assign(tf.where(where, values, variable))
    for learner in learners:
        learner.forget(variable, where)
