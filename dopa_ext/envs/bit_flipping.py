"""In this task of Andrychowicz et al. (2017), section 3.1, random play never finds the goal."""

from typing import Any

import gin
import gymnasium as gym
import numpy as np

from dopa_ext.core.limits import Width
from dopa_ext.envs.outcomes import SUCCESS


@gin.configurable
def create_bit_flipping_environment(
    bits: Width = 20,  # The state and the goal have this many bits, and an episode as many steps.
) -> gym.Env:
    """Makes the bit-flipping task of the paper on hindsight experience replay.
    An action flips one bit. A step pays -1, or 0 where it reaches the goal and terminates.
    """
    return BitFlipping(bits)


class BitFlipping(gym.Env):
    def __init__(self, bits: int) -> None:
        space = gym.spaces.MultiBinary(bits)
        self.observation_space = gym.spaces.Dict(achieved_goal=space, desired_goal=space)
        self.action_space, self._bits = gym.spaces.Discrete(bits), bits

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        super().reset(seed=seed)
        self._state, self._goal = self.np_random.integers(2, size=(2, self._bits), dtype=np.int8)
        self._steps_left = self._bits
        return self._observe(), {}

    def step(self, action: int) -> Any:
        self._state[action] ^= 1
        self._steps_left -= 1
        reached = bool(self.compute_terminated(self._state, self._goal, {}))
        return self._observe(), reached - 1.0, reached, self._steps_left == 0, {SUCCESS: reached}

    def compute_reward(self, achieved_goal: np.ndarray, desired_goal: np.ndarray, info: Any) -> Any:
        return self.compute_terminated(achieved_goal, desired_goal, info) - 1.0

    def compute_terminated(
        self, achieved_goal: np.ndarray, desired_goal: np.ndarray, info: Any
    ) -> Any:
        return (achieved_goal == desired_goal).all(axis=-1)

    def _observe(self) -> dict[str, np.ndarray]:
        return {"achieved_goal": self._state.copy(), "desired_goal": self._goal.copy()}
