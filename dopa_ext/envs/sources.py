"""The two kinds of environment that Gymnasium has, behind one small interface.

A source only translates its environment's protocol. The Batch decides when to reset, and it
checks and encodes the observations.
"""

import functools
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol

import gymnasium as gym
import numpy as np
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import iterate

from dopa_ext.core.errors import ConfigError
from dopa_ext.envs.actions import ActionAdapter, adapt_actions
from dopa_ext.envs.contract import Rows, Violation, read_reset, read_step, read_vector_step
from dopa_ext.envs.outcomes import LIFE_LOST
from dopa_ext.envs.reading import ACTION_MASK

# Some rows of the batch, their observation as the environment gave it, and their mask or None.
Shown = tuple[Rows, Any, Any]
# What was shown, and the reward, terminated, truncated and LIFE_LOST of each environment.
Step = tuple[Sequence[Shown], Any, Any, Any, Any]


class Source(Protocol):
    """A source holds the environments that take one seed together."""

    env: Any
    size: int
    rows: int | slice  # Its place in the batch. One plain environment has no batch axis.
    info: Mapping[str, Any]  # This is what the last reset or step gave.

    def spaces(self) -> tuple[gym.Space, gym.Space]:
        """Gives the observation space and the action space of one environment."""

    def step(self, actions: Any) -> Step:
        """Takes the agent's actions. An episode that ends shows its true last observation."""

    def reset(self, seed: int | None, finished: Any = None) -> Iterator[Shown]:
        """With a seed, it resets every environment, and otherwise those that have `finished`.

        The caller must read each item before it asks for the next, since arrays may be reused.
        """

    def last_info(self, row: int) -> Mapping[str, Any]:
        """Gives the `info` of the last step, for one of its environments."""


class PlainSource:
    """A list of environments has one of these for each."""

    size = 1

    def __init__(self, env: gym.Env, row: int) -> None:
        self.env = env
        self.rows: int | slice = row
        self.info: Mapping[str, Any] = {}

    def spaces(self) -> tuple[gym.Space, gym.Space]:
        return self.env.observation_space, self.env.action_space

    @functools.cached_property
    def _actions(self) -> ActionAdapter:
        """Some environments declare their spaces only in their first reset."""
        return adapt_actions(self.env.action_space)

    def step(self, actions: Any) -> Step:
        result = self.env.step(self._actions.decode(actions))
        observation, reward, terminated, truncated, self.info = read_step(result)
        shown = [(self.rows, observation, self.info.get(ACTION_MASK))]
        return shown, reward, terminated, truncated, bool(self.info.get(LIFE_LOST))

    def reset(self, seed: int | None, finished: Any = None) -> Iterator[Shown]:
        observation, self.info = read_reset(self.env.reset(seed=seed))
        yield self.rows, observation, self.info.get(ACTION_MASK)

    def last_info(self, row: int) -> Mapping[str, Any]:
        return self.info


class VectorSource:
    """A VectorEnv is the whole batch. We reset its episodes, unless it has done so in the step."""

    def __init__(self, env: VectorEnv) -> None:
        self.env, self.size = env, env.num_envs
        self.rows: int | slice = slice(None)
        self.info: Mapping[str, Any] = {}
        self._decode = adapt_actions(env.single_action_space).decode_many
        mode = _autoreset_mode(env)
        if self.size > 1:  # A vector of one is reset as a whole, which works in every mode.
            _allow_partial_resets(env, mode)
        self._resets_itself = mode is AutoresetMode.SAME_STEP
        # The rows that the last step reset by itself, with their first observations and masks.
        self._begun: tuple[np.ndarray, Any, Any] | None = None

    def spaces(self) -> tuple[gym.Space, gym.Space]:
        return self.env.single_observation_space, self.env.single_action_space

    def step(self, actions: Any) -> Step:
        result = self.env.step(self._decode(actions))
        observations, reward, terminated, truncated, self.info = read_vector_step(result, self.size)
        masks, self._begun = self._masks(), None
        shown: list[Shown] = [(self.rows, observations, masks)]
        if self._resets_itself and np.count_nonzero(ended := terminated | truncated):
            self._begun = ended, observations, masks
            finals = self._final_observations()
            for row in np.flatnonzero(ended).tolist():
                shown.append((row, finals[row], self.last_info(row).get(ACTION_MASK)))
        life_lost = np.asarray(self.info.get(LIFE_LOST, False), bool)
        return shown, reward, terminated, truncated, life_lost

    def reset(self, seed: int | None, finished: Any = None) -> Iterator[Shown]:
        if seed is None and self._begun:
            yield self._begun
            finished = finished & ~self._begun[0]
            if not np.count_nonzero(finished):
                return
        if seed is None and self.size > 1:
            rows, result = finished, self.env.reset(options={"reset_mask": finished.copy()})
        else:
            # ale-py adds each environment's index to the seed, and needs a 32-bit integer.
            rows, result = self.rows, self.env.reset(seed=seed and seed % 2**30)
        observations, self.info = read_reset(result)
        yield rows, observations, self._masks()

    def last_info(self, row: int) -> Mapping[str, Any]:
        was_reset = self._begun is not None and self._begun[0][row]
        info = self.info.get("final_info", {}) if was_reset else self.info
        return {
            key: values[row]
            for key, values in info.items()
            if isinstance(values, np.ndarray) and values.ndim and not key.startswith("_")
            if f"_{key}" not in info or info[f"_{key}"][row]  # It says which rows have the key.
        }

    def _masks(self) -> Any:
        """An environment that gave no mask, while others did, may take every action."""
        masks, given = self.info.get(ACTION_MASK), self.info.get(f"_{ACTION_MASK}")
        if masks is None or given is None:
            return masks
        every = np.ones(np.shape(masks[np.argmax(given)]), bool)
        return [mask if has else every for mask, has in zip(masks, given, strict=True)]

    def _final_observations(self) -> Any:
        if (finals := self.info.get("final_obs")) is None:
            raise Violation(
                "an episode ended without info['final_obs'], which the autoreset mode SAME_STEP "
                "promises. Give each episode's last observation there"
            )
        if isinstance(finals, dict | tuple):
            return list(iterate(self.env.observation_space, finals))
        return finals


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


def _allow_partial_resets(env: VectorEnv, mode: AutoresetMode) -> None:
    """In the mode NEXT_STEP, a reset would replace a step unless we reset by a mask first."""
    core, ale = env.unwrapped, sys.modules.get("ale_py.vector_env")
    known = (SyncVectorEnv, AsyncVectorEnv, *([ale.AtariVectorEnv] if ale else []))
    if type(core).reset is CartPoleVectorEnv.reset:
        vars(core)["reset"] = functools.partial(_reset_poles, core)
    elif mode is AutoresetMode.NEXT_STEP and not isinstance(core, known):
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
