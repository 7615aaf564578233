"""A search runs its trials side by side. Each trains its seeds in turn, until it is pruned."""

import statistics
from collections.abc import Callable, Iterator, Sequence

from dopa_ext.core.errors import RunError
from dopa_ext.runs.run_folder import read_config, read_rows
from dopa_ext.sweeps.run import Run
from dopa_ext.sweeps.scheduling import Backend, Scheduler, logs_of, say
from dopa_ext.sweeps.study import Study, Trial

MAX_TRIALS = 2000
_PLACES_FOR_A_SEED = 10**9  # A report's place counts through the seeds, and their iterations.
_SHARE_BEFORE_PRUNING = 1 / 3  # Returns from earlier in the first seed's run say too little.


def search(
    study: Study, count: int, runs_of: Callable[[Trial], Sequence[Run]], backend: Backend
) -> Trial:
    """Goes on until `count` trials have ended, and gives the best."""
    scheduler = Scheduler(backend)

    def attempt(trial: Trial) -> None:
        shown = ", ".join(f"{key} = {value}" for key, value in trial.values.items())
        say(f"Trial {trial.number} runs with {shown}")
        state, remark = _Attempt(study, trial, runs_of(trial)).train(scheduler)
        if state != "running":
            study.end(trial, state)
            say(f"Trial {trial.number}: {state}. {remark}")

    def progress() -> str:
        return f"{sum(t.state != 'running' for t in study.trials)} of {count} trials ended"

    scheduler.map(attempt, _trials(study, count), progress)
    if (best := study.best()) is None:
        raise RunError(
            "No trial is complete. Their logs, above, say why. Then use a new --base_dir."
        )
    return best


def _trials(study: Study, count: int) -> Iterator[Trial]:
    """A new trial is proposed only when a job is free, so that it learns from all before it."""
    yield from [trial for trial in study.trials if trial.state == "running"]
    while len(study.trials) < count:
        if (trial := study.propose()) is None:
            say(f"The search space seems to have only these {len(study.trials)} settings.")
            return
        yield trial


class _Attempt:
    """Trains a trial's seeds, and reports the trial's score after each of their iterations."""

    def __init__(self, study: Study, trial: Trial, runs: Sequence[Run]) -> None:
        self._study, self._trial, self._runs = study, trial, runs
        self._scores: list[float] = []  # Each seed has its latest here, once it has one.
        self._seed, self._rows_read, self._pruned = 0, 0, False
        trial.reports = []  # A trial that was interrupted reads them again from its runs.

    def train(self, scheduler: Scheduler) -> tuple[str, str]:
        """Gives the trial's new state, and a sentence about it."""
        for seed, run in enumerate(self._runs):
            self._seed, self._rows_read = seed, 0
            run.claim()
            if file := run.edited_file():
                raise RunError(
                    f"{file} has changed during the search, so new trials would not compare with "
                    "the others. Undo that and run the same command again, or use a new --base_dir."
                )
            match scheduler.train(run, self._is_poor):
                case "stopped":
                    return "running", ""
                case "pruned":
                    return "pruned", f"Its score so far is {statistics.fmean(self._scores):.4g}."
                case "failed":
                    return "failed", f"{run.last_line()} Its log is {run.log}"
                case "finished" if len(self._scores) == seed:
                    return "failed", f"No episode ended, so it has no return. Its log is {run.log}"
                case "broken":
                    raise RunError(
                        f"A signal or a fault of the machine, such as a full disk, ended trial "
                        f"{self._trial.number}. The same command goes on with it. Its log:"
                        f"{logs_of([run])}"
                    )
        return "complete", f"Its score is {statistics.fmean(self._scores):.4g}."

    def _is_poor(self) -> bool:
        """Each new row is judged by itself, so that pruning does not depend on when it is read."""
        folder = self._runs[self._seed].folder
        for row in read_rows(folder, self._rows_read):
            self._rows_read += 1
            score = row["eval_return" if row["eval_episodes"] else "train_return"]
            if score is not None and not self._pruned:
                self._scores[self._seed :] = [score]
                place = self._seed * _PLACES_FOR_A_SEED + row["iteration"]
                self._trial.reports.append((place, statistics.fmean(self._scores)))
                share = self._seed + self._rows_read / read_config(folder)["Runner.num_iterations"]
                if _SHARE_BEFORE_PRUNING <= share < len(self._runs):  # At the end it saves nothing.
                    self._pruned = self._study.is_poor(self._trial)
        return self._pruned
