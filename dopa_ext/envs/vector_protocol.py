"""Gymnasium's vector environments: which we can serve, and one of them as a plain environment."""

import functools
import sys
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper
from gymnasium.vector.utils import concatenate, create_empty_array, iterate
from gymnasium.wrappers.vector import NormalizeObservation, NormalizeReward

from dopa_ext.core.errors import ConfigError
from dopa_ext.envs.contract import Misfit, read_reset, read_vector_step

RESET_MASK = "reset_mask"


def autoreset_mode(env: VectorEnv) -> AutoresetMode:
    # ale-py's instances share one metadata dictionary, so the attribute comes first.
    mode = getattr(env.unwrapped, "autoreset_mode", env.unwrapped.metadata.get("autoreset_mode"))
    try:
        return AutoresetMode(mode)
    except ValueError:
        raise ConfigError(
            f"{type(env.unwrapped).__name__} does not say when it resets an ended episode. "
            "Put a gymnasium.vector.AutoresetMode in its metadata['autoreset_mode']."
        ) from None


def allow_partial_resets(env: VectorEnv) -> None:
    """With NEXT_STEP, one would reset while the others play. So we must reset it before that."""
    core, ale = env.unwrapped, sys.modules.get("ale_py.vector_env")
    known = (SyncVectorEnv, AsyncVectorEnv, *([ale.AtariVectorEnv] if ale else []))
    if type(core).reset is CartPoleVectorEnv.reset:
        vars(core)["reset"] = functools.partial(_reset_poles, core)
    elif autoreset_mode(env) is AutoresetMode.NEXT_STEP and not isinstance(core, known):
        raise ConfigError(
            f"{type(core).__name__} has the autoreset mode NEXT_STEP, in which a reset takes the "
            "place of a step, and agents here need a real step of every environment. Give it the "
            f"mode SAME_STEP, or DISABLED with reset(options={{'{RESET_MASK}': mask}}). Or bind "
            "Runner.num_envs = 1."
        )


def refuse_lost_state(env: VectorEnv) -> None:
    """Normalisers' statistics would also differ between training and evaluation."""
    found = False
    while isinstance(env, VectorWrapper):
        found, env = found or isinstance(env, NormalizeObservation | NormalizeReward), env.env
    if isinstance(env, SyncVectorEnv | AsyncVectorEnv):
        found = found or any(
            any(env.call("has_wrapper_attr", a)) for a in ("obs_rms", "return_rms")
        )
    if isinstance(env, AsyncVectorEnv) and all(
        any(env.call("has_wrapper_attr", name)) for name in ("get_state", "set_state")
    ):
        raise ConfigError(
            "The get_state of environments inside an AsyncVectorEnv cannot be saved. Use a "
            "SyncVectorEnv, or plain environments with Runner.num_workers."
        )
    if found:
        raise ConfigError(
            "NormalizeObservation and NormalizeReward cannot be saved in a vector environment. "
            "Bind normalize_observations or normalize_rewards (A2C, PPO, ACKTR) in their place, "
            "or let Runner.create_environment_fn give one plain environment."
        )


def final_observations(env: VectorEnv, info: dict[str, Any]) -> Any:
    """By environment, after a SAME_STEP reset. Only those that ended count."""
    if (finals := info.get("final_obs")) is None:
        raise Misfit(
            "an episode ended without info['final_obs'], which the autoreset mode SAME_STEP "
            "promises. Give each episode's last observation there"
        )
    if isinstance(finals, dict | tuple):
        return list(iterate(env.observation_space, finals))
    return finals


def info_of(info: dict[str, Any], index: int) -> dict[str, Any]:
    """One environment's entries. `info['_key']` says which environments have a 'key'."""
    return {
        key: values[index]
        for key, values in info.items()
        if isinstance(values, np.ndarray) and values.ndim and not key.startswith("_")
        if f"_{key}" not in info or info[f"_{key}"][index]
    }


class OneOfVector(gym.Env):
    """A vector of one environment. It is reset as a whole, so every autoreset mode serves."""

    def __init__(self, env: VectorEnv) -> None:
        self.env, self.spec, self.metadata = env, env.spec, env.metadata
        self.observation_space = env.single_observation_space
        self.action_space = env.single_action_space
        self._resets_itself = autoreset_mode(env) is AutoresetMode.SAME_STEP
        self._begun: tuple[Any, dict[str, Any]] | None = None  # By such a reset.

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        begun, self._begun = self._begun, None
        if seed is None and begun:
            return begun
        return self._own(*read_reset(self.env.reset(seed=seed and small_seed(seed))))

    def step(self, action: Any) -> Any:
        empty: Any = create_empty_array(self.action_space)
        actions = concatenate(self.action_space, [action], empty)
        raw, reward, terminated, truncated, info = read_vector_step(self.env.step(actions), 1)
        observation, own = self._own(raw, info)
        if self._resets_itself and (terminated[0] or truncated[0]):
            self._begun = observation, own
            observation = final_observations(self.env, info)[0]
            own = info_of(info.get("final_info", {}), 0)
        return observation, reward[0], terminated[0], truncated[0], own

    def render(self) -> Any:
        core: Any = self.env.unwrapped
        for each in [core, *(env.unwrapped for env in getattr(core, "envs", ()))]:
            each.render_mode = self.render_mode
        return (self.env.render() or [None])[0]

    def close(self) -> None:
        self.env.close()

    def _own(self, observations: Any, info: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        return next(iterate(self.env.observation_space, observations)), info_of(info, 0)


def small_seed(seed: int) -> int:
    """ale-py adds each environment's index to it, and needs a 32-bit integer."""
    return seed % 2**30


def _reset_poles(env: Any, *, seed: int | None = None, options: Any = None) -> Any:
    """Gymnasium's vector CartPole ignores a mask."""
    if (mask := (options or {}).get(RESET_MASK)) is None:
        return CartPoleVectorEnv.reset(env, seed=seed, options=options)
    env.state[:, mask] = env.np_random.uniform(env.low, env.high, (4, np.count_nonzero(mask)))
    env.steps[mask], env.prev_done[mask] = 0, False
    return env.state.T.astype(np.float32), {}
