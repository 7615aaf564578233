"""The steps that an on-policy agent gathers, and the batches that it makes of them."""

import itertools
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import numpy as np

from dopa_ext.core.specs import ENDED, MEMORY, Arrays, Transition

NEXT_MEMORY = "next_memory"  # This extra is the memory that the step's next observation meets.
_OUTCOME = ("reward", "next_value", "terminated", "truncated")
_BYTES_IN_A_GROUP = 2**27


class RolloutBatch(NamedTuple):
    """Holds steps of a rollout, as NumPy arrays, or as tensors inside an update.

    For a recurrent agent, the rows are whole environments' steps in order, so that the batch is
    [time * environments]. Its observation also has ENDED, and the MEMORY of the first step.
    """

    observation: dict[str, Any]  # The observation's parts by name, each [batch, ...].
    action: Any  # The action taken: [batch], or [batch, dimensions] if it is continuous.
    advantage: Any  # The lambda-return minus the value that acting predicted, [batch].
    target: Any  # The return that the value should have predicted, [batch].
    extras: dict[str, Any]  # What acting gave: 'value' [batch], and any 'policy' [batch, n].


class RolloutBuffer:
    """Holds a row for each step of all environments. The extras must include 'value'."""

    def __init__(self) -> None:
        self.rows: list[Arrays] = []

    def add(self, transition: Transition) -> None:
        row = {
            **transition.extras,
            "action": transition.action,
            "reward": transition.reward,
            "terminated": transition.terminated,
            "truncated": transition.truncated,
            "next_value": transition.extras["value"],  # `drain` or the agent replaces this.
        }
        row.pop(NEXT_MEMORY, None)
        self.rows.append(row)

    def drain(self) -> Arrays:
        """Empties the buffer, and gives its arrays as [time, environments, ...].

        The agent must have set the 'next_value' of truncated steps and of the last step.
        """
        rollout, self.rows = self.get_state(), []
        # Elsewhere, the next observation is the one that the next step acted on.
        cut = rollout["truncated"][:-1]
        np.copyto(rollout["next_value"][:-1], rollout["value"][1:], where=~cut)
        return rollout

    def truncate(self, which: np.ndarray) -> None:
        for row in self.rows[-1:]:
            row["truncated"] = row["truncated"] | (which & ~row["terminated"])

    def get_state(self) -> Arrays:
        names = self.rows[0] if self.rows else ()
        return {name: np.array([row[name] for row in self.rows]) for name in names}

    def set_state(self, state: Arrays) -> None:
        rows = zip(*state.values(), strict=True)
        self.rows = [dict(zip(state, row, strict=True)) for row in rows]


def as_batch(rollout: Arrays, inputs: Collection[str], chosen: Any = slice(None)) -> RolloutBatch:
    """Makes a batch of the `chosen` steps, or of the `chosen` environments if there is memory.

    `inputs` names the observation's parts.
    """
    recurrent = {}
    if MEMORY in rollout:
        rollout, chosen = {name: part[:, chosen] for name, part in rollout.items()}, slice(None)
        ended = rollout["terminated"] | rollout["truncated"]
        recurrent = {MEMORY: rollout.pop(MEMORY)[0], ENDED: ended}
    rows = {
        name: part.reshape(-1, *part.shape[2:])[chosen]
        for name, part in rollout.items()
        if name not in _OUTCOME
    }
    observation = {**{name: rows.pop(name) for name in inputs}, **recurrent}
    action, advantage, target = map(rows.pop, ("action", "advantage", "target"))
    return RolloutBatch(observation, action, advantage, target, extras=rows)


class Minibatches(Iterator[RolloutBatch]):
    """Passes over the rollout once an epoch, in a new order. No batch depends on an update."""

    def __init__(
        self,
        rollout: Arrays,
        inputs: Collection[str],
        rng: np.random.Generator,
        epochs: int,
        size: int,
    ) -> None:
        time, envs = rollout["reward"].shape
        count, size = (envs, max(1, size // time)) if MEMORY in rollout else (time * envs, size)
        self._batches = (
            as_batch(rollout, inputs, order[start : start + size])
            for order in (rng.permutation(count) for _ in range(epochs))
            for start in range(0, count, size)
        )
        each = sum(part.nbytes for part in rollout.values()) * min(size, count) // count
        self._most_in_a_group = max(1, _BYTES_IN_A_GROUP // each)

    def __next__(self) -> RolloutBatch:
        return next(self._batches)

    def groups(self) -> Iterator[list[RolloutBatch]]:
        """Gives the batches in the same order, in groups whose batches have one shape."""
        for _, alike in itertools.groupby(self, lambda batch: len(batch.action)):
            while group := list(itertools.islice(alike, self._most_in_a_group)):
                yield group
