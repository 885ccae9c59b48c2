"""Each run's config against its results, and changes to its labels."""

import math
from typing import Any

import numpy as np

from writers.read import configs, labels, scales
from writers.read.lines import Line
from writers.read.sweep import MISSING, Column, QueryError
from writers.viewer import overview, run_table
from writers.viewer.overview import Json
from writers.viewer.watch import Watch

_MAX_KEYS, _MAX_METRICS = 12, 12


def axes(watch: Watch, question: Json) -> Json:
    """Of the runs that meet the filter. The metric that they are ranked by is the last."""
    chosen = overview.Choice(watch, question | {"only": [], "group": []})
    runs, standings = [] if chosen.is_empty else chosen.sweep.runs, chosen.standings
    keys = run_table.swept_keys(runs, chosen.sweep.keys)[:_MAX_KEYS]
    short = configs.short_keys([key.name for key in keys])
    found = [_axis(str(key), short[key.name], [key.of(run) for run in runs]) for key in keys]
    rows, order = {row.runs[0]: row for row in standings.rows}, standings.order
    leader = order if order and order.is_metric else None
    metrics = [Column("best" if end else "last", n) for n, end in standings.directions.items()]
    metrics = [each for each in metrics if not leader or each.name != leader.name][:_MAX_METRICS]
    for column in [*metrics, *filter(None, [leader])]:
        figures = [rows[run].figures.get(column) for run in runs]
        values = [each.mean if each and math.isfinite(each.mean) else None for each in figures]
        label, end = f"{column.name}, {column.kind}", standings.directions[column.name]
        found.append({"id": str(column), "label": label, "end": end or "", "exact": values})
        found[-1]["values"] = _pinned(values)
    return {"runs": [run.name for run in runs], "axes": found, "keys": len(keys)}


def _pinned(values: list[float | None]) -> list[float | None]:
    """A result that would flatten the others is drawn just beyond them."""
    given = np.array([each for each in values if each is not None], float)
    line = Line(given, given, None, None, given[:0])
    is_log = scales.wants_log([line])
    low, high = scales.usual_range([line], is_log) or (-math.inf, math.inf)
    return [None if each is None else min(max(each, low), high) for each in values]


def _axis(name: str, label: str, values: list[Any]) -> Json:
    """Unless all are numbers, each value is its place among the `texts`."""
    given = [configs.comparable(each) for each in values if each is not MISSING]
    if all(isinstance(each, float) for each in given):
        numbers = [None if each is MISSING else configs.comparable(each) for each in values]
        return {"id": name, "label": label, "values": numbers}
    texts = [*dict.fromkeys(map(configs.as_text, sorted(values, key=configs.sort_key)))]
    places = [texts.index(configs.as_text(each)) for each in values]
    return {"id": name, "label": label, "values": places, "texts": texts}


def label(watch: Watch, question: Json) -> Json:
    """As `writers label` does. This is all that the page can change in a run's folder."""
    tags = question.get("tag", ()), question.get("untag", ())
    try:
        for run in [watch.run(name) for name in question["runs"]]:
            labels.change(*run.labels_place(), *tags, question.get("notes"), question.get("hidden"))
    except (OSError, ValueError) as error:
        raise QueryError(f"The labels can't be changed: {error}") from None
    finally:
        watch.look(at_once=True)
    return {}
