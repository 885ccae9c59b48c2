"""The table that says which run is best."""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from writers.read import configs, names
from writers.read.checkpoints import checkpoint_of
from writers.read.curves import Point, at_the_time_of
from writers.read.stored_run import StoredRun
from writers.read.sweep import LINEAGE, MISSING, TAG, Column, Group, QueryError, Sweep
from writers.urls import as_typed

SMOOTHED = "~ marks the best of a noisy curve's medians, and not its luckiest step."

_MAX_NAMED = 8
_LAST = (2,)  # after every key of `configs.sort_key`


def listed(texts: list[str]) -> str:
    more = f" and {len(texts) - _MAX_NAMED:,} more" if len(texts) > _MAX_NAMED else ""
    return ", ".join(texts[:_MAX_NAMED]) + more


class Figure(NamedTuple):
    """Over the runs of a row that have the metric. The deviation is a sample's."""

    mean: float
    deviation: float | None
    runs: int
    is_smoothed: bool

    def __str__(self) -> str:
        if isinstance(self.mean, int):  # a step
            return str(self.mean)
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

    def figure(self, column: Column) -> str:
        if (found := self.figures.get(column)) is None:
            return "-"
        return f"{found} (of {found.runs})" if found.runs < len(self.runs) else str(found)

    def value(self, column: Column) -> Any:
        if column in self.figures:
            return self.figures[column].mean
        return self.label if column == Column("own", "run") else column.of(self.runs[0])


class Standings:
    """
    Args:
        metrics: those to show. By default, the headline ones.
        sort: a metric, which puts its best first, or any other column. ``:min`` or ``:max``
            after a metric says which way is better.
        at_best: the other metrics are as they were when the one that sorts was best.
        ends: min or max, for any metrics whose better end is stated.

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
        at_best: bool = False,
        ends: Mapping[str, str] | None = None,
    ) -> None:
        self.is_grouped = bool(by)
        self.metrics = sweep.headlines() if metrics is None else list(metrics)
        name, _, end = (sort or "").rpartition(":")
        name = name.removeprefix("metric.")
        stated = {name: end} if end in ("min", "max") and name in sweep.series else {}
        self.order = (
            Column("best", name) if stated else sweep.column(sort, sorts=True) if sort else None
        )
        if self.order and self.order.is_metric and self.order.name not in self.metrics:
            self.metrics.insert(0, self.order.name)
        stated = {k: v for k, v in (ends or {}).items() if k in self.metrics} | stated
        self.directions = {n: names.direction(sweep.series[n]) for n in self.metrics} | stated
        self._guessed = {n for n in self.metrics if names.is_guessed(sweep.series[n])} - {*stated}
        if self.order is None:  # by a metric whose better end is known, and that many runs have
            rated = [name for name in self.metrics if self.directions[name]]
            rare = {
                n for n in rated if 2 * sum(n in r.series for r in sweep.runs) < len(sweep.runs)
            }
            rated.sort(key=lambda name: (name in self._guessed and metrics is None, name in rare))
            if scored := next((name for name in rated if not _is_always_zero(name, sweep)), None):
                rated.insert(0, scored)
            self.order = Column("best", rated[0]) if rated else None
        elif self.order.is_metric and not self.directions[self.order.name]:
            self.order = Column("last", self.order.name)
        groups = sweep.groups(by) if by else [Group(run.name, [run]) for run in sweep.runs]
        keys = [Column("key", key) for key in sweep.keys]
        keys += [TAG] * any(run.labels.tags for run in sweep.runs)
        keys += LINEAGE * any(run.parent for run in sweep.runs)
        varying = [key for key in keys if any(_varies(key, group) for group in groups)]
        self.keys = list(dict.fromkeys([*by, *(key for key in keys if key not in varying)]))
        self.mixed = [
            key.name for key in varying if key.kind == "key" and not configs.is_seed(key.name)
        ]
        if at_best and not (self.order and self.order.kind == "best"):
            raise QueryError("--at-best needs a metric that has a best; name one with --sort")
        self._leader = self.order.name if at_best and self.order else None
        rows = [row_of(group, self.directions, self._leader) for group in groups]
        self.rows = sorted(rows, key=self._place)

    def figures(self) -> list[Column]:
        """The columns of the metrics."""
        if self._leader:
            others = [Column("at", name) for name in self.metrics if name != self._leader]
            return [Column("best", self._leader), Column("at", "step"), *others]
        every = [Column(kind, name) for name in self.metrics for kind in ("last", "best")]
        return [each for each in every if each.kind == "last" or self.directions[each.name]]

    @property
    def is_falling(self) -> bool:
        return bool(
            self.order and self.order.is_metric and self.directions[self.order.name] == "max"
        )

    def reversed_rows(self) -> list[Row]:
        """Those without a value stay last."""
        return sorted(self.rows[::-1], key=lambda row: self._place(row) == _LAST)

    def best_first(self, row: Row) -> list[StoredRun]:
        if not (row.runs[1:] and self.order and self.order.is_metric):
            return row.runs
        end = {self.order.name: self.directions[self.order.name]}
        own = [row_of(Group(run.name, [run]), end) for run in row.runs]
        return [each.runs[0] for each in sorted(own, key=self._place)]

    def caveats(self, hidden: Collection[str] = ()) -> list[str]:
        """What a reader of the figures should know. Those of `hidden` metrics don't count."""
        shown = [f for row in self.rows for k, f in row.figures.items() if k.name not in hidden]
        runs = [run for row in self.rows for run in row.runs]
        means = [name for name in self.metrics if any(name in run.folds for run in runs)]
        resumed = [run.name for run in runs if run.hidden_values()]
        lines = {
            "A fork's figures are of its own steps.": any(run.parent for run in runs),
            SMOOTHED: any(figure.is_smoothed for figure in shown),
            f"The runs of a group also differ in {listed(self.mixed)}.": self.mixed,
            f"{listed(means)}: the mean of a run's folds or seeds, at each step.": means,
            f"Steps were logged again in {listed(resumed)}. Only the later values count.": resumed,
        }
        return [text for text, holds in lines.items() if holds]

    def verdict(self) -> list[str]:
        """Lines that name the best run and its checkpoint, and what may speak against it."""
        order, row = self.order, self.rows[0]
        if not order or not (end := self.directions.get(order.name)) or order not in row.figures:
            return []
        if not math.isfinite(row.figures[order].mean):
            return []
        lines = [f"Best by {order.name}: {row.label}, with {row.figures[order]}"]
        run = self.best_first(row)[0]
        score = run.scores([order.name])[order.name]
        point: Point = getattr(score, end if order.kind == "best" else "last")
        if self.is_grouped:
            lines.append(f"Its best run: {run.name}, with {point.value:.5g}")
        axis = run.series[order.name].axis
        lines[-1] += f" at {axis} {point.x:.6g}" if axis else f" at step {point.step}"
        if saved := checkpoint_of(run, order.name if point == score.best else None, point):
            label = "Its checkpoint" if saved.is_the_best else "Its last checkpoint, not its best"
            lines.append(f"{label}: {as_typed(saved.path)}")
        return lines + self._doubts(order)

    def _doubts(self, order: Column) -> list[str]:
        (best, *others), name = [row for row in self.rows if order in row.figures], order.name
        figure, last = best.figures[order], best.figures[Column("last", name)]
        tied = [row.label for row in others if row.figures[order].mean == figure.mean]
        is_raw = not figure.is_smoothed and all(row.figures[order].is_smoothed for row in others)
        count, is_guessed = len(others) + 1, name in self._guessed
        doubts = {
            f"It ties with {listed(tied)}.": tied,
            f"Its {name} ends as {last.mean}.": not math.isfinite(last.mean),
            "That is a single value, and the others' are medians.": others and is_raw,
            f"Only {count} of {len(self.rows)} have {name}.": count < len(self.rows),
            f"Higher is taken to be better. If it isn't, sort by {name}:min.": is_guessed,
        }
        return [text for text, holds in doubts.items() if holds]

    def _place(self, row: Row) -> tuple[Any, ...]:
        value = row.value(self.order) if self.order else 0
        if value is MISSING or (isinstance(value, float) and not math.isfinite(value)):
            return _LAST
        return configs.sort_key(-value if self.is_falling else value)


def row_of(group: Group, directions: Mapping[str, str | None], leader: str | None = None) -> Row:
    """`directions` has each metric, and its better end. `leader` is for the columns ``at``."""
    scores = [run.scores(directions) for run in group.runs]
    figures = {}
    for name, end in directions.items():
        for kind, field in [("last", "last"), ("best", end or "best")]:
            found = [getattr(each.get(name), field, None) for each in scores]
            if points := [point for point in found if point]:
                figures[Column(kind, name)] = _figure(points)
    then: dict[str, list[Point]] = {}
    for run, own in zip(group.runs, scores, strict=True):
        if leader and (best := getattr(own.get(leader), directions[leader] or "best", None)):
            curves = run.curves(directions)
            found_then = {n: at_the_time_of(e, curves[leader], best) for n, e in curves.items()}
            for name, point in (found_then | {"step": Point(best.step, 0, 0)}).items():
                then.setdefault(name, []).extend([point] if point else [])
    figures |= {Column("at", name): _figure(points) for name, points in then.items() if points}
    return Row(group.label, group.runs, figures)


def _figure(points: list[Point]) -> Figure:
    values, is_smoothed = [each.value for each in points], any(each.is_smoothed for each in points)
    if len(values) == 1:
        return Figure(values[0], None, 1, is_smoothed)
    with np.errstate(all="ignore"):
        mean, deviation = float(np.mean(values)), float(np.std(values, ddof=1))
    return Figure(mean, deviation if math.isfinite(mean) else None, len(values), is_smoothed)


def _is_always_zero(name: str, sweep: Sweep) -> bool:
    """As the AP of boxes is for a model that only has masks."""
    scores = (each for run in sweep.runs for each in run.scores([name]).values())
    return all(end and end.value == 0 for each in scores for end in (each.min, each.max))


def _varies(key: Column, group: Group) -> bool:
    return len({configs.comparable(key.of(run)) for run in group.runs}) > 1
