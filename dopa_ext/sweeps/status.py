"""A sweep's progress: one line for each event and, on a terminal, a live table below them."""

import collections
import contextlib
import shutil
import sys
import time
from collections.abc import Sequence

from dopa_ext.sweeps.plan import STARTING, Run

_SECONDS_BETWEEN_TABLES = 1
_TAIL_BYTES = 2000


class Status:
    def __init__(self, total: int, finished: int) -> None:
        self._total, self._counts = total, collections.Counter(finished=finished)
        self._height, self._shown_at = 0, 0.0
        self._write([f"{finished} of {total} runs are finished already."] if finished else [])

    def event(self, run: Run, what: str) -> None:
        self._counts[what] += 1
        self._write([f"{what:8} {run.folder.name}"])
        self._shown_at = 0.0

    def waiting_for(self, running: Sequence[Run]) -> None:
        self._write([f"waiting for {run.folder.name}: {last_line(run)}" for run in running])

    def show(self, running: Sequence[Run]) -> None:
        if not sys.stderr.isatty() or time.monotonic() < self._shown_at + _SECONDS_BETWEEN_TABLES:
            return
        columns, rows = shutil.get_terminal_size()
        width = min(max((len(run.folder.name) for run in running), default=0), columns // 2)
        table = [f"  {r.folder.name[-width:]:{width}}  {last_line(r)}" for r in running[: rows - 2]]
        table.append(
            f"{self._counts['finished']} of {self._total} finished, {len(running)} running, "
            f"{self._counts['failed']} failed"
        )
        self._write([line[: columns - 1] for line in table])
        self._height, self._shown_at = len(table), time.monotonic()

    def _write(self, lines: list[str]) -> None:
        erase_table = f"\x1b[{self._height}F\x1b[J" if self._height else ""
        self._height = 0
        with contextlib.suppress(OSError):  # The runs must be saved though the terminal is gone.
            print(erase_table, *(f"{line}\n" for line in lines), sep="", end="", file=sys.stderr)


def last_line(run: Run) -> str:
    return "".join(filter(str.isprintable, (last_lines(run) or ["starting"])[-1]))


def last_lines(run: Run) -> list[str]:
    """Of the run's newest start."""
    try:
        with run.log.open("rb") as log:
            log.seek(max(0, run.log.stat().st_size - _TAIL_BYTES))
            return log.read().decode(errors="replace").rpartition(STARTING)[2].strip().splitlines()
    except OSError:
        return []
