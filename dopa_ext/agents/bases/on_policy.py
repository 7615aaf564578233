"""The base of the agents that learn from each rollout once, and then drop it."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import gin
import numpy as np

from dopa_ext.agents.bases.base import Agent
from dopa_ext.compute.backend import tf
from dopa_ext.core.hyperparameters import Count, Proportion
from dopa_ext.core.seeding import random_stream
from dopa_ext.core.specs import MEMORY, Arrays, Transition
from dopa_ext.core.state import State
from dopa_ext.losses.returns import explained_variance, lambda_returns
from dopa_ext.networks.torso import Observation

NEXT_MEMORY = "next_memory"  # An extra: the memory that the step's next observation meets.
_OUTCOME = ("reward", "next_value", "terminated", "truncated")


class Samples(NamedTuple):
    """Steps as rows: NumPy arrays here, and tensors inside an update.

    With memory, the rows are whole environments' steps in order, [time * environments].
    """

    inputs: dict[str, Any]  # What the network saw. MEMORY is only what entered the first step.
    steps: dict[str, Any]  # 'action', 'advantage', 'target', and the extras of `choose`.
    unroll: dict[str, Any]  # With memory, the network's `ended` argument.


@gin.configurable
class OnPolicyAgent(Agent):
    """A subclass's `choose` gives the extra 'value', and its `learn_rollout` trains."""

    rollout_steps: Count = 2048  # Over all environments.
    gae_lambda: Proportion = 0.95

    def state_values(self, inputs: Observation) -> tf.Tensor:
        """[batch]."""
        raise NotImplementedError

    def learn_rollout(self, rollout: Arrays) -> None:
        """Every array is [time, environments, ...]."""
        raise NotImplementedError

    def build_training(self, example: Arrays) -> None:
        self.updates = 0
        self.rng = self.parts["rng"] = random_stream(self.setup.seed, "minibatches")
        self._length = math.ceil(self.rollout_steps / self.setup.num_envs)
        self._rows: list[Arrays] = []
        self._newest: Transition | None = None
        self._state_values = self.compile(self.state_values)
        self._no_values = np.zeros(self.setup.num_envs, np.float32)

    def observe(self, transition: Transition) -> None:
        self.steps += len(transition.reward)
        self._newest = transition
        row = {
            **transition.extras,
            "action": transition.action,
            "reward": transition.reward,
            "terminated": transition.terminated,
            "truncated": transition.truncated,
            "next_value": self._no_values,
        }
        row.pop(NEXT_MEMORY, None)
        self._rows.append(row)
        full = len(self._rows) >= self._length
        if full or transition.truncated.any():
            self._value_next_observation()
        if full:
            rollout = self._rollout()
            self._rows, self._newest = [], None
            # Elsewhere, the next observation is the one that the next step acted on.
            cut = rollout["truncated"][:-1]
            np.copyto(rollout["next_value"][:-1], rollout["value"][1:], where=~cut)
            self.learn_rollout(rollout)

    def begin_update(self) -> None:
        self.updates += 1
        for learner in self.learners:  # To the rollout's start, so that the last one still counts.
            learner.anneal(self.steps - self._length * self.setup.num_envs)

    def returns(self, rollout: Arrays, lambda_: float) -> np.ndarray:
        reward, next_value, terminated, truncated = (rollout[name] for name in _OUTCOME)
        return lambda_returns(reward, next_value, terminated, truncated, self.gamma, lambda_)

    def add_targets(self, rollout: Arrays, target_lambda: float | None = None) -> None:
        rollout["target"] = self.returns(rollout, self.gae_lambda)
        rollout["advantage"] = rollout["target"] - rollout["value"]
        if target_lambda is not None:
            rollout["target"] = self.returns(rollout, target_lambda)
        self.report({"explained_variance": explained_variance(rollout["value"], rollout["target"])})

    def samples(self, rollout: Arrays, chosen: Any = slice(None)) -> Samples:
        """The `chosen` steps or, with memory, environments."""
        if MEMORY in rollout:
            rollout, chosen = {name: part[:, chosen] for name, part in rollout.items()}, slice(None)
        rows = {name: part.reshape(-1, *part.shape[2:]) for name, part in rollout.items()}
        inputs = {name: rows.pop(name)[chosen] for name in self.inputs}
        unroll = {}
        if rows.pop(MEMORY, None) is not None:
            inputs[MEMORY] = rollout[MEMORY][0]
            unroll["ended"] = rollout["terminated"] | rollout["truncated"]
        for name in _OUTCOME:
            del rows[name]
        return Samples(inputs, {name: part[chosen] for name, part in rows.items()}, unroll)

    def minibatches(self, rollout: Arrays, epochs: int, size: int) -> Iterator[Samples]:
        time, envs = rollout["reward"].shape
        count, size = (envs, max(1, size // time)) if MEMORY in rollout else (time * envs, size)
        for _ in range(epochs):
            order = self.rng.permutation(count)
            for start in range(0, count, size):
                yield self.samples(rollout, order[start : start + size])

    def truncate(self, which: np.ndarray) -> None:
        if self._rows:
            row = self._rows[-1]
            row["truncated"] = row["truncated"] | (which & ~row["terminated"])

    def diagnose(self) -> dict[str, Any]:
        return {"updates": self.updates}

    def get_state(self) -> State:
        self._value_next_observation()  # `truncate` needs it, if the resume loses an episode.
        rollout = self._rollout() if self._rows else {}
        return {**super().get_state(), "updates": self.updates, "rollout": rollout}

    def set_state(self, state: State) -> None:
        super().set_state(state)
        self.updates, rollout = state["updates"], state["rollout"]
        rows = zip(*rollout.values(), strict=True)
        self._rows = [dict(zip(rollout, row, strict=True)) for row in rows]

    def _rollout(self) -> Arrays:
        return {name: np.array([row[name] for row in self._rows]) for name in self._rows[0]}

    def _value_next_observation(self) -> None:
        if (step := self._newest) is not None:
            state = {name: step.extras[name] for name in self.initial_state(0)}
            if MEMORY in state:
                state[MEMORY] = step.extras[NEXT_MEMORY]
            inputs = self.network_input(step.next_observation, state)
            self._rows[-1]["next_value"] = self._state_values(inputs)
