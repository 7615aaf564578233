"""Environments stepped together. One environment is a batch of one."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from dopa_ext.core.errors import ConfigError
from dopa_ext.core.seeding import derive_seed
from dopa_ext.core.specs import Arrays, Transition
from dopa_ext.core.state import State
from dopa_ext.envs.outcomes import Episode
from dopa_ext.envs.recipe import EnvironmentRecipe
from dopa_ext.envs.spaces import Adapters
from dopa_ext.envs.tracked import TrackedEnv
from dopa_ext.envs.workers import Arguments, LocalGroup, WorkerGroup, WorkerPlan, close_all


class Environments:
    """An episode that ends is reset in the same step."""

    env: Any  # The user's own vector environment, or the first of the plain ones.
    observation: Arrays  # What to act on next.
    waiting_for: str | None = None  # Whose answer a call in progress needs.

    def __init__(self, size: int, sample: TrackedEnv) -> None:
        self.size = size
        self.name, spaces = sample.describe()
        self.adapters = Adapters.from_description(spaces)
        self.noticed: set[str] = set()  # The kinds of warning given so far.

    def restart(self, seed: int) -> None:
        """Begins new episodes."""
        raise NotImplementedError

    def step(self, actions: np.ndarray, extras: Arrays) -> tuple[Transition, list[Episode]]:
        raise NotImplementedError

    def statistics(self) -> State:
        """Of the normalising wrappers."""
        return {}

    def adopt_statistics(self, statistics: State) -> None:
        """Another run's."""

    def get_state(self) -> State:
        raise NotImplementedError

    def check_state(self, state: State) -> None:
        """Refuses one that `restore` cannot take."""
        if (saved := state.get("size") or len(state["envs"])) != self.size:
            raise ConfigError(
                f"This run has Runner.num_envs = {saved}, which cannot change on resume. "
                "Bind that value, or use a new --base_dir."
            )
        if ("envs" in state) != isinstance(self, BatchedEnv):
            raise ConfigError(
                "A run cannot change between a vector environment and plain ones. Bind the kind "
                "that it began with, or use a new --base_dir."
            )

    def restore(self, state: State) -> np.ndarray:
        """Returns which environments could not be restored, and so start a new episode."""
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError

    def _warn(self, notices: Sequence[dict[str, str] | None]) -> None:
        for kind, text in (item for each in notices if each for item in each.items()):
            if kind not in self.noticed:
                self.noticed.add(kind)
                logging.warning(text)

    def _warn_of_loss(self, lost: np.ndarray, number: str | None) -> None:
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


class BatchedEnv(Environments):
    """Plain environments. This process steps a share of them, and workers the rest."""

    def __init__(
        self,
        recipe: EnvironmentRecipe,
        size: int,
        seed: int,
        workers: WorkerPlan | None = None,
        first: TrackedEnv | None = None,
    ) -> None:
        groups = 1 + (workers.processes if workers else 0)
        own, *self._shares = (
            slice(size * i // groups, size * (i + 1) // groups) for i in range(groups)
        )
        seeds = [derive_seed(seed, i) for i in range(size)]
        self.local = LocalGroup(recipe, seeds[own], first)
        super().__init__(size, self.first)
        self.env = self.first.env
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
        if self._workers:
            outcomes = self._call("step", [(action,) for action in actions])
        else:
            self.waiting_for = "the environment"
            outcomes, self.waiting_for = self.local.step(actions), None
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

    def statistics(self) -> State:
        return self.first.statistics()

    def adopt_statistics(self, statistics: State) -> None:
        self._call("adopt_statistics", [(statistics,)] * self.size)
        self._observe()

    def get_state(self) -> State:
        return {"envs": self._call("get_state", [()] * self.size)}

    def restore(self, state: State) -> np.ndarray:
        restored = self._call("restore", [(each,) for each in state["envs"]])
        lost = np.array([not each.exact for each in restored])
        number = next((each.lost_number for each in restored if each.lost_number), None)
        self._warn_of_loss(lost, number)
        self._observe()
        return lost

    def close(self) -> None:
        workers, self._workers = self._workers, []
        close_all(workers)
        self.local.close()

    def _call(self, method: str, arguments: Arguments) -> list[Any]:
        self.waiting_for = "the environment"
        for worker, share in zip(self._workers, self._shares, strict=False):  # None once closed.
            worker.send(method, arguments[share])
        answers = self.local.call(method, arguments[: len(self.local.envs)])
        for worker in self._workers:
            self.waiting_for = worker.name
            answers += worker.receive()
        self.waiting_for = None
        return answers

    def _observe(self) -> None:
        self.observation = _stack(self._call("observe", [()] * self.size))


def _stack(observations: Sequence[Arrays]) -> Arrays:
    return {name: np.array([each[name] for each in observations]) for name in observations[0]}
