"""Charts as one matplotlib figure."""

import io
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import EngFormatter, FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from writers.read import legend
from writers.read.charts import Chart, ClassChart, Look
from writers.read.legend import printable
from writers.read.sweep import Group

_WIDTH, _HEIGHT = 4.2, 2.9  # inches, of one chart
_MAX_NAMED_CLASSES, _MAX_LEGEND = 30, 60
_LARGEST = 1e300  # beyond it, matplotlib's own sums overflow
_KEYS: dict[str, dict[str, Any]] = {
    "validation": {"linestyle": "--"},
    "fewer runs": {"linestyle": (0, (1, 1))},
    "superseded": {"linestyle": ":", "alpha": 0.6},
    "resume": {"linestyle": ":"},
    "fork": {"linestyle": "-."},
    "not finite": {"marker": "x", "linestyle": ""},
    "off the chart": {"marker": "^", "linestyle": ""},
}


class _Shown(Figure):
    """A notebook shows it even if pyplot has never been imported there."""

    def _repr_png_(self) -> bytes:
        self.savefig(file := io.BytesIO(), format="png", dpi=100)
        return file.getvalue()


def draw(
    charts: Sequence[Chart | ClassChart], groups: Sequence[Group], colours: list[str], look: Look
) -> Figure:
    columns = min(len(charts), max(2 if len(charts) == 4 else 3, math.isqrt(len(charts))))
    rows, scale = math.ceil(len(charts) / columns), {1: 1.7, 2: 1.25}.get(len(charts), 1)
    figure = _Shown((_WIDTH * columns * scale, _HEIGHT * rows * scale))
    used = set[str]()
    for place, chart in enumerate(charts, 1):
        axes = figure.add_subplot(rows, columns, place)
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=9)
        if isinstance(chart, ClassChart):
            title = _draw_classes(axes, chart, colours)
        else:
            title = _draw_curves(axes, chart, colours, look)
            used |= _draw_marks(axes, chart, colours)
        axes.set_title(
            _shortened(title, int(44 * scale)), parse_math=False, fontsize=11, loc="left"
        )
    heading, labels = legend.labels(groups)
    keys: list[tuple[str, Any]] = [
        (label, Line2D([], [], color=colour)) for label, colour in zip(labels, colours, strict=True)
    ]
    if len(keys) > _MAX_LEGEND:
        keys[_MAX_LEGEND:] = [(f"and {len(keys) - _MAX_LEGEND} more", Line2D([], [], alpha=0))]
    keys += [(k, Line2D([], [], color="grey", **style)) for k, style in _KEYS.items() if k in used]
    keys += [("± standard deviation", Patch(color="grey", alpha=0.25))] * any(
        g.runs[1:] for g in groups
    )
    _add_legend(figure, heading, keys)
    return figure


def _add_legend(figure: Figure, heading: str, keys: list[tuple[str, Any]]) -> None:
    labels = [_shortened(label, 60) for label, _ in keys]
    count = max(int(figure.get_figwidth() / (0.6 + 0.075 * max(map(len, labels)))), 1)
    handles = [handle for _, handle in keys]
    box = figure.legend(handles, ["."] * len(keys), loc="upper center", ncols=count, frameon=False)
    for text, label in zip(box.get_texts(), labels, strict=True):
        text.set(text=label, parse_math=False, fontsize=9)  # `legend` itself would hide "_name"
    box.set_title(printable(heading))
    box.get_title().set(parse_math=False, fontsize=9)
    height = figure.get_figheight()
    figure.set_figheight(height + 0.2 + 0.2 * (math.ceil(len(keys) / count) + bool(heading)))
    figure.set_layout_engine("constrained", rect=(0, 0, 1, height / figure.get_figheight()))


def _shortened(text: str, most: int) -> str:
    text = printable(text)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"


def _draw_curves(axes: Any, chart: Chart, colours: list[str], look: Look) -> str:
    members = [each for each in chart.traces if each.kind == "member"]
    shades = iter(colormaps["viridis"](np.linspace(0, 0.9, len(members))))
    count = max(len(chart.traces), 1)
    for trace in chart.traces:
        line = trace.line
        colour = next(shades) if trace.kind == "member" else colours[trace.group]
        cuts = np.searchsorted(line.xs, line.gaps, "right")
        xs, ys, low, high = (
            np.insert(each.clip(-_LARGEST, _LARGEST).astype(float), cuts, np.nan)
            for each in (line.xs, line.ys, *line.band())
        )
        if line.low is not None and trace.kind != "member":
            alpha = max(0.3 / math.sqrt(count), 0.04)
            axes.fill_between(xs, low, high, color=colour, alpha=alpha, linewidth=0.8)
        style = {"marker": "." if len(ys) < (30 if count < 10 else 2) else ""}
        style |= _KEYS.get(trace.kind, {})
        axes.plot(xs, ys, color=colour, linewidth=1.3 if count < 10 else 0.9, **style)
    axes.set_xlabel(printable(chart.x_label), parse_math=False, fontsize=9)
    if look.log_x:
        axes.set_xscale("log")
    elif chart.x_label == "step":
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
        if np.ptp(look.span or axes.get_xlim()) > max(10_000, axes.get_xlim()[1] / 100):
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    if chart.log_y and any((trace.line.ys > 0).any() for trace in chart.traces):
        axes.set_yscale("log")
        bottom, top = chart.limits or axes.get_ylim()
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if top < 300 * bottom else (1,)))
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axes.yaxis.set_minor_formatter(NullFormatter())
    axes.set(**{k: v for k, v in {"xlim": look.span, "ylim": chart.limits}.items() if v})
    return chart.title + f"  ({len(members)}, dark to light)" * bool(members)


def _draw_marks(axes: Any, chart: Chart, colours: list[str]) -> set[str]:
    """Returns the keys of the legend that it has used."""
    used = {trace.kind for trace in chart.traces}
    edge = {"transform": axes.get_xaxis_transform(), "clip_on": False}  # y is from 0 to 1
    for trace in chart.traces:
        if len(xs := trace.line.broken):
            axes.plot(xs, np.ones(len(xs)), "x", color=colours[trace.group], **edge)
            used.add("not finite")
    outliers = sorted(chart.outliers, key=lambda each: -abs(each[1].value))
    for number, (group, (x, value, is_above)) in enumerate(outliers):
        axes.plot([x], [int(is_above)], "^" if is_above else "v", color=colours[group], **edge)
        used.add("off the chart")
        if not number:
            is_late = x > np.mean(axes.get_xlim())
            axes.annotate(
                f"to {value:.3g}",
                (x, int(is_above)),
                (-7 if is_late else 7, -9 if is_above else 4),
                xycoords=edge["transform"],
                textcoords="offset points",
                **{"ha": "right" if is_late else "left", "fontsize": 8, "color": colours[group]},
            )
    for group, x, mark in chart.marks:
        axes.axvline(x, color=colours[group], linewidth=1, **_KEYS[mark.kind])
        used.add(mark.kind)
    return used


def _draw_classes(axes: Any, chart: ClassChart, colours: list[str]) -> str:
    """Of many classes, only some have room for their name."""
    places = np.arange(len(chart.classes))
    for values, colour in zip(chart.values, colours, strict=True):
        axes.plot(places, values, "o", color=colour, markersize=4 if len(places) < 40 else 2)
    named = np.unique(np.linspace(0, places[-1], _MAX_NAMED_CLASSES).round().astype(int))
    labels = [_shortened(chart.classes[place], 14) for place in named]
    axes.set_xticks(
        named, labels, rotation=90, fontsize=7 if len(named) > 12 else 9, parse_math=False
    )
    axes.set_xlim(-1, len(places))
    axes.set_ylabel("last value", fontsize=9)
    return chart.title + f" of {len(places)} classes" * (not chart.title.endswith("*"))
