"""The table of runs, for the page and the report."""

from collections import Counter
from typing import Any

from writers.read import configs
from writers.read.standings import Standings, listed
from writers.read.stored_run import StoredRun
from writers.read.sweep import Column

MAX_METRICS = 100

_MAX_KEYS = 30
_KEYS_FIRST = 4  # the rest follow the metrics, which they would push out of sight
_MAX_ODD_KEYS = 3
_BAD = ("failed", "killed")


def table(standings: Standings, is_reversed: bool = False) -> dict[str, Any]:
    """A column's `sort` is what the page asks for to sort by it."""
    runs = [run for row in standings.rows for run in row.runs]
    keys, odd = (
        telling_keys(runs, standings.keys) if not standings.is_grouped else (standings.keys, {})
    )
    notes = [*standings.verdict(), *standings.caveats()]
    notes += [
        f"{name} also differs in {count} keys: click its name." for name, count in odd.items()
    ]
    notes += [f"{len(keys) - _MAX_KEYS} more keys differ."] * (len(keys) > _MAX_KEYS)
    keys = keys[:_MAX_KEYS]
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
        rows.append({"runs": [run.name for run in standings.best_first(row)], "cells": cells})
    order = standings.order
    ended = {status: [run.name for run in runs if run.status == status] for status in _BAD}
    return {
        "columns": [
            {"sort": str(each), "over": over, "label": label, "isOrder": each == order}
            for each, over, label in columns
        ],
        "rows": rows,
        "isFalling": standings.is_falling != is_reversed,
        "leader": [order.name, standings.directions[order.name]]
        if order and order.is_metric
        else None,
        "notes": notes,
        "troubles": [f"{k.title()}: {listed(names)}." for k, names in ended.items() if names],
    }


def telling_keys(runs: list[StoredRun], keys: list[Column]) -> tuple[list[Column], dict[str, int]]:
    """Less those in which only one run differs, if it does in many; and how many those are."""
    odd_in: dict[Column, str] = {}
    for key in keys if len(runs) > 2 else ():
        values = [configs.comparable(key.of(run)) for run in runs]
        if key.kind == "key" and sorted((counts := Counter(values)).values()) == [1, len(runs) - 1]:
            odd_in[key] = runs[values.index(min(counts, key=counts.__getitem__))].name
    odd = {name: n for name, n in Counter(odd_in.values()).items() if n > _MAX_ODD_KEYS}
    return [key for key in keys if odd_in.get(key) not in odd], odd


def swept_keys(runs: list[StoredRun], keys: list[str]) -> list[Column]:
    """Less a text that each run has its own of, as a name is, unless nothing else differs."""

    def is_a_name(key: Column) -> bool:
        values = [configs.comparable(key.of(run)) for run in runs]
        return all(isinstance(each, str) for each in values) and len(set(values)) == len(runs) > 2

    found = telling_keys(runs, [Column("key", key) for key in keys])[0]
    return [key for key in found if not is_a_name(key)] or found
