"""Runs a search's trials side by side. Each trains its seeds in turn, until it is pruned."""

import json
import logging
import signal
import statistics
import time
from collections.abc import Callable, Sequence

from dopa_ext.configuration.statements import Binding
from dopa_ext.configuration.syntax import parse
from dopa_ext.core.errors import Interrupted, RunError
from dopa_ext.core.signals import stop_signals
from dopa_ext.runs.run_folder import CONFIG
from dopa_ext.sweeps.plan import Run
from dopa_ext.sweeps.scheduling import Backend, Job
from dopa_ext.sweeps.status import last_line
from dopa_ext.sweeps.study import Study, Trial

MAX_TRIALS = 2000
_SECONDS_BETWEEN_POLLS = 0.2
_PLACES_FOR_A_SEED = 10**9  # A report's place counts through the seeds, and their iterations.
_SHARE_BEFORE_PRUNING = 1 / 3  # Of the first seed's iterations. Earlier returns say little.


class _Attempt:
    """One trial in progress."""

    def __init__(self, trial: Trial, runs: Sequence[Run], study: Study, backend: Backend) -> None:
        self.trial, self._runs, self._study, self._backend = trial, runs, study, backend
        self._finals: list[float] = []  # Of the seeds that are done.
        trial.reports = []  # They are read again from its runs.
        self._start()

    def poll(self, stopping: bool) -> bool:
        """Whether it has no process left."""
        code = self.job.poll()
        if self.trial.state == "running":
            self._read_new_rows()
        if code is None or self.trial.state != "running" or (stopping and code):
            return code is not None
        if code < 0 or code > 128:
            raise RunError(
                f"A signal ended trial {self.trial.number}, whose log is {self._run.log}. The same "
                "command goes on with it."
            )
        if code or self._score is None:
            reason = last_line(self._run) if code else "No episode ended, so it has no return."
            self._end("failed", f"{reason} Its log is {self._run.log}")
            return True
        self._finals.append(self._score)
        if len(self._finals) == len(self._runs):
            self._end("complete", f"Its score is {statistics.fmean(self._finals):.4g}.")
        elif not stopping:
            self._start()
            return False
        return True

    def _start(self) -> None:
        self._run, self._rows_read = self._runs[len(self._finals)], 0
        self._score: float | None = None
        self._run.claim()
        self.job: Job = self._backend.start(self._run)

    def _read_new_rows(self) -> None:
        path = self._run.folder / "metrics.jsonl"
        lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []  # Whole lines only.
        for row in map(json.loads, lines[self._rows_read :]):
            self._rows_read += 1
            score = row["eval_return" if row["eval_episodes"] else "train_return"]
            if score is not None:
                self._score = score
                place = len(self._finals) * _PLACES_FOR_A_SEED + row["iteration"]
                self.trial.reports.append((place, statistics.fmean([*self._finals, score])))
                if self._may_be_pruned() and self._study.is_poor(self.trial):
                    self.job.stop()
                    self._end("pruned", f"Its score so far is {self.trial.reports[-1][1]:.4g}.")
                    return

    def _may_be_pruned(self) -> bool:
        """Not at its very end, where that would save nothing."""
        path = self._run.folder / CONFIG
        values = {s.key: s.value for s in parse(path.read_text(), str(path)) if type(s) is Binding}
        share = len(self._finals) + self._rows_read / values["Runner.num_iterations"]
        return _SHARE_BEFORE_PRUNING <= share < len(self._runs)

    def _end(self, state: str, remark: str) -> None:
        self.trial.state = state
        self.trial.score = None if state == "failed" else self.trial.reports[-1][1]
        self._study.save()
        logging.info(f"Trial {self.trial.number}: {state}. {remark}")


def search(
    study: Study, count: int, runs_of: Callable[[Trial], Sequence[Run]], backend: Backend
) -> Trial:
    """Until `count` trials have ended. Gives the best."""
    waiting = [trial for trial in study.trials if trial.state == "running"]
    attempts: list[_Attempt] = []
    signals: list[int] = []
    passed_on = 0
    for number in stop_signals():
        signal.signal(number, lambda number, _: signals.append(number))
    while True:
        while not signals and len(attempts) < backend.jobs:
            if not waiting and len(study.trials) >= count:
                break
            if (trial := waiting.pop(0) if waiting else study.propose()) is None:
                count = len(study.trials)
                logging.info(f"The search space seems to have only these {count} settings.")
                break
            shown = ", ".join(f"{key} = {value}" for key, value in trial.values.items())
            logging.info(f"Trial {trial.number} runs with {shown}")
            attempts.append(_Attempt(trial, runs_of(trial), study, backend))
        if not attempts:
            break
        if len(signals) > passed_on:
            passed_on = len(signals)
            for attempt in attempts:
                attempt.job.stop()
        time.sleep(_SECONDS_BETWEEN_POLLS)
        attempts = [attempt for attempt in attempts if not attempt.poll(stopping=bool(signals))]
    if signals:
        logging.info("The same command goes on from here.")
        raise Interrupted(signals[0])
    if (best := study.best()) is None:
        raise RunError(
            "No trial is complete. Their logs, above, say why. Then use a new --base_dir."
        )
    return best
