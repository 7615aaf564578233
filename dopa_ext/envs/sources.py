"""Puts Gymnasium's plain and vector environments behind one small interface.

A source only translates its environment's protocol. A Track decides when to reset, and an
ObservationBuffer checks and encodes the observations.
"""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import iterate

from dopa_ext.envs.actions import ActionAdapter, adapt_actions
from dopa_ext.envs.contract import Rows, Violation
from dopa_ext.envs.global_random import OwnGlobals, globals_position, seed_attributes, seed_globals
from dopa_ext.envs.outcomes import LIFE_LOST
from dopa_ext.envs.reading import ACTION_MASK
from dopa_ext.envs.step_results import read_reset, read_step, read_vector_step
from dopa_ext.envs.vector_repairs import FinalObservationCheck, has_independent_rows, repair

# Swapping the global generators costs more than a small task's step. So an environment that has
# not drawn from them in this many calls after a seed goes back to the shared ones.
_CALLS_TO_DRAW_IN = 10

# This holds some rows of the batch, their observation as it was given, and their mask or None.
Shown = tuple[Rows, Any, Any]
# This holds what was shown, and the reward, terminated, truncated and LIFE_LOST of each row.
Step = tuple[Sequence[Shown], Any, Any, Any, Any]


class Source(Protocol):
    """A source holds the environments that take one seed together."""

    env: Any
    size: int
    rows: int | slice  # The source fills these rows of the batch. A plain environment fills one.
    info: Mapping[str, Any]  # This is what the last reset or step gave.

    def spaces(self) -> tuple[gym.Space, gym.Space]:
        """Gives the observation space and the action space of one environment."""

    def step(self, actions: Any) -> Step:
        """Takes the agent's actions. An episode that ends shows its true last observation."""

    def reset(self, seed: int | None, finished: Any = None) -> Iterator[Shown]:
        """Resets the environments that have `finished`, or all of them where that is None.

        The caller must read each item before it asks for the next, since arrays may be reused.
        """

    def last_info(self, row: int) -> Mapping[str, Any]:
        """Gives the `info` of the last step, for one of its environments."""


class PlainSource:
    """A plain source is one `gymnasium.Env`, and a batch may have several."""

    size = 1

    def __init__(self, env: gym.Env, row: int, has_neighbours: bool) -> None:
        self.env, self._has_neighbours = env, has_neighbours
        self.rows: int | slice = row
        self.info: Mapping[str, Any] = {}
        self._globals: OwnGlobals | None = None

    def spaces(self) -> tuple[gym.Space, gym.Space]:
        return self.env.observation_space, self.env.action_space

    @functools.cached_property
    def _actions(self) -> ActionAdapter:
        """Some environments declare their spaces only in their first reset."""
        return adapt_actions(self.env.action_space)

    def step(self, actions: Any) -> Step:
        step, action = self.env.step, self._actions.decode(actions)
        result = self._with_own_globals(step, action) if self._globals else step(action)
        observation, reward, terminated, truncated, self.info = read_step(result)
        if not self.info:
            return [(self.rows, observation, None)], reward, terminated, truncated, False
        shown = [(self.rows, observation, self.info.get(ACTION_MASK))]
        return shown, reward, terminated, truncated, bool(self.info.get(LIFE_LOST))

    def reset(self, seed: int | None, finished: Any = None) -> Iterator[Shown]:
        if seed is not None:
            seed_globals(seed)
            seed_attributes(self.env, seed)
            if self._has_neighbours:
                self._globals, self._seeded_at, self._calls = OwnGlobals(), globals_position(), 0
        reset = self.env.reset
        result = self._with_own_globals(reset, seed=seed) if self._globals else reset(seed=seed)
        observation, self.info = read_reset(result)
        yield self.rows, observation, self.info.get(ACTION_MASK)

    def last_info(self, row: int) -> Mapping[str, Any]:
        return self.info

    def _with_own_globals(self, call: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Calls the environment so that its `np.random` depends on no neighbour and no process."""
        assert self._globals
        with self._globals:
            result = call(*args, **kwargs)
            self._calls += 1
            if self._calls == _CALLS_TO_DRAW_IN and globals_position() == self._seeded_at:
                self._globals = None
        return result


class VectorSource:
    """A VectorEnv is the whole batch. We reset its episodes, unless its step has done so."""

    def __init__(self, env: VectorEnv) -> None:
        self.env, self.size = env, env.num_envs
        self.rows: int | slice = slice(None)
        self.info: Mapping[str, Any] = {}
        self._decode = adapt_actions(env.single_action_space).decode_many
        self._resets_itself = repair(env) is AutoresetMode.SAME_STEP
        could_miss_finals = self._resets_itself and env is not env.unwrapped
        self._finals_check = FinalObservationCheck(env.unwrapped) if could_miss_finals else None
        # These are the rows that the last step itself reset, and the new observations and masks.
        self._begun: tuple[np.ndarray, Any, Any] | None = None

    def spaces(self) -> tuple[gym.Space, gym.Space]:
        return self.env.single_observation_space, self.env.single_action_space

    def step(self, actions: Any) -> Step:
        result = self.env.step(self._decode(actions))
        observations, reward, terminated, truncated, self.info = read_vector_step(result, self.size)
        if self._finals_check:
            self._finals_check.check(observations, self.info)
        masks, self._begun = self._masks(), None
        shown: list[Shown] = [(self.rows, observations, masks)]
        life_lost = np.asarray(self.info.get(LIFE_LOST, False), bool)
        if self._resets_itself and np.count_nonzero(ended := terminated | truncated):
            self._begun = ended, observations, masks
            finals = self._final_observations()
            for row in np.flatnonzero(ended).tolist():
                shown.append((row, finals[row], self.last_info(row).get(ACTION_MASK)))
            last_infos = self.info.get("final_info", {})
            life_lost = life_lost | np.asarray(last_infos.get(LIFE_LOST, False), bool)
        return shown, reward, terminated, truncated, life_lost

    def reset(self, seed: int | None, finished: Any = None) -> Iterator[Shown]:
        if seed is not None:
            seed = self._seed(seed, finished)
        else:
            if self._begun:
                yield self._begun
                finished = finished & ~self._begun[0]
            if not np.count_nonzero(finished):
                return
        if finished is None or self.size == 1:
            rows, result = self.rows, self.env.reset(seed=seed)
        else:
            options = {"reset_mask": finished.copy()}
            rows, result = finished, self.env.reset(seed=seed, options=options)
        observations, self.info = read_reset(result)
        yield rows, observations, self._masks()

    def can_seed_one_row(self) -> bool:
        """Says whether each row's episodes depend only on that row's own seed and actions."""
        return has_independent_rows(self.env) and globals_position() == self._seeded_at

    def last_info(self, row: int) -> Mapping[str, Any]:
        was_reset = self._begun is not None and self._begun[0][row]
        info = self.info.get("final_info", {}) if was_reset else self.info
        return {
            key: values[row]
            for key, values in info.items()
            if isinstance(values, np.ndarray) and values.ndim and not key.startswith("_")
            if f"_{key}" not in info or info[f"_{key}"][row]  # Gymnasium marks the rows with it.
        }

    def _seed(self, seed: int, finished: Any) -> int:
        """Seeds what the vector's own `reset` does not, and gives the seed to pass to that."""
        if finished is None:
            seed_globals(seed)
            seed_attributes(self.env, seed)
            self._seeded_at = globals_position()
        if isinstance(core := self.env.unwrapped, SyncVectorEnv):
            for row, inner in enumerate(core.envs):
                if finished is None or finished[row]:
                    seed_attributes(inner, seed + row)
        return seed % 2**30  # ale-py adds each environment's index, and needs a 32-bit integer.

    def _masks(self) -> Any:
        """Gives None where no environment gave a mask, and a list with a None where one did not."""
        masks, given = self.info.get(ACTION_MASK), self.info.get(f"_{ACTION_MASK}")
        if masks is None or given is None or np.all(given):
            return masks
        return [mask if has else None for mask, has in zip(masks, given, strict=True)]

    def _final_observations(self) -> Any:
        if (finals := self.info.get("final_obs")) is None:
            raise Violation(
                "an episode ended without info['final_obs'], which the autoreset mode SAME_STEP "
                "promises. Give each episode's last observation there"
            )
        if isinstance(finals, dict | tuple):
            return list(iterate(self.env.observation_space, finals))
        return finals
