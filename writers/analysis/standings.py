"""The table that says which run is best."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from writers.analysis import configs, names
from writers.analysis.checkpoints import checkpoint_of
from writers.analysis.curves import Point
from writers.analysis.stored_run import StoredRun
from writers.analysis.sweep import MISSING, Column, Group, Sweep


class Figure(NamedTuple):
    """Over the runs of a row that have the metric. The deviation is a sample's."""

    mean: float
    deviation: float | None
    runs: int
    is_smoothed: bool

    def __str__(self) -> str:
        spread = "" if self.deviation is None else f" ± {self.deviation:.2g}"
        return f"{'~' * self.is_smoothed}{self.mean:.{4 if spread else 5}g}{spread}"


class Row(NamedTuple):
    label: str
    runs: list[StoredRun]
    figures: dict[Column, Figure]

    def status(self) -> str:
        counts = Counter(run.status for run in self.runs)
        return ", ".join(s if len(counts) == 1 else f"{n} {s}" for s, n in counts.most_common())

    def progress(self) -> str:
        """The step, with its share of the whole if that is known and not all."""
        steps = sorted({run.step for run in self.runs if run.step is not None})
        share = self.runs[0].progress if len(self.runs) == 1 else None
        text = " to ".join(map(str, dict.fromkeys(steps[:1] + steps[-1:]))) or "-"
        return f"{text} ({math.floor(share * 100)}%)" if share is not None and share < 1 else text

    def value(self, column: Column) -> Any:
        if column.kind in ("last", "best"):
            return self.figures[column].mean if column in self.figures else MISSING
        return self.label if column == Column("own", "run") else column.of(self.runs[0])


class Standings:
    """
    Args:
        metrics: those to show. By default, the headline ones.
        sort: a metric, which puts its best first, or any other column.

    Attributes:
        keys: the columns that tell the rows apart.
        mixed: keys, other than seeds, that differ within a group.
    """

    def __init__(
        self,
        sweep: Sweep,
        metrics: Sequence[str] | None = None,
        by: Sequence[Column] = (),
        sort: str | None = None,
    ) -> None:
        self.is_grouped = bool(by)
        self.metrics = sweep.headlines() if metrics is None else list(metrics)
        self.directions = {name: names.direction(sweep.series[name]) for name in self.metrics}
        first = [Column("best", name) for name in self.metrics if self.directions[name]]
        self.order = sweep.column(sort, "best") if sort else next(iter(first), None)
        if self.order and self.order.kind in ("last", "best"):
            name = self.order.name
            self.metrics = list(dict.fromkeys([name] * (name not in self.metrics) + self.metrics))
            self.directions[name] = names.direction(sweep.series[name])
            self.order = self.order if self.directions[name] else Column("last", name)
        groups = sweep.groups(by) if by else [Group(run.name, [run]) for run in sweep.runs]
        keys = [Column("key", key) for key in sweep.keys]
        varying = [key for key in keys if any(_varies(key, group) for group in groups)]
        self.keys = list(dict.fromkeys([*by, *(key for key in keys if key not in varying)]))
        self.mixed = [key.name for key in varying if not configs.is_seed(key.name)]
        self.rows = sorted((row_of(group, self.metrics) for group in groups), key=self._place)

    def verdict(self) -> list[str]:
        """Lines that name the best run, and its checkpoint."""
        order, row = self.order, self.rows[0]
        if not order or not self.directions.get(order.name) or order not in row.figures:
            return []
        if not math.isfinite(row.figures[order].mean):
            return []
        lines = [f"Best by {order.name}: {row.label}, with {row.figures[order]}"]
        own = [row_of(Group(run.name, [run]), [order.name]) for run in row.runs]
        (run,) = min(own, key=self._place).runs
        point: Point = getattr(run.scores([order.name])[order.name], order.kind)
        if self.is_grouped:
            lines.append(f"Its best run: {run.name}, with {point.value:.5g}")
        lines[-1] += f" at step {point.step}"
        if saved := checkpoint_of(run, order.name, point):
            label = "Its checkpoint" if saved.is_the_best else "Its last checkpoint, not its best"
            lines.append(f"{label}: {saved.path}")
        return lines

    def _place(self, row: Row) -> tuple[Any, ...]:
        value = row.value(self.order) if self.order else 0
        if value is MISSING or (isinstance(value, float) and not math.isfinite(value)):
            return (2,)
        is_metric = self.order and self.order.kind in ("last", "best")
        is_falling = self.order and is_metric and self.directions[self.order.name] == "max"
        return (0, -value if is_falling else value) if is_metric else configs.sort_key(value)


def row_of(group: Group, metrics: Sequence[str]) -> Row:
    scores = [run.scores(metrics) for run in group.runs]
    figures = {}
    for column in (Column(kind, name) for name in metrics for kind in ("last", "best")):
        found = [getattr(each.get(column.name), column.kind, None) for each in scores]
        if points := [point for point in found if point]:
            figures[column] = _figure(points)
    return Row(group.label, group.runs, figures)


def _figure(points: list[Point]) -> Figure:
    values, is_smoothed = [each.value for each in points], any(each.is_smoothed for each in points)
    if len(values) == 1:
        return Figure(values[0], None, 1, is_smoothed)
    with np.errstate(all="ignore"):
        mean, deviation = float(np.mean(values)), float(np.std(values, ddof=1))
    return Figure(mean, deviation if math.isfinite(mean) else None, len(values), is_smoothed)


def _varies(key: Column, group: Group) -> bool:
    return len({configs.comparable(key.of(run)) for run in group.runs}) > 1
