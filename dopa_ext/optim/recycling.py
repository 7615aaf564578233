"""Dormant neurons, and ways to bring them back (Sokar et al., 2023).

Every period here counts updates.
"""

import logging
from collections.abc import Iterable, Sequence
from typing import Any

import gin
import numpy as np

from dopa_ext.compute.backend import keras, tf
from dopa_ext.core.errors import ConfigError
from dopa_ext.core.hyperparameters import Count, Hyperparameters, Natural, NonNegative
from dopa_ext.core.limits import BatchSize
from dopa_ext.core.seeding import derive_seed
from dopa_ext.networks.layers import draw_weights
from dopa_ext.networks.wiring import Link, Wiring
from dopa_ext.optim.learner import Learner

Scores = dict[str, np.ndarray]  # By layer name, one for each unit.


def dormancy_scores(activations: Iterable[tuple[str, tf.Tensor]]) -> dict[str, tf.Tensor]:
    """Eq. 1: each unit's mean absolute output, over its layer's mean. [..., units] to [units]."""
    activities = {name: tf.reduce_mean(tf.abs(x), axis=0) for name, x in _rows(activations).items()}
    return {name: each / (tf.reduce_mean(each) + 1e-9) for name, each in activities.items()}


def deviations(activations: Iterable[tuple[str, tf.Tensor]]) -> dict[str, tf.Tensor]:
    """Each unit's mean absolute deviation from its mean."""
    centred = {name: x - tf.reduce_mean(x, axis=0) for name, x in _rows(activations).items()}
    return {name: tf.reduce_mean(tf.abs(x), axis=0) for name, x in centred.items()}


def _rows(activations: Iterable[tuple[str, tf.Tensor]]) -> dict[str, tf.Tensor]:
    rows: dict[str, list[tf.Tensor]] = {}
    for name, outputs in activations:
        rows.setdefault(name, []).append(tf.reshape(outputs, [-1, outputs.shape[-1]]))
    return {name: tf.cast(tf.concat(pieces, 0), tf.float32) for name, pieces in rows.items()}


@gin.configurable
class DormancyMonitor(Hyperparameters):
    """Measures beside every recycler. As the `recycler` itself, it only measures."""

    threshold: NonNegative = 0.025  # A unit with this score or less is reported as dormant.
    period: Count = 1000  # Updates between two measurements.
    batch_size: BatchSize = 64  # Transitions that score the units, for the recycler too.

    def fractions(self, scores: Scores) -> dict[str, float]:
        dormant = {name: score <= self.threshold for name, score in scores.items()}
        layers = {f"dormant_fraction/{name}": float(x.mean()) for name, x in dormant.items()}
        return {"dormant_fraction": float(np.concatenate(list(dormant.values())).mean()), **layers}


class Recycler(Hyperparameters):
    reset_period: Count = 1000  # Updates between two recyclings.
    reset_start_step: Natural = 0  # The first update at which it may recycle.
    reset_end_step: Count | None = None  # The update from which it no longer does.

    def due(self, updates: int) -> bool:
        """Whether to recycle after this update."""
        before_end = self.reset_end_step is None or updates < self.reset_end_step
        return updates % self.reset_period == 0 and updates >= self.reset_start_step and before_end

    def wants_deviations(self) -> bool:
        """In place of the dormancy scores."""
        return False

    def check(self, wiring: Wiring) -> None:
        """Refuses a network that it cannot serve, and names what it must leave out."""
        raise NotImplementedError

    def recycle(
        self, wiring: Wiring, scores: Scores, learners: Sequence[Learner], seed: int
    ) -> int:
        """Changes the network, and returns how many units it drew anew."""
        raise NotImplementedError


class UnitRecycler(Recycler):
    """Single units get new incoming weights, and no outgoing ones."""

    # Gives new incoming weights the mean norm of the kept units'. Trained weights are larger than
    # new ones, so without it many new units start out dormant.
    weight_scaling: bool = True

    def _pick(self, link: Link, scores: np.ndarray, seed: int) -> np.ndarray:
        """Which of one layer's units to recycle."""
        raise NotImplementedError

    def check(self, wiring: Wiring) -> None:
        left_out = [f"{link.name} ({link.obstacle})" for link in wiring.links if link.obstacle]
        if len(left_out) == len(wiring.links):
            raise ConfigError(
                f"{type(self).__name__} can recycle no layer of this network: "
                f"{'; '.join(left_out)}. Use @LayerReset, or @DormancyMonitor to only measure."
            )
        if left_out:
            logging.warning(f"These layers are measured, but not recycled: {'; '.join(left_out)}.")

    def recycle(
        self, wiring: Wiring, scores: Scores, learners: Sequence[Learner], seed: int
    ) -> int:
        links = [link for link in wiring.links if link.obstacle is None]
        chosen = [(link, self._pick(link, scores[link.name], seed)) for link in links]
        found = [(link, dormant) for link, dormant in chosen if dormant.any()]
        for link, dormant in found:
            _redraw(link, dormant, learners, seed)
            if self.weight_scaling and not dormant.all():
                _match_norms(link.layer.kernel, dormant)
        # Only now: a weight between two dormant units must end at zero.
        for link, dormant in found:
            for reader, units in link.readers:
                for kernel in (weight for weight in reader.weights if len(weight.shape) > 1):
                    _overwrite(kernel, (dormant[units] & (units >= 0))[:, None], 0.0, learners)
        return sum(int(dormant.sum()) for _, dormant in found)


@gin.configurable
class NeuronRecycler(UnitRecycler):
    """ReDo (algorithm 1): dormant units get new incoming weights, and no outgoing ones.

    A subclass may override `due` and `select`.
    """

    dead_neurons_threshold: NonNegative = 0.1  # A unit with this score or less is recycled.

    def select(self, scores: np.ndarray) -> np.ndarray:
        """Which of one layer's units to recycle. Their scores [units] to booleans [units]."""
        return scores <= self.dead_neurons_threshold

    def _pick(self, link: Link, scores: np.ndarray, seed: int) -> np.ndarray:
        dormant = np.asarray(self.select(scores))
        if dormant.shape != scores.shape or dormant.dtype != bool:
            raise ValueError("NeuronRecycler.select must give one boolean for each unit.")
        return dormant


@gin.configurable
class LayerReset(Recycler):
    """The paper's baseline (Nikishin et al., 2022): draws the last layers anew, whole."""

    reset_start_layer_idx: int = -1  # The first hidden layer to reset. The outputs always follow.

    def check(self, wiring: Wiring) -> None:
        if abs(self.reset_start_layer_idx) > (count := len(wiring.links)):
            raise ConfigError(
                f"LayerReset.reset_start_layer_idx = {self.reset_start_layer_idx} is not allowed: "
                f"give a number from {-count} to {count} for this network."
            )

    def recycle(
        self, wiring: Wiring, scores: Scores, learners: Sequence[Learner], seed: int
    ) -> int:
        outputs = [Link(name, layer, [], [], None) for name, layer in wiring.outputs.items()]
        links = [*wiring.links[self.reset_start_layer_idx :], *outputs]
        widths = [(link, link.layer.kernel.shape[-1]) for link in links if link.layer.trainable]
        for link, width in widths:
            _redraw(link, np.ones(width, bool), learners, seed)
        return sum(width for _, width in widths)


def _redraw(link: Link, chosen: np.ndarray, learners: Sequence[Learner], seed: int) -> None:
    for weight, values in draw_weights(link.layer, derive_seed(seed, link.name)):
        _overwrite(weight, chosen, values, learners)
    for norm, units in link.norms:  # An old offset or average could keep a new unit silent.
        for name in ("gamma", "beta", "moving_mean", "moving_variance"):
            if (weight := getattr(norm, name)) is not None:
                initial = getattr(norm, f"{name}_initializer")(weight.shape)
                _overwrite(weight, chosen[units] & (units >= 0), initial, learners)


def _match_norms(kernel: keras.Variable, new: np.ndarray) -> None:
    norms = np.linalg.norm(kernel.numpy().reshape(-1, len(new)), axis=0)
    scaled = new & (norms > 0)
    kernel.assign(kernel * np.divide(norms[~new].mean(), norms, np.ones_like(norms), where=scaled))


def _overwrite(
    weight: keras.Variable, where: np.ndarray, values: Any, learners: Sequence[Learner]
) -> None:
    weight.assign(tf.where(where, values, weight.value))
    for learner in learners:
        learner.forget(weight.value, where)
