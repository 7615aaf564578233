"""One scheduler keeps a backend busy, for sweeps and searches alike.

A task is a plain function, which calls `train` for each of its runs. Each job has a thread, which
takes one task after another and spends its time waiting for a process.
"""

import contextlib
import logging
import shutil
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from typing import Literal, Protocol, TypeVar

from dopa_ext.core.errors import Interrupted
from dopa_ext.core.locks import is_locked
from dopa_ext.core.signals import UNSAVED, on_stop_signals
from dopa_ext.sweeps.local import MACHINE_FAILED
from dopa_ext.sweeps.run import Run

Item = TypeVar("Item")
# The scheduler asked a 'stopped' run to end. A 'broken' one met a full disk, a signal from
# elsewhere, or another fault that says nothing about its settings.
Outcome = Literal["finished", "failed", "pruned", "stopped", "broken"]
_SECONDS_BETWEEN_POLLS = 0.1
_SECONDS_BETWEEN_NOTICES = 5  # Runs that are slow to stop are named this often.


class Job(Protocol):
    def poll(self, seconds: float) -> int | None:
        """Waits so long for the end, and gives the exit status if there is one."""

    def terminate(self) -> None: ...


class Backend(Protocol):
    jobs: int

    def start(self, run: Run) -> Job: ...


class Scheduler:
    def __init__(self, backend: Backend) -> None:
        self._backend, self._lock = backend, threading.Lock()
        self._signals: list[int] = []
        self._running: list[Run] = []
        self._unsaved: list[Run] = []

    def map(
        self, task: Callable[[Item], None], items: Iterator[Item], progress: Callable[[], str]
    ) -> None:
        """Calls `task` on each item. After a signal or an error, every run saves and ends first."""
        jobs = self._backend.jobs
        with on_stop_signals(self._signals.append), futures.ThreadPoolExecutor(jobs) as pool:
            workers = [pool.submit(self._work, task, items) for _ in range(jobs)]
            while futures.wait(workers, timeout=1).not_done:
                _draw_table(list(self._running), progress())
        say()
        for worker in workers:
            worker.result()
        if self._unsaved:
            logging.warning(
                f"These runs stopped without saving. Their logs:{logs_of(self._unsaved)}\n"
                "The same command goes on from their last checkpoints."
            )
        elif self._signals:
            logging.info("Every stopped run is saved. The same command goes on from here.")
        if self._signals:
            raise Interrupted(self._signals[0])

    def train(self, run: Run, is_poor: Callable[[], bool] = lambda: False) -> Outcome:
        """Returns when the run has ended. It is pruned as soon as `is_poor` says so."""
        while is_locked(run.folder) and not self._signals:  # An earlier start may still be saving.
            time.sleep(_SECONDS_BETWEEN_POLLS)
        with self._lock:
            if self._signals:
                return "stopped"
            job = self._backend.start(run)
        say(f"started  {run.name}")
        self._running.append(run)
        code = self._wait(run, job, is_poor)
        self._running.remove(run)
        outcome: Outcome
        if is_poor():
            outcome = "pruned"
        elif run.finished():
            outcome = "finished"
        elif self._signals:
            outcome = "stopped"
            # A run that SIGTERM ended outright had not begun to train, so it had nothing to save.
            if not (code == -signal.SIGTERM or code > 128) or UNSAVED in run.log_tail():
                self._unsaved.append(run)
        else:
            outcome = "failed" if 0 <= code <= 128 and code != MACHINE_FAILED else "broken"
            if code <= 0:  # It had no time to say why.
                run.add_to_log(f"error: The process ended with status {code}, before the run did.")
        say(f"{outcome:8} {run.name}")
        return outcome

    def _work(self, task: Callable[[Item], None], items: Iterator[Item]) -> None:
        try:
            while not self._signals:
                with self._lock:
                    item = next(items, None)
                if item is None:
                    return
                task(item)
        except BaseException:
            self._signals.append(signal.SIGTERM)  # The other runs save before the error is raised.
            raise

    def _wait(self, run: Run, job: Job, is_poor: Callable[[], bool]) -> int:
        passed_on, next_notice = 0, 0.0
        while (code := job.poll(_SECONDS_BETWEEN_POLLS)) is None:
            # Each signal is passed on, because a second one ends a run that is stuck.
            if (requests := len(self._signals) + is_poor()) > passed_on:
                passed_on, next_notice = requests, time.monotonic() + _SECONDS_BETWEEN_NOTICES
                job.terminate()
            if passed_on and time.monotonic() > next_notice:
                next_notice += _SECONDS_BETWEEN_NOTICES
                say(f"waiting for {run.name}: {run.last_line()}")
        return code


def logs_of(runs: Sequence[Run]) -> str:
    return "".join(f"\n  {run.log}\n    {run.last_line()}" for run in runs)


def say(*lines: str, end: str = "") -> None:
    """Prints lines in the place of the terminal's table, which is then drawn again below them."""
    erase_below = "\x1b[J" if sys.stderr.isatty() else ""
    with contextlib.suppress(OSError):  # The runs must be saved though the terminal is gone.
        sys.stderr.write(erase_below + "".join(f"{line}\n" for line in lines) + end)
        sys.stderr.flush()


def _draw_table(running: Sequence[Run], progress: str) -> None:
    if running and sys.stderr.isatty():
        columns, rows = shutil.get_terminal_size()
        width = min(max(len(run.name) for run in running), columns // 2)
        table = [f"  {r.name[-width:]:{width}}  {r.last_line()}" for r in running[: rows - 2]]
        table.append(f"{progress}, {len(running)} running")
        back_to_its_top = f"\x1b[{len(table)}F"
        say(*(line[: columns - 1] for line in table), end=back_to_its_top)
