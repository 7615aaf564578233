"""The numbers that both sides start from. The peers import this, so it needs no dopa_ext.

RandomState is used since NumPy never changes its streams, on which the recordings depend.
"""

import math
import zlib
from typing import NamedTuple

import gymnasium as gym
import numpy as np

UPDATES, BATCH, ACTIONS = 20, 8, 4
SIDE = 12  # The Nature network pads these frames exactly as it pads those of 84 pixels.
SCORED = 16  # This many states score ReDo's units.
ATARI_SEED, ATARI_STEPS = 7, 2000
ROLLOUT, FEATURES = 16, 5

Arrays = dict[str, np.ndarray]


def stream(*name: object) -> np.random.RandomState:
    return np.random.RandomState(zlib.crc32(" ".join(map(str, name)).encode()))


def first_weight(name: str, shape: tuple[int, ...]) -> np.ndarray:
    """Gives the weight that has this name in our networks. A kernel's last axis is its outputs."""
    deviation = math.prod(shape[:-1]) ** -0.5 if len(shape) > 1 else 0.1
    return stream(name).normal(0, deviation, tuple(shape)).astype(np.float32)


def recycled_kernel(shape: tuple[int, ...]) -> np.ndarray:
    return first_weight("recycled", shape)


def changes(history: list[Arrays]) -> Arrays:
    """Gives each weight's distance from its first value after every update, [updates, ...].

    Twenty updates hardly move a weight, so the weights themselves would hide a wrong step.
    """
    return {
        name: np.array([each[name] for each in history]) - first_weight(name, last.shape)
        for name, last in history[-1].items()
    }


class Episode(NamedTuple):
    start: int  # The number of steps before it.
    frames: np.ndarray  # [steps + 1, SIDE, SIDE]
    actions: np.ndarray
    rewards: np.ndarray
    terminates: bool  # Otherwise a time limit ends it.


def episodes() -> list[Episode]:
    """Gives one episode to store before each update."""
    random, start, found = stream("episodes"), 0, []
    for number in range(UPDATES):
        steps = random.randint(5, 10)
        frames = random.randint(256, size=(steps + 1, SIDE, SIDE)).astype(np.uint8)
        actions, rewards = random.randint(ACTIONS, size=steps), random.normal(size=steps)
        found.append(Episode(start, frames, actions, rewards.astype(np.float32), number % 3 != 2))
        start += steps
    return found


def full_windows(stored: list[Episode], horizon: int) -> np.ndarray:
    """Gives the positions from which the episode lasts at least `horizon` more steps."""
    return np.concatenate([e.start + np.arange(len(e.actions) - horizon + 1) for e in stored])


def drawn_positions(stored: list[Episode], horizon: int, count: int) -> np.ndarray:
    """Gives the next batch. Its first transition terminates, and its second is the newest."""
    windows = full_windows(stored, horizon)
    drawn = stream("batch", len(stored), count).choice(windows, count)
    drawn[:2] = len(stored[0].actions) - horizon, windows[-1]
    return drawn


def atari_actions(count: int) -> np.ndarray:
    return stream("atari").randint(count, size=ATARI_STEPS)


def play_atari(reset, step, actions: int) -> Arrays:
    """`step` gives a frame, a reward and whether the game is over. Frames become checksums."""
    frames, outcomes = [reset()], []
    for action in atari_actions(actions):
        frame, reward, over = step(action)
        outcomes.append((reward, over))
        frames.append(reset() if over else frame)  # No agent reads the frame after the end.
    checksums = [zlib.crc32(frame.tobytes()) for frame in frames]
    return {"frames": np.array(checksums), "outcomes": np.array(outcomes, np.int64)}


def action_noise(continuous: bool):
    """Yields the noise of each step's action: normal for a Gaussian, and Gumbel for logits."""
    random = stream("action noise")
    draw = random.normal if continuous else random.gumbel
    while True:
        yield draw(size=(1, ACTIONS)).astype(np.float32)


class Scripted(gym.Env):
    """Shows random vectors. Every rollout holds a termination and a time limit."""

    def __init__(self, continuous: bool) -> None:
        self.observation_space = gym.spaces.Box(-10, 10, (FEATURES,))
        box = gym.spaces.Box(-1, 1, (ACTIONS,))
        self.action_space = box if continuous else gym.spaces.Discrete(ACTIONS)
        self.steps = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return stream("reset", self.steps).normal(size=FEATURES).astype(np.float32), {}

    def step(self, action):
        self.steps += 1
        shown = stream("step", self.steps).normal(size=FEATURES).astype(np.float32)
        reward = shown[:ACTIONS] @ action if np.ndim(action) else shown[action]
        return shown, float(reward), self.steps % 11 == 0, self.steps % 11 == 6, {}
