"""A report's page holds its own pictures, so that it can be sent alone."""

import base64
import html
from collections.abc import Iterable, Sequence

from dopa_ext.analysis.across_tasks import Comparison
from dopa_ext.analysis.groups import Group
from dopa_ext.analysis.plots import LEAST_SEEDS_FOR_A_BAND
from dopa_ext.analysis.score_table import COLUMNS, cells, interval
from dopa_ext.analysis.statistics import Score

_HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8"><title>dopa_ext report</title>
<meta name="viewport" content="width=device-width, initial-scale=1"><link rel="icon" href="data:,">
<style>
body { font: 15px/1.5 system-ui, sans-serif; max-width: 70rem; margin: 2rem auto; padding: 0 1rem }
img { max-width: 100% } div { overflow-x: auto } table { border-collapse: collapse }
th, td { padding: .25rem .8rem; border-bottom: 1px solid #ddd; text-align: left }
td { font-variant-numeric: tabular-nums } p { color: #444 }
</style>"""
_CURVES = (
    f"Means over seeds. From {LEAST_SEEDS_FOR_A_BAND} seeds on, a band is their 95% interval "
    "(Student's t); with fewer, the faint lines are the runs. A mean is thin where only some seeds "
    "have got that far. Time counts training and evaluation."
)
_COMPARISON = (
    "The share of runs whose final score is above each level, and the probability that a run of "
    "one group beats a run of another on a task drawn at random (Agarwal et al., 2021). Both take "
    "the tasks that these groups share, and have 95% stratified bootstrap intervals."
)
_FINALS = (
    "The return at the last step that all of a group's runs reached. Unfinished runs count only "
    "where none is finished."
)
_AGGREGATES = (
    "The interquartile mean of normalised scores, with a 95% stratified bootstrap interval. On "
    "Atari, 0 is random and 1 is human. Elsewhere, they are the task's worst and best run here. It "
    "takes the tasks that all these groups played, and equally many seeds of each."
)


def make_page(
    groups: list[Group],
    finals: list[Score],
    aggregates: list[Score],
    comparison: Comparison | None,
    pictures: dict[str, bytes],
    smooth: int,
    notes: list[str],
) -> str:
    smoothing = f" Each run's values are means of its last {smooth}." * (smooth > 1)
    parts = [_HEAD, "<h1>Learning curves</h1>", _image("Learning curves", pictures["curves"])]
    parts += [f"<p>{_CURVES}{smoothing}</p>"]
    if comparison:
        parts += [f"<h2>Across tasks</h2><p>{_COMPARISON}</p>"]
        parts += [_image("Performance profiles", pictures["profiles"])]
        if lines := [
            [each.group, each.over, f"{each.probability:.2f}", interval(each.low, each.high)]
            for each in comparison.improvements
        ]:
            parts += [_table(["group", "beats", "with probability", "95% interval"], lines)]
    for title, text, scores in [
        ("Aggregate scores", _AGGREGATES, aggregates),
        ("Final scores", _FINALS, finals),
    ]:
        if scores:
            parts += [f"<h2>{title}</h2><p>{text}</p>", _table(COLUMNS, map(cells, scores))]
    if keys := list(groups[0].settings):
        rows = ([group.label, *group.settings.values()] for group in groups)
        parts += ["<h2>How the groups differ</h2>", _table(["group", *keys], rows)]
    if notes:
        parts += ["<h2>Notes</h2>", *(f"<p>{html.escape(note)}</p>" for note in notes)]
    return "\n".join([*parts, "</html>\n"])


def _image(title: str, png: bytes) -> str:
    return f'<img alt="{title}" src="data:image/png;base64,{base64.b64encode(png).decode()}">'


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(tag: str, cells: Sequence[str]) -> str:
        return f"<tr>{''.join(f'<{tag}>{html.escape(cell)}</{tag}>' for cell in cells)}</tr>\n"

    return f"<div><table>{line('th', header)}{''.join(line('td', r) for r in rows)}</table></div>"
