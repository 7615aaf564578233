"""The forms of Markdown table that the studies share, filled from their kept metrics."""

import functools
import statistics
from typing import NamedTuple

from benchmarks.learning import KEPT, kept_rows

WHOLE, TENTHS, HUNDREDTHS, SHARE = "{:,.0f}", "{:.1f}", "{:.2f}", "{:.0%}"
NOT_RUN = "not run"


class Published(NamedTuple):
    """Stands in a study's place, for figures from elsewhere."""

    seeds: str
    figures: tuple[str, ...]


@functools.cache
def runs(study: str) -> dict[int, list[dict]]:
    folders = {int(path.name.rpartition("=")[2]): path for path in KEPT.glob(f"{study},seed=*")}
    return {seed: kept_rows(folders[seed]) for seed in sorted(folders)}


def seeds_of(study: str) -> str:
    return ", ".join(map(str, runs(study))) or NOT_RUN


def mean_return(rows: list[dict]) -> float:
    """Gives the mean over all the training episodes that ended in these iterations."""
    returns, counts = ([row[key] for row in rows] for key in ("train_return", "train_episodes"))
    return statistics.fmean(returns, counts)


def table(head: list[str], rows: list[list[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in (head, *rows)]
    return "\n".join([lines[0], "|---" * len(head) + "|", *lines[1:]]) + "\n"


def final(beside: str | None, *rows: tuple) -> str:
    """Each row is a label, a study, a metric, its format and, with `beside`, a published figure."""
    lines = []
    for label, study, metric, form, *published in rows:
        if not (found := runs(study)):
            lines.append([label, "", "", NOT_RUN, "", *published])
            continue
        values = [own[-1][metric] for own in found.values()]
        cells = [seeds_of(study), "; ".join(map(form.format, values))]
        steps = WHOLE.format(min(own[-1]["steps"] for own in found.values()))
        lines.append([label, steps, *cells, form.format(statistics.fmean(values)), *published])
    return table(["", "Steps", "Seeds", "Last values", "Mean", *filter(None, [beside])], lines)


def by_step(steps: list[int], metric: str, form: str, *rows: tuple[str, str | Published]) -> str:
    """A row is a label and a study. A cell has each seed's first iteration from that step on."""

    def cell(study: str, step: int) -> str:
        found = (
            [row[metric] for row in own if row["steps"] >= step] for own in runs(study).values()
        )
        return "; ".join(form.format(values[0]) for values in found if values)

    def line(label: str, study: str | Published) -> list[str]:
        if isinstance(study, Published):
            return [label, study.seeds, *study.figures]
        return [label, seeds_of(study), *(cell(study, step) for step in steps)]

    lines = [line(*row) for row in rows]
    return table(["Thousands of steps", "Seeds", *(f"{step // 1000:,}" for step in steps)], lines)


def first_reaching(rows: list[dict], metric: str, target: float) -> dict | None:
    return next((row for row in rows if row[metric] is not None and row[metric] >= target), None)


def until(*rows: tuple[str, str, str, float]) -> str:
    """Each row is a label, a study, a metric and its target."""

    def cell(own: list[dict], metric: str, target: float) -> str:
        row = first_reaching(own, metric, target)
        return f"{row['steps'] / 1000:,.0f}" if row else f"not in {own[-1]['steps'] / 1000:,.0f}"

    lines = []
    for label, study, *goal in rows:
        cells = "; ".join(cell(own, *goal) for own in runs(study).values())
        lines.append([label, seeds_of(study), cells])
    return table(["", "Seeds", "Thousands of steps"], lines)
