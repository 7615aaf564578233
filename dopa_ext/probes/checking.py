"""Trains an agent in each probe, and judges what it has learnt."""

import contextlib
import io
import logging
import math
import os
import sys
import sysconfig
import tempfile
import traceback
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, Literal, NamedTuple

from tqdm import tqdm

import dopa_ext
from dopa_ext.configuration import gin_state, loading
from dopa_ext.configuration.binding import running_agent
from dopa_ext.core.errors import ConfigError, Interrupted, RunError, suggest
from dopa_ext.core.log import log_to_stderr
from dopa_ext.core.ownership import Paths, claim_folder, user_path
from dopa_ext.probes.catalogue import PROBES
from dopa_ext.probes.measuring import Visits
from dopa_ext.probes.subject import Subject
from dopa_ext.sweeps.local import begin_process, processes

# A short run clears most agents. One that misses fails only if it misses in the long run too.
_LENGTHS = {"short": 1, "long": 4}

_worker_subject: Subject  # Each process of `jobs` has its own.


class Verdict(NamedTuple):
    """The numbers are those of the probe's expectation that was met worst."""

    outcome: Literal["passed", "failed", "skipped"]
    expected: float | None = None
    learnt: float | None = None
    hint: str = ""
    miss: float = 0  # This is the error as a share of the tolerance. Above 1, the probe fails.
    length: str = "short"
    allowed: str = ""  # This gives the tolerance, and says what the numbers measure.

    def as_json(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("outcome", "expected", "learnt", "hint")}

    def __str__(self) -> str:
        known = self.learnt is not None
        numbers = f"learnt {self.learnt:z.2f}, expected {self.expected:.2f}" if known else ""
        if self.outcome == "passed":
            return f"passed   {numbers} {self.allowed}"
        return f"{self.outcome:<9}{': '.join(filter(None, (numbers, self.hint)))}"


class _Trial(NamedTuple):
    probe: str
    seed: int
    out: Path | None


def check_agent(
    gin_files: Paths,
    gin_bindings: str | Sequence[str] = (),
    *,
    seeds: Sequence[int] = (),
    probes: Sequence[str] = (),
    jobs: int = 1,
    out: str | os.PathLike[str] | None = None,
) -> dict[str, dict[str, Any]]:
    """Gives each probe's `outcome`, `expected`, `learnt` and `hint`, by its name."""
    verdicts = run_probes(gin_files, gin_bindings, seeds, probes, jobs, out)
    return {name: verdict.as_json() for name, verdict in verdicts}


def run_probes(
    gin_files: Paths,
    gin_bindings: str | Sequence[str] = (),
    seeds: Sequence[int] = (),
    probes: Sequence[str] = (),
    jobs: int = 1,
    out: str | os.PathLike[str] | None = None,
) -> Iterator[tuple[str, Verdict]]:
    """Yields each probe's name, and the verdict of its worst seed."""
    names, folder = _chosen(probes), _empty_folder(out)
    with _callers_configuration_kept(), contextlib.ExitStack() as stack:
        dopa_ext.load_gin_configs(gin_files, gin_bindings)
        if _needs_a_dataset():
            reason = "the agent learns from a data set, and a probe needs one that plays"
            yield from ((name, Verdict("skipped", hint=reason)) for name in names)
            return
        subject = Subject()
        replaced = ", ".join(["the environment", "the Runner's settings", *subject.replaced()])
        logging.info(f"The probes replace {replaced}.")
        seeds = list(dict.fromkeys(seeds)) or [subject.seed]
        skipped = {name: subject.why_skipped(name, name in probes) for name in names}
        trials = [_Trial(n, seed, folder) for n in names if not skipped[n] for seed in seeds]
        verdicts: Iterator[Verdict] = (_judge(subject, trial) for trial in trials)
        if min(jobs, len(trials)) > 1:
            pool = ProcessPoolExecutor(jobs, processes(), _start_worker, (gin_files, gin_bindings))
            stack.callback(pool.shutdown, cancel_futures=True)
            verdicts = pool.map(_judge_in_worker, trials)
        hidden = not sys.stderr.isatty()
        bar = stack.enter_context(tqdm(total=len(trials), unit="run", leave=False, disable=hidden))
        for name in names:
            bar.set_description_str(name)
            of_seeds = []
            for _ in () if skipped[name] else seeds:
                of_seeds.append(next(verdicts))
                bar.update()
            verdict = Verdict("skipped", hint=skipped[name] or "")
            bar.clear()  # The caller may print a line now.
            yield name, max(of_seeds, key=lambda each: each.miss, default=verdict)


def _judge(subject: Subject, trial: _Trial) -> Verdict:
    for length in _LENGTHS:
        try:
            verdict = _train_and_measure(subject, trial, length)
        except ConfigError:  # It is about the folder, and no finding.
            raise
        except RunError as error:
            return Verdict("failed", hint=error.message, miss=math.inf)
        except Exception as error:  # An agent's own error is a finding, and the other probes go on.
            logging.error(_users_traceback(error))
            cause = traceback.format_exception_only(error)[0].splitlines()[0]
            return Verdict("failed", hint=f"the agent raised {cause}", miss=math.inf)
        if verdict.outcome != "failed":
            break
    return verdict


def _users_traceback(error: Exception) -> str:
    """Leaves out the frames of dopa_ext and of libraries, unless no other frame is left."""
    trace = traceback.TracebackException.from_exception(error)
    ours = os.path.dirname(dopa_ext.__file__) + os.sep
    others = (ours, sysconfig.get_path("purelib"), sysconfig.get_path("stdlib"), "<")
    if own := [frame for frame in trace.stack if not frame.filename.startswith(others)]:
        trace.stack[:] = own
    return "".join(trace.format()).rstrip()


def _train_and_measure(subject: Subject, trial: _Trial, length: str) -> Verdict:
    with _quietly(), tempfile.TemporaryDirectory() as scratch:
        folder = (trial.out or Path(scratch)) / trial.probe / f"seed={trial.seed},{length}"
        try:
            runner = subject.runner(trial.probe, trial.seed, _LENGTHS[length], folder)
        except ConfigError as error:
            return Verdict("skipped", hint=f"the agent refuses its settings: {error.message}")
        runner.run_experiment()
        visits = Visits(runner.agent)
        verdicts = []
        for each in subject.expectations(trial.probe):
            learnt = visits.measure(each)
            if not math.isfinite(learnt):
                raise RunError(f"the agent's {each.measure} is {learnt}")
            miss = abs(learnt - each.expected) / each.tolerance
            found = (each.expected, learnt, each.hint, miss, length)
            verdicts.append(Verdict("failed", *found, f"+/- {each.tolerance} ({each.quantity})"))
    worst = max(verdicts, key=lambda each: each.miss)
    return worst if worst.miss > 1 else worst._replace(outcome="passed", hint="")


def _start_worker(gin_files: Paths, gin_bindings: Sequence[str]) -> None:
    global _worker_subject
    begin_process()
    log_to_stderr(each_message_once=True)
    with _quietly():
        dopa_ext.load_gin_configs(gin_files, gin_bindings)
        _worker_subject = Subject()


def _judge_in_worker(trial: _Trial) -> Verdict:
    try:
        return _judge(_worker_subject, trial)
    except Interrupted as interruption:  # The pool would catch it, and wait for more work.
        os._exit(int(interruption.code or 1))


def _chosen(probes: Sequence[str]) -> list[str]:
    for name in (name for name in probes if name not in PROBES):
        hint = suggest(name, PROBES, f"The probes are: {', '.join(PROBES)}.")
        raise ConfigError(f"there is no probe '{name}'. {hint}")
    return [name for name in PROBES if name in probes or not probes]


def _empty_folder(out: str | os.PathLike[str] | None) -> Path | None:
    """A run that is already there would be resumed, and so not be the changed agent's."""
    if out is None:
        return None
    folder = user_path(out).absolute()
    claim_folder(next(filter(os.path.lexists, (folder, *folder.parents))), "--out")
    if folder.exists() and any(folder.iterdir()):
        raise ConfigError(f"{folder} is not empty. Remove it, or choose another --out.")
    return folder


def _needs_a_dataset() -> bool:
    agent = running_agent(loading.loaded().bindings)
    return agent is not None and issubclass(agent.target, dopa_ext.OfflineAgent)


@contextlib.contextmanager
def _callers_configuration_kept() -> Iterator[None]:
    before = loading.loaded()
    with gin_state.isolated():
        try:
            yield
        finally:
            loading.keep(before)


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Hides a run's own progress, and its advice on settings that are the probe's."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)
