"""Computes means over seeds and aggregates over tasks, each with a 95% interval."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy  # Its parts load on first use, and a sweep's table seldom needs the slowest.

from dopa_ext.analysis.atari_scores import reference_scores
from dopa_ext.analysis.groups import Group
from dopa_ext.analysis.runs import Run, Trace

Scores = Sequence[np.ndarray]  # A group has one array of seeds for each task.
_RESAMPLES = 10_000


class Curve(NamedTuple):
    steps: np.ndarray
    seconds: np.ndarray
    mean: np.ndarray
    margin: np.ndarray
    seeds: np.ndarray


class Score(NamedTuple):
    """This is one line of scores.csv."""

    group: str
    environment: str
    score: float
    low: float  # One seed gives NaN.
    high: float
    seeds: int
    unfinished: int  # They count only where no run is finished.
    steps: int  # The shortest of the runs that count ends here.
    measure: str


class Scale(NamedTuple):
    """Puts the returns of several tasks on one scale."""

    name: str
    meaning: str
    ends: np.ndarray  # These are the returns [tasks, 2] that become 0 and 1.

    @staticmethod
    def of(tasks: Sequence[str], returns: Iterable[Scores]) -> "Scale":
        """`returns` has those of each group."""
        if all(map(reference_scores, tasks)):
            ends = list(map(reference_scores, tasks))
            return Scale("human_normalised", "0 is random, 1 is human", np.array(ends))
        pooled = [np.concatenate(each) for each in zip(*returns, strict=True)]
        meaning = "0 is the task's worst run here, 1 its best"
        return Scale("range_normalised", meaning, np.array([(x.min(), x.max()) for x in pooled]))

    def normalise(self, returns: Scores) -> list[np.ndarray]:
        pairs = zip(returns, self.ends, strict=True)
        return [(x - zero) / (one - zero or 1) for x, (zero, one) in pairs]


def mean_and_margin(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Averages over the first axis, and leaves out NaN. The margin comes from Student's t."""
    count, mean = np.isfinite(values).sum(axis=0), np.nanmean(values, axis=0)
    with np.errstate(invalid="ignore", divide="ignore"):
        variance = np.nansum((values - mean) ** 2, axis=0) / (count - 1)
        return mean, scipy.special.stdtrit(count - 1, 0.975) * np.sqrt(variance / count)


def curve(runs: Sequence[Trace]) -> Curve:
    """At each step count, the mean is over the runs that have got that far."""
    steps = np.unique(np.concatenate([run.steps for run in runs]))
    returns = np.array([np.interp(steps, r.steps, r.values, np.nan, np.nan) for r in runs])
    # Increments are averaged, so that time never runs backwards where a slow seed ends.
    seconds = np.array([np.interp(steps, [0, *r.steps], [0, *r.seconds], 0, np.nan) for r in runs])
    seconds = np.nanmean(np.diff(seconds, prepend=0), axis=0).cumsum()
    return Curve(steps, seconds, *mean_and_margin(returns), np.isfinite(returns).sum(axis=0))


def interquartile_mean(values: np.ndarray) -> np.ndarray:
    """Gives the mean of the middle half, along the last axis."""
    return scipy.stats.trim_mean(values, 0.25, axis=-1)


def stratified_interval(scores: np.ndarray) -> np.ndarray:
    """Bootstraps the IQM of [games, seeds], resampling within each game (Agarwal et al., 2021)."""

    def pooled(*games: np.ndarray, axis: int) -> np.ndarray:
        return interquartile_mean(np.concatenate(games, axis=axis))

    options = {"n_resamples": _RESAMPLES, "method": "percentile", "rng": 0}
    result = scipy.stats.bootstrap(scores, pooled, **options)
    return np.array(result.confidence_interval)


class Pool:
    """The runs behind one score are a group's runs on one task, or on each of several."""

    def __init__(self, group: Group, tasks: Sequence[str]) -> None:
        self._group, self._tasks = group, tasks
        kind = "Atari games" if all(map(reference_scores, tasks)) else "tasks"
        self._name = tasks[0] if len(tasks) == 1 else f"{len(tasks)} {kind}"
        by_task = [group.runs[task] for task in tasks]
        self._unfinished = sum(not run.finished for runs in by_task for run in runs)
        counted = [[run for run in runs if run.finished] or runs for runs in by_task]
        self._runs = [run for runs in counted for run in runs]
        self._left_out = sum(map(len, by_task)) - len(self._runs)
        # A run that stopped at its target keeps its last return, and cuts no other run short.
        self._longest = max(self._runs, key=_end)
        others = [run for run in self._runs if not run.reached_target]
        self._shortest = min(others, key=_end, default=self._longest)
        self._steps = step = _end(self._shortest)
        traces = [[r.returns for r in runs if r.returns.steps[0] <= step] for runs in counted]
        self.returns = [np.array([np.interp(step, t.steps, t.values) for t in ts]) for ts in traces]

    def mean(self) -> Score:
        (returns,) = self.returns
        mean, margin = mean_and_margin(returns)
        figures = (mean, mean - margin, mean + margin)
        return self._score(figures, len(returns), self._runs[0].measure)

    def iqm(self, scale: Scale) -> Score:
        """It takes equally many seeds of each task."""
        seeds = min(map(len, self.returns))
        normalised = np.array([each[:seeds] for each in scale.normalise(self.returns)])
        interval = stratified_interval(normalised) if seeds > 1 else [np.nan] * 2
        figures = (interquartile_mean(normalised.ravel()), *interval)
        return self._score(figures, seeds, f"{scale.name}_iqm")

    def notes(self) -> Iterator[str]:
        """Says where the score leaves steps or runs out."""
        where = f"The score of {self._group.label} on {self._name} is at step {self._steps:,}"
        if self._unfinished and len(self._tasks) == 1:
            verb = "leaves out" if self._left_out else "comes from"
            runs = f"{self._unfinished} unfinished run{'s' * (self._unfinished > 1)}"
            yield f"{where}, and {verb} {runs}."
        if self._steps < (most := _end(self._longest)):
            first, last = self._shortest.name, self._longest.name
            yield f"{where}, where {first} ends. {last} goes on to {most:,}."
        for run in self._runs:
            if run.returns.steps[0] > self._steps:
                yield f"{where}. {run.name} is left out, since it has no return by then."

    def _score(self, figures: Sequence[Any], seeds: int, measure: str) -> Score:
        facts = (seeds, self._unfinished, self._steps, measure)
        return Score._make([self._group.label, self._name, *map(float, figures), *facts])


def score_groups(groups: Sequence[Group]) -> tuple[list[Score], list[Score], list[str]]:
    """Gives the score on each task, the aggregates over tasks, and notes on both."""
    tasks = sorted({task for group in groups for task in group.runs})
    pools = [Pool(group, [task]) for task in tasks for group in groups if task in group.runs]
    players, suite = _suite(groups, set(tasks))
    suites = [Pool(group, suite) for group in players]
    scored = [pool for pool in suites if all(map(len, pool.returns))]
    finals = [pool.mean() for pool in pools]
    scale = Scale.of(suite, [pool.returns for pool in scored])
    aggregates = [pool.iqm(scale) for pool in scored]
    notes = [note for pool in [*pools, *suites] for note in pool.notes()]
    return finals, aggregates, [*notes, *_unlike([*finals, *aggregates])]


def _suite(groups: Sequence[Group], tasks: set[str]) -> tuple[list[Group], list[str]]:
    """Gives the groups and tasks of the aggregate. Outside Atari, one group alone has no scale."""
    players, games = shared_tasks(groups, set(filter(reference_scores, tasks)))
    if players:
        return players, games
    players, shared = shared_tasks(groups, tasks)
    return (players, shared) if len(players) > 1 else ([], [])


def shared_tasks(groups: Sequence[Group], among: set[str]) -> tuple[list[Group], list[str]]:
    """Gives the groups that played several of these tasks, if they share two or more, and those."""
    players = [group for group in groups if len(among & group.runs.keys()) > 1]
    tasks = sorted(among.intersection(*(group.runs for group in players)))
    return (players, tasks) if players and len(tasks) > 1 else ([], [])


def _unlike(scores: Sequence[Score]) -> Iterator[str]:
    """Says where scores stand side by side that do not compare."""
    for environment, group in itertools.groupby(scores, lambda score: score.environment):
        steps, measures = zip(*((score.steps, score.measure) for score in group), strict=True)
        if len(set(measures)) > 1:
            yield (
                f"On {environment}, some groups have evaluation returns and others training "
                "returns, so they do not compare. Bind the same evaluation for all."
            )
        if len(set(steps)) > 1:
            yield (
                f"The groups' scores on {environment} are at different steps, from {min(steps):,} "
                f"to {max(steps):,}. Compare their curves."
            )


def _end(run: Run) -> int:
    return int(run.returns.steps[-1])
