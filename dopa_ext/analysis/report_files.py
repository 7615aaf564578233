"""Makes a report's files, and writes them where they replace only an earlier report's."""

import csv
import io
import logging
import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from dopa_ext.analysis.across_tasks import Improvement, compare
from dopa_ext.analysis.groups import group_runs
from dopa_ext.analysis.labels import read_labels
from dopa_ext.analysis.page import make_page
from dopa_ext.analysis.plots import Drawing
from dopa_ext.analysis.runs import read_runs
from dopa_ext.analysis.score_table import as_text
from dopa_ext.analysis.series import RETURN, Series, collect
from dopa_ext.analysis.statistics import Score, score_groups
from dopa_ext.core.drafts import write_files
from dopa_ext.core.ownership import Manifest, claim, claim_folder

_CURVES = ["group", "environment", "metric", "steps", "seconds", "mean", "low", "high", "seeds"]
_PROFILES = ["group", "threshold", "share", "low", "high"]


def write_report(
    folders: Sequence[Path],
    out: Path,
    metrics: Sequence[str] = (),
    figure_format: str = "png",
    against: str | None = None,
    smooth: int = 1,
    labels: Sequence[str] = (),
) -> str:
    """Gives the table of final scores, as text."""
    claim_folder(out, "--out")
    runs, notes = read_runs(folders, read_labels(labels, folders))
    groups = group_runs(runs)
    series, lacking = collect(groups, list(dict.fromkeys(metrics)) or [RETURN], smooth)
    finals, aggregates, remarks = score_groups(groups)
    notes += [*remarks, *lacking]
    drawing = Drawing(groups, list(dict.fromkeys(["png", figure_format])))
    figures = {"curves": drawing.curves(series, [against] if against else ["steps", "time"])}
    files = {
        "scores.csv": _csv(Score._fields, [*finals, *aggregates]),
        "curves.csv": _csv(_CURVES, _points(series)),
    }
    if comparison := compare(groups):
        figures["profiles"] = drawing.profiles(comparison)
        rows = [(p.group, *row) for p in comparison.profiles for row in zip(*p[1:], strict=True)]
        files["profiles.csv"] = _csv(_PROFILES, rows)
        files["improvement.csv"] = _csv(Improvement._fields, comparison.improvements)
    files |= {f"{name}.{figure_format}": forms[figure_format] for name, forms in figures.items()}
    pictures = {name: forms["png"] for name, forms in figures.items()}
    page = make_page(groups, finals, aggregates, comparison, pictures, smooth, notes)
    files["index.html"] = page.encode(errors="replace")
    _write(out, files)
    for note in notes:
        logging.warning(note)
    return as_text([*finals, *aggregates])


def _write(out: Path, files: dict[str, bytes]) -> None:
    manifest = Manifest(out, "--out")
    for name in files:
        claim(out / name, manifest.lists, "--out")
    listing = manifest.text_with({out / name: data for name, data in files.items()})
    write_files(out, "report", {manifest.path.name: listing, **files})


def _points(series: Sequence[Series]) -> Iterable[Sequence[Any]]:
    for each in series:
        for steps, seconds, mean, margin, seeds in zip(*each.curve, strict=True):
            figures = (int(steps), seconds, mean, mean - margin, mean + margin, seeds)
            yield (each.group, each.environment, each.column, *figures)


def _csv(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> bytes:
    def cell(value: Any) -> Any:
        if isinstance(value, str):  # A spreadsheet would run these as formulas.
            return f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) else value
        return "" if math.isnan(value) else value

    text = io.StringIO()
    csv.writer(text).writerows([header, *(map(cell, row) for row in rows)])
    return text.getvalue().encode(errors="replace")
