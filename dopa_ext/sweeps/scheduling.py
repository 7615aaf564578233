"""Keeps a backend busy until every run has ended, or a signal asks all of them to save."""

import collections
import logging
import math
import signal
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from dopa_ext.core.errors import Interrupted, RunError
from dopa_ext.core.signals import UNSAVED, stop_signals
from dopa_ext.runs.locks import locked
from dopa_ext.sweeps.plan import Run
from dopa_ext.sweeps.status import Status, last_line, last_lines

_SECONDS_BETWEEN_POLLS = 0.1
_SECONDS_BETWEEN_NOTICES = 5  # While runs are slow to stop.


class Job(Protocol):
    def poll(self) -> int | None: ...

    def stop(self) -> None: ...


class Backend(Protocol):
    jobs: int

    def start(self, run: Run) -> Job: ...


def run_all(base_dir: Path, runs: Sequence[Run], backend: Backend) -> None:
    waiting = collections.deque(run for run in runs if not run.finished())
    status = Status(len(runs), len(runs) - len(waiting))
    running: list[tuple[Run, Job]] = []
    failed: list[Run] = []
    unsaved: list[Run] = []
    signals: list[int] = []
    passed_on, next_notice = 0, math.inf
    for number in stop_signals():
        signal.signal(number, lambda number, _: signals.append(number))
    with locked(base_dir):
        while running or (waiting and not signals):
            while waiting and not signals and len(running) < backend.jobs:
                running.append((waiting[0], backend.start(waiting[0])))
                status.event(waiting.popleft(), "started")
            if len(signals) > passed_on:
                passed_on, next_notice = len(signals), time.monotonic() + _SECONDS_BETWEEN_NOTICES
                for _, job in running:
                    job.stop()
            if time.monotonic() > next_notice:
                next_notice += _SECONDS_BETWEEN_NOTICES
                status.waiting_for([run for run, _ in running])
            for run, job in list(running):
                if (code := job.poll()) is not None:
                    running.remove((run, job))
                    if code == 0:
                        run.mark_finished()
                    elif not signals:
                        failed.append(run)
                    elif not _saved(run, code):
                        unsaved.append(run)
                    status.event(
                        run, "finished" if code == 0 else "stopped" if signals else "failed"
                    )
            status.show([run for run, _ in running])
            time.sleep(_SECONDS_BETWEEN_POLLS)
    summary = f"{len(failed)} of {len(runs)} runs failed. Their logs:{_logs(failed)}"
    if signals:
        if failed:
            logging.warning(summary)
        if unsaved:
            logging.warning(
                f"{len(unsaved)} of {len(runs)} runs stopped without saving. Their logs:"
                f"{_logs(unsaved)}\nThe same command goes on from their last checkpoints."
            )
        else:
            which = "Every other run" if failed else "Every run"
            logging.info(f"{which} is saved. The same command goes on from here.")
        raise Interrupted(signals[0])
    if failed:
        raise RunError(f"{summary}\nThe same command tries them again.")


def _saved(run: Run, code: int) -> bool:
    """One that the signal itself ended had not begun to train."""
    was_stopped = code == -signal.SIGTERM or code > 128
    return was_stopped and not any(UNSAVED in line for line in last_lines(run))


def _logs(runs: Sequence[Run]) -> str:
    return "".join(f"\n  {run.log}\n    {last_line(run)}" for run in runs)
