"""Learning curves: for each environment, one panel against steps and one against time."""

import io
import itertools
import math
import textwrap
import warnings
from collections.abc import Sequence
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from dopa_ext.analysis.runs import Group
from dopa_ext.analysis.statistics import Curve, curve

MAKER = "dopa_ext report"  # In the file, by which a later report knows it.
# Users' names stay text: a dollar sign starts no formula.
_STYLE: Any = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}
_PANEL_WIDTH, _PANEL_HEIGHT, _LEGEND_LINE = 5.0, 3.4, 0.22  # Inches.
_TIME_UNITS = (("hours", 3600), ("minutes", 60), ("seconds", 1))


def draw_curves(groups: Sequence[Group]) -> bytes:
    """A PNG."""
    environments = sorted({name for group in groups for name in group.runs})
    columns = math.ceil(math.sqrt(len(environments) / 4))
    rows = math.ceil(len(environments) / columns)
    colours = matplotlib.color_sequences["tab10"]
    looks = itertools.cycle(itertools.product(["-", "--", "-.", ":"], colours))
    styles: list[dict[str, Any]]
    styles = [
        {"linestyle": line, "color": colour}
        for line, colour in itertools.islice(looks, len(groups))
    ]
    labels = [textwrap.fill(f"{group.label} ({_seeds(group)})", 120) for group in groups]
    legend_height = _LEGEND_LINE * (1 + sum(1 + label.count("\n") for label in labels))
    width, height = 2 * columns * _PANEL_WIDTH, rows * _PANEL_HEIGHT + legend_height
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The page shows every letter.
        figure = Figure((width, height))
        # Fixed margins, since an automatic layout takes many seconds with 57 games.
        margins = {"left": 1 / width, "right": 1 - 0.2 / width, "top": 1 - 0.4 / height}
        grid = figure.add_gridspec(
            rows, 2 * columns, bottom=(legend_height + 0.55) / height, hspace=0.42, **margins
        )
        for i, environment in enumerate(environments):
            panels = [figure.add_subplot(grid[2 * i + side]) for side in (0, 1)]
            _draw_environment(panels, environment, groups, styles)
        handles = [Line2D([], [], **style) for style in styles]
        figure.legend(handles, labels, loc="lower center", frameon=False)
        png, dpi = io.BytesIO(), 100 if columns < 3 else 60
        figure.savefig(png, format="png", dpi=dpi, metadata={"Software": MAKER})
    return png.getvalue()


def _draw_environment(
    panels: list[Any], environment: str, groups: Sequence[Group], styles: list[dict[str, Any]]
) -> None:
    present = [(g.runs.get(environment), s) for g, s in zip(groups, styles, strict=True)]
    curves = [(curve(runs), style) for runs, style in present if runs]
    phases = sorted({runs[0].phase for runs, _ in present if runs})
    longest = max(each.seconds[-1] for each, _ in curves)
    unit, seconds = next((u for u in _TIME_UNITS if longest >= 2 * u[1]), _TIME_UNITS[-1])
    low = min(run.returns.min() for runs, _ in present for run in runs or ())
    high = max(run.returns.max() for runs, _ in present for run in runs or ())
    for each, style in curves:
        _draw_curve(panels[0], each.steps, each, style)
        _draw_curve(panels[1], each.seconds / seconds, each, style)
    for panel, label in zip(panels, ("agent steps", unit), strict=True):
        panel.set_title(environment, y=1)
        panel.set_xlabel(label)
        panel.grid(alpha=0.25)
        panel.xaxis.set_major_locator(MaxNLocator(5))
        if high > low:  # Two seeds' band would dwarf the curves.
            panel.set_ylim(low - 0.1 * (high - low), high + 0.1 * (high - low))
    panels[0].set_ylabel(f"{' or '.join(phases)} return")
    panels[0].xaxis.set_major_formatter(EngFormatter(sep=""))


def _draw_curve(panel: Any, x: Any, each: Curve, style: dict[str, Any]) -> None:
    complete = each.seeds == each.seeds.max()
    band = (each.mean - each.margin, each.mean + each.margin)
    panel.fill_between(x, *band, color=style["color"], alpha=0.15, linewidth=0)
    if not complete.all():
        panel.plot(x, each.mean, linewidth=0.6, **style)
    panel.plot(x[complete], each.mean[complete], marker="o" if complete.sum() == 1 else "", **style)


def _seeds(group: Group) -> str:
    counts = sorted(map(len, group.runs.values()))
    span = str(counts[0]) if counts[0] == counts[-1] else f"{counts[0]} to {counts[-1]}"
    return f"{span} seed{'s' * (counts[-1] > 1)}"
