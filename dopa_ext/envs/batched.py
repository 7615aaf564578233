"""Environments stepped together. One environment is a batch of one."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from dopa_ext.core.seeding import derive_seed
from dopa_ext.core.specs import Arrays, Transition
from dopa_ext.core.state import State
from dopa_ext.envs.spaces import Adapters
from dopa_ext.envs.tracked import EnvironmentRecipe, Episode
from dopa_ext.envs.workers import Arguments, LocalGroup, WorkerGroup, WorkerPlan


class BatchedEnv:
    """An episode that ends is reset in the same step."""

    observation: Arrays  # What to act on next.

    def __init__(
        self, recipe: EnvironmentRecipe, size: int, seed: int, workers: WorkerPlan | None = None
    ) -> None:
        """This process steps a share of the environments too."""
        self.size, groups = size, 1 + (workers.processes if workers else 0)
        own, *self._shares = (
            slice(size * i // groups, size * (i + 1) // groups) for i in range(groups)
        )
        seeds = [derive_seed(seed, i) for i in range(size)]
        self.local = LocalGroup(recipe, seeds[own])
        self.name, spaces = self.local.envs[0].describe()
        self.adapters = Adapters.from_description(spaces)
        self._workers = [WorkerGroup(workers, seeds[share]) for share in self._shares if workers]
        try:
            self._observe()
        except BaseException:
            self.close()
            raise

    def restart(self, seed: int) -> None:
        self._call("restart", [(derive_seed(seed, i),) for i in range(self.size)])
        self._observe()

    def step(self, actions: np.ndarray, extras: Arrays) -> tuple[Transition, list[Episode]]:
        outcomes = self._call("step", [(action,) for action in actions])
        last, rewards, terminated, truncated, current, episodes = zip(*outcomes, strict=True)
        transition = Transition(
            self.observation,
            actions,
            np.array(rewards, np.float32),
            np.array(terminated),
            np.array(truncated),
            _stack(last),
            extras,
        )
        finished = [episode for episode in episodes if episode is not None]
        self.observation = _stack(current) if finished else transition.next_observation
        return transition, finished

    def get_state(self) -> State:
        return {"envs": self._call("get_state", [()] * self.size)}

    def restore(self, state: State) -> np.ndarray:
        """Returns which environments could not be restored, and so start a new episode."""
        lost = [not exact for exact in self._call("restore", [(each,) for each in state["envs"]])]
        if any(lost):
            logging.warning(
                f"{self.name} did not repeat itself from its seed and actions, so {sum(lost)} "
                "episode(s) in flight end as truncated. For an exact resume, draw all its "
                "randomness from self.np_random."
            )
        self._observe()
        return np.array(lost)

    def close(self) -> None:
        for worker in self._workers:
            worker.close()
        self.local.close()

    def _call(self, method: str, arguments: Arguments) -> list[Any]:
        if not self._workers:  # The same as below, in less time.
            return self.local.call(method, arguments)
        for worker, share in zip(self._workers, self._shares, strict=True):
            worker.send(method, arguments[share])
        own = self.local.call(method, arguments[: len(self.local.envs)])
        return own + [answer for worker in self._workers for answer in worker.receive()]

    def _observe(self) -> None:
        self.observation = _stack(self._call("observe", [()] * self.size))


def _stack(observations: Sequence[Arrays]) -> Arrays:
    return {name: np.array([each[name] for each in observations]) for name in observations[0]}
