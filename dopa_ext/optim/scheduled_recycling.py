"""ReDo's variant that recycles a falling share of each layer, whatever the scores' size."""

import math
from typing import Literal

import gin
import numpy as np

from dopa_ext.core.hyperparameters import Count, Proportion
from dopa_ext.core.seeding import random_stream
from dopa_ext.networks.wiring import Link
from dopa_ext.optim.recycling import UnitRecycler


@gin.configurable
class NeuronRecyclerScheduled(UnitRecycler):
    """Recycles each layer's lowest scores: Sokar et al. (2023), section 5.5."""

    reset_end_step: Count = 2_500_000  # The update at which the share has fallen to 0.
    recycle_rate: Proportion = 0.3  # The share of a layer at the start. It falls on a cosine.
    # 'cbp' is the utility of Dohare et al. (2021). 'redo_inverted' takes the most active units.
    score_type: Literal["redo", "random", "redo_inverted", "cbp"] = "redo"

    def due(self, updates: int) -> bool:
        self._share = self.recycle_rate * math.cos(math.pi * updates / (2 * self.reset_end_step))
        return super().due(updates)

    def wants_deviations(self) -> bool:
        return self.score_type == "cbp"

    def _pick(self, link: Link, scores: np.ndarray, seed: int) -> np.ndarray:
        if self.score_type == "random":
            scores = random_stream(seed, link.name).random(len(scores))
        elif self.score_type == "redo_inverted":
            scores = -scores
        elif self.score_type == "cbp":
            scores = scores * _outgoing_over_incoming(link)
        count = max(1, round(self._share * len(scores))) if self._share > 0 else 0
        # Dead units tie. A stable order takes the first of them, and no more than the count.
        return np.isin(np.arange(len(scores)), np.argsort(scores, kind="stable")[:count])


def _outgoing_over_incoming(link: Link) -> np.ndarray:
    """Each unit's two L1 norms."""
    kernel = np.abs(link.layer.kernel.numpy())
    incoming = kernel.reshape(-1, kernel.shape[-1]).sum(axis=0)
    outgoing = np.zeros(len(incoming))
    for reader, units in link.readers:
        rows = np.abs(reader.kernel.numpy()).sum(axis=-1).reshape(-1, len(units)).sum(axis=0)
        np.add.at(outgoing, units[units >= 0], rows[units >= 0])
    return outgoing / (incoming + 1e-9)
