"""`writers plot`."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from writers.cli import choice
from writers.cli.tables import say
from writers.read import charts
from writers.read.figure import figure_of, look_of
from writers.read.standings import listed

if TYPE_CHECKING:
    from matplotlib.figure import Figure

HELP = "draw curves, with a band from the least value to the greatest"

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
    choice.check_output(args.output, _FORMATS)
    drawn = figure(args)
    args.output.parent.mkdir(parents=True, exist_ok=True)
    drawn.savefig(args.output, dpi=110)
    print(f"Wrote {args.output}")


def figure(args: argparse.Namespace) -> "Figure":
    look = look_of(args.x, args.smooth, args.log_x, args.log_y, args.xlim, args.ylim)
    sweep, by, _ = choice.choose(args)
    drawn, others = figure_of(sweep, args.metric, by, look)
    if others:
        say(f"-m draws the others: {listed(others)}.")
    return drawn
