"""TensorBoard's event files, written so that a resume can take back what it repeats."""

import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from tensorboard.compat.proto import event_pb2, summary_pb2
from tensorboard.plugins.hparams import summary_v2 as hparams_summary
from tensorboard.plugins.text import summary_v2 as text_summary
from tensorboard.summary.writer.record_writer import RecordWriter

from dopa_ext.core.state import State

_PATTERN = "events.out.tfevents.{}.dopa_ext"
_HISTOGRAM_BUCKETS = 50


class EventWriter:
    """Opens a new file. Whatever was written after `mark` was taken is dropped."""

    def __init__(self, folder: Path, mark: State | None) -> None:
        self._sizes: dict[str, int] = dict(mark or {})
        stamps = [int(time.time())]
        for path in folder.glob(_PATTERN.format("[0-9]*")):
            stamps.append(int(path.name.split(".")[3]) + 1)  # TensorBoard reads in name order.
            if path.name not in self._sizes:
                path.unlink()
            elif path.stat().st_size > self._sizes[path.name]:
                os.truncate(path, self._sizes[path.name])
        self._name = _PATTERN.format(max(stamps))
        self._file = (folder / self._name).open("wb", buffering=0)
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
        # Indented, Markdown shows it as it is.
        block = "".join(f"    {line}\n" for line in text.splitlines())
        self.summary(text_summary.text_pb(tag, block), step)

    def hyperparameters(self, values: Mapping[str, Any]) -> None:
        """For the HParams tab. Without the seed, it shows a setting's runs as one group."""
        shown = {
            key: value if isinstance(value, bool | int | float | str) else str(value)
            for key, value in values.items()
            if key != "Runner.seed"
        }
        self.summary(hparams_summary.hparams_pb(shown), 0)

    def summary(self, summary: Any, step: int) -> None:
        self._write(step=step, summary=summary)

    def mark(self) -> State:
        os.fsync(self._file.fileno())
        return {**self._sizes, self._name: self._file.tell()}

    def close(self) -> None:
        self._file.close()

    def _write(self, **fields: Any) -> None:
        self._records.write(event_pb2.Event(wall_time=time.time(), **fields).SerializeToString())
