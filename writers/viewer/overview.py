"""What the page shows before any curve: the table of runs, the legend and the list of charts."""

import re
import zlib
from collections.abc import Sequence
from typing import Any

from writers.analysis import configs, legend, names
from writers.analysis.names import Rank
from writers.analysis.standings import Standings
from writers.analysis.stored_run import StoredRun
from writers.analysis.sweep import Column, Group, QueryError, Sweep
from writers.viewer.watch import Watch

Json = dict[str, Any]

_ALL_UP_TO, _BEST_ROWS = 24, 10  # what is chosen at first
_MAX_METRICS, _MAX_KEYS, _MAX_HEADLINE_CHARTS = 12, 30, 6
_KEYS_FIRST = 4  # the rest follow the metrics, which they would push out of sight
_WORD = re.compile(r"""(?:[^\s"]|"[^"]*")+""")
_SECTIONS = {Rank.OTHER_LOSS: "Losses", Rank.HOUSEKEEPING: "Time and counters"}


def overview(watch: Watch, question: Json) -> Json:
    """A filter that is wrong is left out and named, so that the page stays whole while typing."""
    watch.look()
    every = watch.with_earlier if question["earlier"] else watch.latest
    earlier = len(watch.with_earlier.runs) - len(watch.latest.runs)
    answer: Json = {"title": watch.title, "total": len(every.runs), "earlier": earlier}
    try:
        answer |= _chosen(every, question) | {"mistake": ""}
    except QueryError as error:
        plain = question | dict.fromkeys(("where", "group", "sort", "metrics"), "")
        answer |= _chosen(every, plain) | {"mistake": str(error)}
    return answer | {"problems": watch.problems()}


def _chosen(every: Sweep, question: Json) -> Json:
    if not every.runs:
        return {}
    sweep = every.where(_conditions(question["where"]))
    by, metrics = every.grouping([question["group"]]), sweep.headlines()
    if patterns := question["metrics"].split():
        metrics = list(dict.fromkeys([*sweep.metrics(patterns), *metrics]))[:_MAX_METRICS]
    standings = Standings(sweep, metrics, by, question["sort"] or None)
    if (picked := question["picked"]) is None:
        picked = _first_choice(standings)
    listed = {run.name: run for run in sweep.runs}
    chosen = [listed[name] for name in dict.fromkeys(picked) if name in listed]
    groups, colours = _groups(sweep, by, chosen, is_picked=question["picked"] is not None)
    return {
        "table": table(standings, question["reverse"]),
        "groupings": _groupings(every.keys),
        "legend": describe_groups(groups, colours),
        "sections": _sections(Sweep(chosen)),
        "stamp": zlib.crc32(ascii([run.stored.version for run in chosen]).encode()),
    }


def _conditions(typed: str) -> list[str]:
    """Spaces part them, except in quotes. A bare word is looked for in the runs' names."""
    words = _WORD.findall(re.sub(r"\s*([<>!=]+|,)\s*", r"\1", typed))
    words = [word.replace('"', "") for word in words]
    return [word if set(word) & set("<>=") else f"run=*{word}*" for word in words]


def _first_choice(standings: Standings) -> list[str]:
    rows = standings.rows if len(standings.rows) <= _ALL_UP_TO else standings.rows[:_BEST_ROWS]
    return [run.name for row in rows for run in row.runs]


def _groups(
    sweep: Sweep, by: list[Column], chosen: list[StoredRun], is_picked: bool
) -> tuple[list[Group], list[str]]:
    """While there are colours enough, a run keeps its own whichever others are chosen."""
    every, places = sweep.groups(by), {run: place for place, run in enumerate(chosen)}
    kept = [each._replace(runs=[run for run in each.runs if run in places]) for each in every]
    groups = [each for each in kept if each.runs]
    if len(every) <= len(legend.PALETTE):
        return groups, [c for c, each in zip(legend.PALETTE, kept, strict=False) if each.runs]
    if is_picked and len(groups) <= len(legend.PALETTE):
        groups.sort(key=lambda each: places[each.runs[0]])
    return groups, legend.colours(sweep, groups)


def describe_groups(groups: Sequence[Group], colours: Sequence[str]) -> Json:
    heading, labels = legend.labels(groups) if groups else ("", [])
    entries = [
        {"label": each.label, "brief": brief, "colour": colour, "runs": [r.name for r in each.runs]}
        for each, brief, colour in zip(groups, labels, colours, strict=True)
    ]
    return {"heading": heading, "groups": entries}


def table(standings: Standings, is_reversed: bool = False) -> Json:
    """A column's `sort` is what the page asks for to sort by it."""
    keys = standings.keys[:_MAX_KEYS]
    short = configs.short_keys([key.name for key in keys])
    columns = [(Column("own", name), "", name) for name in ("run", "status", "step")]
    columns += [(key, "", short[key.name]) for key in keys[:_KEYS_FIRST]]
    for name in standings.metrics:
        end = standings.directions[name]
        columns.append((Column("last", name), name, "last"))
        columns += [(Column("best", name), name, f"best ({end})")] * bool(end)
    columns += [(key, "", short[key.name]) for key in keys[_KEYS_FIRST:]]
    rows = []
    for row in standings.rows[:: -1 if is_reversed else 1]:
        label = f"{row.label} ({len(row.runs)})" if standings.is_grouped else row.label
        cells = [label, row.status(), row.progress()]
        for column, over, _ in columns[len(cells) :]:
            cells.append(row.figure(column) if over else configs.as_text(row.value(column)))
        rows.append({"runs": [run.name for run in row.runs], "cells": cells})
    return {
        "columns": [
            {"sort": str(each), "over": over, "label": label, "isOrder": each == standings.order}
            for each, over, label in columns
        ],
        "rows": rows,
        "isFalling": standings.is_falling != is_reversed,
        "notes": [*standings.verdict(), *standings.caveats()],
    }


def _groupings(keys: list[str]) -> list[list[str]]:
    """The value and the label of each choice."""
    others = [key for key in keys if not configs.is_seed(key)]
    all_but = [[",".join(others), "all but the seed"]] if 1 < len(others) < len(keys) else []
    return [["", "nothing"], *all_but, *([key, key] for key in keys), ["status", "status"]]


def _sections(sweep: Sweep) -> list[Json]:
    series = sweep.series
    first = [*dict.fromkeys([*sweep.headlines(), *names.headlines(series)])][:_MAX_HEADLINE_CHARTS]
    singles, families = names.arrange(
        series, [n for n in names.pick(series, ["*"]) if n not in first]
    )
    parts: dict[str, list[str]] = {}
    for name in singles:
        prefix, slash, _ = name.partition("/")
        rank = names.rank(series[name])
        other = "Evaluation" if rank <= Rank.OTHER_EVALUATION else _SECTIONS.get(rank, "Other")
        parts.setdefault(prefix + slash if slash else other, []).append(name)
    found = [("Headline", first, False), *((title, each, False) for title, each in parts.items())]
    for title, members, is_of_classes in families:
        found.append((title + " by class" * is_of_classes, list(members), is_of_classes))
    return [{"title": t, "names": each, "isOfClasses": flag} for t, each, flag in found if each]
