"""Tiny environments whose answers are known. Gin files reach them by `import tests.tasks`."""

import multiprocessing
import os
import random
import subprocess
from pathlib import Path

import gin
import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Task(gym.Env):
    """A subclass gives `show()`, and `pay(action)`; `self.t` counts the episode's steps."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,))
    action_space = spaces.Discrete(2)
    length, truncates = 1, False

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.cue = 0, int(self.np_random.integers(2))
        return self.show(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        reward = self.pay(action)
        self.t += 1
        over = self.t == self.length
        return self.show(), reward, over and not self.truncates, over and self.truncates, {}

    def show(self):
        return np.ones(1, np.float32)

    def pay(self, action):
        return 1.0


@gin.configurable
class Constant(Task):
    """One state, and a reward at every step."""

    def __init__(self, length=5, truncates=True, reward=1.0, actions=1):
        self.length, self.truncates, self.reward = length, truncates, reward
        self.action_space = spaces.Discrete(actions) if actions else spaces.Box(-1, 1, (1,))

    def pay(self, action):
        return self.reward


@gin.configurable
class Counter(Task):
    """Shows the step number."""

    def __init__(self, length=3, truncates=False):
        self.length, self.truncates = length, truncates

    def show(self):
        return np.array([self.t], np.float32)


@gin.configurable
class Matching(Task):
    """Pays 1 for the action that matches the cue: the cue itself, or 1 + 2 * cue in [0, 4]."""

    observation_space = spaces.Box(0, 1, (2,))

    def __init__(self, continuous=False, length=3, truncates=False):
        self.length, self.truncates = length, truncates
        if continuous:
            self.action_space = spaces.Box(0, 4, (1,))

    def show(self):
        self.cue = int(self.np_random.integers(2))
        return np.eye(2, dtype=np.float32)[self.cue]

    def pay(self, action):
        if isinstance(self.action_space, spaces.Box):
            return 1 - float(action[0] - 1 - 2 * self.cue) ** 2
        return float(action == self.cue)


@gin.configurable
class Recall(Task):
    """Shows a cue once, and pays 1 for naming it `delay` steps later."""

    observation_space = spaces.Box(0, 1, (3,))

    def __init__(self, delay=10, continuous=False):
        self.length = delay + 1
        if continuous:
            self.action_space = spaces.Box(-1, 1, (1,))

    def show(self):
        first, last = self.t == 0, self.t == self.length - 1
        return np.array([first and self.cue == 0, first and self.cue == 1, last], np.float32)

    def pay(self, action):
        answer = action[0] > 0 if np.ndim(action) else action
        return float(self.t == self.length - 1 and answer == self.cue)


@gin.configurable
class Lottery(Task):
    """One step, and a random reward."""

    action_space = spaces.Discrete(1)

    def __init__(self, kind="exponential"):
        self.kind = kind

    def pay(self, action):
        if self.kind == "coin":
            return 10.0 * self.cue
        return float(getattr(self.np_random, self.kind)())


@gin.configurable
class Broken(Task):
    """Gives `value` at its step number `at`, counted over all episodes."""

    length = 4

    def __init__(self, at=7, part="reward", value="nan"):
        self.at, self.part, self.value, self.total = at, part, float(value), 0

    def pay(self, action):
        self.total += 1
        return self.value if (self.total, self.part) == (self.at, "reward") else 1.0

    def show(self):
        broken = (self.total, self.part) == (self.at, "observation")
        return np.float32([self.value if broken else 1])


@gin.configurable
class Unrepeatable(Task):
    """Ignores its seed."""

    length = 1000

    def show(self):
        return np.random.default_rng().random(1, np.float32)


class Spaces(Task):
    """Random observations of any space; it refuses actions outside its own."""

    length = 4

    def __init__(self, observation_space=None, action_space=None, pays=None):
        self.observation_space = observation_space or self.observation_space
        self.action_space, self.pays = action_space or self.action_space, pays

    def show(self):
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample()

    def pay(self, action):
        return float(np.array_equal(np.ravel(action), self.pays))


@gin.configurable
class FailsInWorkers(Task):
    def __init__(self, how="exit"):
        self.how = how

    def pay(self, action):
        if multiprocessing.parent_process() is None:
            return 0.0
        if self.how == "exit":
            os._exit(7)
        raise ValueError("the simulator's own words")


@gin.configurable
class Pictures(Task):
    """Noise, large enough for replay to compress. It pays for the second action."""

    observation_space, length = spaces.Box(0, 255, (32, 32, 1), np.uint8), 4

    def __init__(self, continuous=False):
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else self.action_space

    def show(self):
        return (
            self.np_random.integers(256, size=(4, 4, 1), dtype=np.uint8).repeat(8, 0).repeat(8, 1)
        )

    def pay(self, action):
        return float(np.sum(action))


@gin.configurable
class InsideTheBox(Task):
    """One step. The best action is halfway to a corner, which pays -0.25."""

    action_space = spaces.Box(-1, 1, (2,))

    def pay(self, action):
        return -float(np.mean(np.square(action - [0.5, -0.5])))


@gin.configurable
class Gamble(Task):
    """One state, never terminal. Its one action pays -1 and 1 in turn."""

    action_space, length, truncates, sign = spaces.Discrete(1), 10, True, 1

    def pay(self, action):
        self.sign *= -1
        return self.sign


@gin.configurable
class Hangs(Task):
    """Makes the file `sign` at its 30th step, which is past a dry run, and never answers."""

    def __init__(self, sign="", in_worker=True):
        self.sign, self.in_worker, self.total = sign, in_worker, 0

    def pay(self, action):
        self.total += 1
        if self.total == 30 and self.in_worker == multiprocessing.current_process().daemon:
            Path(self.sign).touch()
            subprocess.run(["sleep", "1000"])  # As a simulator's own process.
        return 0.0


# The stored runs in tests/released_runs name the next three.


@gin.configurable
class ColourStack(Spaces):
    """Two frames, with their channels first."""

    observation_space = spaces.Box(0, 255, (2, 3, 5, 4), np.uint8)


@gin.configurable
class Ladder(Task):
    """Episodes last 3 to 6 steps. A reward depends on the seed, the action and the episode."""

    episodes = 0

    def reset(self, **arguments):
        self.episodes += 1
        shown = super().reset(**arguments)
        self.length = int(self.np_random.integers(3, 7))
        return shown

    def show(self):
        return np.float32([self.np_random.integers(9)])

    def pay(self, action):
        return float(self.episodes + action + self.np_random.integers(9))

    def get_state(self):
        return {"episodes": self.episodes}

    def set_state(self, state):
        self.episodes = state["episodes"]


@gin.configurable
def ladders(num_envs):
    return gym.vector.SyncVectorEnv([Ladder] * num_envs)


@gin.configurable
class Curriculum(Task):
    """Each step pays the number of its episode."""

    length, episodes = 3, 0

    def reset(self, **arguments):
        self.episodes += 1
        return super().reset(**arguments)

    def pay(self, action):
        return float(self.episodes)


@gin.configurable
class SavedCurriculum(Curriculum):
    def get_state(self):
        return {"episodes": self.episodes}

    def set_state(self, state):
        self.episodes = state["episodes"]


@gin.configurable
class Dice(Task):
    length = 7

    def pay(self, action):
        return np.random.random() + random.random()
