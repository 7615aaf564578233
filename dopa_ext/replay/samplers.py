"""Samplers, which choose the transitions of the replay that an update learns from."""

import copy
import dataclasses
from collections.abc import Callable

import gin
import numpy as np

from dopa_ext.core.errors import RunError
from dopa_ext.core.hyperparameters import Hyperparameters, NonNegative, Positive, Proportion
from dopa_ext.core.schedules import Duration, length_of, linear
from dopa_ext.core.state import State
from dopa_ext.replay.buffer import Batch, ReplayBuffer
from dopa_ext.replay.sum_tree import SumTree


class Sampler(Hyperparameters):
    """Draws every stored transition with the same probability.

    A subclass overrides `draw`, and may override `build` and `update`. The numbers and NumPy arrays
    that it keeps as attributes are checkpointed.
    """

    replay: ReplayBuffer = dataclasses.field(kw_only=False)
    run_steps: Callable[[], int] = dataclasses.field(default=lambda: 1, kw_only=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.build()

    def build(self) -> None:
        """Makes the sampler's own state."""

    @property
    def slots(self) -> int:
        """Gives the length of an array with a number for each transition, at `position % slots`."""
        return self.replay.storage.size

    def positions(self) -> np.ndarray:
        """Gives all positions that may be drawn now, oldest first. A position is never reused."""
        stored = np.arange(self.replay.storage.start, self.replay.storage.end)
        return stored[self.replay.complete(stored)]

    def transitions(self, positions: np.ndarray) -> Batch:
        """Gives the transitions at these positions, as NumPy arrays."""
        return self.replay.batch(positions)

    def draw(
        self, rng: np.random.Generator, count: int, step: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Gives `count` positions in the replay, and the importance weight of each."""
        return self.replay.draw_uniform(rng, count), np.ones(count, np.float32)

    def update(self, positions: np.ndarray, losses: np.ndarray) -> None:
        """Takes the loss that an update found at each of the positions."""

    def get_state(self) -> State:
        """Gives what a checkpoint keeps: a dictionary of NumPy arrays and plain values."""
        fields = {field.name for field in dataclasses.fields(self)}
        own = {name: value for name, value in vars(self).items() if name not in fields}
        for name, value in own.items():
            if not isinstance(value, np.ndarray | np.generic | int | float | str | None):
                raise RunError(
                    f"{type(self).__name__}.{name} is a {type(value).__name__}, which would not be "
                    "saved. Use a NumPy array, or define get_state and set_state."
                )
        return {name: x.item() if isinstance(x, np.generic) else x for name, x in own.items()}

    def set_state(self, state: State) -> None:
        """Takes what `get_state` gave."""
        vars(self).update(copy.deepcopy(state))


class CheckedSampler:
    """Wraps a user's sampler, and refuses a draw with invalid positions or weights."""

    def __init__(self, sampler: Sampler) -> None:
        self._sampler = sampler

    def draw(
        self, rng: np.random.Generator, count: int, step: int
    ) -> tuple[np.ndarray, np.ndarray]:
        replay, name = self._sampler.replay, type(self._sampler).__name__
        drawn = self._sampler.draw(rng, count, step)
        if not (isinstance(drawn, tuple) and list(map(np.shape, drawn)) == [(count,)] * 2):
            raise RunError(f"{name}.draw must give a pair: {count} positions, and their weights.")
        positions, weights = np.asarray(drawn[0]), np.asarray(drawn[1], np.float32)
        stored = (positions >= replay.storage.start) & (positions < replay.storage.end)
        if not (positions.dtype.kind in "iu" and stored.all() and replay.complete(positions).all()):
            raise RunError(
                f"{name}.draw gave a position that holds no whole transition. Choose among "
                "self.positions(), or among those that super().draw gives."
            )
        if not (weights >= 0).all():
            raise RunError(f"{name}.draw gave a weight that is negative or NaN.")
        return positions.astype(np.int64), weights

    def update(self, positions: np.ndarray, losses: np.ndarray) -> None:
        self._sampler.update(positions, np.asarray(losses))


@gin.configurable
class Priorities(Sampler):
    """Samples in proportion to priority (Schaul et al., 2016), with Dopamine's defaults.

    A transition's priority is `loss ** exponent`.
    """

    exponent: NonNegative = 0.5  # The paper's alpha, on the loss. 0 samples uniformly.
    importance_exponent: Proportion = 0.5  # The paper's beta. 1 undoes the sampling's bias.
    anneal_steps: Duration = None  # Over this many steps, or the 'run', beta rises to 1.
    least_loss: Positive = 1e-10  # The number added to each loss, so that all can be drawn.

    def build(self) -> None:
        self._tree = SumTree(self.replay.storage.size)
        self._largest, self._anneal_steps = 1.0, length_of(self.anneal_steps, self.run_steps)
        self._start = self._end = 0  # These were the stored positions at the last catch-up.
        self._waiting = 0  # So many positions before that end were still incomplete.

    def draw(
        self, rng: np.random.Generator, count: int, step: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Takes one position from each of `count` equal slices of the total priority."""
        self._catch_up()
        slots = self._tree.find((np.arange(count) + rng.random(count)) / count * self._tree.total)
        beta = linear(self.importance_exponent, 1, step, self._anneal_steps)
        weights = self._tree.values[slots] ** -beta
        positions = self._start + (slots - self._start) % self.replay.storage.size
        return positions, (weights / weights.max()).astype(np.float32)

    def update(self, positions: np.ndarray, losses: np.ndarray) -> None:
        if losses is None:
            raise RunError(
                "Prioritized replay needs each sample's loss, and the agent's `update` gave None. "
                "Return what super().update(batch) gives."
            )
        priorities = (np.maximum(losses, 0, dtype=np.float64) + self.least_loss) ** self.exponent
        self._tree.set(positions % self.replay.storage.size, priorities)
        self._largest = max(self._largest, float(priorities.max()))

    def get_state(self) -> State:
        self._catch_up()
        slots = np.arange(self._start, self._end) % self.replay.storage.size
        return {"priorities": self._tree.values[slots], "largest": self._largest}

    def set_state(self, state: State) -> None:
        """Restores the priorities. The replay is restored first, and decides how many are kept."""
        storage, self._largest = self.replay.storage, state["largest"]
        positions = np.arange(storage.start, storage.end)
        saved = state["priorities"][len(state["priorities"]) - len(positions) :]
        self._tree = SumTree(storage.size)
        self._tree.set(positions % storage.size, saved * self.replay.complete(positions))
        self._start = self._end = storage.start
        self._catch_up()

    def _catch_up(self) -> None:
        """Drops what was overwritten, and gives what is new the largest priority ever seen."""
        storage = self.replay.storage
        if self._start < storage.start:
            self._tree.set(np.arange(self._start, min(storage.start, self._end)) % storage.size, 0)
        recent = np.arange(max(self._end - self._waiting, storage.start), storage.end)
        slots = recent[self.replay.complete(recent)] % storage.size
        self._tree.set(slots[self._tree.values[slots] == 0], self._largest)
        self._start, self._end = storage.start, storage.end
        self._waiting = int(self.replay.waiting().max()) * storage.stride
