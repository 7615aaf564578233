"""Computes performance profiles and the probability of improvement (Agarwal et al., 2021).

Intervals are 95% percentile intervals of a bootstrap that resamples the seeds within each task.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dopa_ext.analysis.groups import Group
from dopa_ext.analysis.statistics import Pool, Scale, Scores, shared_tasks

_RESAMPLES = 2000
_MOST_GROUPS_FOR_ALL_PAIRS = 6
_THRESHOLDS = 201


class Profile(NamedTuple):
    group: str
    thresholds: np.ndarray
    share: np.ndarray  # This share of the runs scores above each threshold.
    low: np.ndarray
    high: np.ndarray


class Improvement(NamedTuple):
    """This is one line of improvement.csv."""

    group: str
    over: str
    probability: float
    low: float  # It is NaN unless every task has two seeds or more.
    high: float
    tasks: int


class Comparison(NamedTuple):
    scale: str  # These words say what a normalised score means.
    profiles: list[Profile]
    improvements: list[Improvement]


def share_above(scores: Scores, thresholds: np.ndarray) -> tuple[np.ndarray, ...]:
    """Eq. 1 is the mean over tasks of the share of runs above each threshold."""
    rng = np.random.default_rng(0)
    shares = [_weights(len(seeds), rng) @ (seeds[:, None] > thresholds) for seeds in scores]
    return _with_interval(np.mean(shares, axis=0), scores)


def probability_of_improvement(ours: Scores, theirs: Scores) -> tuple[np.ndarray, ...]:
    """Eq. A.2 is the chance that our run beats theirs on a random task. A tie counts as half."""
    rng, chances = np.random.default_rng(0), []
    for x, y in zip(ours, theirs, strict=True):
        wins = (1 + np.sign(x[:, None] - y)) / 2
        chances.append((_weights(len(x), rng) @ wins * _weights(len(y), rng)).sum(axis=1))
    return _with_interval(np.mean(chances, axis=0), [*ours, *theirs])


def compare(groups: Sequence[Group]) -> Comparison | None:
    """Compares the groups that played several tasks, on the tasks that they share."""
    groups, tasks = shared_tasks(groups, {task for group in groups for task in group.runs})
    if not groups:
        return None
    scores = {group.label: [Pool(group, [task]).returns[0] for task in tasks] for group in groups}
    scale = Scale.of(tasks, scores.values())
    normalised = {label: scale.normalise(own) for label, own in scores.items()}
    every = np.concatenate([task for own in normalised.values() for task in own])
    thresholds = np.linspace(min(0, every.min()), max(1, every.max()), _THRESHOLDS)
    profiles = [Profile(n, thresholds, *share_above(s, thresholds)) for n, s in normalised.items()]
    ranked = [profile.group for profile in sorted(profiles, key=lambda p: -p.share.sum())]
    pairs = list(itertools.combinations(ranked, 2))
    if len(ranked) > _MOST_GROUPS_FOR_ALL_PAIRS:
        pairs = pairs[: len(ranked) - 1]  # These pairs have the best group in them.
    improvements = [
        Improvement._make(
            [a, b, *map(float, probability_of_improvement(scores[a], scores[b])), len(tasks)]
        )
        for a, b in pairs
    ]
    return Comparison(scale.meaning, profiles, improvements)


def _weights(count: int, rng: np.random.Generator) -> np.ndarray:
    """Gives each run's share in the sample itself, and then in each resample."""
    even = np.full(count, 1 / count)
    return np.vstack([even, rng.multinomial(count, even, _RESAMPLES) / count])


def _with_interval(estimates: np.ndarray, scores: Scores) -> tuple[np.ndarray, ...]:
    interval = np.percentile(estimates[1:], [2.5, 97.5], axis=0)
    return estimates[0], *(interval if min(map(len, scores)) > 1 else interval * np.nan)
