"""Ways to give a network back its plasticity, by drawing weights anew.

Every period here counts updates.
"""

import logging
from collections.abc import Sequence
from typing import Any

import gin
import numpy as np

from dopa_ext.compute.backend import keras, tf
from dopa_ext.core.errors import ConfigError
from dopa_ext.core.hyperparameters import Count, Hyperparameters, Natural, NonNegative, Proportion
from dopa_ext.core.seeding import derive_seed
from dopa_ext.networks.layers import LayerNorm, draw_weights, kernels_of, parts_of
from dopa_ext.networks.weights import named_weights
from dopa_ext.networks.wiring import Link, Wiring
from dopa_ext.optim.learner import Learner
from dopa_ext.optim.measures import Scores, dormancy_score


class HiddenLayer:
    """A recycler scores the units of a layer from these tensors."""

    def __init__(self, link: Link, activations: tf.Tensor) -> None:
        self._link, self._activations = link, activations

    @property
    def activations(self) -> tf.Tensor:
        """Gives the outputs on a fresh batch, [rows, units], with a row for each image position."""
        return self._activations

    @property
    def incoming(self) -> tf.Tensor:
        """Gives the L1 norm of each unit's incoming weights, as [units]."""
        kernel = self._link.layer.kernel
        return tf.reduce_sum(tf.abs(tf.reshape(kernel, [-1, kernel.shape[-1]])), axis=0)

    @property
    def outgoing(self) -> tf.Tensor:
        """Gives the L1 norm of each unit's outgoing weights, over all its readers, as [units]."""
        width = self._activations.shape[-1]
        total = tf.zeros([width])
        for reader, units in self._link.readers:
            shape = [-1, len(units), reader.kernel.shape[-1]]
            rows = tf.reduce_sum(tf.abs(tf.reshape(reader.kernel, shape)), axis=[0, 2])
            total += tf.math.unsorted_segment_sum(rows, units, width)  # It leaves out -1.
        return total


class Recycler(Hyperparameters):
    reset_period: Count = 1000  # The number of updates between two recyclings.
    reset_start_step: Natural = 0  # The first update at which the recycler may run.
    reset_end_step: Count | None = None  # The update from which the recycler no longer runs.

    def due(self, updates: int) -> bool:
        """Says whether to recycle after this update."""
        before_end = self.reset_end_step is None or updates < self.reset_end_step
        return updates % self.reset_period == 0 and updates >= self.reset_start_step and before_end

    def score(self, layer: HiddenLayer) -> tf.Tensor:
        """Scores each unit of a layer as [units], where low means dormant. This runs compiled."""
        return dormancy_score(layer.activations)

    def prepare(self, wiring: Wiring) -> None:
        """Runs once the networks are built, and refuses networks that it cannot recycle."""
        raise NotImplementedError

    def recycle(
        self, wiring: Wiring, scores: Scores, learners: Sequence[Learner], seed: int
    ) -> int | None:
        """Changes the networks, and returns how many units it drew anew, if it works by units."""
        raise NotImplementedError


class UnitRecycler(Recycler):
    """Gives single units new incoming weights, and sets their outgoing weights to zero."""

    # Scales new incoming weights to the kept units' mean norm. Trained weights are larger than new
    # ones, so without this many new units start out dormant.
    weight_scaling: bool = True
    # Starts the steps of Adam or RMSProp small for new incoming weights. A full step moves them all
    # one way, which silences the unit again.
    warm_up: bool = True

    def _pick(self, link: Link, scores: np.ndarray, seed: int) -> np.ndarray:
        """Says which of one layer's units to recycle."""
        raise NotImplementedError

    def prepare(self, wiring: Wiring) -> None:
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
        if any(scores[link.name].shape != link.layer.kernel.shape[-1:] for link in links):
            raise ValueError(f"{type(self).__name__}.score must give one number for each unit.")
        chosen = [(link, self._pick(link, scores[link.name], seed)) for link in links]
        found = [(link, dormant) for link, dormant in chosen if dormant.any()]
        for link, dormant in found:
            _redraw(link, dormant, learners, seed)
            if self.weight_scaling and not dormant.all():
                _match_norms(link.layer.kernel, dormant)
            for learner in learners if self.warm_up else ():
                for weight in link.layer.trainable_weights:
                    learner.warm_up(weight.value, dormant)
        # Outgoing weights are zeroed last, since a weight between two dormant units must end at
        # zero.
        for link, dormant in found:
            for reader, units in link.readers:
                for kernel in kernels_of(reader):
                    _overwrite(kernel, (dormant[units] & (units >= 0))[:, None], 0.0, learners)
        return sum(int(dormant.sum()) for _, dormant in found)


@gin.configurable
class NeuronRecycler(UnitRecycler):
    """ReDo gives dormant units new incoming weights, and no outgoing ones (Sokar et al., 2023).

    A subclass may override `due`, `score` and `select`.
    """

    dead_neurons_threshold: NonNegative = 0.1  # A unit with this score or less is recycled.

    def select(self, scores: np.ndarray) -> np.ndarray:
        """Says which of a layer's units to recycle, from scores [units] to booleans [units]."""
        return scores <= self.dead_neurons_threshold

    def _pick(self, link: Link, scores: np.ndarray, seed: int) -> np.ndarray:
        dormant = np.asarray(self.select(scores))
        if dormant.shape != scores.shape or dormant.dtype != bool:
            raise ValueError("NeuronRecycler.select must give one boolean for each unit.")
        return dormant


@gin.configurable
class LayerReset(Recycler):
    """Reinitialises the last layers whole (Nikishin et al., 2022), as ReDo's baseline does."""

    # The index of the first hidden layer to reset. The output layers are always reset.
    reset_start_layer_idx: int = -1

    def prepare(self, wiring: Wiring) -> None:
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
        links = [link for link in links if link.layer.trainable and kernels_of(link.layer)]
        widths = [(link, link.layer.kernel.shape[-1]) for link in links]
        for link, width in widths:
            _redraw(link, np.ones(width, bool), learners, seed)
        return sum(width for _, width in widths)


@gin.configurable
class ShrinkAndPerturb(Recycler):
    """Moves all weights towards a fresh draw (Ash and Adams, 2020; D'Oro et al., 2023)."""

    shrink: Proportion = 0.8  # Multiplies the weights.
    perturb: NonNegative = 0.2  # Multiplies the fresh draw that is then added.

    def prepare(self, wiring: Wiring) -> None:
        layers = parts_of(wiring.networks, keras.Layer)
        self._drawn = [x for x in layers if hasattr(x, "kernel_initializer") and kernels_of(x)]
        # A bias or a norm's scale starts at a constant, which every draw would repeat.
        weights = named_weights(*wiring.networks).values()
        self._first = [(weight, weight.numpy()) for weight in weights if weight.trainable]

    def recycle(
        self, wiring: Wiring, scores: Scores, learners: Sequence[Learner], seed: int
    ) -> None:
        draws = (draw_weights(x, derive_seed(seed, i)) for i, x in enumerate(self._drawn))
        fresh = {id(weight): values for pairs in draws for weight, values in pairs}
        for weight, first in self._first:
            weight.assign(self.shrink * weight + self.perturb * fresh.get(id(weight), first))


def _redraw(link: Link, chosen: np.ndarray, learners: Sequence[Learner], seed: int) -> None:
    if link.layer.use_bias:
        _overwrite(link.layer.bias, chosen, 0.0, learners)
    for weight, values in draw_weights(link.layer, derive_seed(seed, link.name)):
        _overwrite(weight, chosen, values, learners)
    if isinstance(own := link.layer.activation, LayerNorm):
        _overwrite(own.scale, chosen, 1.0, learners)
        _overwrite(own.offset, chosen, 0.0, learners)
    for norm, units in link.norms:  # An old offset or average could keep a new unit silent.
        for name in ("gamma", "beta", "moving_mean", "moving_variance"):
            if (weight := getattr(norm, name, None)) is not None:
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
