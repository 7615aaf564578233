"""Watches how far a Gaussian policy strays outside its bounds."""

import logging

import numpy as np

from dopa_ext.core.specs import ActionSpec

# A warning needs one dimension's mean outside for this share of this many steps.
_SHARE, _STEPS = 0.9, 10_000


class ClippingWatch:
    """While its deviation is large, a clipped Gaussian does best with its mean outside the box.

    The greedy action then lies in a corner, even where the best action does not.
    """

    def __init__(self, actions: ActionSpec) -> None:
        self._bounded = np.setdiff1d(np.arange(actions.dimensions), actions.unbounded)
        self._outside, self._steps, self._warned = np.zeros(len(self._bounded)), 0, False

    def measure(self, actions: np.ndarray, policies: np.ndarray) -> dict[str, float]:
        """From a rollout's actions and Gaussians' parameters, each [time, environments, n]."""
        if not len(self._bounded):  # Discrete actions have no dimensions.
            return {}
        self._outside += (np.abs(policies[..., self._bounded]) > 1).sum(axis=(0, 1))
        self._steps += policies[..., 0].size
        if self._steps >= _STEPS:
            if self._outside.max() > _SHARE * self._steps and not self._warned:
                self._warned = True
                logging.warning(
                    f"The policy's mean stays outside the bounds of action dimension "
                    f"{self._bounded[self._outside.argmax()]}, so evaluation acts at a bound. "
                    "Unless the best action is there, bind a smaller initial_std, such as 0.35."
                )
            self._outside[:], self._steps = 0, 0
        return {"clipped_actions": float(np.mean(np.abs(actions[..., self._bounded]) > 1))}
