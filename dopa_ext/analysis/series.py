"""One metric of a group's runs, ready to draw."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dopa_ext.analysis.runs import Group, Run
from dopa_ext.analysis.statistics import Curve, curve
from dopa_ext.core.errors import ConfigError, suggest

RETURN = "return"  # The evaluation return or, where a run of the group has none, the training one.


class Trace(NamedTuple):
    """One run's."""

    steps: np.ndarray
    seconds: np.ndarray
    returns: np.ndarray  # The metric's values, under the name that a Run has for them.


class Series(NamedTuple):
    group: str
    environment: str
    metric: str  # As it was asked for.
    column: str  # Of metrics.jsonl.
    traces: list[Trace]
    curve: Curve


def collect(groups: Sequence[Group], metrics: Sequence[str], smooth: int) -> list[Series]:
    """Without the groups that lack a metric, as PPO lacks epsilon."""
    found = []
    for metric in metrics:
        for group in groups:
            for environment, runs in group.runs.items():
                column = f"{runs[0].phase}_return" if metric == RETURN else metric
                if traces := [t for run in runs if len((t := _trace(run, column, smooth)).steps)]:
                    own = (metric, column, traces, curve(traces))
                    found.append(Series(group.label, environment, *own))
        if all(each.metric != metric for each in found):
            rows = (row for g in groups for runs in g.runs.values() for r in runs for row in r.rows)
            names = sorted({RETURN, *(key for row in rows for key in row if row[key] is not None)})
            raise ConfigError(
                f"No run has a value of the metric '{metric}'. {suggest(metric, names)} They have: "
                f"{', '.join(names)}.".replace("  ", " ")
            )
    return found


def _trace(run: Run, column: str, smooth: int) -> Trace:
    """Each value is the mean of the last `smooth`, or of as many as there are."""
    rows = [(row["steps"], row["elapsed_seconds"], row.get(column)) for row in run.rows]
    table = np.array(rows, float).reshape(-1, 3)
    steps, seconds, values = table[np.isfinite(table[:, 2])].T
    if len(values) and smooth > 1:
        window = np.ones(min(smooth, len(values)))
        sums, counts = (np.convolve(x, window)[: len(x)] for x in (values, np.ones(len(values))))
        values = sums / counts
    return Trace(steps, seconds, values)
