"""A report's three files."""

import base64
import csv
import html
import io
import logging
import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from dopa_ext.analysis.plots import MAKER, draw_curves
from dopa_ext.analysis.runs import Group, group_runs, read_runs
from dopa_ext.analysis.statistics import Score, atari_aggregates, final_scores, unequal_lengths
from dopa_ext.core.errors import ConfigError
from dopa_ext.core.ownership import begins, claim, claim_folder
from dopa_ext.runs.state_files import replace_durably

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
    "Means over seeds, with 95% intervals (Student's t). A line is thin where only some seeds "
    "have got that far. Time counts training and evaluation."
)
_FINALS = (
    "The return at the last step that all of a group's runs reached. Unfinished runs count only "
    "where none is finished."
)
_AGGREGATES = (
    "The interquartile mean of human-normalised scores (0 is random, 1 is human), with a 95% "
    "stratified bootstrap interval. It takes the games that all these groups played, and equally "
    "many seeds of each."
)
_COLUMNS = ("group", "environment", "score", "95% interval", "seeds", "unfinished", "steps", "of")


def write_report(folders: Sequence[Path], out: Path) -> Path:
    _claim(out)
    runs, notes = read_runs(folders)
    groups = group_runs(runs)
    finals, aggregates, png = final_scores(groups), atari_aggregates(groups), draw_curves(groups)
    notes += unequal_lengths(groups, [*finals, *aggregates])
    for note in notes:
        logging.warning(note)
    files = {
        "curves.png": png,
        "scores.csv": _csv([*finals, *aggregates]).encode(),
        "index.html": _page(groups, finals, aggregates, png, notes).encode(errors="replace"),
    }
    try:
        out.mkdir(parents=True, exist_ok=True)
        for name, data in files.items():
            replace_durably(out / name, data)
    except OSError as error:
        raise ConfigError(
            f"cannot write to {out}: {error.strerror}. Choose another --out."
        ) from None
    return out / "index.html"


def _claim(out: Path) -> None:
    page = out / "index.html"

    def is_our_picture(path: Path) -> bool:
        """Released reports did not sign it, but their page holds it."""
        signed = begins(rb"\x89PNG.*tEXtSoftware\0" + MAKER.encode())(path)
        return signed or b'base64,%b"' % base64.b64encode(path.read_bytes()) in page.read_bytes()

    claim_folder(out, "--out")
    claim(page, begins(rb"<!doctype html>\s+<html[^\n]*<title>dopa_ext report</title>"), "--out")
    claim(out / "scores.csv", begins(",".join(Score._fields).encode() + rb"\r?\n"), "--out")
    claim(out / "curves.png", is_our_picture, "--out")


def _page(
    groups: list[Group], finals: list[Score], aggregates: list[Score], png: bytes, notes: list[str]
) -> str:
    image = f"data:image/png;base64,{base64.b64encode(png).decode()}"
    parts = [_HEAD, "<h1>Learning curves</h1>", f'<img alt="Learning curves" src="{image}">']
    parts += [f"<p>{_CURVES}</p>"]
    for title, text, scores in [
        ("Across games", _AGGREGATES, aggregates),
        ("Final scores", _FINALS, finals),
    ]:
        if scores:
            parts += [f"<h2>{title}</h2><p>{text}</p>", _table(_COLUMNS, map(_cells, scores))]
    if keys := list(groups[0].settings):
        rows = ([group.label, *group.settings.values()] for group in groups)
        parts += ["<h2>How the groups differ</h2>", _table(["group", *keys], rows)]
    if notes:
        parts += ["<h2>Notes</h2>", *(f"<p>{html.escape(note)}</p>" for note in notes)]
    return "\n".join([*parts, "</html>\n"])


def _cells(score: Score) -> list[str]:
    def shown(value: float) -> str:
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"

    interval = "" if math.isnan(score.low) else f"{shown(score.low)} to {shown(score.high)}"
    counts = [f"{count:,}" for count in (score.seeds, score.unfinished, score.steps)]
    measure = score.measure.replace("_", " ")
    return [score.group, score.environment, shown(score.score), interval, *counts, measure]


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(tag: str, cells: Sequence[str]) -> str:
        return f"<tr>{''.join(f'<{tag}>{html.escape(cell)}</{tag}>' for cell in cells)}</tr>\n"

    return f"<div><table>{line('th', header)}{''.join(line('td', r) for r in rows)}</table></div>"


def _csv(scores: Sequence[Score]) -> str:
    def cell(value: Any) -> Any:
        if isinstance(value, str):  # A spreadsheet would run these as formulas.
            return f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) else value
        return "" if math.isnan(value) else value

    text = io.StringIO()
    csv.writer(text).writerows([Score._fields, *(map(cell, score) for score in scores)])
    return text.getvalue()
