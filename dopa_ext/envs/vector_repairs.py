"""Repairs what Gymnasium's vector classes would get wrong in silence, and refuses the rest."""

import contextlib
import copy
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

import gin
import gymnasium as gym
import numpy as np
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from dopa_ext.core.errors import ConfigError
from dopa_ext.core.seeding import derive_seed
from dopa_ext.envs.contract import Violation
from dopa_ext.envs.global_random import seed_attributes, seed_globals

ALE_LIFE_ARGUMENTS = ("episodic_life", "life_loss_info")  # Each ends an episode at a lost life.


def repair(env: VectorEnv) -> AutoresetMode:
    """Prepares a vector environment for a VectorSource, and gives its autoreset mode."""
    core, mode = env.unwrapped, _autoreset_mode(env)
    if isinstance(core, SyncVectorEnv | AsyncVectorEnv):
        vars(core)["_add_info"] = functools.partial(_add_info, core)
    elif _is_ale(core) and core.spec:
        _refuse_lives_as_games(core.spec.kwargs)
    if env.num_envs > 1:  # A vector of one is reset as a whole, which works in every mode.
        _allow_partial_resets(core, mode)
    return mode


def has_independent_rows(env: VectorEnv) -> bool:
    """Says whether one of its environments can take a new seed while the others play on."""
    return isinstance(env.unwrapped, SyncVectorEnv | AsyncVectorEnv) or _is_ale(env.unwrapped)


@contextlib.contextmanager
def preparing_async_processes(seed: int) -> Iterator[None]:
    """An AsyncVectorEnv that is made inside this block gives each process a seed and the bindings.

    The block replaces AsyncVectorEnv's constructor, because the user's code calls that, and each
    process needs its seed and the bindings before it makes its environment.
    """
    construct = AsyncVectorEnv.__init__

    def construct_seeded(self: Any, env_fns: Any, *args: Any, **kwargs: Any) -> None:
        bindings = gin.config_str()
        seeded = [
            functools.partial(_InItsOwnProcess, create, derive_seed(seed, row), bindings)
            for row, create in enumerate(env_fns)
        ]
        construct(self, seeded, *args, **kwargs)
        self.env_fns = env_fns  # A run finds the user's code through these.

    AsyncVectorEnv.__init__ = construct_seeded  # type: ignore[method-assign]
    try:
        yield
    finally:
        AsyncVectorEnv.__init__ = construct  # type: ignore[method-assign]


class FinalObservationCheck:
    """Finds a wrapper that changes the observations, but not those in info['final_obs']."""

    def __init__(self, core: VectorEnv) -> None:
        self._step, self._changes_observations, self._changes_finals = core.step, False, False
        vars(core)["step"] = self._step_and_keep

    def check(self, observations: Any, info: Any) -> None:
        """Compares what the outermost wrapper's step gave with what the vector itself gave."""
        if self._changes_finals:
            return
        self._changes_observations |= not _equal(_arrays_in(observations), self._observations)
        finals = _arrays_in(info.get("final_obs"))
        replaced = list(map(id, finals)) != list(map(id, self._finals))
        self._changes_finals = replaced or not _equal(finals, self._final_values)
        # A wrapper that scales its arrays in place would leave zeros as they are.
        if self._changes_observations and not self._changes_finals and any(map(np.any, finals)):
            raise Violation(
                "a wrapper changed the observations, but not the last one of an episode in "
                "info['final_obs'], from which the agent bootstraps. Let it change both, or use "
                "the autoreset mode NEXT_STEP"
            )

    def _step_and_keep(self, actions: Any) -> Any:
        result = self._step(actions)
        if not self._changes_finals:
            self._finals = _arrays_in(result[-1].get("final_obs"))
            kept = copy.deepcopy((_arrays_in(result[0]), self._finals))
            self._observations, self._final_values = kept
        return result


class _InItsOwnProcess(gym.Wrapper):
    def __init__(self, create: Callable[[], gym.Env], seed: int, bindings: str) -> None:
        if not gin.config_str():  # A spawned process, as macOS has them, starts without any.
            gin.parse_config(bindings, skip_unknown=True)
        seed_globals(seed)
        super().__init__(create())

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if seed is not None:
            seed_globals(seed)
            seed_attributes(self.env, seed)
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        """Copies an episode's last step, since under SAME_STEP a reset comes before it is sent."""
        result = self.env.step(action)
        return copy.deepcopy(result) if result[2] or result[3] else result

    def set_wrapper_attr(self, *args: Any, **kwargs: Any) -> bool:
        return self.env.set_wrapper_attr(*args, **kwargs)


def _add_info(core: VectorEnv, infos: dict[str, Any], info: dict[str, Any], row: int) -> Any:
    """Gymnasium gives a key's array the type of its first value, so 0.75 would follow 0 as 0.

    Gymnasium also keeps a last observation without copying it, although a reset may reuse the
    array. This takes the place of a vector's `_add_info`, and mends both.
    """
    for key, value in info.items():
        held = infos.get(key)
        if key == "final_obs":
            info = {**info, key: copy.deepcopy(value)}
        elif isinstance(held, np.ndarray) and isinstance(
            value, np.ndarray | np.number | int | float
        ):
            infos[key] = held.astype(np.result_type(held, np.asarray(value)), copy=False)
    return VectorEnv._add_info(core, infos, info, row)


def _autoreset_mode(env: VectorEnv) -> AutoresetMode:
    # ale-py's instances share one metadata dictionary, so the attribute comes first.
    mode = getattr(env.unwrapped, "autoreset_mode", env.unwrapped.metadata.get("autoreset_mode"))
    try:
        return AutoresetMode(mode)
    except ValueError:
        raise ConfigError(
            f"{type(env.unwrapped).__name__} does not say when it resets an ended episode. "
            "Put a gymnasium.vector.AutoresetMode in its metadata['autoreset_mode']."
        ) from None


def _allow_partial_resets(core: VectorEnv, mode: AutoresetMode) -> None:
    """In the mode NEXT_STEP, a reset would replace a step unless we reset by a mask first."""
    # Without shared memory, an AsyncVectorEnv resets once more after a reset by a mask.
    obeys_masks = has_independent_rows(core) and getattr(core, "shared_memory", True)
    if type(core).reset is CartPoleVectorEnv.reset:
        vars(core)["reset"] = functools.partial(_reset_poles, core)
    elif mode is AutoresetMode.NEXT_STEP and not obeys_masks:
        raise ConfigError(
            f"{type(core).__name__} has the autoreset mode NEXT_STEP, in which a reset takes the "
            "place of a step, and agents here need a real step of every environment. Give it the "
            "mode SAME_STEP, or DISABLED with reset(options={'reset_mask': mask}). Or bind "
            "Runner.num_envs = 1."
        )


def _reset_poles(env: Any, *, seed: int | None = None, options: Any = None) -> Any:
    """Gymnasium's vector CartPole ignores a mask, so this takes the place of its `reset`."""
    if (mask := (options or {}).get("reset_mask")) is None:
        return CartPoleVectorEnv.reset(env, seed=seed, options=options)
    env.state[:, mask] = env.np_random.uniform(env.low, env.high, (4, np.count_nonzero(mask)))
    env.steps[mask], env.prev_done[mask] = 0, False
    return env.state.T.astype(np.float32), {}


def _is_ale(core: VectorEnv) -> bool:
    ale = sys.modules.get("ale_py.vector_env")
    return ale is not None and isinstance(core, ale.AtariVectorEnv)


def _refuse_lives_as_games(arguments: dict[str, Any]) -> None:
    for name in ALE_LIFE_ARGUMENTS:
        if arguments.get(name):
            raise ConfigError(
                f"With {name}, ale-py's vector environment ends an episode at each lost life, so "
                "a life would be reported as a game. Leave it out, or put it in "
                "create_gym_environment.kwargs, where it ends only the bootstrapping."
            )


def _arrays_in(value: Any) -> list[Any]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple) or getattr(value, "dtype", None) == np.dtype(object):
        return [array for part in value for array in _arrays_in(part)]
    return [] if value is None else [value]


def _equal(first: list[Any], second: list[Any]) -> bool:
    return len(first) == len(second) and all(map(np.array_equal, first, second))
