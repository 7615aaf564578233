"""Saves what outlives a reset: a user's own state, and Gymnasium's normalising statistics."""

import contextlib
import inspect
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv
from gymnasium.wrappers import NormalizeObservation, NormalizeReward, vector

from dopa_ext.core.errors import ConfigError
from dopa_ext.core.packing import pack, unpack
from dopa_ext.core.state import State
from dopa_ext.envs.layers import named_layers

Numbers = dict[str, Any]  # These are attributes that are numbers, by names such as 'Maze.level'.


class PersistentState:
    """This is the state of an environment and all its wrappers, each under its class's name."""

    def __init__(self, env: gym.Env | VectorEnv) -> None:
        layers = named_layers(env)
        self._game_rewards = _tap_game_rewards(list(layers.values()))
        self._normalizers = {
            name: _Normalizer(layer)
            for name, layer in layers.items()
            if isinstance(layer, NormalizeObservation | NormalizeReward)
        }
        self._parts: dict[str, Any] = {
            **self._normalizers,
            **{name: layer for name, layer in layers.items() if _offers_state(layer)},
        }
        self.has_state = bool(self._parts)
        self._others = {
            name: layer
            for name, layer in layers.items()
            if name not in self._parts and not type(layer).__module__.startswith("gymnasium.")
        }

    def get_state(self) -> State:
        """Gives a copy, which later steps do not change."""
        state = {}
        for name, part in self._parts.items():
            with contextlib.suppress(NotImplementedError):  # A base class may have a placeholder.
                state[name] = pack(part.get_state(), name)
        return state

    def set_state(self, state: State) -> None:
        for name in self._parts.keys() & state.keys():
            self._parts[name].set_state(unpack(state[name], pickles=name not in self._normalizers))

    def statistics(self) -> State:
        """Gives the state of the normalising wrappers alone."""
        return {name: pack(part.get_state(), name) for name, part in self._normalizers.items()}

    def freeze(self, statistics: State) -> None:
        """Normalises with another environment's `statistics`, and no longer changes them."""
        for name in self._normalizers.keys() & statistics.keys():
            self._normalizers[name].set_state(unpack(statistics[name]))
            self._normalizers[name].wrapper.update_running_mean = False

    def numbers(self) -> Numbers:
        """Gives the attributes that are numbers, of the layers without `get_state`."""
        return {
            f"{name}.{attribute}": value
            for name, layer in self._others.items()
            for attribute, value in vars(layer).items()
            if isinstance(value, int | float | np.integer | np.floating)
            and value == value
            and attribute != "_np_random_seed"
        }

    def set_numbers(self, numbers: Numbers) -> None:
        for key, value in numbers.items():
            name, _, attribute = key.partition(".")
            if name in self._others:
                held = vars(self._others[name])
                kind = type(held.get(attribute))
                held[attribute] = kind(value) if issubclass(kind, np.number) else value

    def begin_episode(self) -> None:
        if self._game_rewards is not None:
            self._game_rewards.total = 0.0

    def unnormalized_return(self, total: Any) -> Any:
        """Gives `total`, or the task's own return where NormalizeReward has scaled the rewards."""
        return total if self._game_rewards is None else self._game_rewards.total


def refuse_unsavable_vector(env: VectorEnv) -> None:
    """Refuses a vector environment whose state a checkpoint or an evaluation would not get."""
    core, normalizers = env.unwrapped, (vector.NormalizeObservation, vector.NormalizeReward)
    normalized = any(isinstance(layer, normalizers) for layer in named_layers(env).values())

    def inside(name: str) -> bool:
        return isinstance(core, SyncVectorEnv | AsyncVectorEnv) and any(
            core.call("has_wrapper_attr", name)
        )

    if isinstance(core, AsyncVectorEnv) and inside("get_state") and inside("set_state"):
        raise ConfigError(
            "The get_state of environments inside an AsyncVectorEnv cannot be saved. Use a "
            "SyncVectorEnv, or plain environments with Runner.num_workers."
        )
    if normalized or inside("obs_rms") or inside("return_rms"):
        raise ConfigError(
            "NormalizeObservation and NormalizeReward cannot be saved in a vector environment. "
            "Bind normalize_observations or normalize_rewards (A2C, PPO, ACKTR) in their place, "
            "or let Runner.create_environment_fn give one plain environment."
        )


def observation_statistics(statistics: State) -> dict[str, np.ndarray]:
    """Gives the 'mean' and 'var' of each NormalizeObservation, by keys such as 'Name/mean'."""
    states = {name: unpack(state) for name, state in statistics.items()}
    return {
        f"{name}/{key}": state[key]
        for name, state in states.items()
        if "discounted_reward" not in state
        for key in ("mean", "var")
    }


class _RewardTap(gym.Wrapper):
    """This wrapper lies under a NormalizeReward, and adds up the task's own rewards."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.total = 0.0

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self.total += np.asarray(result[1], float).sum().item()
        return result


class _Normalizer:
    def __init__(self, wrapper: Any) -> None:
        self.wrapper = wrapper
        self._of_rewards = isinstance(wrapper, NormalizeReward)
        self._moments = wrapper.return_rms if self._of_rewards else wrapper.obs_rms

    def get_state(self) -> State:
        own = {"discounted_reward": self.wrapper.discounted_reward} if self._of_rewards else {}
        return {**vars(self._moments), **own}

    def set_state(self, state: State) -> None:
        if self._of_rewards:
            self.wrapper.discounted_reward = state.pop("discounted_reward")
        vars(self._moments).update(state)


def _tap_game_rewards(layers: list[Any]) -> _RewardTap | None:
    for layer in layers:
        if isinstance(layer, NormalizeReward):
            layer.env = _RewardTap(layer.env)
            return layer.env
    return None


def _offers_state(layer: Any) -> bool:
    """Says whether a layer has `get_state()` and `set_state(state)`, with just those arguments.

    Simulators use these names in other ways too, such as MuJoCo's `set_state(qpos, qvel)`.
    """
    try:
        inspect.signature(type(layer).get_state).bind(layer)
        inspect.signature(type(layer).set_state).bind(layer, None)
    except (AttributeError, TypeError, ValueError):
        return False
    return True
