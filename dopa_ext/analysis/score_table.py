"""Lays out final scores as a table, for the report's page and for a terminal."""

import math
from collections.abc import Sequence
from pathlib import Path

from dopa_ext.analysis.groups import group_runs
from dopa_ext.analysis.runs import read_runs
from dopa_ext.analysis.statistics import Score, score_groups

COLUMNS = ("group", "environment", "score", "95% interval", "seeds", "unfinished", "steps", "of")


def table_of_runs(folders: Sequence[Path]) -> tuple[str, list[str]]:
    """Gives the table that a report of these runs would print, and its notes."""
    runs, notes = read_runs(folders)
    finals, aggregates, remarks = score_groups(group_runs(runs))
    return as_text([*finals, *aggregates]), [*notes, *remarks]


def as_text(scores: Sequence[Score]) -> str:
    rows = [COLUMNS, *map(cells, scores)]
    rows = [["".join(filter(str.isprintable, cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def cells(score: Score) -> list[str]:
    figures = [_shown(score.score), interval(score.low, score.high)]
    counts = [f"{count:,}" for count in (score.seeds, score.unfinished, score.steps)]
    return [score.group, score.environment, *figures, *counts, score.measure.replace("_", " ")]


def interval(low: float, high: float) -> str:
    return "" if math.isnan(low) else f"{_shown(low)} to {_shown(high)}"


def _shown(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
