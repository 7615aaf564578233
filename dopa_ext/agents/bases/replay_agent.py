"""The base of the agents that learn from replay: observe, store, and update when it is due."""

import inspect
import math
from collections.abc import Callable
from typing import Annotated, Any

import gin
import numpy as np

from dopa_ext.agents.bases.base import Agent
from dopa_ext.agents.bases.functions import Function
from dopa_ext.agents.bases.protocol import DATASET
from dopa_ext.compute.backend import tf
from dopa_ext.compute.context import EXPLORING, LEARNING
from dopa_ext.core.errors import ConfigError
from dopa_ext.core.hyperparameters import Count, Idle, Natural
from dopa_ext.core.limits import Span
from dopa_ext.core.seeding import random_stream
from dopa_ext.core.specs import Arrays, Transition, zeros
from dopa_ext.datasets.dataset import Dataset
from dopa_ext.networks.augmentation import augmented
from dopa_ext.networks.target import TargetNetwork, TargetRule
from dopa_ext.replay.buffer import Batch, ReplayBuffer
from dopa_ext.replay.samplers import Sampler
from dopa_ext.replay.storage import Layout

# This marks a hyperparameter that has no effect when the agent learns from a data set.
ONLY_ONLINE = Idle(DATASET, lambda agent: agent.setup.dataset_steps is not None)


@gin.configurable
class ReplayAgent(Agent):
    """This base stores transitions in a replay buffer, and learns from batches drawn from it.

    Periods count agent steps over all environments, so `num_envs` changes no ratio.

    A subclass supplies `create_network`, `build_learners`, `choose`, `greedy` and `learn`.
    """

    update_horizon: Span = 1  # The number of rewards that a target sums before it bootstraps.
    # The number of steps before the first update.
    min_replay_history: Annotated[Natural, ONLY_ONLINE] = 20_000
    # The number of steps between two rounds of updates.
    update_period: Annotated[Count, ONLY_ONLINE] = 4
    updates_per_period: Annotated[Count, ONLY_ONLINE] = 1  # The number of updates in each round.

    def observe(self, transition: Transition | None) -> None:
        """Takes one whole step: it stores the transition, and makes the updates that are due."""
        if transition is not None:
            self.store(transition)
        # The steps are counted one by one, so that target copies fall between updates.
        for _ in range(self.setup.num_envs):
            self.steps = steps = self.steps + 1
            if steps <= self.min_replay_history:
                continue
            if steps % self.update_period == 0 and len(self.replay):
                for _ in range(self.updates_per_period):
                    batch = self.sample()
                    losses = self.update(batch)
                    self.sampler.update(batch.positions, losses)  # This sets the priorities.
                    if self.plasticity is not None:
                        self.plasticity.after_update()  # This measures units, and recycles them.
                    self.target_rule.after_update(self.target_networks, self.updates)
            self.target_rule.after_step(self.target_networks, steps)

    def advance(self) -> None:
        """Takes one step on a data set, where there is nothing for a subclass to observe."""
        ReplayAgent.observe(self, None)

    def store(self, transition: Transition) -> None:
        """Adds one step of every environment to the replay."""
        self.replay.add(transition)

    def load(self, dataset: Dataset) -> None:
        """Stores the whole data set. A recurrent agent's memories are zeros, as it never acted."""
        extras = zeros(self.replay_layout().extras, 1)
        dataset.stream(lambda step: self.store(step._replace(extras=extras)))
        self.after_loading()

    def after_loading(self) -> None:
        """Runs once the replay holds the whole data set, and before a checkpoint is restored."""

    def sample(self) -> Batch:
        positions, weights = self.sampler.draw(self.rng, self.replay.batch_size, self.steps)
        batch = self.batch_at(positions, self.rng)._replace(weight=weights)
        if self.setup.spare_core:
            self.replay.prefetch(self.rng, self._stored_until_next_draw())
        return batch

    def update(self, batch: Batch) -> np.ndarray:
        """Counts one update, and calls the compiled `learn`. Gives each sample's loss."""
        self.updates += 1
        return self.compiled_learn(batch, counter=self.updates)

    def learn(self, batch: Batch) -> tf.Tensor:
        """Runs the compiled part of an update, and gives each sample's loss, as [batch]."""
        raise NotImplementedError

    def _stored_until_next_draw(self) -> int:
        """Gives the number of steps that will be stored before the next batch is drawn.

        All environments store their step before any of those steps is counted.
        """
        if self.setup.dataset_steps is not None or (self.updates + 1) % self.updates_per_period:
            return 0
        size, then = self.setup.num_envs, self.steps + self.update_period
        return size * (math.ceil(then / size) - math.ceil(self.steps / size))

    # Building.

    def build(self) -> None:
        if self.setup.dataset_steps is not None:
            self.min_replay_history, self.update_period, self.updates_per_period = 0, 1, 1
        super().build()
        self.noisy_greedy = self.compile(self.greedy, EXPLORING, "acting")

    def build_training(self, example: Arrays) -> None:
        task = (example, self.setup.goals, self.setup.dataset_steps)
        self.replay = ReplayBuffer(self.replay_layout(), self.update_horizon, self.gamma, *task)
        if self.setup.dataset_steps is None:  # A data set is read anew at each start.
            self.parts["replay"] = self.replay.storage
        self.rng = random_stream(self.setup.seed, "replay")
        self.compiled_learn: Callable[..., Any] = self.compile_update(self.learn)
        self.sampler = self.create_sampler()
        self.target_rule = self.create_target_rule()
        self.target_networks: list[TargetNetwork] = []
        self._recycler = None if self.recycler is None else self.recycler()
        self.build_learners()

    def compile_update(self, learn: Callable[[Batch], tf.Tensor]) -> Function:
        """Compiles `learn`, behind the replay's augmentation if there is one."""
        if (augment := self.replay.augmentation) is None:
            return self.compile(learn, LEARNING, "learning")
        if not (images := [name for name, part in self.inputs.items() if len(part.shape) == 3]):
            raise ConfigError(
                "ReplayBuffer.augmentation changes images, and this environment shows none. "
                "Bind it to None."
            )
        change = augment() if inspect.isclass(augment) else augment
        return self.compile(lambda b: learn(augmented(b, change, images)), LEARNING, "learning")

    def build_learners(self) -> None:
        self.learner = self.new_learner("learner", self.model)

    def create_sampler(self) -> Sampler:
        return Sampler(self.replay)

    def create_target_rule(self) -> TargetRule:
        """Gives the rule that moves `target_networks`."""
        return TargetRule()

    def replay_layout(self) -> Layout:
        return Layout(self.setup.spec, self.setup.num_envs, self.stack_size, {})

    def batch_at(self, positions: np.ndarray, rng: np.random.Generator) -> Any:
        return self.replay.batch(positions, rng)

    # Recycling.

    def can_probe(self) -> bool:
        return len(self.replay) > 0

    def probe_sample(self, rng: np.random.Generator, count: int) -> tuple[Arrays, np.ndarray]:
        """Gives the inputs and actions of `count` uniformly drawn transitions."""
        batch = self.batch_at(self.replay.draw_uniform(rng, count), rng)
        return batch.observation, batch.action

    def probe_batch(self, rng: np.random.Generator) -> Any:
        """Gives a uniformly drawn batch, of the size that an update takes."""
        return self.batch_at(self.replay.draw_uniform(rng, self.replay.batch_size), rng)

    def probe_update(self, batch: Any) -> None:
        self.learn(batch)

    def first_update_due(self) -> tuple[str, int]:
        period = self.update_period
        name = "min_replay_history" if self.min_replay_history >= period else "update_period"
        return name, (self.min_replay_history // period + 1) * period

    def memory_shortage(self, last_step: int) -> str | None:
        return self.replay.memory_shortage(last_step)

    def truncate(self, which: np.ndarray) -> None:
        self.replay.storage.truncate(which)

    def diagnose(self) -> dict[str, Any]:
        return {**super().diagnose(), "updates": self.updates}
