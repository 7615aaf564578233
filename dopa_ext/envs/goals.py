"""Tells hindsight where a task's goals lie in the agent's vector, and what another goal pays."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dopa_ext.core.errors import ConfigError, ContractError
from dopa_ext.envs.environments import Environments

Pairs = tuple[np.ndarray, np.ndarray]  # These are achieved and desired goals, in their own spaces.
_KEYS = ("achieved_goal", "desired_goal")
_WAY_OUT = "Use a goal task, or bind ReplayBuffer.relabelling = None."


class Goals:
    """`achieved` and `desired` are the columns that hold the two goals in the agent's features."""

    def __init__(self, envs: Environments, clip_rewards: bool) -> None:
        self.name, self._clip = envs.name, clip_rewards
        adapter, columns, start = envs.adapters.observations, {}, 0
        for leaf in adapter.features:
            columns[leaf.path] = leaf, slice(start, start := start + leaf.part.shape[0])
        for key in _KEYS:
            if any(leaf.path == (key,) for leaf in adapter.images.values()):
                raise ConfigError(
                    f"Hindsight needs goals that are features, and '{key}' is read as an image. "
                    f"Bind Runner.observation_layout = {dict.fromkeys(_KEYS, 'features')}."
                )
            if (key,) not in columns:
                raise ConfigError(
                    f"Hindsight needs goals, and the observation of {envs.name} has no part "
                    f"'{key}' that is one array. {_WAY_OUT}"
                )
        self._achieved, self.achieved = columns[("achieved_goal",)]
        self._desired, self.desired = columns[("desired_goal",)]
        self.width = start
        forms = [(x.part, x.scale, x.space.shape) for x in (self._achieved, self._desired)]
        if forms[0] != forms[1]:
            raise ConfigError(
                f"Hindsight needs one space for both goals, and {envs.name} has "
                f"{self._achieved.space} and {self._desired.space}. Give them the same."
            )
        self._reward = _find(envs.env, "compute_reward")
        self._terminated = _find(envs.env, "compute_terminated")
        if self._reward is None:
            raise ConfigError(
                f"Hindsight needs compute_reward(achieved_goal, desired_goal, info), and "
                f"{envs.name} has none. {_WAY_OUT}"
            )
        self.tells_terminations = self._terminated is not None
        self._takes_batches: dict[Any, bool] = {}

    def decoded(self, achieved: np.ndarray, desired: np.ndarray) -> Pairs:
        return self._achieved.decode(achieved), self._desired.decode(desired)

    def rewards(self, goals: Pairs, check: bool) -> np.ndarray:
        rewards = self._apply(self._reward, goals, check).astype(np.float32)
        return rewards.clip(-1, 1) if self._clip else rewards

    def terminations(self, goals: Pairs, check: bool) -> np.ndarray:
        return self._apply(self._terminated, goals, check).astype(bool)

    def _apply(self, function: Any, goals: Pairs, check: bool) -> np.ndarray:
        """Calls one of the task's functions on all the pairs, at once if that gives right answers.

        Many tasks take only one pair, and answer a batch wrongly. `check` compares the two again.
        """
        if self._takes_batches.get(function) and not check:
            return np.asarray(function(*goals, {}))
        try:
            each = np.array([function(a, d, {}) for a, d in zip(*goals, strict=True)])
        except KeyError as error:
            raise ContractError(
                f"{function.__name__} of {self.name} reads info[{error}], and replay keeps no "
                "info. Put what it needs into achieved_goal."
            ) from None
        each = each.reshape(len(goals[0]))
        if len(each) > 1 and self._takes_batches.get(function, True):
            try:
                at_once = np.asarray(function(*goals, {}))
            except (ValueError, TypeError, IndexError):
                at_once = np.zeros(0)
            agrees = at_once.shape == each.shape and np.allclose(at_once, each)
            self._takes_batches[function] = agrees
            if agrees:
                return at_once  # The result's rounding must not depend on `check`.
        return each


def _find(env: Any, name: str) -> Callable[..., Any] | None:
    """Finds the outermost wrapper's method, also inside Gymnasium's own vector class."""
    while env is not None:
        if callable(found := getattr(env, name, None)):
            return found
        env = getattr(env, "env", None) or next(iter(getattr(env, "envs", ())), None)
    return None
