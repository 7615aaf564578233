"""A sweep trains each run that is not finished, and lists those that fail."""

import logging
from collections.abc import Sequence

from dopa_ext.sweeps.run import Run
from dopa_ext.sweeps.scheduling import Backend, Scheduler, logs_of


def run_all(runs: Sequence[Run], backend: Backend) -> list[Run]:
    """Gives the runs that failed."""
    scheduler, failed = Scheduler(backend), list[Run]()
    finished = {run.folder for run in runs if run.finished()}
    if finished:
        logging.info(f"{len(finished)} of {len(runs)} runs are finished already.")

    def train(run: Run) -> None:
        if (outcome := scheduler.train(run)) == "finished":
            finished.add(run.folder)
        elif outcome != "stopped":
            failed.append(run)

    def progress() -> str:
        return f"{len(finished)} of {len(runs)} finished, {len(failed)} failed"

    try:
        scheduler.map(train, (run for run in runs if run.folder not in finished), progress)
    finally:
        if failed:
            logging.warning(f"These runs failed. Their logs:{logs_of(failed)}")
    return failed
