"""Draws a report's figures."""

import contextlib
import io
import itertools
import logging
import math
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from dopa_ext.analysis.across_tasks import Comparison
from dopa_ext.analysis.groups import Group
from dopa_ext.analysis.series import Series

LEAST_SEEDS_FOR_A_BAND = 5  # With fewer, Student's interval dwarfs the curves.
_STYLE: Any = {
    "text.parse_math": False,  # Users' names stay text: a dollar sign starts no formula.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "pdf.fonttype": 42,  # Journals refuse the default, Type 3.
    "svg.fonttype": "none",
    "svg.hashsalt": "dopa_ext",  # The default is random.
}
# Without a date, the same runs give the same file.
_METADATA: dict[str, Any] = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}
# Colour-blind readers can tell Okabe and Ito's (2008) colours apart. Their yellow is too faint.
_COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#000000")
_PANEL_WIDTH, _PANEL_HEIGHT, _LEGEND_LINE = 5.0, 3.4, 0.22  # These are in inches.
_TIME_UNITS = (("hours", 3600), ("minutes", 60), ("seconds", 1))

logging.getLogger("fontTools").setLevel(logging.ERROR)  # It would list every letter of a PDF.


class Drawing:
    """All figures of one report give a group the same look."""

    def __init__(self, groups: Sequence[Group], formats: Sequence[str]) -> None:
        looks = itertools.cycle(itertools.product(["-", "--", "-.", ":"], _COLOURS))
        self._styles: dict[str, dict[str, Any]] = {
            group.label: {"linestyle": line, "color": colour}
            for group, (line, colour) in zip(groups, looks, strict=False)
        }
        self._legends = {group.label: f"{group.label} ({_seeds(group)})" for group in groups}
        self._formats = formats

    def curves(self, series: Sequence[Series], axes: Sequence[str]) -> dict[str, bytes]:
        """Gives a file for each format. An environment's metrics and axes lie side by side."""
        environments = sorted({each.environment for each in series})
        kinds = list(itertools.product(dict.fromkeys(each.metric for each in series), axes))
        across = math.ceil(math.sqrt(len(environments) / 2 / len(kinds)))
        columns, files = across * len(kinds), dict[str, bytes]()
        count, labels = len(environments) * len(kinds), {}
        for group, legend in self._legends.items():
            drawn = {each.metric for each in series if each.group == group}
            lacking = dict.fromkeys(metric for metric, _ in kinds if metric not in drawn)
            labels[group] = legend + "".join(f", which has no {metric}" for metric in lacking)
        with self._figure(
            count, columns if columns <= 4 or across > 1 else 4, labels, files
        ) as panels:
            wanted = itertools.product(environments, kinds)
            for panel, (environment, (metric, axis)) in zip(panels, wanted, strict=True):
                panel.set_title(environment, y=1)
                own = [s for s in series if (s.environment, s.metric) == (environment, metric)]
                self._draw_metric(panel, own, axis) if own else panel.set_axis_off()
        return files

    def profiles(self, comparison: Comparison) -> dict[str, bytes]:
        files: dict[str, bytes] = {}
        labels = {each.group: self._legends[each.group] for each in comparison.profiles}
        with self._figure(1, 1, labels, files) as (panel,):
            for group, thresholds, share, low, high in comparison.profiles:
                self._band(panel, thresholds, low, high, group)
                panel.plot(thresholds, share, **self._styles[group])
            panel.set(xlabel=f"score ({comparison.scale})", ylabel="share of runs above it")
            panel.set_ylim(-0.02, 1.02)
        return files

    @contextlib.contextmanager
    def _figure(
        self, count: int, columns: int, legends: dict[str, str], files: dict[str, bytes]
    ) -> Iterator[list[Any]]:
        """Gives the panels, and then fills `files`."""
        labels = [textwrap.fill(legend, 55 * min(columns, 2)) for legend in legends.values()]
        legend_height = _LEGEND_LINE * (1 + sum(1 + label.count("\n") for label in labels))
        rows = math.ceil(count / columns)
        width, height = columns * _PANEL_WIDTH, rows * _PANEL_HEIGHT + legend_height
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # The page shows every letter.
            figure = Figure((width, height))
            # The margins are fixed, since an automatic layout takes many seconds with 57 games.
            margins = {"left": 0.9 / width, "right": 1 - 0.2 / width, "top": 1 - 0.4 / height}
            margins["bottom"] = (legend_height + 0.55) / height
            grid = figure.add_gridspec(rows, columns, hspace=0.42, wspace=0.25, **margins)
            panels = [figure.add_subplot(grid[i]) for i in range(count)]
            for panel in panels:
                panel.grid(alpha=0.25)
            yield panels
            handles = [Line2D([], [], **self._styles[group]) for group in legends]
            figure.legend(handles, labels, loc="lower center", frameon=False)
            for name in self._formats:
                file, dpi = io.BytesIO(), 100 if columns < 6 else 60
                figure.savefig(file, format=name, dpi=dpi, metadata=_METADATA.get(name))
                files[name] = file.getvalue()

    def _draw_metric(self, panel: Any, series: Sequence[Series], axis: str) -> None:
        longest = max(each.curve.seconds[-1] for each in series)
        unit, seconds = next((u for u in _TIME_UNITS if longest >= 2 * u[1]), _TIME_UNITS[-1])

        def x_of(line: Any) -> Any:
            return line.steps if axis == "steps" else line.seconds / seconds

        for each in series:
            curve, style = each.curve, self._styles[each.group]
            if len(each.traces) >= LEAST_SEEDS_FOR_A_BAND:
                band = (curve.mean - curve.margin, curve.mean + curve.margin)
                self._band(panel, x_of(curve), *band, each.group)
            elif len(each.traces) > 1:
                for trace in each.traces:
                    dot = "." * (len(trace.steps) == 1)
                    panel.plot(x_of(trace), trace.values, marker=dot, lw=0.7, alpha=0.45, **style)
            if not (complete := curve.seeds == curve.seeds.max()).all():
                panel.plot(x_of(curve), curve.mean, linewidth=0.9, **style)
            dot = "o" * int(complete.sum() == 1)
            panel.plot(x_of(curve)[complete], curve.mean[complete], marker=dot, lw=1.8, **style)
        low = min(trace.values.min() for each in series for trace in each.traces)
        high = max(trace.values.max() for each in series for trace in each.traces)
        if high > low:  # A band may be far wider where few seeds are left.
            panel.set_ylim(low - 0.1 * (high - low), high + 0.1 * (high - low))
        names = " or ".join(sorted({each.column for each in series})).replace("_", " ")
        panel.set(xlabel="agent steps" if axis == "steps" else unit, ylabel=names)
        panel.xaxis.set_major_locator(MaxNLocator(5))
        if axis == "steps":
            panel.xaxis.set_major_formatter(EngFormatter(sep=""))

    def _band(self, panel: Any, x: Any, low: Any, high: Any, group: str) -> None:
        panel.fill_between(x, low, high, color=self._styles[group]["color"], alpha=0.15, lw=0)


def _seeds(group: Group) -> str:
    counts = sorted(map(len, group.runs.values()))
    span = str(counts[0]) if counts[0] == counts[-1] else f"{counts[0]} to {counts[-1]}"
    return f"{span} seed{'s' * (counts[-1] > 1)}"
