"""Stops a run whose returns plainly do not fit the support of its categorical distribution."""

import numpy as np

from dopa_ext.compute.backend import tf
from dopa_ext.core.errors import RunError
from dopa_ext.networks.weights import Variables
from dopa_ext.replay.buffer import Batch

PERIOD = 100  # The support is checked once in this many updates.
# The value that clipping may take, as a share of the larger bound. A support that just holds the
# returns loses up to a quarter for a while, until the first, flat distributions have been trained.
_MOST_LOST = 1 / 3
_LONGEST_HORIZON = 100  # Without a discount, a few batches may hold no episode's end at all.
_PUBLISHED_BOUND = 10


class SupportCheck(Variables):
    """Estimates how much of a state's value is lost because the targets are clipped.

    If each backup loses c on average, and keeps the share d of the next value, then a value lacks
    c / (1 - d).
    """

    def __init__(self, vmin: float, vmax: float) -> None:
        self._vmin, self._vmax = vmin, vmax
        # This holds the sums of c, of 1 - d, and of 1.
        self._sums = tf.Variable(tf.zeros(3), trainable=False)
        super().__init__({"sums": self._sums})

    def add(self, batch: Batch, atoms: tf.Tensor, probabilities: tf.Tensor) -> None:
        """Takes the targets before their projection. Both tensors are [batch, atoms]."""
        beyond = tf.abs(atoms - tf.clip_by_value(atoms, self._vmin, self._vmax))
        lost = tf.reduce_sum(probabilities * beyond, axis=1)
        terms = tf.stack([lost, 1 - batch.discount, tf.ones_like(lost)])
        self._sums.assign_add(tf.reduce_sum(batch.weight * terms, axis=1))

    def check(self, agent_name: str, rewards: np.ndarray) -> None:
        """Judges the batches since the last check. `rewards` are those in the replay."""
        lost, ended, count = self._sums.numpy()
        self._sums.assign(tf.zeros(3))
        backups = max(ended, count / _LONGEST_HORIZON)
        fits = lost <= _MOST_LOST * max(abs(self._vmin), abs(self._vmax)) * backups
        if not (fits or self._is_as_published(rewards)):
            raise RunError(
                f"The returns do not fit between {agent_name}.vmin = {self._vmin:g} and vmax = "
                f"{self._vmax:g}: clipping them costs a value at least {lost / backups:,.3g}, so "
                "good and better actions look alike. Start a new run whose vmin and vmax hold the "
                "discounted returns, or use the agent quantile, which needs no bounds."
            )

    def _is_as_published(self, rewards: np.ndarray) -> bool:
        """Says whether the rewards lie in [-1, 1], and the support reaches 10 on their side.

        The published Atari and CartPole agents clip the returns of such rewards at 10.
        """
        low, high = rewards.min(), rewards.max()
        holds_gains = high <= 0 or (high <= 1 and self._vmax >= _PUBLISHED_BOUND)
        holds_costs = low >= 0 or (low >= -1 and self._vmin <= -_PUBLISHED_BOUND)
        return holds_gains and holds_costs and self._vmin <= 0 <= self._vmax
