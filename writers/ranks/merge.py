"""Rank 0's values and the other ranks', as one value per put.

The k-th put of a name at a step on one rank is reduced with the k-th on every other.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import numpy as np

from writers.events.names import ACROSS_RANKS, Definition
from writers.events.scalars import Columns, place_in_run, runs
from writers.ranks.messages import Message, decode_layout

_NEVER = np.iinfo(np.int64).min


class Partial(NamedTuple):
    """Puts that have been reduced over some of the ranks, in every way that may be wanted."""

    ids: np.ndarray
    steps: np.ndarray
    xs: np.ndarray
    times: np.ndarray
    own: np.ndarray  # rank 0's value, where `has_own`
    has_own: np.ndarray
    ranks: np.ndarray
    weight: np.ndarray
    weighted_sum: np.ndarray
    sum: np.ndarray
    min: np.ndarray
    max: np.ndarray

    @classmethod
    def of(cls, rows: Columns, values: np.ndarray, weights: np.ndarray, is_own: bool) -> "Partial":
        """From matrices with a row for each rank."""
        return cls(
            *(rows.ids, rows.steps, rows.xs, rows.times, values[0]),
            np.full(rows.size, is_own),
            np.full(rows.size, len(values)),
            weights.sum(0),
            np.where(weights > 0, values * weights, 0).sum(0),
            *(values.sum(0), values.min(0), values.max(0)),
        )

    def take(self, rows: np.ndarray) -> "Partial":
        return Partial(*[column[rows] for column in self])

    def repeats(self) -> np.ndarray:
        """For each row, how many earlier ones have its name and step."""
        order = np.lexsort((self.steps, self.ids))
        repeats = np.empty(len(order), np.int64)
        repeats[order] = place_in_run(runs(self.ids[order], self.steps[order]), len(order))
        return repeats


def _combine(parts: list[Partial]) -> Partial:
    """Rows keep the order of the first part that has them, and its x and time."""
    repeats = np.concatenate([part.repeats() for part in parts])
    rows = Partial(*map(np.concatenate, zip(*parts, strict=True)))
    order = np.lexsort((repeats, rows.steps, rows.ids))
    rows = rows.take(order)
    starts = runs(rows.ids, rows.steps, repeats[order])
    ways = (np.add, np.add, np.add, np.add, np.minimum, np.maximum)
    reduced = [way.reduceat(column, starts) for way, column in zip(ways, rows[6:], strict=True)]
    return Partial(*rows.take(starts)[:6], *reduced).take(np.argsort(order[starts]))


class Merger:
    """`define_foreign` is told of each name that another rank puts."""

    def __init__(self, define_foreign: Callable[[int, Definition], None]) -> None:
        self._define_foreign = define_foreign
        self._waiting: list[Partial] = []
        self._newest: dict[int, int] = {}  # the step of each name's last merged value

    def merge(
        self,
        own: Columns,
        messages: Iterable[Message],
        definitions: Mapping[int, Definition],
        is_own_name: Callable[[int], bool],
        step: int | None,
    ) -> Columns:
        """Other ranks' puts wait while rank 0 may yet make them too. With no `step`, none waits."""
        with np.errstate(all="ignore"):
            mine = Partial.of(own, own.values[None], own.weights[None], True)
            rows = _combine([mine, *self._waiting, *self._partials(messages)])
            keys, series = np.unique(rows.ids, return_inverse=True)
            known = keys.tolist()
            newest = np.array([self._newest.get(key, _NEVER) for key in known], np.int64)[series]
            way = np.array([ACROSS_RANKS.index(definitions[k].across_ranks) for k in known], int)[
                series
            ]
            waits = np.zeros(len(series), bool)
            if step is not None:
                has_past = (newest > _NEVER) | np.isin(rows.ids, rows.ids[rows.steps < step])
                is_foreign = ~np.array([is_own_name(key) for key in known], bool)[series] & has_past
                waits = ~rows.has_own & ((rows.steps > step) | ((rows.steps == step) & ~is_foreign))
            self._waiting = [rows.take(waits)]
            # What a slow rank sends for a step that has been merged would double that step.
            is_news = (rows.steps > newest) & (way != ACROSS_RANKS.index("rank0"))
            shown = rows.has_own | (is_news & ~waits)
            rows, way = rows.take(shown), way[shown]
            mean = np.where(rows.weight > 0, rows.weighted_sum / rows.weight, rows.sum / rows.ranks)
            mean = np.where(rows.min == rows.max, rows.min, mean)  # equal values don't round
        values = np.choose(way, [mean, rows.sum, rows.min, rows.max, rows.own])
        order = np.argsort(rows.steps, kind="stable")
        self._newest.update(zip(rows.ids[order].tolist(), rows.steps[order].tolist(), strict=True))
        weights = np.where(way == 0, rows.weight, rows.weight / rows.ranks)
        return Columns(rows.ids, values, rows.steps, rows.times, weights, rows.xs).take(order)

    def _partials(self, messages: Iterable[Message]) -> list[Partial]:
        by_layout = defaultdict(list)
        for message in messages:
            if message.values.size:
                by_layout[message.layout].append(message)
        partials = []
        for layout, group in by_layout.items():
            definitions, ids, steps, xs = decode_layout(layout)
            for key, definition in definitions.items():
                self._define_foreign(key, definition)
            ones = np.ones(len(ids))
            values = np.stack([message.values for message in group])
            weights = np.stack([ones if m.weights is None else m.weights for m in group])
            rows = Columns(ids, ones, steps, ones * time.time(), ones, xs)
            partials.append(Partial.of(rows, values, weights, False))
        return partials
