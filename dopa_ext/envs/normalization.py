"""Gymnasium's NormalizeObservation is part of a trained policy, and not of its environment."""

import contextlib
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import NormalizeObservation

from dopa_ext.core.state import State
from dopa_ext.envs.array_ops import NUMPY, ArrayOps
from dopa_ext.envs.global_random import OwnGlobals
from dopa_ext.envs.layers import wrapper_chain
from dopa_ext.envs.reading import ACTION_MASK
from dopa_ext.envs.recipe import EnvironmentRecipe

_STEPS_TO_PROBE = 4
_FAR = 1e6  # An observation this many deviations from the mean is beyond any wrapper's clipping.


class Normalization(NamedTuple):
    """Computes what NormalizeObservation does with frozen statistics."""

    mean: np.ndarray
    variance: np.ndarray
    epsilon: float
    dtype: str  # The environment's own observations have this type.

    def apply(self, observations: Any, ops: ArrayOps = NUMPY) -> Any:
        wide = np.result_type(self.dtype, self.mean.dtype)
        deviation = np.sqrt(self.variance + self.epsilon).astype(wide)
        centred = ops.cast(observations, wide) - self.mean.astype(wide)
        return ops.cast(centred / deviation, "float32")


class RawObservations(gym.Wrapper):
    """This wrapper shows the observations from before a NormalizeObservation inside it."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        normalizers = [x for x in wrapper_chain(env) if isinstance(x, NormalizeObservation)]
        self.normalizer: Any = normalizers[-1]
        self.observation_space = self.normalizer.env.observation_space
        self._tap = self.normalizer.env = _Tap(self.normalizer.env)

    def reset(self, **arguments: Any) -> Any:
        self.normalized, info = self.env.reset(**arguments)
        return self._tap.newest, info

    def step(self, action: Any) -> Any:
        self.normalized, *others = self.env.step(action)
        return self._tap.newest, *others


class _Tap(gym.ObservationWrapper):
    def observation(self, observation: Any) -> Any:
        self.newest = observation
        return observation


def describe_normalizer(recipe: EnvironmentRecipe) -> State:
    """Gives what a saved policy needs beside the statistics, from an environment of its own.

    'is_last' says whether the agent sees the normalised observations as they are. A wrapper's class
    does not tell whether it changes them, so a few steps decide.
    """
    with OwnGlobals(), contextlib.closing(RawObservations(recipe.make(0))) as env:
        constants = (float(env.normalizer.epsilon), np.dtype(env.observation_space.dtype).name)
        try:
            is_last = _passes_unchanged(env, *constants)
        except Exception:  # A later wrapper failed on such extreme observations.
            is_last = False
    return {"epsilon": constants[0], "dtype": constants[1], "is_last": is_last}


def _passes_unchanged(env: RawObservations, epsilon: float, dtype: str) -> bool:
    moments, rng = env.normalizer.obs_rms, np.random.default_rng(0)
    env.normalizer.update_running_mean = False
    env.action_space.seed(0)
    info, ended = dict[str, Any](), [True]
    for step in range(_STEPS_TO_PROBE):
        moments.mean = (-1) ** step * _FAR * rng.uniform(1, 2, moments.mean.shape)
        if any(ended):
            raw, info = env.reset(seed=step)
            ended = [False]
        else:
            mask = np.array(info[ACTION_MASK], np.int8) if ACTION_MASK in info else None
            raw, _, *ended, info = env.step(env.action_space.sample(mask))
        expected = Normalization(moments.mean, moments.var, epsilon, dtype).apply(raw)
        if not np.array_equal(env.normalized, expected):
            return False
    return True
