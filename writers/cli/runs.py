"""`writers runs`."""

import argparse

from writers.cli import choice
from writers.cli.tables import Cells, fits, print_table, say
from writers.read import configs, sheets
from writers.read.standings import Standings, listed
from writers.read.sweep import Column

HELP = "list the runs under a folder, the best first"
ARROWS = {"min": " ↓", "max": " ↑", None: ""}

_MAX_METRICS = 12  # more can't fit on any screen, so they aren't read


def add_arguments(parser: argparse.ArgumentParser) -> None:
    choice.add_arguments(parser, "these metrics, and not the headline ones")
    choice.add_sort(parser)
    choice.add_format(parser)
    parser.add_argument(
        "--at-best", action="store_true", help="the other metrics at the step where it was best"
    )


def run(args: argparse.Namespace) -> None:
    sweep, by, _ = choice.choose(args, nested=True)
    wanted = sweep.metrics(args.metric) if args.metric else None
    shown = wanted if args.format else wanted and wanted[:_MAX_METRICS]
    standings = Standings(sweep, shown, by, args.sort, args.at_best)
    if args.format:
        return print(sheets.FORMATS[args.format](sheets.of_runs(standings)), end="")
    left_out = print_standings(standings) + (wanted or [])[_MAX_METRICS:]
    print()
    say(*standings.verdict(), *standings.caveats(left_out))
    if left_out:
        say(f"Left out for lack of width: {listed(left_out)}.")


def print_standings(standings: Standings, with_metrics: bool = True) -> list[str]:
    """Returns the keys and metrics that don't fit."""
    rows, short = standings.rows, configs.short_keys([key.name for key in standings.keys])
    lead = [Cells("run", [row.label for row in rows], least=24)] * (not standings.is_grouped)
    lead += [Cells("runs", [str(len(row.runs)) for row in rows], True)] * standings.is_grouped
    lead.append(Cells("status", [row.status() for row in rows], least=12))
    lead.append(Cells("step", [row.progress() for row in rows], True))
    parts = {
        key: Cells(short[key.name], [configs.as_text(row.value(key)) for row in rows], least=14)
        for key in standings.keys
    }
    figures = standings.figures() if with_metrics else []
    parts |= {each: _figures(standings, each) for each in figures}

    def columns(chosen: list[Column]) -> list[Cells]:
        keys = [parts[key] for key in standings.keys if key in chosen]
        numbers = [
            parts[each]._replace(over=each.name * is_first)
            for each in figures
            if each in chosen
            for is_first in [each.kind == "last" or Column("last", each.name) not in chosen]
        ]
        return [*keys, *lead, *numbers] if standings.is_grouped else [*lead, *keys, *numbers]

    main = {each.name: each for each in figures}.values()  # each metric's best, if it has one
    chosen: list[Column] = []
    for key in dict.fromkeys([standings.order, *standings.keys, *main, *figures]):
        if key and key in parts and (not chosen or fits(columns([*chosen, key]))):
            chosen.append(key)
    print_table(columns(chosen))
    shown = {each.name for each in chosen}
    left_out = [str(k) if k.name in shown else k.name for k in parts if k not in chosen]
    return list(dict.fromkeys(left_out))


def _figures(standings: Standings, column: Column) -> Cells:
    arrow = ARROWS[standings.directions[column.name]] if column.kind == "best" else ""
    return Cells(
        {"at": "then"}.get(column.kind, column.kind) + arrow,
        [row.figure(column) for row in standings.rows],
        True,
    )
