"""Reads the replay files of Dopamine's TensorFlow agents, whose format DQN Replay has too."""

import dataclasses
import gzip
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gin
import numpy as np
from gymnasium import spaces

from dopa_ext.core.hyperparameters import Count, Hyperparameters
from dopa_ext.core.limits import StackSize
from dopa_ext.datasets.episodes import BadData, RecordedEpisode
from dopa_ext.envs.spaces import Adapters


def numbers_in(folder: Path) -> list[int]:
    """Gives the numbers of the replay checkpoints in a folder."""
    suffixes = (path.name.split(".")[1] for path in folder.glob("$store$_observation_ckpt.*.gz"))
    return sorted(int(suffix) for suffix in suffixes if suffix.isdecimal())


@gin.configurable
class DopamineReplay(Hyperparameters):
    """Reads a folder of Dopamine's replay checkpoints as one data set. No step counts twice."""

    folder: Path = dataclasses.field(kw_only=False)
    adapters: Adapters = dataclasses.field(kw_only=False)
    steps_per_file: Count | None = None  # Only this many rows of each checkpoint are read.
    # The agent that wrote the files stacked this many frames. None means 4 for images, and else 1.
    stack_size: StackSize | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        observations = self.adapters.observations
        self._space: Any = observations.space
        if not isinstance(self._space, spaces.Box) or observations.mask_size:
            raise BadData(f"it holds one array a step, and the environment shows {self._space}")
        self._padding = (self.stack_size or (4 if observations.images else 1)) - 1
        # Each checkpoint gets the range of rows to read, counted from the beginning of its run.
        self._spans, covered = {}, 0
        for number in numbers_in(self.folder):
            with self._open("add_count", number) as file:
                added = int(np.lib.format.read_array(file, allow_pickle=False))
            with self._open("$store$_observation", number) as file:
                first = max(added - _header(file)[0][0], covered if covered <= added else 0)
            self._spans[number] = range(first, added)[: self.steps_per_file]
            covered = added
        self.steps = sum(map(len, self._spans.values()))

    def episodes(self) -> Iterator[RecordedEpisode]:
        for number, span in self._spans.items():
            with self._open("$store$_observation", number) as file:
                yield from self._episodes_in(number, _Rows(file), span)

    def _episodes_in(self, number: int, frames: "_Rows", span: range) -> Iterator[RecordedEpisode]:
        fields = []
        for name in ("action", "reward", "terminal"):
            with self._open(f"$store$_{name}", number) as file:
                values = np.lib.format.read_array(file, allow_pickle=False)
            if len(values) != frames.count:
                raise BadData(
                    f"checkpoint {number} has {frames.count:,} frames and {len(values):,} {name}s"
                )
            fields.append(values[np.array(span, int) % frames.count])
        actions, rewards, terminals = fields
        ends = sorted({*(np.flatnonzero(terminals) + 1).tolist(), len(span)} - {0})
        first_steps_blank = []
        for start, end in zip([0, *ends], ends, strict=False):
            seen = frames.read(span.start + start, end - start)
            blank = ~seen[: self._padding].reshape(-1, seen[0].size).any(axis=1)
            if start and not blank.all():
                raise BadData(
                    f"it does not begin with {self._padding} blank rows. Bind "
                    "DopamineReplay.stack_size to that of the agent that wrote it"
                )
            if start and (first := start + self._padding) < end:
                filled = seen[first - start].any() or actions[first].any() or rewards[first]
                first_steps_blank.append(not filled)
            # A span may begin inside an episode, or inside its padding.
            skipped = int(np.logical_and.accumulate(blank).sum())
            # Dopamine keeps no last observation. A termination needs none, and an unfinished
            # episode gives up its last step to have one.
            ended = bool(terminals[end - 1])
            seen = np.concatenate([seen[skipped:], np.zeros_like(seen[: int(ended)])])
            steps = slice(start + skipped, end - (not ended))
            if steps.stop > steps.start:
                flags = terminals[steps] > 0
                yield RecordedEpisode(seen, actions[steps], rewards[steps], flags, flags & False)
        if first_steps_blank and all(first_steps_blank) and self.stack_size is None:
            raise BadData(
                f"every episode begins with more than {self._padding} blank rows. Bind "
                "DopamineReplay.stack_size to that of the agent that wrote it"
            )

    def _open(self, name: str, number: int) -> Any:
        return gzip.open(self.folder / f"{name}_ckpt.{number}.gz")


class _Rows:
    """Reads rows of a circular buffer from an open .npy file, which is too large to read whole."""

    def __init__(self, file: Any) -> None:
        (self.count, *self._shape), self._dtype = _header(file)
        self._file, self._start = file, file.tell()

    def read(self, first: int, count: int) -> np.ndarray:
        size, first = math.prod(self._shape) * self._dtype.itemsize, first % self.count
        data, before_wrap = b"", min(count, self.count - first)
        for row, rows in ((first, before_wrap), (0, count - before_wrap)):
            if rows:
                self._file.seek(self._start + row * size)
                data += self._file.read(rows * size)
        return np.frombuffer(data, self._dtype).reshape(count, *self._shape)


def _header(file: Any) -> tuple[tuple[int, ...], np.dtype]:
    major, _ = np.lib.format.read_magic(file)
    read = (
        np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
    )
    shape, by_column, dtype = read(file)
    if by_column or dtype.kind not in "biuf":
        raise BadData("its observations are no rows of numbers")
    return shape, dtype
