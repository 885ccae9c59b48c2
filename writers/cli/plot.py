"""`writers plot`."""

import argparse
import math
from pathlib import Path
from typing import Any

import numpy as np

from writers.analysis.read import source_of
from writers.cli import curves
from writers.cli.curves import Curves, printable
from writers.config.parse import ConfigError

HELP = "draw curves, with a band from the least value to the greatest"

_MAX_CHARTS = 100
_POINTS = 150  # a longer curve is drawn as the median of this many stretches
_FORMATS = (".png", ".svg", ".pdf", ".jpg", ".jpeg")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    curves.add_arguments(parser)
    parser.add_argument("-o", "--output", required=True, type=Path, metavar="FILE")


def run(args: argparse.Namespace) -> None:
    if args.output.suffix.lower() not in _FORMATS:
        raise ConfigError(f"{args.output} must end in {', '.join(_FORMATS)}")
    loaded, names = curves.load(args.runs, args.metric)
    if len(names) > _MAX_CHARTS:
        raise ConfigError(
            f"{len(names):,} charts are over the limit of {_MAX_CHARTS}; pick with -m"
        )
    args.output.parent.mkdir(parents=True, exist_ok=True)
    draw(loaded, names).savefig(args.output, dpi=110)
    print(f"Wrote {args.output}")


def draw(loaded: list[Curves], names: list[str]) -> Any:
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

    names = [name for name in names if name.removeprefix("val/") not in set(names) - {name}]
    columns = min(len(names), max(2 if len(names) == 4 else 3, math.isqrt(len(names))))
    rows = math.ceil(len(names) / columns)
    figure = Figure((max(4.2 * columns, 6), 2.9 * rows + 0.5), layout="constrained")
    resumes = [
        [a.start_iter for a in source_of(each.run).attempts[1:] if a.has_events()]
        for each in loaded
    ]
    has_non_finite = False
    for place, name in enumerate(names, 1):
        chart = figure.add_subplot(rows, columns, place, xlabel="iteration")
        chart.set_title(printable(name), parse_math=False, fontsize=11, loc="left")
        chart.grid(alpha=0.25)
        chart.spines[["top", "right"]].set_visible(False)
        for number, each in enumerate(loaded):
            if name in each.by_name:
                has_non_finite |= _draw_curve(chart, *each.by_name[name], f"C{number}")
                if validation := each.by_name.get(f"val/{name}"):  # on the training curve's chart
                    _draw_curve(chart, *validation, f"C{number}", "--")
                    chart.set_title(
                        f"{printable(name)} (dashed: val)",
                        parse_math=False,
                        fontsize=11,
                        loc="left",
                    )
                for step in filter(None, resumes[number]):
                    chart.axvline(step, color=f"C{number}", linestyle=":", linewidth=1)
    legend = [(each.label, Line2D([], [], color=f"C{n}")) for n, each in enumerate(loaded)]
    if any(map(any, resumes)):
        legend.append(("resume", Line2D([], [], color="grey", linestyle=":")))
    if has_non_finite:
        legend.append(("not finite", Line2D([], [], color="grey", marker="x", linestyle="")))
    lines = [line for _, line in legend]
    box = figure.legend(lines, ["."] * len(lines), loc="upper center", ncols=4, frameon=False)
    share = (0.15 + 0.22 * math.ceil(len(lines) / 4)) / figure.get_figheight()
    figure.set_layout_engine("constrained", rect=(0, 0, 1, 1 - min(share, 0.5)))
    for text, (label, _) in zip(box.get_texts(), legend, strict=True):
        text.set(text=label, parse_math=False)  # `legend` itself would hide "_name"
    return figure


def _draw_curve(
    chart: Any, steps: np.ndarray, values: np.ndarray, colour: str, style: str = "-"
) -> bool:
    """Say whether any value isn't finite. Those are marked along the top."""
    finite = np.isfinite(values)
    if not finite.all():
        bad = steps[~finite][curves.split(steps[~finite], _POINTS)]
        top = chart.get_xaxis_transform()
        chart.plot(bad, np.ones(len(bad)), "x", color=colour, transform=top, clip_on=False)
    steps, values = steps[finite], values[finite]
    if len(steps) <= _POINTS:
        chart.plot(
            steps, values, color=colour, linestyle=style, marker="." if len(steps) < 30 else ""
        )
    else:
        starts = curves.split(steps, _POINTS)
        middles = (steps[starts] + np.maximum.reduceat(steps, starts)) / 2
        low, high = np.minimum.reduceat(values, starts), np.maximum.reduceat(values, starts)
        chart.fill_between(middles, low, high, color=colour, alpha=0.3, linewidth=0.8)
        medians = [np.median(stretch) for stretch in np.split(values, starts[1:])]
        chart.plot(middles, medians, color=colour, linestyle=style, linewidth=1.3)
    return not finite.all()
