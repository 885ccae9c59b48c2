"""`writers explain`."""

import argparse

from writers.cli import choice
from writers.cli.tables import Cells, print_lines, print_table, say
from writers.read import sheets
from writers.read.explain import as_sheet, explain, surroundings
from writers.read.find import one_run
from writers.read.story import story

HELP = "say what went wrong first in a run: which series, at which step, on which rank"

_MAX_ROWS = 12


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run's folder, or another tool's log")
    parser.add_argument(
        "--at", type=int, metavar="STEP", help="around this step, and not around its first trouble"
    )
    choice.add_format(parser)


def run(args: argparse.Namespace) -> None:
    stored = one_run(args.run)
    found = explain(stored, args.at)
    if args.format:
        return print(sheets.FORMATS[args.format](as_sheet(stored, found)), end="")
    say(f"{stored.name}: {story(stored)[0]}", indent="  ")
    print()
    say(*found.lines, indent="  ")
    if rows := found.rows()[:_MAX_ROWS]:
        names, steps, values, usual = zip(*rows, strict=True)
        numbers = {"value": values, "usual": usual}
        columns = [Cells("name", names, least=24), Cells("step", [*map(str, steps)], True)]
        columns += [Cells(k, [f"{v:.4g}" for v in each], True) for k, each in numbers.items()]
        print()
        print_table(columns)
        if more := len(found.departures) - len(rows):
            say(f"{more:,} more follow. --format csv has all.")
    if found.step is not None:
        state, output = surroundings(stored, found.step)
        if state or output:
            print()
        say(*state, *["Its last output:"] * bool(output), indent="  ")
        print_lines(output, "| ")
