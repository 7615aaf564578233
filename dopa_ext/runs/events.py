"""Writes TensorBoard's event files so that a resume can take back what it repeats."""

import math
import os
import re
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from tensorboard.compat.proto import event_pb2, summary_pb2
from tensorboard.plugins.hparams import summary_v2 as hparams_summary
from tensorboard.plugins.text import summary_v2 as text_summary
from tensorboard.summary.writer.record_writer import RecordWriter

from dopa_ext.core.ownership import begins, is_ours
from dopa_ext.core.state import State
from dopa_ext.runs.state_files import writing_to

_OUR_NAME = re.compile(r"events\.out\.tfevents\.\d+\.dopa_ext")
_OUR_CONTENT = begins(rb".{23}brain\.Event:2", or_is_empty=True)
_HISTOGRAM_BUCKETS = 50


class EventWriter:
    """A writer opens a new event file, and drops whatever was written after `mark` was taken."""

    def __init__(self, folder: Path, mark: State) -> None:
        self._folder, self._sizes = folder, dict(mark)
        newest_marked = max(map(_stamp, mark), default=0)
        with writing_to(folder):
            paths = _paths(folder)
            for path in filter(_is_ours, paths):
                if _stamp(path.name) > newest_marked:
                    path.unlink()
                elif path.stat().st_size > self._sizes.get(path.name, math.inf):
                    os.truncate(path, self._sizes[path.name])
            # TensorBoard reads in name order.
            stamp = max(int(time.time()), newest_marked + 1, *(_stamp(p.name) + 1 for p in paths))
            self._name = f"events.out.tfevents.{stamp}.dopa_ext"
            self._file = (folder / self._name).open("xb", buffering=0)
        self._records = RecordWriter(self._file)
        self._write(file_version="brain.Event:2")

    def scalars(self, values: Mapping[str, float | None], step: int) -> None:
        entries = [
            summary_pb2.Summary.Value(tag=tag, simple_value=value)
            for tag, value in values.items()
            if value is not None
        ]
        if entries:
            self.summary(summary_pb2.Summary(value=entries), step)

    def histogram(self, tag: str, values: np.ndarray, step: int) -> None:
        values = np.ravel(values).astype(np.float64)
        counts, edges = np.histogram(values, _HISTOGRAM_BUCKETS)
        histogram = summary_pb2.HistogramProto(
            min=values.min(),
            max=values.max(),
            num=values.size,
            sum=values.sum(),
            sum_squares=values @ values,
            bucket_limit=edges[1:],
            bucket=counts,
        )
        entry = summary_pb2.Summary.Value(tag=tag, histo=histogram)
        self.summary(summary_pb2.Summary(value=[entry]), step)

    def text(self, tag: str, text: str, step: int) -> None:
        # Markdown shows an indented block as it is.
        block = "".join(f"    {line}\n" for line in text.splitlines())
        self.summary(text_summary.text_pb(tag, block), step)

    def hyperparameters(self, values: Mapping[str, Any]) -> None:
        """Writes the HParams tab without the seed, so that a setting's runs form one group."""
        shown = {
            key: value if isinstance(value, bool | int | float | str) else str(value)
            for key, value in values.items()
            if key != "Runner.seed"
        }
        self.summary(hparams_summary.hparams_pb(shown), 0)

    def summary(self, summary: Any, step: int) -> None:
        self._write(step=step, summary=summary)

    def mark(self) -> State:
        """Gives the size of each event file, for a checkpoint to keep."""
        with writing_to(self._folder):
            os.fsync(self._file.fileno())
        return {**self._sizes, self._name: self._file.tell()}

    def close(self) -> None:
        self._file.close()

    def _write(self, **fields: Any) -> None:
        event = event_pb2.Event(wall_time=time.time(), **fields)
        with writing_to(self._folder):
            self._records.write(event.SerializeToString())


def has_events(folder: Path) -> bool:
    return any(map(_is_ours, _paths(folder)))


def _paths(folder: Path) -> list[Path]:
    return [path for path in folder.glob("events.*") if _OUR_NAME.fullmatch(path.name)]


def _is_ours(path: Path) -> bool:
    return is_ours(path, _OUR_CONTENT)


def _stamp(name: str) -> int:
    return int(name.split(".")[3])
