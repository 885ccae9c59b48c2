"""`writers plot`."""

import argparse
import math
from pathlib import Path
from typing import TYPE_CHECKING

from writers.analysis import charts
from writers.analysis.charts import Look
from writers.analysis.legend import colours
from writers.analysis.standings import listed
from writers.analysis.sweep import QueryError
from writers.cli import choice
from writers.cli.tables import say

if TYPE_CHECKING:
    from matplotlib.figure import Figure

HELP = "draw curves, with a band from the least value to the greatest"

_MAX_CHARTS = 100
_FORMATS = (".png", ".svg", ".pdf", ".jpg", ".jpeg")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    choice.add_arguments(parser)
    add = parser.add_argument
    add("-o", "--output", required=True, type=Path, metavar="FILE", help=", ".join(_FORMATS))
    add("--x", choices=charts.X_CHOICES, default="axis", help="default: each name's own axis")
    add("--smooth", type=float, default=0, metavar="WEIGHT", help="from 0 to below 1")
    add("--log-x", action="store_true", help="a log scale for x")
    add("--log-y", action=argparse.BooleanOptionalAction, help="default: if the values span much")
    add("--xlim", type=float, nargs=2, metavar=("LOW", "HIGH"))
    add("--ylim", type=float, nargs=2, metavar=("LOW", "HIGH"), help="default: without outliers")


def run(args: argparse.Namespace) -> None:
    if args.output.suffix.lower() not in _FORMATS:
        raise QueryError(f"{args.output} must end in {', '.join(_FORMATS)}")
    drawn = figure(args)
    args.output.parent.mkdir(parents=True, exist_ok=True)
    drawn.savefig(args.output, dpi=110)
    print(f"Wrote {args.output}")


def figure(args: argparse.Namespace) -> "Figure":
    from writers.cli.drawing import draw

    look = _look(args)
    sweep, by, _ = choice.choose(args)
    groups, (plan, others) = sweep.groups(by), charts.plan(sweep, args.metric)
    if len(plan) > _MAX_CHARTS:
        raise QueryError(f"{len(plan):,} charts are over the limit of {_MAX_CHARTS}; pick with -m")
    if others:
        say(f"-m draws the others: {listed(others)}.")
    made = [charts.planned(each, sweep, groups, look) for each in plan]
    if look.x == "time" and not any(math.isfinite(each.began()) for each in sweep.runs):
        raise QueryError("these logs have no wall times; use --x step")
    return draw(made, groups, colours(sweep, groups), look)


def _look(args: argparse.Namespace) -> Look:
    if not 0 <= args.smooth < 1:
        raise QueryError(f"--smooth must be from 0 to below 1, not {args.smooth:g}")
    for flag, span, is_log in [
        ("--xlim", args.xlim, args.log_x),
        ("--ylim", args.ylim, args.log_y),
    ]:
        if span and not (0 if is_log else -math.inf) < span[0] < span[1] < math.inf:
            raise QueryError(f"{flag} needs a lower number and a higher, above 0 for a log scale")
    log_y = False if args.ylim and args.ylim[0] <= 0 else args.log_y
    span, limits = (each and tuple(each) for each in (args.xlim, args.ylim))
    return Look(args.x, args.smooth, args.log_x, log_y, span, limits=limits)
