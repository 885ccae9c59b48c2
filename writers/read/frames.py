"""Runs' numbers as DataFrames."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from writers.events.scalars import join
from writers.read import names
from writers.read.stored_run import StoredRun
from writers.read.sweep import Sweep

Columns = dict[str, np.ndarray]
Named = tuple[list[str], Columns]  # the column ``name`` has places in the list

_MAX_AHEAD = 1 << 25  # rows that a table may be given room for before they are seen


def scalars(run: StoredRun, patterns: Sequence[str], superseded: bool = False) -> Named:
    source = run.stored.whole if superseded and run.number is None else run.source
    wanted = dict.fromkeys(names.matching(source.series(), patterns))
    found = [
        (number, each if superseded or gone is None else each.take(~gone))
        for number, each, gone in source.scalars(wanted, in_order=True)
    ]
    numbers = np.array([number for number, _ in found], int)
    attempts = np.repeat(numbers, [part.size for _, part in found])
    values = join([part for _, part in found]).compact()
    del found
    columns = {"name": values.ids, "step": values.steps, "value": values.values}
    columns |= {"wall_time": values.times, "attempt": attempts}
    return [each.name for each in values.series], _in_step_order(columns)


def curves(run: StoredRun, patterns: Sequence[str]) -> Named:
    found = run.curves(names.matching(run.source.series(), patterns))
    columns = {"name": np.repeat(np.arange(len(found)), [len(c.steps) for c in found.values()])}
    for key, field, dtype in [
        ("step", "steps", int),
        ("x", "xs", float),
        ("value", "values", float),
    ]:
        parts = [getattr(each, field) for each in found.values()]
        columns[key] = np.concatenate([np.empty(0, dtype), *parts])
    return list(found), _in_step_order(columns)


def frame(parts: Iterable[Named], runs: Sequence[str] | None = None) -> pd.DataFrame:
    """The parts one after the other, each with its name from `runs`, if that is given.

    Each is copied as it comes, so that only one is held beside the table.
    """
    table: dict[str, Any] = {}
    codes, sizes, end = dict[str, int](), list[int](), 0
    for own, columns in parts:
        ids = np.array([codes.setdefault(name, len(codes)) for name in own], np.int32)
        sizes.append(len(columns["name"]))
        start, end = end, end + sizes[-1]
        for key, column in (columns | {"name": ids.take(columns["name"])}).items():
            if len(old := table.setdefault(key, column[:0])) < end:
                room = max(end * len(runs) // len(sizes), 3 * len(old) // 2) if runs else end
                table[key] = np.empty(min(room, _MAX_AHEAD + 2 * end), column.dtype)
                table[key][:start] = old[:start]
            table[key][start:end] = column
    table = {key: column[:end] for key, column in table.items()}
    named = pd.Categorical.from_codes(table["name"], pd.Index(list(codes)))
    table["name"] = named if [*codes] == sorted(codes) else named.reorder_categories(sorted(codes))
    if runs is not None:
        table["run"] = pd.Categorical(list(runs), pd.Index(runs)).repeat(sizes)
    return pd.DataFrame(table, copy=False)


def wide(long: pd.DataFrame) -> pd.DataFrame:
    """Of curves: a row for each step, and more if a name has several values there.

    A value that is missing is NA, which is not the same as NaN.
    """
    keys = [key for key in ("run", "group", "step") if key in long]
    repeat = long.groupby([*keys, "name"], observed=True).cumcount().rename("repeat")
    places = long.groupby([*(long[key] for key in keys), repeat], observed=True).ngroup().to_numpy()
    _, firsts = np.unique(places, return_index=True)
    table: dict[str, Any] = {key: long[key].iloc[firsts].array for key in keys}
    values = long["value"].to_numpy()
    for name, rows in long.groupby("name", observed=True).indices.items():
        column, is_missing = np.zeros(len(firsts)), np.ones(len(firsts), bool)
        column[places[rows]], is_missing[places[rows]] = values[rows], False
        label = f"{name}:value" if name in keys else str(name)
        table[label] = pd.arrays.FloatingArray(column, is_missing)
    return pd.DataFrame(table)


def table(sweep: Sweep, pattern: str) -> pd.DataFrame:
    metrics = names.pick(sweep.series, [pattern])
    columns: dict[str, Any] = {
        "run": [run.name for run in sweep.runs],
        "status": [run.status for run in sweep.runs],
        "step": [run.step for run in sweep.runs],
    }
    for key in sweep.keys:
        label = f"config.{key}" if key in columns or key in metrics else key
        columns[label] = [run.settings.get(key) for run in sweep.runs]
    scores = [run.scores(metrics) for run in sweep.runs]
    for name in metrics:
        last = f"{name}:last" if name in columns else name
        end = names.direction(sweep.series[name]) or "best"
        for kind, label in [("last", last), (end, f"{name}:best")]:
            points = [getattr(each.get(name), kind, None) for each in scores]
            columns[label] = [point.value if point else np.nan for point in points]
    return pd.DataFrame(columns)


def _in_step_order(columns: Columns) -> Columns:
    if not (np.diff(columns["step"]) < 0).any():
        return columns
    order = np.argsort(columns["step"], kind="stable")
    return {key: column[order] for key, column in columns.items()}
