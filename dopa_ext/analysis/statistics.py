"""Means over seeds, and aggregates over games, each with a 95% interval."""

import collections
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import special, stats

from dopa_ext.analysis.atari_scores import reference_scores
from dopa_ext.analysis.runs import Group, Run

_RESAMPLES = 10_000


class Curve(NamedTuple):
    steps: np.ndarray
    seconds: np.ndarray
    mean: np.ndarray
    margin: np.ndarray
    seeds: np.ndarray


class Score(NamedTuple):
    """One line of scores.csv."""

    group: str
    environment: str
    score: float
    low: float  # NaN from one seed.
    high: float
    seeds: int  # Behind the score.
    unfinished: int  # They count only where no run is finished.
    steps: int  # Where the shortest of the runs that count ends.
    measure: str


def mean_and_margin(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Over the first axis, leaving out NaN. The margin is Student's."""
    count, mean = np.isfinite(values).sum(axis=0), np.nanmean(values, axis=0)
    with np.errstate(invalid="ignore", divide="ignore"):
        variance = np.nansum((values - mean) ** 2, axis=0) / (count - 1)
        return mean, special.stdtrit(count - 1, 0.975) * np.sqrt(variance / count)


def curve(runs: Sequence[Any]) -> Curve:
    """At each step count, over the runs or traces that have got that far."""
    steps = np.unique(np.concatenate([run.steps for run in runs]))
    returns = np.array([np.interp(steps, r.steps, r.returns, np.nan, np.nan) for r in runs])
    # From increments, so that time never runs backwards where a slow seed ends.
    seconds = np.array([np.interp(steps, [0, *r.steps], [0, *r.seconds], 0, np.nan) for r in runs])
    seconds = np.nanmean(np.diff(seconds, prepend=0), axis=0).cumsum()
    return Curve(steps, seconds, *mean_and_margin(returns), np.isfinite(returns).sum(axis=0))


def interquartile_mean(values: np.ndarray) -> np.ndarray:
    """The mean of the middle half, along the last axis."""
    return stats.trim_mean(values, 0.25, axis=-1)


def stratified_interval(scores: np.ndarray) -> np.ndarray:
    """Of the IQM of [games, seeds], resampling within each game (Agarwal et al., 2021)."""

    def pooled(*games: np.ndarray, axis: int) -> np.ndarray:
        return interquartile_mean(np.concatenate(games, axis=axis))

    result = stats.bootstrap(scores, pooled, n_resamples=_RESAMPLES, method="percentile", rng=0)
    return np.array(result.confidence_interval)


def final_returns(runs: Sequence[Run]) -> np.ndarray:
    """Of one group on one task."""
    return _returns_at(_progress([runs])[1], runs)


def final_scores(groups: Sequence[Group]) -> list[Score]:
    scores = []
    for environment in sorted({name for group in groups for name in group.runs}):
        for group in groups:
            if runs := group.runs.get(environment):
                unfinished, steps = _progress([runs])
                returns = final_returns(runs)
                mean, margin = mean_and_margin(returns)
                interval = map(float, (mean, mean - margin, mean + margin))
                facts = (len(returns), unfinished, steps, f"{runs[0].phase}_return")
                scores.append(Score._make([group.label, environment, *interval, *facts]))
    return scores


def atari_aggregates(groups: Sequence[Group]) -> list[Score]:
    """Over the games that all groups with several have played, with equally many seeds each."""
    scores = []
    for group, games in _shared_games(groups):
        unfinished, steps = _progress([group.runs[game] for game in games])
        by_game = [_returns_at(steps, group.runs[game]) for game in games]
        if not (seeds := min(map(len, by_game))):
            continue
        returns = np.array([each[:seeds] for each in by_game])
        random, human = np.array([reference_scores(game) for game in games]).T[..., None]
        normalised = (returns - random) / (human - random)
        interval = stratified_interval(normalised) if seeds > 1 else [np.nan] * 2
        figures = map(float, (interquartile_mean(normalised.ravel()), *interval))
        facts = (seeds, unfinished, steps, "human_normalised_iqm")
        scores.append(Score._make([group.label, _suite(games), *figures, *facts]))
    return scores


def unequal_lengths(groups: Sequence[Group], scores: Sequence[Score]) -> list[str]:
    """A sentence wherever a score leaves steps or runs out, or stands beside an unlike one."""
    pools = [(group, name, [runs]) for group in groups for name, runs in group.runs.items()]
    pools += [(g, _suite(games), [g.runs[n] for n in games]) for g, games in _shared_games(groups)]
    notes, steps = [], collections.defaultdict(set)
    for group, name, by_environment in pools:
        _, common = _progress(by_environment)
        counted = [run for runs in by_environment for run in _counted(runs)]
        first = next(run for run in counted if run.steps[-1] == common)
        last = max(counted, key=lambda run: run.steps[-1])
        where = f"The score of {group.label} on {name} is at step {common:,}"
        if common < last.steps[-1]:
            notes.append(
                f"{where}, where {first.name} ends. {last.name} goes on to {last.steps[-1]:,.0f}."
            )
        notes += [
            f"{where}. {run.name} is left out, since it has no return by then."
            for run in counted
            if run.steps[0] > common
        ]
    measures = collections.defaultdict(set)
    for score in scores:
        steps[score.environment].add(score.steps)
        measures[score.environment].add(score.measure)
    notes += [
        f"On {environment}, some groups have evaluation returns and others training returns, so "
        "they do not compare. Bind the same evaluation for all."
        for environment, kinds in measures.items()
        if len(kinds) > 1
    ]
    return notes + [
        f"The groups' scores on {environment} are at different steps, from {min(counts):,} to "
        f"{max(counts):,}. Compare their curves."
        for environment, counts in steps.items()
        if len(counts) > 1
    ]


def _shared_games(groups: Sequence[Group]) -> list[tuple[Group, list[str]]]:
    played = [(g, {name for name in g.runs if reference_scores(name)}) for g in groups]
    played = [(group, names) for group, names in played if len(names) > 1]
    games = sorted(set.intersection(*(names for _, names in played))) if played else []
    return [(group, games) for group, _ in played if len(games) > 1]


def _suite(games: Sequence[str]) -> str:
    return f"{len(games)} Atari games"


def _returns_at(steps: int, runs: Sequence[Run]) -> np.ndarray:
    """Of those that count, and have a return by then. One that has ended keeps its last."""
    begun = [run for run in _counted(runs) if run.steps[0] <= steps]
    return np.array([np.interp(steps, run.steps, run.returns) for run in begun])


def _counted(runs: Sequence[Run]) -> Sequence[Run]:
    return [run for run in runs if run.finished] or runs


def _progress(by_environment: Sequence[Sequence[Run]]) -> tuple[int, int]:
    unfinished = sum(not run.finished for runs in by_environment for run in runs)
    counted = [run for runs in by_environment for run in _counted(runs)]
    # A run that stopped at its target must not cut the others short.
    ends = [run.steps[-1] for run in counted if not run.reached_target]
    return unfinished, int(min(ends, default=max(run.steps[-1] for run in counted)))
