"""The base of the agents that learn from replay, with a target network."""

from collections.abc import Callable
from typing import Any

import gin
import numpy as np

from dopa_ext.agents.bases.base import Agent
from dopa_ext.agents.dormancy import Dormancy
from dopa_ext.compute.backend import tf
from dopa_ext.core.hyperparameters import Count, Natural
from dopa_ext.core.seeding import random_stream
from dopa_ext.core.specs import Arrays, Transition
from dopa_ext.core.state import State
from dopa_ext.networks.layers import Link
from dopa_ext.networks.weights import Variables, named_variables
from dopa_ext.replay.buffer import Batch, ReplayBuffer
from dopa_ext.replay.storage import Layout


@gin.configurable
class ReplayAgent(Agent):
    """Periods count agent steps over all environments, so `num_envs` changes no ratio."""

    update_horizon: Count = 1
    min_replay_history: Natural = 20_000
    update_period: Count = 4
    updates_per_period: Count = 1
    recycler: Callable[[], Any] | None = None

    def build(self) -> None:
        super().build()
        self._acting = self.compile_with_noise(self.greedy, "acting")

    def greedy_in_training(self, inputs: Arrays) -> Arrays:
        return self._acting.reusing_weights(inputs, np.array(self.steps))

    def build_training(self, example: Arrays) -> None:
        self.replay = ReplayBuffer(self.replay_layout(), self.update_horizon, self.gamma, example)
        self.rng = random_stream(self.setup.seed, "replay")
        self.updates = 0
        self.target = self.new_network()
        self.build_learners()
        self.parts.update(
            replay=self.replay.storage,
            rng=self.rng,
            target=Variables(named_variables(self.target)),
        )
        self._learn = self.compile_with_noise(self.learn, "learning")
        recycler = self.create_recycler()
        self.dormancy = None if recycler is None else Dormancy(self, recycler)

    def build_learners(self) -> None:
        self.learner = self.new_learner("learner", self.model)

    def replay_layout(self) -> Layout:
        return Layout(self.setup.spec, self.setup.num_envs, self.stack_size, {})

    def create_recycler(self) -> Any:
        return None if self.recycler is None else self.recycler()

    def links(self) -> list[Link]:
        """The hidden layers that a recycler watches."""
        return self.model.links()

    def probe(self, batch: Batch) -> None:
        """Calls every layer that `links` names."""
        self.model(batch.observation)

    def observe(self, transition: Transition) -> None:
        self.replay.storage.add(transition)
        for _ in range(self.setup.num_envs):  # One by one, so target copies fall between updates.
            self.steps += 1
            if self.steps > self.min_replay_history:
                if self.steps % self.update_period == 0 and len(self.replay):
                    for _ in range(self.updates_per_period):
                        self.update()
                self.after_step()

    def update(self) -> None:
        self._acting.release_weights()
        for learner in self.learners:
            learner.anneal(self.steps)
        self.updates += 1
        self.sample_and_learn()
        if self.dormancy is not None:
            self.dormancy.after_update()

    def sample_and_learn(self) -> None:
        self.learn_from(self.sample(self.rng, self.replay.batch_size))

    def sample(self, rng: np.random.Generator, count: int) -> Any:
        """A uniform batch."""
        return self.batch_at(self.replay.draw_uniform(rng, count), rng)

    def batch_at(self, positions: np.ndarray, rng: np.random.Generator) -> Any:
        return self.replay.batch(positions)

    def learn_from(self, batch: Any) -> np.ndarray:
        losses, scalars = self._learn(batch, np.array(self.updates))
        self.report(scalars)
        return losses

    def learn(self, batch: Batch) -> tuple[tf.Tensor, dict[str, tf.Tensor]]:
        """One compiled update. Gives each sample's loss, and scalars to report."""
        raise NotImplementedError

    def after_step(self) -> None:
        """Runs for each step past the warm-up, after that step's updates."""

    def truncate(self, which: np.ndarray) -> None:
        self.replay.storage.truncate(which)

    def diagnose(self) -> dict[str, Any]:
        return {"updates": self.updates, **(self.dormancy.diagnose() if self.dormancy else {})}

    def get_state(self) -> State:
        self._acting.release_weights()  # As a resume does, in case `diagnose` has changed them.
        return {**super().get_state(), "updates": self.updates}

    def set_state(self, state: State) -> None:
        self._acting.release_weights()
        super().set_state(state)
        self.updates = state["updates"]
