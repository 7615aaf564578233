"""The base of the agents that learn from each rollout, and then drop it."""

import math
from collections.abc import Iterable
from typing import Any, cast

import gin
import numpy as np

from dopa_ext.agents.bases.base import Agent
from dopa_ext.compute.backend import tf
from dopa_ext.compute.context import EXPLORING, LEARNING
from dopa_ext.core.hyperparameters import Count, Proportion
from dopa_ext.core.machine import usable_memory
from dopa_ext.core.seeding import random_stream
from dopa_ext.core.specs import MEMORY, Arrays, Transition
from dopa_ext.core.state import State
from dopa_ext.losses.returns import explained_variance, lambda_returns
from dopa_ext.losses.shapes import batch_mean
from dopa_ext.networks.network import Observation
from dopa_ext.replay.rollouts import NEXT_MEMORY, Minibatches, RolloutBatch, RolloutBuffer


@gin.configurable
class OnPolicyAgent(Agent):
    """This base gathers a rollout, learns from it, and then drops it.

    A subclass supplies `create_network`, `greedy`, `state_values`, `batches` and `loss`, and a
    `choose` that gives the extra 'value'.
    """

    # The number of steps, over all environments, that are gathered before each round of updates.
    rollout_steps: Count = 2048
    # The lambda of the lambda-return. 0 gives one-step targets, and 1 sums to the rollout's end.
    gae_lambda: Proportion = 0.95

    def observe(self, transition: Transition) -> None:
        """Takes one whole step: it stores the transition, and learns from a full rollout."""
        self.steps += len(transition.reward)
        self.store(transition)
        if len(self._rollout.rows) < self._length:
            return
        self._value_next_observation()
        rollout = self._rollout.drain()
        batches = self.batches(rollout)  # This computes the returns and the advantages.
        loops = isinstance(batches, Minibatches) and self._may_loop()
        groups = cast(Minibatches, batches).groups() if loops else ([each] for each in batches)
        for number, group in enumerate(groups):
            if number == 0 and self.plasticity is not None:
                self._keep_probe(rollout, group[0])
            if loops and not self._recycles_within(len(group)):
                self._update_in_one_call(group)
                self._after_update(len(group))
            else:
                for batch in group:
                    self.update(batch)
                    self._after_update(1)
        self._update_statistics(rollout)

    def store(self, transition: Transition) -> None:
        """Adds one step of every environment to the rollout."""
        self._rollout.add(transition)
        self._awaiting_values: Transition | None = transition
        if transition.truncated.any():
            self._value_next_observation()

    def batches(self, rollout: Arrays) -> Iterable[RolloutBatch]:
        """Gives a batch for each update. The rollout's arrays are [time, environments, ...]."""
        raise NotImplementedError

    def update(self, batch: RolloutBatch) -> None:
        """Counts one update, and calls the compiled `learn`."""
        self.updates += 1
        self.compiled_learn(batch, counter=self.updates)

    def learn(self, batch: RolloutBatch) -> None:
        """Takes one gradient step on `loss`. This is the compiled part of an update."""
        with tf.GradientTape() as tape:
            loss = batch_mean(self.loss(batch), batch.action.shape[0])
        self.learner.minimize(tape, loss)
        self.report({"loss": loss})

    def loss(self, batch: RolloutBatch) -> tf.Tensor:
        """Gives each sample's loss, as [batch]."""
        raise NotImplementedError

    def state_values(self, inputs: Observation) -> tf.Tensor:
        """Gives the values to bootstrap from, as [batch]."""
        raise NotImplementedError

    def with_targets(self, rollout: Arrays, target_lambda: float | None = None) -> Arrays:
        """Adds each step's 'advantage' and 'target'. The target may have a lambda of its own."""

        def returns(lambda_: float) -> np.ndarray:
            reward, next_value = rollout["reward"], rollout["next_value"]
            ends = rollout["terminated"], rollout["truncated"]
            return lambda_returns(reward, next_value, *ends, self.gamma, lambda_)

        targets = returns(self.gae_lambda)
        advantages = targets - rollout["value"]
        if target_lambda is not None:
            targets = returns(target_lambda)
        self.report({"explained_variance": explained_variance(rollout["value"], targets)})
        return {**rollout, "target": targets, "advantage": advantages}

    def minibatches(self, rollout: Arrays, epochs: int, size: int) -> Iterable[RolloutBatch]:
        """Splits a rollout that has targets. Each epoch is one pass over it, in a new order."""
        return Minibatches(rollout, self.inputs, self.rng, epochs, size)

    def build_training(self, example: Arrays) -> None:
        self.rng = random_stream(self.setup.seed, "minibatches")
        self._length = math.ceil(self.rollout_steps / self.setup.num_envs)
        # Schedules are read at the rollout's start, so that the last rollout still counts.
        self._functions.lag = self._length * self.setup.num_envs
        self._rollout = self.parts["rollout"] = RolloutBuffer()
        self._awaiting_values, self._memory = None, usable_memory()
        self._state_values = self.compile(self.state_values, EXPLORING, "bootstrap")
        self.compiled_learn = self.compile(self.learn, LEARNING, "learning")
        self._probe: State = {}
        self._recycler = None if self.recycler is None else self.recycler()
        self.build_learners()

    def build_learners(self) -> None:
        self.learner: Any = self.new_learner("learner", self.model)

    def first_update_due(self) -> tuple[str, int]:
        return "rollout_steps", self._length * self.setup.num_envs

    def memory_shortage(self, last_step: int) -> str | None:
        rows = self._rollout.rows
        each = sum(part.nbytes for part in rows[0].values()) if rows else 0
        # An update copies the rollout, and so does a save.
        if 3 * each * len(rows) <= self._memory:
            return None
        return (
            f"{type(self).__name__}.rollout_steps = {self.rollout_steps:,} needs more than the "
            f"{self._memory / 1e9:.1f} GB of memory that this process may use. Lower it to "
            f"{self._memory // (5 * each) * self.setup.num_envs:,} or less."
        )

    def truncate(self, which: np.ndarray) -> None:
        self._rollout.truncate(which)

    def diagnose(self) -> dict[str, Any]:
        return {**super().diagnose(), "updates": self.updates}

    def get_state(self) -> State:
        self._value_next_observation()  # `truncate` needs this value, if a resume loses an episode.
        return {**super().get_state(), "probe": self._probe}

    def set_state(self, state: State) -> None:
        super().set_state(state)
        self._probe = state.get("probe", {})

    def can_probe(self) -> bool:
        return bool(self._probe)

    def probe_sample(self, rng: np.random.Generator, count: int) -> tuple[Arrays, np.ndarray]:
        """Gives the inputs and actions that were drawn from the latest rollout."""
        return self._probe["inputs"], self._probe["actions"]

    def probe_batch(self, rng: np.random.Generator) -> RolloutBatch:
        """Gives the latest rollout's first batch."""
        return RolloutBatch(**self._probe["batch"])

    def probe_update(self, batch: RolloutBatch) -> None:
        self.learn(batch)

    def _keep_probe(self, rollout: Arrays, batch: RolloutBatch) -> None:
        """Keeps the samples that plasticity is measured on.

        They are checkpointed, since an iteration's end may need them after a resume.
        """
        assert self.plasticity is not None
        size, count = rollout["reward"].size, self.plasticity.monitor.batch_size
        rng = random_stream(self.setup.seed, "probe", self.updates)
        steps = np.unravel_index(rng.choice(size, count, size < count), rollout["reward"].shape)
        inputs = {name: rollout[name][steps] for name in self.example_inputs(0)}
        self._probe = {
            "inputs": inputs,
            "actions": rollout["action"][steps],
            "batch": batch._asdict(),
        }

    def _after_update(self, count: int) -> None:
        if self.plasticity is not None:
            self.plasticity.after_update(count)  # This measures units, and recycles them.

    def _may_loop(self) -> bool:
        """Says whether XLA may loop over the minibatches, which a subclass's `update` prevents."""
        is_plain = getattr(self.update, "__func__", None) is OnPolicyAgent.update
        return is_plain and self._functions.workload.loops()

    def _recycles_within(self, count: int) -> bool:
        """Says whether a recycling falls between two of the next `count` updates."""
        updates = range(self.updates + 1, self.updates + count)
        return self.plasticity is not None and any(map(self.plasticity.recycles_after, updates))

    def _update_in_one_call(self, group: list[RolloutBatch]) -> None:
        self.updates += 1
        self.compiled_learn.repeat(group, counter=self.updates)
        self.updates += len(group) - 1

    def _update_statistics(self, rollout: Arrays) -> None:
        """Moves the normalisers after the updates, so that learning sees inputs as acting did."""

    def _value_next_observation(self) -> None:
        step, self._awaiting_values = self._awaiting_values, None
        if step is not None:
            state = {name: step.extras[name] for name in self.initial_state(0)}
            if MEMORY in state:
                state[MEMORY] = step.extras[NEXT_MEMORY]
            inputs = self.network_input(step.next_observation, state)
            self._rollout.rows[-1]["next_value"] = self._state_values(inputs, counter=self.steps)
