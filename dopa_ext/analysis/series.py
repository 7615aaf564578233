"""A series is one metric of a group's runs on one environment, ready to draw."""

from collections.abc import Sequence
from typing import NamedTuple

from dopa_ext.analysis.groups import Group
from dopa_ext.analysis.runs import Trace
from dopa_ext.analysis.statistics import Curve, curve
from dopa_ext.core.errors import ConfigError, suggest

# This metric is the evaluation return or, where a run of the group has none, the training return.
RETURN = "return"


class Series(NamedTuple):
    group: str
    environment: str
    metric: str  # The user asked for it by this name.
    column: str  # metrics.jsonl has it under this key.
    traces: list[Trace]
    curve: Curve


def collect(
    groups: Sequence[Group], metrics: Sequence[str], smooth: int
) -> tuple[list[Series], list[str]]:
    """Gives the series, and a note on each group that lacks a metric, as PPO lacks epsilon."""
    found, notes = [], []
    for metric in metrics:
        for group in groups:
            for environment, runs in group.runs.items():
                column = runs[0].measure if metric == RETURN else metric
                if traces := [t for run in runs if len((t := run.trace(column, smooth)).steps)]:
                    own = (metric, column, traces, curve(traces))
                    found.append(Series(group.label, environment, *own))
                if missing := len(runs) - len(traces):
                    where = f"{missing} of its {len(runs)} runs" if traces else "any run"
                    notes.append(f"{group.label} has no {metric} in {where} on {environment}.")
        if all(each.metric != metric for each in found):
            rows = (row for g in groups for runs in g.runs.values() for r in runs for row in r.rows)
            names = sorted({RETURN, *(key for row in rows for key in row if row[key] is not None)})
            raise ConfigError(
                f"No run has a value of the metric '{metric}'. {suggest(metric, names)} They have: "
                f"{', '.join(names)}.".replace("  ", " ")
            )
    return found, notes
