"""Tasks on which an unsound default shows. Gin files reach them by importing this module."""

import gin
import gymnasium as gym
import numpy as np
from gymnasium import spaces

from tests.tasks import Task


@gin.configurable
class LateLottery(Task):
    """Shows the step, and its second and last one pays an exponential reward."""

    observation_space, action_space, length = spaces.Box(0, 1, (2,)), spaces.Discrete(1), 2

    def show(self):
        return np.eye(3, 2, dtype=np.float32)[self.t]

    def pay(self, action):
        return float(self.t * self.np_random.exponential())


@gin.configurable
class TwoPrizes(Task):
    """Each of two actions pays its own prize."""

    def __init__(self, prizes=(1000, 3000), length=1):
        self.prizes, self.length = prizes, length

    def pay(self, action):
        return float(self.prizes[action])


@gin.configurable
class StayAlive(Task):
    """Pays 0.1 for up to 10 steps, while the first of four actions is above 0."""

    length = 10

    def __init__(self, bound=1.0):
        self.action_space = spaces.Box(-bound, bound, (4,))

    def step(self, action):
        observation, _, over, _, info = super().step(action)
        alive = bool(action[0] > 0)
        return observation, 0.1 * alive, over or not alive, False, info

    def show(self):
        return np.float32([self.t / 10])


@gin.configurable
class HardlyVaries(Task):
    """One step, whose best action is 0.5. The observation is 5 and a little noise."""

    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, noise=0.01):
        self.noise = noise

    def show(self):
        return np.float32([5 + self.noise * self.np_random.normal()])

    def pay(self, action):
        return -(float(action[0] - 0.5) ** 2)


@gin.configurable
def scaled_cartpole(scale=1.0):
    return gym.wrappers.TransformReward(gym.make("CartPole-v1"), lambda reward: scale * reward)
