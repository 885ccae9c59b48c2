"""What the page shows before any curve: the table of runs, the legend and the list of charts."""

import re
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from writers.events.scalars import remembered
from writers.read import configs, legend, names
from writers.read.names import Arranged, Rank
from writers.read.standings import Standings
from writers.read.sweep import Column, Group, NoMatch, QueryError, Sweep
from writers.viewer.watch import Watch

Json = dict[str, Any]
T = TypeVar("T")

MAX_METRICS = 12

_ALL_UP_TO, _BEST_ROWS = 24, 10  # what is chosen at first
_MAX_KEYS, _MAX_HEADLINE_CHARTS, _MAX_FOUND = 30, 6, 5000
_KEYS_FIRST = 4  # the rest follow the metrics, which they would push out of sight
_WORD = re.compile(r"""(?:(?<==)'[^']*'|"[^"]*"|[^\s"])+""")
_SECTIONS = {Rank.OTHER_LOSS: "Losses", Rank.HOUSEKEEPING: "Time and counters"}


def overview(watch: Watch, question: Json) -> Json:
    watch.look()
    every = watch.with_earlier if question["earlier"] else watch.latest
    earlier = len(watch.with_earlier.runs) - len(watch.latest.runs)
    answer: Json = {"title": watch.title, "total": len(every.runs), "earlier": earlier}
    return (
        answer | (_chosen(every, question) if every.runs else {}) | {"problems": watch.problems()}
    )


def _chosen(every: Sweep, question: Json) -> Json:
    """A field that is wrong is left out and named, so that the page stays whole while typing."""
    mistakes: list[QueryError] = []

    def unless_wrong(read: Callable[[], T], usual: T) -> T:
        try:
            return read()
        except QueryError as error:
            mistakes.append(error)
            return usual

    sound: list[str] = []
    sweep = every
    for condition in _conditions(question["where"]):
        found = unless_wrong(partial(every.where, [*sound, condition]), sweep)
        sound, sweep = sound + [condition] * (found is not sweep), found
    is_empty = any(isinstance(each, NoMatch) for each in mistakes)
    by = unless_wrong(lambda: every.grouping([question["group"]]), list[Column]())
    metrics = sweep.headlines()
    if patterns := question["metrics"].replace(",", " ").split():
        more = unless_wrong(lambda: sweep.metrics(patterns), list[str]())
        metrics = list(dict.fromkeys([*more, *metrics]))[:MAX_METRICS]
    standings = usual = Standings(sweep, metrics, by)
    with suppress(QueryError):  # a filter may have taken the column away
        standings = Standings(sweep, metrics, by, question["sort"]) if question["sort"] else usual
    if (picked := question["picked"]) is None:
        picked = ["" if name in question["dropped"] else name for name in _first_choice(usual)]
    groups, colours = _groups(sweep, by, [] if is_empty else picked)
    chosen = [run for group in groups for run in group.runs]
    nothing: Json = {"rows": [], "notes": []} if is_empty else {}
    return {
        "mistake": " ".join(map(str, mistakes)),
        "table": table(standings, question["reverse"]) | nothing,
        "groupings": _groupings(every.keys)
        + [["parent", "parent"]] * any(e.parent for e in every.runs),
        "legend": describe_groups(groups, colours),
        "sections": _sections(shown := Sweep(chosen)),
        "found": _found(shown, question["search"]),
        "stamp": zlib.crc32(ascii([(run.stored.version, run.status) for run in chosen]).encode()),
    }


def _conditions(typed: str) -> list[str]:
    """Spaces part them, except in quotes. A bare word is looked for in the runs' names."""
    words = _WORD.findall(re.sub(r"\s*([<>!=]+|,)\s*", r"\1", typed))
    words = [word.replace('"', "") for word in words]
    return [word if set(word) & set("<>=") else f"run=*{word}*" for word in words]


def _first_choice(standings: Standings) -> list[str]:
    rows = standings.rows if len(standings.rows) <= _ALL_UP_TO else standings.rows[:_BEST_ROWS]
    return [run.name for row in rows for run in row.runs]


def _groups(sweep: Sweep, by: list[Column], picked: list[str]) -> tuple[list[Group], list[str]]:
    """As far as it can, a run keeps its colour whichever others are chosen.

    Of many, colours go in the order of `picked`, in which an empty name holds a free one's place.
    """
    every, wanted = sweep.groups(by), set(picked)
    kept = [each._replace(runs=[run for run in each.runs if run.name in wanted]) for each in every]
    groups, count = [each for each in kept if each.runs], len(legend.PALETTE)
    if len(every) > count >= len(groups):
        owners = {run.name: place for place, each in enumerate(groups) for run in each.runs}
        slots = list(dict.fromkeys(owners.get(name, ~at) for at, name in enumerate(picked)))
        if any(place >= 0 for place in slots[count:]):
            slots = [place for place in slots if place >= 0]
        taken = {at: groups[place] for at, place in enumerate(slots) if place >= 0}
        return list(taken.values()), [legend.PALETTE[at] for at in taken]
    if len(every) > _ALL_UP_TO:
        return groups, legend.colours(sweep, groups)
    return groups, [c for c, e in zip(legend.colours(sweep, every), kept, strict=True) if e.runs]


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
    for row in standings.reversed_rows() if is_reversed else standings.rows:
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
    choices = [[str(Column("key", key)), key] for key in keys]
    others = [value for value, key in choices if not configs.is_seed(key)]
    all_but = [[",".join(others), "all but the seed"]] if 1 < len(others) < len(keys) else []
    return [["", "nothing"], *all_but, *choices, ["status", "status"]]


def arranged(sweep: Sweep) -> Arranged:
    """All but its headlines. It is worked out again only once a run has changed."""
    return _arranged(*[run.series for run in sweep.runs], *sweep.runs)[1]


@remembered
def _arranged(*series_and_runs: Any) -> tuple[list[str], Arranged]:
    sweep = Sweep(series_and_runs[len(series_and_runs) // 2 :])
    series = sweep.series
    first = [*dict.fromkeys([*sweep.headlines(), *names.headlines(series)])][:_MAX_HEADLINE_CHARTS]
    first = [name for name in first if not series[name].family]
    return first, names.arrange(series, [n for n in names.pick(series, ["*"]) if n not in first])


def _sections(sweep: Sweep) -> list[Json]:
    first, (singles, families) = _arranged(*[run.series for run in sweep.runs], *sweep.runs)
    parts: dict[str, list[str]] = {}
    for name in singles:
        prefix, slash, _ = name.partition("/")
        rank = names.rank(sweep.series[name])
        other = "Evaluation" if rank <= Rank.OTHER_EVALUATION else _SECTIONS.get(rank, "Other")
        parts.setdefault(prefix + slash if slash else other, []).append(name)
    found = [
        {"title": title, "kind": "curves", "names": each, "count": len(each)}
        for title, each in [("Headline", first), *parts.items()]
        if each
    ]
    for title, members, is_of_classes in families:
        own = {"title": f"{title} by class", "kind": "classes", "names": list(members)}
        as_one = {"title": title, "kind": "family", "names": []}
        found.append((own if is_of_classes else as_one) | {"count": len(members)})
    return found


def _found(sweep: Sweep, search: str) -> Json | None:
    """The names that have each word, in which * stands for anything. That very name comes first."""
    if not search.strip():
        return None
    found = list(sweep.series)
    for word in re.split(r"[\s*]+", search.lower()):
        found = [name for name in found if word in name.lower()]
    found = sorted(names.ranked(map(sweep.series.__getitem__, found)), key=search.__ne__)
    return {"names": found[:_MAX_FOUND], "count": len(found), "search": search}
