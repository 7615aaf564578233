"""Gives the environment in which a saved policy was trained, for use outside its run."""

import functools
import inspect
import os
from collections.abc import Callable
from typing import Any

import gin
import gymnasium as gym
from gymnasium.vector import VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array, iterate

from dopa_ext.core.errors import ConfigError
from dopa_ext.envs.factories import create_gym_environment
from dopa_ext.envs.global_random import OwnGlobals
from dopa_ext.envs.normalization import RawObservations
from dopa_ext.envs.persistent import PersistentState
from dopa_ext.envs.vector_repairs import repair
from dopa_ext.policies.policy import (
    normalization_of,
    read_policy,
    refuse_unstored,
    saved_configuration,
    saved_recipe,
)


def load_environment(base_dir: str | os.PathLike[str], **kwargs: Any) -> gym.Env:
    """Makes a Gymnasium environment whose observations the run's policy takes as they come.

    It has the run's preprocessing, wrappers and limit on an episode's steps. If the run used
    `NormalizeObservation`, the observations are the raw ones, because the policy normalises them.
    `kwargs`, such as `render_mode="rgb_array"`, go to the function that makes the environment, or
    through it to `gymnasium.make`. Like `load_policy`, it executes the code that the run stored.
    """
    saved = read_policy(base_dir, "latest")
    is_normalized = normalization_of(saved) is not None
    with saved_configuration(saved, with_environment=True), OwnGlobals():
        recipe = saved_recipe(saved)
        create, render_mode = _with_arguments(recipe.create, kwargs)
        env = recipe._replace(create=create).make(0)
        refuse_unstored(saved)
    if isinstance(env, VectorEnv):
        repair(env)
        env = OneOfVector(env)
    if render_mode:
        env.unwrapped.render_mode = render_mode
    if saved["statistics"]:
        PersistentState(env).freeze(saved["statistics"])
    env = RawObservations(env) if is_normalized else env
    return gym.wrappers.TimeLimit(env, recipe.max_steps) if recipe.max_steps else env


class OneOfVector(gym.Env):
    """It presents a vector of one environment as a plain environment."""

    def __init__(self, env: VectorEnv) -> None:
        self._env, self.metadata = env, env.metadata
        self.observation_space = env.single_observation_space
        self.action_space = env.single_action_space

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        observations, info = self._env.reset(seed=seed, options=options)
        return self._first(observations), _first_info(info)

    def step(self, action: Any) -> Any:
        room: Any = create_empty_array(self.action_space, 1)
        observations, *outcome, info = self._env.step(
            concatenate(self.action_space, [action], room)
        )
        if "final_obs" in info:  # The vector has already begun the next episode.
            observations, info = info["final_obs"], info.get("final_info", {})
        return self._first(observations), *(each.item() for each in outcome), _first_info(info)

    def render(self) -> Any:
        core: Any = self._env.unwrapped
        for each in [core, *(env.unwrapped for env in getattr(core, "envs", ()))]:
            each.render_mode = self.render_mode
        return (self._env.render() or [None])[0]

    def close(self) -> None:
        self._env.close()

    def _first(self, observations: Any) -> Any:
        if isinstance(observations, dict | tuple):
            return next(iterate(self._env.observation_space, observations))
        return observations[0]


def _first_info(info: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _first_info(values) if isinstance(values, dict) else values[0]
        for key, values in info.items()
        if not key.startswith("_")
    }


def _with_arguments(create: Callable[..., Any], given: dict[str, Any]) -> tuple[Any, str | None]:
    """Gives the function with these arguments, and the render mode if it cannot take that."""
    if not given:
        return create, None
    parameters = inspect.signature(create).parameters
    others = {name: value for name, value in given.items() if name not in parameters}
    named = {name: value for name, value in given.items() if name in parameters}
    if inspect.unwrap(create) is inspect.unwrap(create_gym_environment):
        bound = named.get("kwargs") or gin.get_bindings(create).get("kwargs") or {}
        return functools.partial(create, **{**named, "kwargs": bound | others}), None
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return functools.partial(create, **given), None
    if unknown := others.keys() - {"render_mode"}:
        raise ConfigError(
            f"This run's environment takes no argument '{min(unknown)}'. It takes: "
            f"{', '.join(dict.fromkeys([*parameters, 'render_mode']))}."
        )
    return functools.partial(create, **named), others.get("render_mode")
