"""Going through the images of a table or a step one by one, beside those of another."""

from collections.abc import Sequence
from typing import Any

from writers.read.stored_run import StoredRun
from writers.read.sweep import QueryError
from writers.viewer import media
from writers.viewer.overview import Json
from writers.viewer.tables import Logged, open_table, sorted_rows
from writers.viewer.watch import Watch


def gallery(watch: Watch, question: Json) -> Json:
    """The page names a place among them or, at first, the `row` that it wants."""
    name, kind = question["name"], question["kind"]
    sides = [_side(watch.run(run), name, kind, *at) for run, *at in question["sides"]]
    own, other = sides[0], sides[-1]
    order = sorted_rows(own, question["sort"], question["isFalling"])
    order = [row for row in order if own.images(row)]
    if cell := question["cell"]:
        counts = {row: _count_in(own, row, cell) for row in order}
        order = sorted(filter(counts.get, order), key=lambda row: -counts[row])
    keys, total = _keys(own, other), len(order)
    partners = {key: row for row, key in enumerate(keys[-1]) if other.images(row)}
    pairs = [(row, partners[keys[0][row]]) for row in order if keys[0][row] in partners]
    shared = [] if own is other else _numeric(other)
    measures = [c for c in _numeric(own) if c in shared]
    if (by := question["by"]) in measures:
        ours, theirs = (each.columns.index(by) for each in (own, other))
        sign = -1 if question["isHigherFirst"] else 1
        pairs.sort(key=lambda e: sign * (own.rows[e[0]][ours] - other.rows[e[1]][theirs]))
    rows, at = [row for row, _ in pairs], question["at"]
    at = (rows.index(question["row"]) if question["row"] in rows else 0) if at is None else at
    at = min(max(at, 0), len(pairs) - 1)
    shown = zip(sides, pairs[at] if pairs else (), strict=False)
    runs = watch.runs(question["runs"])
    return {
        **{"at": at, "count": len(pairs), "total": total, "measures": measures},
        "row": rows[at] if rows else None,
        "sides": [_described(side, row) for side, row in shown],
        "steps": {r.name: sorted({e.step for e in r.media().get((name, kind), ())}) for r in runs},
        "chosen": [[each.source["run"], each.step] for each in sides],
    }


def _side(run: StoredRun, name: str, kind: str, step: int, turn: int) -> Logged:
    """`turn` chooses among the tables of one step. Its images are taken for one table."""
    events = run.media().get((name, kind), [])
    if not (places := media.places_up_to(events, step)):
        raise QueryError(f"{run.name} has no {name} by then.")
    if kind == "table":
        return open_table(run, name, places[min(turn, len(places) - 1)])
    rows = [[{"place": place}] for place in places]
    return Logged(
        {"run": run.name, "name": name}, events[places[0]].step, [""], rows, {"of": events}
    )


def _described(side: Logged, row: int) -> Json:
    source, cells = side.source, side.shown(row)
    if events := side.info.get("of"):
        event = events[place := side.rows[row][0]["place"]]
        source = source | {"place": place, "version": event.wall_time.hex()}
        cells = [media.picture(*media.read(event))]
    return {"source": source, "step": side.step, "columns": side.columns, "cells": cells}


def _keys(own: Logged, other: Logged) -> list[Sequence[Any]]:
    """What pairs the rows: the first column of distinct texts that both share, or their order."""
    theirs = dict(zip(other.columns, zip(*other.rows, strict=True), strict=False))
    for name, cells in zip(own.columns, zip(*own.rows, strict=True), strict=False):
        both = [cells, theirs.get(name, ())]
        are_texts = all(isinstance(cell, str) for each in both for cell in each)
        are_keys = are_texts and all(len({*each}) == len(each) for each in both)
        if are_keys and (name == "name" or {*both[0]} & {*both[1]}):
            return [*both]
    return [range(len(own.rows)), range(len(other.rows))]


def _numeric(side: Logged) -> list[str]:
    columns = zip(side.columns, zip(*side.rows, strict=True), strict=False)
    return [name for name, cells in columns if all(type(each) in (int, float) for each in cells)]


def _count_in(side: Logged, row: int, cell: list[str]) -> int:
    cells = side.rows[row][side.images(row)[0]].get("confusion", ())
    return next((count for *own, count in cells if own == cell), 0)
