"""The steps that an on-policy agent gathers, and the batches that it makes of them."""

import itertools
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import numpy as np

from dopa_ext.core.specs import ENDED, MEMORY, Arrays, Transition

NEXT_MEMORY = "next_memory"  # An extra: the memory that the step's next observation meets.
_OUTCOME = ("reward", "next_value", "terminated", "truncated")
_BYTES_IN_A_GROUP = 2**27


class RolloutBatch(NamedTuple):
    """NumPy arrays here, and tensors inside an update. The first axis is the batch.

    With memory, the rows are whole environments' steps in order, [time * environments].
    """

    observation: dict[str, Any]  # With memory, also the MEMORY of the first step, and ENDED.
    action: Any
    advantage: Any
    target: Any  # The return that the value should have predicted.
    extras: dict[str, Any]  # From acting: 'value' and, with a stochastic policy, 'policy'.


class RolloutBuffer:
    """Each row is one step of every environment. The extras must include 'value'."""

    def __init__(self) -> None:
        self.rows: list[Arrays] = []

    def add(self, transition: Transition) -> None:
        row = {
            **transition.extras,
            "action": transition.action,
            "reward": transition.reward,
            "terminated": transition.terminated,
            "truncated": transition.truncated,
            "next_value": transition.extras["value"],  # Until `drain` or the agent sets it.
        }
        row.pop(NEXT_MEMORY, None)
        self.rows.append(row)

    def drain(self) -> Arrays:
        """Arrays [time, environments, ...]. Truncated and last steps must have a 'next_value'."""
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
    """The `chosen` steps or, with memory, environments. `inputs` are the observation's parts."""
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
    """Each epoch is one pass over the rollout, in a new order. None depends on an update."""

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
        """In the same order. The batches of a group have one shape."""
        for _, alike in itertools.groupby(self, lambda batch: len(batch.action)):
            while group := list(itertools.islice(alike, self._most_in_a_group)):
                yield group
