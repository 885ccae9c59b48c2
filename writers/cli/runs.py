"""`writers runs`."""

import argparse

from writers.analysis import configs
from writers.analysis.standings import Standings
from writers.analysis.sweep import Column
from writers.cli import choice
from writers.cli.tables import Cells, fits, print_table, say

HELP = "list the runs under a folder, the best first"
ARROWS = {"min": " ↓", "max": " ↑", None: ""}
SMOOTHED = "~ marks the best of a noisy curve's medians, and not its luckiest step."

_MAX_METRICS = 12  # more can't fit on any screen, so they aren't read
_MAX_NAMED = 8


def add_arguments(parser: argparse.ArgumentParser) -> None:
    choice.add_arguments(parser, "these metrics, and not the headline ones")
    choice.add_sort(parser)


def run(args: argparse.Namespace) -> None:
    sweep, by, _ = choice.choose(args, nested=True)
    wanted = sweep.metrics(args.metric) if args.metric else None
    standings = Standings(sweep, wanted and wanted[:_MAX_METRICS], by, args.sort)
    left_out = print_standings(standings) + (wanted or [])[_MAX_METRICS:]
    print()
    say(*standings.verdict())
    shown = [f for row in standings.rows for k, f in row.figures.items() if k.name not in left_out]
    if any(figure.is_smoothed for figure in shown):
        say(SMOOTHED)
    if standings.mixed:
        say(f"The runs of a group also differ in {listed(standings.mixed)}.")
    if left_out:
        say(f"Left out for lack of width: {listed(left_out)}.")


def listed(names: list[str]) -> str:
    more = f" and {len(names) - _MAX_NAMED:,} more" if len(names) > _MAX_NAMED else ""
    return ", ".join(names[:_MAX_NAMED]) + more


def print_standings(standings: Standings) -> list[str]:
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
    figures = [Column(kind, name) for name in standings.metrics for kind in ("last", "best")]
    figures = [each for each in figures if each.kind == "last" or standings.directions[each.name]]
    parts |= {each: _figures(standings, each) for each in figures}

    def columns(chosen: list[Column]) -> list[Cells]:
        keys = [parts[key] for key in standings.keys if key in chosen]
        metrics = [
            parts[each]._replace(over=each.name * is_first)
            for each in figures
            if each in chosen
            for is_first in [each.kind == "last" or Column("last", each.name) not in chosen]
        ]
        return [*keys, *lead, *metrics] if standings.is_grouped else [*lead, *keys, *metrics]

    main = {each.name: each for each in figures}.values()  # each metric's best, if it has one
    chosen: list[Column] = []
    for key in dict.fromkeys([standings.order, *standings.keys, *main, *figures]):
        if key and key in parts and (not chosen or fits(columns([*chosen, key]))):
            chosen.append(key)
    print_table(columns(chosen))
    return list(dict.fromkeys(k.name for k in parts if all(k.name != c.name for c in chosen)))


def _figures(standings: Standings, column: Column) -> Cells:
    figures = [(row.figures.get(column), len(row.runs)) for row in standings.rows]
    cells = [f"{f}{f' (of {f.runs})' * (f.runs < count)}" if f else "-" for f, count in figures]
    arrow = ARROWS[standings.directions[column.name]] * (column.kind == "best")
    return Cells(column.kind + arrow, cells, True)
