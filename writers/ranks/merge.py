"""Rank 0's values and the other ranks', as one value per put.

The k-th put of a name at a step on one rank is reduced with the k-th on every other. Where a step
lasts several iterations, as an epoch does, the iteration must match too.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from writers.events.names import ACROSS_RANKS, Catalog, Series
from writers.events.scalars import Scalars, place_in_run, runs
from writers.ranks.messages import Message, decode_layout

_NEVER = np.iinfo(np.int64).min
_AFTER_OWN_NAMES = 2**30
_WAYS = {name: place for place, name in enumerate(ACROSS_RANKS)}  # a norm is a mean of powers


class Partial(NamedTuple):
    """Puts that have been reduced over some of the ranks, in every way that may be wanted."""

    ids: np.ndarray
    steps: np.ndarray
    iterations: np.ndarray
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
    def of(cls, rows: Scalars, values: np.ndarray, weights: np.ndarray, is_own: bool) -> "Partial":
        """From matrices with a row for each rank."""
        return cls(
            *(rows.ids, rows.steps, rows.iterations, rows.xs, rows.times, values[0]),
            np.full(rows.size, is_own),
            np.full(rows.size, len(values)),
            weights.sum(0),
            np.where(weights > 0, values * weights, 0).sum(0),
            *(values.sum(0), values.min(0), values.max(0)),
        )

    def take(self, rows: np.ndarray) -> "Partial":
        return Partial(*[column[rows] for column in self])


def _powers(series: Iterable[Series]) -> np.ndarray:
    return np.array([float(each.across_ranks.partition(" ")[2] or 1) for each in series])


def _repeats(*keys: np.ndarray) -> np.ndarray:
    """For each row, how many earlier ones have the same keys."""
    order = np.lexsort(keys)
    repeats = np.empty(len(order), np.int64)
    repeats[order] = place_in_run(runs(*[key[order] for key in keys]), len(order))
    return repeats


def _combine(parts: list[Partial]) -> Partial:
    """Rows keep the order of the first part that has them, and its iteration, x and time."""
    rows = Partial(*map(np.concatenate, zip(*parts, strict=True)))
    part = np.repeat(np.arange(len(parts)), [len(each.ids) for each in parts])
    repeats = _repeats(rows.steps, rows.ids, part)
    # A put from a second thread may fall in another iteration on each rank, so the iteration
    # counts only for names that repeat a step.
    clock = np.zeros_like(repeats)
    if repeats.any():
        clock = np.where(np.isin(rows.ids, rows.ids[repeats > 0]), rows.iterations, 0)
        repeats = _repeats(clock, rows.steps, rows.ids, part)
    order = np.lexsort((repeats, clock, rows.steps, rows.ids))
    rows = rows.take(order)
    starts = runs(rows.ids, rows.steps, clock[order], repeats[order])
    ways = (np.add, np.add, np.add, np.add, np.minimum, np.maximum)
    reduced = [way.reduceat(column, starts) for way, column in zip(ways, rows[7:], strict=True)]
    return Partial(*rows.take(starts)[:7], *reduced).take(np.argsort(order[starts]))


class Merger:
    """`catalog` is rank 0's, whose definitions also hold for the other ranks' names."""

    def __init__(
        self, catalog: Catalog, on_missing_parts: Callable[[str], None] = lambda _: None
    ) -> None:
        self._catalog, self._on_missing_parts = catalog, on_missing_parts
        self._ids: dict[str, int] = {}
        self._series: list[Series] = []
        self._waiting: list[Partial] = []
        self._newest: dict[int, tuple[int, int]] = {}  # each name's last merged iteration and step

    def receive(self, messages: Iterable[Message]) -> None:
        by_layout = defaultdict(list)
        for message in messages:
            if message.values.size:
                by_layout[message.layout].append(message)
        for layout, group in by_layout.items():
            rows = decode_layout(layout)
            powers = _powers(rows.series)[rows.ids]
            rows = self._renumbered(rows._replace(times=rows.times * time.time()))
            values = np.stack([message.values for message in group])
            weights = np.stack([rows.weights if m.weights is None else m.weights for m in group])
            with np.errstate(all="ignore"):
                self._waiting.append(Partial.of(rows, values**powers, weights, False))

    def merge(self, own: Scalars, iteration: int | None) -> Scalars:
        """Other ranks' puts wait while rank 0 may yet make them too. With no `iteration`, none."""
        mine = self._renumbered(own)
        with np.errstate(all="ignore"):
            raised = own.values ** _powers(own.series)[own.ids]
            rows = _combine(
                [Partial.of(mine, raised[None], own.weights[None], True), *self._waiting]
            )
            keys, places = np.unique(rows.ids, return_inverse=True)
            series = [self._catalog.describe(self._series[key]) for key in keys.tolist()]
            newest = [self._newest.get(key, (_NEVER, _NEVER)) for key in keys.tolist()]
            newest_iteration, newest_step = np.array(newest, np.int64).reshape(-1, 2)[places].T
            way = np.array([_WAYS.get(each.across_ranks, 0) for each in series], int)[places]
            waits = np.zeros(len(places), bool)
            if iteration is not None:
                earlier = rows.ids[rows.iterations < iteration]
                has_past = (newest_step > _NEVER) | np.isin(rows.ids, earlier)
                is_own_name = np.array([each.name in self._catalog for each in series], bool)
                is_foreign = ~is_own_name[places] & has_past
                is_now = rows.iterations == iteration
                waits = ~rows.has_own & ((rows.iterations > iteration) | (is_now & ~is_foreign))
            self._waiting = [rows.take(waits)]
            # What a slow rank sends for a put that has been merged would double it.
            is_later = (rows.iterations > newest_iteration) | (rows.steps > newest_step)
            is_news = is_later & (way != _WAYS["rank0"])
            shown = rows.has_own | (is_news & ~waits)
            rows, way, places = rows.take(shown), way[shown], places[shown]
            mean = np.where(rows.weight > 0, rows.weighted_sum / rows.weight, rows.sum / rows.ranks)
            mean = np.where(rows.min == rows.max, rows.min, mean)  # equal values don't round
            mean **= 1 / _powers(series)[places]
        if needed := self._catalog.ranks_needed:
            lacking = rows.ranks < np.array([needed.get(each.name, 0) for each in series])[places]
            for place in set(places[lacking].tolist()):
                self._on_missing_parts(series[place].name)
        values = np.choose(way, [mean, rows.sum, rows.min, rows.max, rows.own])
        weights = np.where(way == 0, rows.weight, rows.weight / rows.ranks)
        order = np.argsort(rows.iterations, kind="stable")
        clocks = zip(rows.iterations[order].tolist(), rows.steps[order].tolist(), strict=True)
        self._newest.update(zip(rows.ids[order].tolist(), clocks, strict=True))
        columns = (values, rows.steps, rows.iterations, rows.times, weights, rows.xs)
        merged = Scalars(tuple(series), places.astype(np.int32), *columns).take(order)
        return merged._replace(unreadable=own.unreadable)

    def _renumbered(self, scalars: Scalars) -> Scalars:
        """With ids that are places in this merger's own list."""
        for series in scalars.series:
            if self._ids.setdefault(series.name, len(self._series)) == len(self._series):
                self._series.append(series._replace(order=_AFTER_OWN_NAMES + len(self._series)))
        ids = np.array([self._ids[series.name] for series in scalars.series], np.int32)
        return scalars._replace(ids=ids[scalars.ids])
