"""A replay sampler that favours recent transitions: each is the newest of a few uniform draws."""

import gin
import numpy as np

import dopa_ext


@gin.configurable
class RecentSampler(dopa_ext.Sampler):
    candidates: int = 2  # Each sample is the newest of this many draws, so 1 is uniform replay.

    def draw(self, rng, count, step):
        positions, _ = super().draw(rng, self.candidates * count, step)
        return positions.reshape(self.candidates, count).max(axis=0), np.ones(count)
