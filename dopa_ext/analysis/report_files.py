"""Makes a report's files, and writes them where they replace only an earlier report's."""

import base64
import csv
import io
import logging
import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from dopa_ext.analysis.across_tasks import Improvement, compare
from dopa_ext.analysis.labels import read_labels
from dopa_ext.analysis.page import OUR_PAGE, make_page
from dopa_ext.analysis.plots import MAKER, Drawing
from dopa_ext.analysis.runs import group_runs, read_runs
from dopa_ext.analysis.series import RETURN, Series, collect
from dopa_ext.analysis.statistics import Score, atari_aggregates, final_scores, unequal_lengths
from dopa_ext.core.errors import ConfigError
from dopa_ext.core.ownership import Proof, begins, claim, claim_folder
from dopa_ext.runs.state_files import replace_durably

_HEADERS = {
    "scores.csv": Score._fields,
    "curves.csv": (
        "group",
        "environment",
        "metric",
        "steps",
        "seconds",
        "mean",
        "low",
        "high",
        "seeds",
    ),
    "profiles.csv": ("group", "threshold", "share", "low", "high"),
    "improvement.csv": Improvement._fields,
}


def write_report(
    folders: Sequence[Path],
    out: Path,
    metrics: Sequence[str] = (),
    figure_format: str = "png",
    against: str | None = None,
    smooth: int = 1,
    labels: Sequence[str] = (),
) -> Path:
    claim_folder(out, "--out")
    runs, notes = read_runs(folders, read_labels(labels, folders))
    groups = group_runs(runs)
    series = collect(groups, list(dict.fromkeys(metrics)) or [RETURN], smooth)
    finals, aggregates, comparison = final_scores(groups), atari_aggregates(groups), compare(groups)
    notes += unequal_lengths(groups, [*finals, *aggregates])
    drawing = Drawing(groups, list(dict.fromkeys(["png", figure_format])))
    figures = {"curves": drawing.curves(series, [against] if against else ["steps", "time"])}
    tables: dict[str, Any] = {"scores.csv": [*finals, *aggregates], "curves.csv": _points(series)}
    if comparison:
        figures["profiles"] = drawing.profiles(comparison)
        profiles = comparison.profiles
        tables["profiles.csv"] = [
            (p.group, *row) for p in profiles for row in zip(*p[1:], strict=True)
        ]
        tables["improvement.csv"] = comparison.improvements
    pictures = {name: formats["png"] for name, formats in figures.items()}
    files = {f"{name}.{figure_format}": formats[figure_format] for name, formats in figures.items()}
    files |= {
        name: _csv(_HEADERS[name], rows).encode(errors="replace") for name, rows in tables.items()
    }
    page = make_page(groups, finals, aggregates, comparison, pictures, smooth, notes)
    files["index.html"] = page.encode(errors="replace")
    for name in files:
        claim(out / name, _proof(out, name), "--out")
    for note in notes:
        logging.warning(note)
    try:
        out.mkdir(parents=True, exist_ok=True)
        for name, data in files.items():
            replace_durably(out / name, data)
    except OSError as error:
        raise ConfigError(
            f"cannot write to {out}: {error.strerror}. Choose another --out."
        ) from None
    return out / "index.html"


def _proof(out: Path, name: str) -> Proof:
    maker = MAKER.encode()

    def is_our_png(path: Path) -> bool:
        """Released reports did not sign it, but their page holds it."""
        signed = begins(rb"\x89PNG.*tEXtSoftware\0" + maker)(path)
        inside = b'base64,%b"' % base64.b64encode(path.read_bytes())
        return signed or inside in (out / "index.html").read_bytes()

    def is_our_pdf(path: Path) -> bool:
        """An editor appends its changes, so it must also have one end."""
        data = path.read_bytes()
        return b"/Creator (%b)" % maker in data and data.count(b"%%EOF") == 1

    if name in _HEADERS:
        return begins(",".join(_HEADERS[name]).encode() + rb"\r?\n")
    svg = begins(rb"<\?xml[^>]*>\s<!DOCTYPE svg[^>]*>\s<svg xmlns:xlink.*<dc:title>" + maker)
    proofs = {"html": begins(OUR_PAGE), "png": is_our_png, "pdf": is_our_pdf, "svg": svg}
    return proofs[name.rpartition(".")[2]]


def _points(series: Sequence[Series]) -> Iterable[Sequence[Any]]:
    for each in series:
        for steps, seconds, mean, margin, seeds in zip(*each.curve, strict=True):
            figures = (int(steps), seconds, mean, mean - margin, mean + margin, seeds)
            yield (each.group, each.environment, each.column, *figures)


def _csv(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    def cell(value: Any) -> Any:
        if isinstance(value, str):  # A spreadsheet would run these as formulas.
            return f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) else value
        return "" if math.isnan(value) else value

    text = io.StringIO()
    csv.writer(text).writerows([header, *(map(cell, row) for row in rows)])
    return text.getvalue()
