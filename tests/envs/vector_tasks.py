"""Environments for a vector's processes, which can import them without TensorFlow."""

import random

import gin
import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Counter(gym.Env):
    """Shows and pays the episode's step number. The first is truncated at 2; the next ends at 3."""

    observation_space, action_space = spaces.Box(0, 9, (1,)), spaces.Discrete(4)

    def __init__(self, index=0):
        self.index = index

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return np.float32([0]), self.info()

    def step(self, action):
        self.t += 1
        ended = self.t == 2 + self.index
        flags = ended and self.index == 1, ended and self.index == 0
        return np.float32([self.t]), float(self.t), *flags, self.info()

    def info(self):
        return {"action_mask": np.arange(4) == self.t}


class Reusing(gym.Env):
    """Shows its step number in one array. It pays 1 for ever, and a time limit cuts it at 2."""

    observation_space, action_space = spaces.Box(0, 9, (1,)), spaces.Discrete(2)

    def __init__(self):
        self.shown = np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        self.shown[:] = 0
        return self.shown, {}

    def step(self, action):
        self.shown += 1
        return self.shown, 1.0, False, bool(self.shown[0] == 2), {}


class Settling(Reusing):
    """Its first step leads from state 0 to state 1, which pays 1 for ever. It is cut at step 2.

    For gamma = 0.5, state 1 is worth 2. Bootstrapping from the reset would make that 4 / 3.
    """

    def __init__(self, reuses):
        super().__init__()
        self.reuses = reuses

    def step(self, action):
        settled = bool(self.shown[0])
        self.shown[:] = 1
        return self.shown if self.reuses else self.shown.copy(), float(settled), False, settled, {}


class Margin(Reusing):
    def __init__(self, margin):
        super().__init__()
        self.margin = margin

    def step(self, action):
        return *super().step(action)[:4], {"margin": max(0, self.margin)}


@gin.configurable
class Uneven(gym.Env):
    """An episode lasts `length` steps. What it shows depends on its seed and actions."""

    observation_space, action_space = spaces.Box(0, np.inf, (1,)), spaces.Discrete(2)

    def __init__(self, length=3):
        self.length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.sum = 0, self.draw()
        return np.float32([self.sum]), {}

    def step(self, action):
        self.t, self.sum = self.t + 1, self.sum + action + self.draw()
        return np.float32([self.sum]), 1.0, self.t == self.length, False, {}

    def draw(self):
        return self.np_random.random()


class FromGlobals(Uneven):
    def __init__(self, length=3):
        self.length, self.offset = length, np.random.random()

    def draw(self):
        return self.offset + abs(np.random.randn()) + random.random()


class FromItsSpace(Uneven):
    observation_space = spaces.Box(0, 1, (1,))

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        self.t += 1
        return (
            self.observation_space.sample(),
            self.np_random.random(),
            self.t == self.length,
            False,
            {},
        )
