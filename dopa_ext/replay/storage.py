"""The ring that holds every environment's recent steps, each frame once.

Step t of environment e has the position `t * num_envs + e`, and lives in the slot
`position % size`. So each environment has a ring of its own, interleaved with the others.
"""

import bisect
import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dopa_ext.core.errors import ConfigError
from dopa_ext.core.specs import LEGAL, Arrays, EnvSpec, PartSpec, Transition
from dopa_ext.core.state import Segment, State
from dopa_ext.replay.columns import (
    Codec,
    CompressedColumn,
    PlainColumn,
    bytes_per_slot,
    join_bytes,
    make_column,
    split_bytes,
)

SEGMENT_SIZE = 16_384  # One file on disk holds this many transitions.
_STEPS_MEASURED = 64
# Prefetching stops after this many wrong guesses in a row. Prioritized draws, for one, depend on
# the last update.
_PATIENCE = 100


class Layout(NamedTuple):
    spec: EnvSpec
    num_envs: int
    stack_size: int
    extras: dict[str, PartSpec]  # These extras of the transitions are kept.
    lookback: int = 0  # This many steps before a sampled one must stay readable.

    @property
    def fields(self) -> dict[str, PartSpec]:
        return {
            "action": self.spec.action.part,
            "reward": PartSpec((), "float32"),
            "terminated": PartSpec((), "bool"),
            "ended": PartSpec((), "bool"),
            "age": PartSpec((), "int32"),  # Steps since the episode's start.
            **self.extras,
        }

    def bytes_per_transition(self, example: Arrays) -> int:
        """Gives the memory of one transition, if every frame compresses as `example` does."""
        frames = sum(bytes_per_slot(p, example[name]) for name, p in self.spec.observation.items())
        return frames + sum(np.zeros(p.shape, p.dtype).nbytes for p in self.fields.values())


class Storage:
    def __init__(self, layout: Layout, capacity: int) -> None:
        self.layout, self.capacity = layout, capacity
        self.stride = stride = layout.num_envs
        self._history = (layout.stack_size - 1 + layout.lookback) * stride
        # Beyond the capacity, the ring holds the oldest stacks' frames and the newest next
        # observations.
        self.size = -(-capacity // stride) * stride + self._history + stride
        self.start = self.end = 0  # The positions between these may be sampled.
        self.gaps: list[list[int]] = []  # Each [start, end) was lost with a damaged file.
        self.ages = np.zeros(stride, np.int32)  # These count the steps of the running episodes.
        parts = layout.spec.observation
        self._frames = {name: make_column(part, self.size) for name, part in parts.items()}
        self._compressed = [c for c in self._frames.values() if isinstance(c, CompressedColumn)]
        self._fields = {name: PlainColumn(part, self.size) for name, part in layout.fields.items()}
        self.fields = {name: column.values for name, column in self._fields.items()}
        # This holds truncated episodes' last observations, by the position of their last step.
        self._finals: dict[int, bytes] = {}
        self._codec = Codec()
        self._stack_offsets = np.arange(layout.stack_size - 1, -1, -1)

    def add(self, step: Transition) -> None:
        slot, ended = self.end % self.size, step.terminated | step.truncated
        row = {
            "action": step.action,
            "reward": step.reward,
            "terminated": step.terminated,
            "ended": ended,
            "age": self.ages,
            **step.extras,
        }
        slots = slice(slot, slot + self.stride)
        for name, values in self.fields.items():
            values[slots] = row[name]
        beginning = [env for env, age in enumerate(self.ages.tolist()) if age == 0]
        for name, frames in self._frames.items():
            # Within an episode, the last step's next observation is already in this slot.
            for env in beginning:
                frames.write(slot + env, step.observation[name][env : env + 1])
            frames.write((slot + self.stride) % self.size, step.next_observation[name])
        self.ages += 1
        self.end += self.stride
        self.start = max(self.start, self.end - self.capacity)
        if self.gaps and self.gaps[0][1] <= self._first_kept():
            del self.gaps[0]
        if np.count_nonzero(ended):
            self.ages[ended] = 0
            self._keep_finals(step.truncated, step.next_observation)

    def truncate(self, which: np.ndarray) -> None:
        """Ends these environments' episodes at their newest step."""
        which, slots = which & (self.ages > 0), self._newest_slots()
        present = np.ones((self.stride, 1), bool)
        newest = {name: c.stacks(slots[:, None], present) for name, c in self._frames.items()}
        self.fields["ended"][(slots[which] - self.stride) % self.size] = True
        self.ages[which] = 0
        self._keep_finals(which, newest)

    def observations(self, before: np.ndarray, after: np.ndarray) -> Arrays:
        """Gives the stacks seen before the steps at `before`, then those seen after `after`.

        One call serves both, so that a frame in both is decompressed once. After a termination the
        newest frame is zeros.
        """
        count = len(before)
        stack_slots, present = self._stack_slots(before, after)
        stacks = {
            name: column.stacks(stack_slots[:, -1:], present[:, -1:])
            if name == LEGAL
            else column.stacks(stack_slots, present)
            for name, column in self._frames.items()
        }
        if self._finals:
            for row in np.flatnonzero(~present[count:, -1]).tolist():
                if final := self._finals.get(int(after[row])):
                    self._show_final(final, stacks, count + row)
        return stacks

    def vectors(self) -> np.ndarray:
        """Gives each step's part 'vector', unstacked. The ring must not have wrapped."""
        return self._frames["vector"].values[: self.end]

    def gains_from_prefetch(self) -> bool:
        """Says whether there is anything to decompress, and `expect` has been right lately."""
        return bool(self._compressed) and self._compressed[0].stacker.guesses_unused < _PATIENCE

    def expect(self, before: np.ndarray, after: np.ndarray) -> None:
        """Begins the work of a later call of `observations`. A wrong guess changes no result."""
        stack_slots, present = self._stack_slots(before, after)
        for column in self._compressed:
            column.expect(stack_slots, present)

    def get_state(self) -> State:
        first = self._first_kept()
        # `truncate` may still change the newest row, so it stays out of closed segments.
        closed = max(first, (self.end - self.stride) // SEGMENT_SIZE * SEGMENT_SIZE)
        segments = [
            Segment(
                f"replay-{start}",
                functools.partial(self._dump, max(start, first), start + SEGMENT_SIZE),
            )
            for start in range(first // SEGMENT_SIZE * SEGMENT_SIZE, closed, SEGMENT_SIZE)
            if closed > first and [start, start + SEGMENT_SIZE] not in self.gaps
        ]
        return {
            "start": self.start,
            "ages": self.ages.copy(),
            "segments": segments,
            "gaps": list(self.gaps),
            "tail": self._dump(closed, self.end),
            "newest": {name: c.dump(self._newest_slots()) for name, c in self._frames.items()},
        }

    def set_state(self, state: State) -> None:
        """Restores as many of the newest transitions as the capacity allows."""
        self.end, self.ages = state["tail"]["end"], state["ages"].copy()
        self.start = max(state["start"], self.end - self.capacity)
        self._finals, self.gaps = {}, list(state["gaps"])
        oldest = state["tail"]["start"]
        for segment in state["segments"]:
            if content := segment.read():
                oldest = min(oldest, self._load(content))
            else:
                start = int(segment.key.removeprefix("replay-"))
                bisect.insort(self.gaps, [start, start + SEGMENT_SIZE])
        self._load(state["tail"])
        if oldest > 0:  # A longer lookback than before may reach past what was saved.
            self.start = max(self.start, oldest + self._history)
        for name, column in self._frames.items():
            column.load(self._newest_slots(), state["newest"][name], 0)

    def bytes_per_transition(self) -> int:
        """Measures the memory of one transition, on steps spread over the whole ring."""
        slots = np.linspace(self.start, self.end - 1, _STEPS_MEASURED).astype(int) % self.size
        columns = [*self._frames.values(), *self._fields.values()]
        return int(sum(column.mean_bytes(slots) for column in columns))

    def near_gaps(self, horizon: int) -> Iterator[tuple[int, int]]:
        """Gives disjoint ranges of the steps whose frames, returns or windows reach into a gap."""
        ahead, done = (horizon + self.layout.lookback) * self.stride, self.start
        for start, end in self.gaps:
            if (end := min(end + self._history, self.end)) > done:
                yield max(start - ahead, done), end
                done = end

    def _stack_slots(self, before: np.ndarray, after: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Gives each frame's slot, and whether it belongs to the episode, both as [rows, stack]."""
        count, slots = len(before), np.concatenate([before, after]) % self.size
        ages, ended = self.fields["age"][slots], self.fields["ended"][slots[count:]]
        slots[count:] += self.stride
        ages[count:] += 1
        present = self._stack_offsets <= ages[:, None]
        present[count:, -1] = ~ended
        return (slots[:, None] - self._stack_offsets * self.stride) % self.size, present

    def _first_kept(self) -> int:
        return max(0, self.start - self._history)

    def _newest_slots(self) -> np.ndarray:
        return np.arange(self.end, self.end + self.stride) % self.size

    def _keep_finals(self, which: np.ndarray, observation: Arrays) -> None:
        for env in np.flatnonzero(which).tolist():
            data = b"".join(observation[name][env].tobytes() for name in self._frames)
            self._finals[self.end - self.stride + env] = self._codec.compress(data)
        while self._finals and (oldest := next(iter(self._finals))) < self._first_kept():
            del self._finals[oldest]

    def _show_final(self, final: bytes, stacks: Arrays, row: int) -> None:
        data, offset = self._codec.decompress(final), 0
        for name, part in self.layout.spec.observation.items():
            frame = np.ndarray(part.shape, part.dtype, data, offset)
            stacks[name][row, ..., -part.shape[-1] :] = frame
            offset += frame.nbytes

    def _dump(self, start: int, end: int) -> State:
        positions = np.arange(start, end)
        slots = positions % self.size
        cut = positions[self.fields["ended"][slots] & ~self.fields["terminated"][slots]]
        return {
            "start": start,
            "end": end,
            "frames": {name: column.dump(slots) for name, column in self._frames.items()},
            "fields": {name: column.dump(slots) for name, column in self._fields.items()},
            "truncated": cut,
            "finals": join_bytes([self._finals[position] for position in cut.tolist()]),
        }

    def _load(self, state: State) -> int:
        start = min(max(state["start"], self._first_kept()), state["end"])
        slots, skip = np.arange(start, state["end"]) % self.size, start - state["start"]
        for name, frames in self._frames.items():
            frames.load(slots, state["frames"][name], skip)
        for name, column in self._fields.items():
            if name not in state["fields"]:
                raise ConfigError(
                    f"This run's replay was stored without '{name}', which the changed "
                    "hyperparameters need. Bind the old ones, or use a new --base_dir."
                )
            column.load(slots, state["fields"][name], skip)
        finals = zip(state["truncated"].tolist(), split_bytes(state["finals"]), strict=True)
        self._finals.update(finals)
        return state["start"]
