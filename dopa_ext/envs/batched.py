"""Environments stepped together. One environment is a batch of one."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from dopa_ext.core.seeding import derive_seed
from dopa_ext.core.specs import Arrays, Transition
from dopa_ext.core.state import State
from dopa_ext.envs.spaces import Adapters
from dopa_ext.envs.tracked import EnvironmentRecipe, Episode, TrackedEnv
from dopa_ext.envs.workers import Arguments, LocalGroup, WorkerGroup, WorkerPlan, close_all


class BatchedEnv:
    """An episode that ends is reset in the same step."""

    observation: Arrays  # What to act on next.
    waiting_for: str | None = None  # Whose answer a call in progress needs.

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
        self.name, spaces = self.first.describe()
        self.adapters = Adapters.from_description(spaces)
        self.noticed: set[str] = set()  # The kinds of warning given so far.
        self._workers: list[WorkerGroup] = []
        try:
            self._workers.extend(WorkerGroup(workers, seeds[s]) for s in self._shares if workers)
            self._observe()
        except BaseException:
            self.close()
            raise

    @property
    def first(self) -> TrackedEnv:
        """It is always in this process."""
        return self.local.envs[0]

    def restart(self, seed: int) -> None:
        self._call("restart", [(derive_seed(seed, i),) for i in range(self.size)])
        self._observe()

    def step(self, actions: np.ndarray, extras: Arrays) -> tuple[Transition, list[Episode]]:
        outcomes = self._call("step", [(action,) for action in actions])
        last, rewards, terminated, truncated, current, episodes, notices = zip(
            *outcomes, strict=True
        )
        if any(notices):
            self._warn(notices)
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
        restored = self._call("restore", [(each,) for each in state["envs"]])
        lost = np.array([not each.exact for each in restored])
        number = next((each.lost_number for each in restored if each.lost_number), None)
        problems = [f"{number} after the resume"] if number else []
        if lost.any():
            problems.append(f"{lost.sum()} episode(s) in flight end as truncated")
        if problems:
            logging.warning(
                f"{self.name} did not repeat itself from its seed and actions: "
                f"{', and '.join(problems)}. For an exact resume, give it get_state() and "
                "set_state(state) for what outlives a reset"
                + ("." if number else ", and draw all its randomness from self.np_random.")
            )
        self._observe()
        return lost

    def close(self) -> None:
        workers, self._workers = self._workers, []
        close_all(workers)
        self.local.close()

    def _call(self, method: str, arguments: Arguments) -> list[Any]:
        self.waiting_for = "the environment"
        if not self._workers:  # The same as below, in less time.
            answers = self.local.call(method, arguments)
        else:
            for worker, share in zip(self._workers, self._shares, strict=True):
                worker.send(method, arguments[share])
            answers = self.local.call(method, arguments[: len(self.local.envs)])
            for worker in self._workers:
                self.waiting_for = worker.name
                answers += worker.receive()
        self.waiting_for = None
        return answers

    def _warn(self, notices: Sequence[dict[str, str] | None]) -> None:
        for kind, text in (item for each in notices if each for item in each.items()):
            if kind not in self.noticed:
                self.noticed.add(kind)
                logging.warning(text)

    def _observe(self) -> None:
        self.observation = _stack(self._call("observe", [()] * self.size))


def _stack(observations: Sequence[Arrays]) -> Arrays:
    return {name: np.array([each[name] for each in observations]) for name in observations[0]}
