"""The rule of this task keeps changing, so a network's units fall dormant within minutes."""

from typing import Any

import gin
import gymnasium as gym
import numpy as np

from dopa_ext.core.hyperparameters import Count
from dopa_ext.envs.outcomes import LIFE_LOST

_FEATURES, _ACTIONS = 16, 4


@gin.configurable
def create_drifting_environment(
    steps_per_rule: Count = 4000,  # The rule is drawn anew after this many steps.
) -> gym.Env:
    """Makes a task whose rule keeps changing, to test whether a network can still learn.
    It shows 16 uniform numbers x, and pays 1 for the action argmax((x - 0.5) W), of 4.

    W is standard normal, and is drawn anew after `steps_per_rule` steps. For learning, every
    step is an episode. The reported episode is one rule, so its return counts right answers.
    """
    return Drifting(steps_per_rule)


class Drifting(gym.Env):
    def __init__(self, steps_per_rule: int) -> None:
        self.observation_space = gym.spaces.Box(0, 1, (_FEATURES,), np.float32)
        self.action_space = gym.spaces.Discrete(_ACTIONS)
        self._steps_per_rule = steps_per_rule

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.rule = self.np_random.standard_normal((_FEATURES, _ACTIONS))
        self._steps_left = self._steps_per_rule
        return self._ask(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        reward = float(action == np.argmax((self._question - 0.5) @ self.rule))
        self._steps_left -= 1
        return self._ask(), reward, self._steps_left == 0, False, {LIFE_LOST: True}

    def _ask(self) -> np.ndarray:
        self._question = self.np_random.random(_FEATURES, np.float32)
        return self._question
