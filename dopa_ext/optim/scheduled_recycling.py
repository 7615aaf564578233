"""ReDo's variant that recycles a falling share of each layer, whatever the scores' size."""

import math
from typing import Literal

import gin
import numpy as np

from dopa_ext.compute.backend import tf
from dopa_ext.core.hyperparameters import Count, Proportion
from dopa_ext.core.seeding import random_stream
from dopa_ext.networks.wiring import Link
from dopa_ext.optim.recycling import HiddenLayer, UnitRecycler


@gin.configurable
class NeuronRecyclerScheduled(UnitRecycler):
    """Recycles the lowest-scoring units of each layer (Sokar et al., 2023, section 5.5)."""

    reset_end_step: Count = 2_500_000  # The update at which the share has fallen to 0.
    # The share of a layer that is recycled at the start. It falls to 0 along a cosine.
    recycle_rate: Proportion = 0.3
    # 'cbp' is the utility of Dohare et al. (2021). 'redo_inverted' takes the most active units.
    score_type: Literal["redo", "random", "redo_inverted", "cbp"] = "redo"

    def due(self, updates: int) -> bool:
        self._share = self.recycle_rate * math.cos(math.pi * updates / (2 * self.reset_end_step))
        return super().due(updates)

    def score(self, layer: HiddenLayer) -> tf.Tensor:
        if self.score_type != "cbp":
            return super().score(layer)
        centred = layer.activations - tf.reduce_mean(layer.activations, axis=0)
        return tf.reduce_mean(tf.abs(centred), axis=0) * layer.outgoing / (layer.incoming + 1e-9)

    def _pick(self, link: Link, scores: np.ndarray, seed: int) -> np.ndarray:
        if self.score_type == "random":
            scores = random_stream(seed, link.name).random(len(scores))
        elif self.score_type == "redo_inverted":
            scores = -scores
        count = max(1, round(self._share * len(scores))) if self._share > 0 else 0
        # Dead units tie. A stable order takes the first of them, and no more than the count.
        return np.isin(np.arange(len(scores)), np.argsort(scores, kind="stable")[:count])
