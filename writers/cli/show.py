"""`writers show`."""

import argparse
import shlex
from collections.abc import Sequence

import numpy as np

from writers.cli import choice, runs
from writers.cli.tables import (
    BARS,
    Cells,
    fits,
    least_width,
    print_lines,
    print_table,
    say,
    terminal_width,
)
from writers.events.names import Series
from writers.read import charts, code, configs, lines, names, sheets
from writers.read.curves import Point
from writers.read.families import range_of, troubles_of
from writers.read.names import Family
from writers.read.standings import SMOOTHED, Standings, listed, row_of
from writers.read.stored_run import StoredRun
from writers.read.story import last_output, story
from writers.read.sweep import Column, Group, Sweep
from writers.read.trouble import SPIKE_FACTOR, in_words
from writers.read.unusual import spikes_in
from writers.urls import as_typed

HELP = "print how a run ended, and the last value, the best and the trend of each metric"

_SPIKE = "^"
_MAX_CONFIG_KEYS = _MAX_UNFOLDED = 40
_MAX_ASKED_FOR = 5000  # more would be no table to read
_MAX_STORIES, _OUTPUT_LINES, _MAX_CODE_LINES = 4, 10, 40

Entry = tuple[str, str, str]  # the last value, the best, and the trend


def add_arguments(parser: argparse.ArgumentParser) -> None:
    choice.add_arguments(parser)
    choice.add_format(parser)


def _sheet(sweep: Sweep, groups: list[Group], patterns: list[str] | None) -> sheets.Sheet:
    metrics = sweep.metrics(patterns) if sweep.series or patterns else []
    about = [
        {"run": run.name, "status": run.status, "step": run.step, **run.labels._asdict()}
        | {"story": story(run), "config": _users_part(run)}
        for run in sweep.runs
    ]
    return sheets.of_metrics(sweep, groups, metrics)._replace(about={"runs": about})


def run(args: argparse.Namespace) -> None:
    sweep, by, _ = choice.choose(args)
    groups = sweep.groups(by) if by else [Group(each.name, [each]) for each in sweep.runs]
    if args.format:
        return print(sheets.FORMATS[args.format](_sheet(sweep, groups, args.metric)), end="")
    if len(sweep.runs) > _MAX_STORIES:  # the best first
        standings = Standings(sweep, None, by)
        groups = [Group(row.label, row.runs) for row in standings.rows]
    if len(sweep.runs) <= _MAX_STORIES:
        for each in sweep.runs:
            first, *rest = story(each)
            say(f"{each.name}: {first}", indent="  ")
            for line in rest:
                say(f"  {line}", indent="    ")
            if each.status != "finished" and (printed := last_output(each, _OUTPUT_LINES)):
                say("  Its last output:")
                print_lines(printed, "  | ")
    else:
        runs.print_standings(standings, with_metrics=False)
    has_only_a_story = not (sweep.series or args.metric) and any(e.attempts for e in sweep.runs)
    metrics = [] if has_only_a_story else sweep.metrics(args.metric)
    is_long = len(metrics) > (_MAX_ASKED_FOR if args.metric else _MAX_UNFOLDED)
    singles, families = names.arrange(sweep.series, metrics, is_long)
    if singles:
        _print_metrics(sweep, groups, singles, bool(args.metric))
    _print_families([each for each in families if not each.is_of_classes], groups)
    _print_classes([each for each in families if each.is_of_classes], groups)
    if len(sweep.runs) == 1:
        _print_config(_users_part(sweep.runs[0]))
    elif len(sweep.runs) <= _MAX_STORIES:
        _print_differences(sweep)
        _print_code(sweep.runs)


def _print_metrics(sweep: Sweep, groups: list[Group], metrics: list[str], are_asked: bool) -> None:
    """Side by side if they fit, and else with a table for each metric."""
    shown = metrics
    if len(groups) > _MAX_STORIES and not are_asked:
        shown = sweep.headlines()
    width = 16 if len(groups) == 1 or len(groups) > _MAX_STORIES else 8
    entries = [[_entry(group, sweep.series[name], width) for name in shown] for group in groups]
    columns = [Cells("metric", shown, least=24)]
    for group, own in zip(groups, entries, strict=True):
        columns += _columns(own, group.label if len(groups) > 1 else "")
    if len(groups) == 1 or fits(columns):
        print()
        print_table(columns)
    else:
        for place, name in enumerate(shown):
            print()
            labels = Cells(name, [group.label for group in groups], least=24)
            print_table([labels, *_columns([own[place] for own in entries])])
    if any("~" in best for own in entries for _, best, _ in own):
        say(SMOOTHED)
    if any(set(trend) & {"!", _SPIKE} for own in entries for _, _, trend in own):
        say(f"In a trend, {_SPIKE} marks a spike, and ! a value that isn't finite.")
    if others := [name for name in metrics if name not in shown]:
        say(f"-m shows the others: {listed(others)}.")


def _columns(entries: Sequence[Entry], over: str = "") -> list[Cells]:
    last, best, trend = zip(*entries, strict=True)
    return [
        Cells("last", last, True, over),
        Cells("best (step)", best, True),
        Cells("trend", trend),
    ]


def _entry(group: Group, series: Series, width: int) -> Entry:
    name, end = series.name, names.direction(series)
    curves = [each for run in group.runs for each in run.curves([name]).values()]
    if not curves:
        return "-", "", ""
    arrow = runs.ARROWS[end].strip()
    if len(group.runs) > 1:
        row = row_of(group, {name: end})
        mean = row.figures.get(Column("best", name))
        line = lines.across([lines.whole(c.steps.astype(float), c.values) for c in curves])
        trend = _trend(line.xs, line.ys, width) if len(line.xs) else "!"
        return (
            str(row.figures.get(Column("last", name), "-")),
            f"{arrow} {mean}" if mean else "",
            trend,
        )
    found, curve = group.runs[0].scores([name]).get(name), curves[0]
    best = getattr(found, end or "best", None)
    text = f"{arrow} {_with_its_place(best, curve.series.axis)}" if best else ""
    return f"{curve.values[-1]:.5g}", text, _trend(curve.steps, curve.values, width)


def _with_its_place(point: Point, axis: str | None) -> str:
    place = f"{axis} {point.x:.6g}" if axis else point.step
    return f"{'~' * point.is_smoothed}{point.value:.5g} ({place})"


def _trend(steps: np.ndarray, values: np.ndarray, width: int) -> str:
    """The median of each stretch as a bar, unless it has a spike or a value that isn't finite."""
    starts = lines.stretches(steps, width) if len(steps) > width else np.arange(len(steps))
    with np.errstate(all="ignore"):
        parts = np.split(values, starts[1:])
        middles = np.array([np.median(p) if np.isfinite(p).all() else np.nan for p in parts])
        finite = middles[np.isfinite(middles)]
        low, span = (finite.min(), np.ptp(finite)) if finite.size else (0, 0)
        levels = (middles - low) / (span if span > 1e-9 * abs(low) else np.inf)
    spikes = spikes_in(Series(""), values, SPIKE_FACTOR)
    has_a_spike = np.isin(np.arange(len(starts)), np.searchsorted(starts, spikes, "right") - 1)
    return "".join(
        "!" if not np.isfinite(level) else _SPIKE if is_marked else BARS[round(level * 7)]
        for level, is_marked in zip(levels, has_a_spike, strict=True)
    )


def _print_families(families: list[Family], groups: list[Group]) -> None:
    """A table for each of the first runs. Families that have had trouble come first."""
    chosen = [run for group in groups for run in group.runs][:_MAX_STORIES]
    for run in chosen if families else ():
        found = [(each, range_of(run, each), troubles_of(run, each.members)) for each in families]
        rows = sorted([row for row in found if row[1]], key=lambda row: not row[2])
        shown, header = (
            rows[:_MAX_UNFOLDED],
            f"family of {run.name}" if len(chosen) > 1 else "family",
        )
        ranges = [each for _, each, _ in shown if each]
        columns = [
            Cells(header, ["! " * bool(bad) + each.title for each, _, bad in shown], least=24),
            Cells("names", [f"{len(each.members):,}" for each, _, _ in shown], True),
            Cells("last values", ["{:.4g} to {:.4g}".format(*each.last) for each in ranges], True),
            Cells("largest ever", [f"{each.furthest:.4g}" for each in ranges], True),
            Cells("of (step)", [f"{each.member} ({each.step})" for each in ranges], least=16),
        ]
        print()
        print_table(columns)
        for _, _, bad in [row for row in shown if row[2]][:_MAX_STORIES]:
            more = f" {len(bad) - 1:,} more of its family go wrong too." * (len(bad) > 1)
            say(f"! {in_words(bad[0])}{more}", indent="  ")
        if len(rows) > len(shown):
            say(f"{len(rows) - len(shown):,} more families are left out.")
        if any(bad for _, _, bad in rows):
            say(
                f"To see what went wrong first: writers explain {shlex.quote(as_typed(run.folder))}"
            )
    if families:
        say(f"-m unfolds a family, as in -m {shlex.quote(families[0].title)}.")


def _print_classes(families: list[Family], groups: list[Group]) -> None:
    """Families that have the same classes share a table."""
    kin: dict[frozenset[str], list[charts.ClassChart]] = {}
    for family in families:
        found = charts.class_chart(family, groups)
        kin.setdefault(frozenset(found.classes), []).append(found)
    for tables in kin.values():
        classes, left_out = tables[0].classes, []
        columns = [Cells("class", classes, least=16)]
        for table in tables:
            places = {name: place for place, name in enumerate(table.classes)}
            values = table.values[:, [places[name] for name in classes]]
            own = [
                Cells(
                    group.label if len(groups) > 1 else table.title,
                    ["-" if np.isnan(value) else f"{value:.4g}" for value in row],
                    True,
                    table.title if len(groups) > 1 and group is groups[0] else "",
                    least=8 if len(groups) > 1 else None,
                )
                for group, row in zip(groups, values, strict=True)
            ]
            if fits(columns + own):
                columns += own
            else:
                left_out.append(f"{table.title}-*")
        print()
        if len(columns) > 1:
            print_table(_in_panels(columns))
        if left_out:
            say(f"Left out for lack of width: {listed(left_out)}. Choose with -m or --where.")


def _in_panels(columns: list[Cells]) -> list[Cells]:
    """A long and narrow table goes on to the right."""
    whole = least_width([each._replace(least=None) for each in columns])
    count = max(min((terminal_width() + 2) // (whole + 2), len(columns[0].cells) // 10), 1)
    size = -(-len(columns[0].cells) // count)
    return [
        each._replace(cells=[*each.cells[start : start + size], *[""] * size][:size])
        for start in range(0, len(columns[0].cells), size)
        for each in columns
    ]


def _users_part(run: StoredRun) -> configs.Flat:
    return {key: value for key, value in run.settings.items() if not configs.is_ours(key)}


def _print_config(config: configs.Flat) -> None:
    if config:
        print()
    if len(config) > _MAX_CONFIG_KEYS:
        say(f"Its config has {len(config):,} keys. Give two runs to see those that differ.")
    elif config:
        values = [str(value) for value in config.values()]
        print_table([Cells("config", list(config), least=24), Cells("value", values, least=24)])


def _print_differences(sweep: Sweep) -> None:
    print()
    keys, known = sweep.keys, [each for each in map(_users_part, sweep.runs) if each]
    if len(known) == 1 and len(known[0]) <= _MAX_CONFIG_KEYS:
        keys = [*known[0], *keys]
    columns = [Cells("config", keys, least=24)]
    for each in sweep.runs:
        gap = "-" if _users_part(each) else "unknown"
        values = [configs.as_text(each.settings.get(key, gap)) for key in keys]
        columns.append(Cells(each.name, values, least=10))
    if keys:
        print_table(columns)
    else:
        say(f"The configs are {'the same' if len(known) == len(sweep.runs) else 'unknown'}.")


def _print_code(runs: list[StoredRun]) -> None:
    if rows := code.differences(runs):
        print()
        keys, *cells = zip(*rows[:_MAX_CODE_LINES], strict=True)
        own = [Cells(run.name, each, least=10) for run, each in zip(runs, cells, strict=True)]
        print_table([Cells("code and machine", keys, least=24), *own])
        if len(rows) > _MAX_CODE_LINES:
            say(f"{len(rows) - _MAX_CODE_LINES:,} more differ. writers view shows all.")
    if len(runs) == 2 and (lines := code.between(*runs).splitlines()):
        print()
        say(f"The uncommitted code, from {runs[0].name} to {runs[1].name}:")
        print_lines(lines[:_MAX_CODE_LINES], "  ")
        if len(lines) > _MAX_CODE_LINES:
            say(f"{len(lines) - _MAX_CODE_LINES:,} more lines. writers logs RUN --diff has all.")
