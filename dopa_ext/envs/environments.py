"""Presents a run's environments to the Rollout as one batch, whichever processes step them."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv

from dopa_ext.core.errors import ConfigError
from dopa_ext.core.seeding import derive_seed
from dopa_ext.core.specs import Arrays, Transition
from dopa_ext.core.state import State
from dopa_ext.envs.batch import Batch
from dopa_ext.envs.contract import Warn, warn_once
from dopa_ext.envs.outcomes import Episode
from dopa_ext.envs.recipe import EnvironmentRecipe
from dopa_ext.envs.spaces import Adapters
from dopa_ext.envs.workers import Worker, WorkerPlan, close_all


class Environments:
    """This process steps a Batch of the environments, and each worker process another."""

    observation: Arrays  # The agent acts on this next.

    def __init__(
        self,
        recipe: EnvironmentRecipe,
        size: int,
        seed: int,
        workers: WorkerPlan | None = None,
        warn: Warn | None = None,
    ) -> None:
        self.size, self.warn = size, warn or warn_once()
        self.waiting_for: str | None = None  # During a call, this names who has not answered yet.
        self._workers: list[Worker] = []
        with contextlib.ExitStack() as resources:  # Only a failure closes them here.
            resources.callback(close_all, self._workers)
            self.env = recipe.make(derive_seed(seed, 0))  # The others are of the same kind.
            self._is_vector = isinstance(self.env, VectorEnv) and size > 1
            if self._is_vector:
                self.env.close()
                if workers:
                    raise ConfigError(
                        "A vector environment steps all of Runner.num_envs itself. Bind "
                        "Runner.num_workers = 0."
                    )
                self.env = recipe.make_vector(size, seed)
            resources.callback(self.env.close)
            seeds, count = self._seeds(seed), 1 + (workers.processes if workers else 0)
            self._shares = [slice(size * i // count, size * (i + 1) // count) for i in range(count)]
            own, *others = (seeds[share] for share in self._shares)
            self.local_envs = [self.env]
            self.local_envs += [
                resources.enter_context(contextlib.closing(recipe.make(each))) for each in own[1:]
            ]
            self.batch = Batch(recipe, self.local_envs, own, self.warn)
            self._workers.extend(Worker(workers, share, self.warn) for share in others if workers)
            self._observe()
            self.close = resources.pop_all().close
        self.name = self.env.spec.id if self.env.spec else type(self.env.unwrapped).__name__
        # An agent sees the spaces as a saved policy will rebuild them.
        self.adapters = Adapters.from_description(self.batch.adapters.describe())
        self.persistent = self.batch.tracks[0].persistent  # Evaluation uses the first one's.

    def step(self, actions: np.ndarray, extras: Arrays) -> tuple[Transition, list[Episode]]:
        """Steps every environment. One whose episode ends is reset in the same step."""
        before = self.observation
        if self._workers:
            answers = zip(*self._call("step", actions), strict=True)
            reward, terminated, truncated, last, self.observation, episodes = map(_joined, answers)
        else:
            self.waiting_for = "the environment"
            reward, terminated, truncated, last, self.observation, episodes = self.batch.step(
                actions
            )
            self.waiting_for = None
        return Transition(before, actions, reward, terminated, truncated, last, extras), episodes

    def restart(self, seed: int) -> None:
        """Begins new episodes in all the environments, from `seed`."""
        self._call("restart", self._seeds(seed))
        self._observe()

    def adopt_statistics(self, statistics: State) -> None:
        """Gives the normalising wrappers another run's statistics, and begins new episodes."""
        self._call("adopt_statistics", [statistics] * len(self._seeds(0)))
        self._observe()

    def get_state(self) -> State:
        return {"size": self.size, "sources": _joined(self._call("get_state"))}

    def check_state(self, state: State) -> None:
        """Refuses a state that `restore` cannot take."""
        if state["size"] != self.size:
            raise ConfigError(
                f"This run has Runner.num_envs = {state['size']}, which cannot change on resume. "
                "Bind that value, or use a new --base_dir."
            )
        if (len(state["sources"]) < self.size) != self._is_vector:
            raise ConfigError(
                "A run cannot change between a vector environment and plain ones. Bind the kind "
                "that it began with, or use a new --base_dir."
            )

    def restore(self, state: State) -> np.ndarray:
        """Says which environments could not be restored, and so have begun a new episode."""
        arrived = _joined(self._call("restore", state["sources"]))
        self._observe()
        return ~np.repeat(arrived, self.size // len(arrived))

    def _seeds(self, seed: int) -> list[int]:
        """Gives a seed for each source."""
        return [seed] if self._is_vector else [derive_seed(seed, i) for i in range(self.size)]

    def _observe(self) -> None:
        self.observation = _joined(self._call("observe"))

    def _call(self, method: str, *arguments: Any) -> list[Any]:
        """Calls a method of every process's Batch at once, each with its share of the arguments."""
        own, *others = ([argument[share] for argument in arguments] for share in self._shares)
        self.waiting_for = "the environment"
        for worker, share in zip(self._workers, others, strict=True):
            worker.send(method, share)
        answers = [getattr(self.batch, method)(*own)]
        for worker in self._workers:
            self.waiting_for = worker.name
            answers.append(worker.receive())
        self.waiting_for = None
        return answers


def _joined(shares: Sequence[Any]) -> Any:
    """Puts the processes' lists, arrays or named arrays end to end."""
    if isinstance(shares[0], dict):
        return {name: _joined([share[name] for share in shares]) for name in shares[0]}
    if isinstance(shares[0], list):
        return [item for share in shares for item in share]
    return np.concatenate(shares)
