"""Keeps a backend busy until every run has ended, or a signal asks all of them to save."""

import collections
import logging
import signal
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from dopa_ext.core.errors import Interrupted, RunError
from dopa_ext.runs.locks import locked
from dopa_ext.sweeps.plan import Run
from dopa_ext.sweeps.status import Status, last_line

_SECONDS_BETWEEN_POLLS = 0.1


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
    signals: list[int] = []
    passed_on = 0
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:  # As under nohup.
            signal.signal(number, lambda number, _: signals.append(number))
    with locked(base_dir):
        while running or (waiting and not signals):
            while waiting and not signals and len(running) < backend.jobs:
                running.append((waiting[0], backend.start(waiting[0])))
                status.event(waiting.popleft(), "started")
            if len(signals) > passed_on:
                passed_on = len(signals)
                for _, job in running:
                    job.stop()
            for run, job in list(running):
                if (code := job.poll()) is not None:
                    running.remove((run, job))
                    if code == 0:
                        run.mark_finished()
                    elif not signals:
                        failed.append(run)
                    status.event(
                        run, "finished" if code == 0 else "stopped" if signals else "failed"
                    )
            status.show([run for run, _ in running])
            time.sleep(_SECONDS_BETWEEN_POLLS)
    problems = "".join(f"\n  {run.log}\n    {last_line(run)}" for run in failed)
    summary = f"{len(failed)} of {len(runs)} runs failed. Their logs:{problems}"
    if signals:
        if failed:
            logging.warning(summary)
        logging.info("Every run is saved. The same command goes on from here.")
        raise Interrupted(signals[0])
    if failed:
        raise RunError(f"{summary}\nThe same command tries them again.")
    print(f"All {len(runs)} runs are finished, in {base_dir}")
