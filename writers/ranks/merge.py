"""Rank 0's values and the other ranks', as one value per put.

The k-th put of a name at a step on one rank is reduced with the k-th on every other. Where a step
lasts several iterations, as an epoch does, the iteration must match too.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from writers.events.names import Catalog, Series
from writers.events.scalars import Scalars, join, place_in_run, remembered, runs
from writers.ranks.messages import Message, decode_layout
from writers.ranks.singling import Singler

_NEVER = np.iinfo(np.int64).min
_AFTER_OWN_NAMES = 2**30
_WAYS = {"sum": 1, "min": 2, "max": 3, "rank0": 4}  # or else a mean: for a norm, of powers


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
    broken: np.ndarray  # on how many ranks it isn't finite
    top_rank: np.ndarray  # the first of those, or else that with the greatest value

    @classmethod
    def of(
        cls, rows: Scalars, values: np.ndarray, weights: np.ndarray, ranks: Sequence[int]
    ) -> "Partial":
        """From matrices with a row for each of the ranks."""
        is_finite = np.isfinite(values)
        return cls(
            *(rows.ids, rows.steps, rows.iterations, rows.xs, rows.times, values[0]),
            np.full(rows.size, ranks[0] == 0),
            np.full(rows.size, len(values)),
            weights.sum(0),
            np.where(weights > 0, values * weights, 0).sum(0),
            *(values.sum(0), values.min(0), values.max(0), (~is_finite).sum(0)),
            np.array(ranks)[np.where(is_finite, values, np.inf).argmax(0)],
        )

    def take(self, rows: np.ndarray) -> "Partial":
        return Partial(*[column[rows] for column in self])


@remembered
def _powers(series: tuple[Series, ...]) -> np.ndarray:
    return np.array([float(each.across_ranks.partition(" ")[2] or 1) for each in series])


@remembered
def _ranks_needed(series: tuple[Series, ...], needed: dict[str, int], _: int) -> np.ndarray:
    return np.array([needed.get(each.name, 0) for each in series], int)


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
    ways = (np.add, np.add, np.add, np.add, np.minimum, np.maximum, np.add)
    reduced = [way.reduceat(column, starts) for way, column in zip(ways, rows[7:-1], strict=True)]
    height = np.where(rows.broken > 0, np.inf, rows.max)
    top = np.repeat(np.maximum.reduceat(height, starts), np.diff(starts, append=len(height)))
    reduced.append(np.minimum.reduceat(np.where(height == top, rows.top_rank, 2**31), starts))
    return Partial(*rows.take(starts)[:7], *reduced).take(np.argsort(order[starts]))


class _Described(NamedTuple):
    """Some names, as rank 0 defines them."""

    series: tuple[Series, ...]
    ways: np.ndarray
    is_each: np.ndarray
    is_own: np.ndarray  # rank 0 puts it too


class Merger:
    """`catalog` is rank 0's, whose definitions also hold for the other ranks' names."""

    def __init__(
        self,
        catalog: Catalog,
        on_missing_parts: Callable[[str], None],
        warn_once: Callable[[object, str], None],
    ) -> None:
        self._catalog, self._on_missing_parts = catalog, on_missing_parts
        self._ids: dict[str, int] = {}
        self._series: list[Series] = []
        self._waiting: list[Partial] = []
        self._newest = np.empty((2, 0), np.int64)  # each name's last merged iteration and step
        self._singler = Singler(warn_once)
        self._ids_of, self._described = remembered(self._number), remembered(self._describe)

    def receive(self, messages: Iterable[Message]) -> None:
        by_layout = defaultdict(list)
        for message in sorted(messages, key=lambda each: each.rank):
            if message.values.size:
                by_layout[message.layout].append(message)
        for layout, group in by_layout.items():
            rows = decode_layout(layout)
            powers = _powers(rows.series)[rows.ids]
            rows, ranks = rows._replace(times=rows.times * time.time()), [m.rank for m in group]
            values = np.stack([message.values for message in group])
            weights = np.stack([rows.weights if m.weights is None else m.weights for m in group])
            self._keep_each(rows, ranks, values)
            with np.errstate(all="ignore"):
                self._waiting.append(
                    Partial.of(self._renumbered(rows), values**powers, weights, ranks)
                )

    def _keep_each(self, rows: Scalars, ranks: list[int], values: np.ndarray) -> None:
        known = self._described(self._ids_of(rows.series).tobytes(), *self._catalog.version)
        if known.is_each.any():
            own = rows._replace(series=known.series).only(known.is_each)
            self._singler.add_each(own, ranks, values[:, known.is_each[rows.ids]])

    def merge(self, own: Scalars, iteration: int | None) -> Scalars:
        """Other ranks' puts wait while rank 0 may yet make them too. With no `iteration`, none."""
        mine = self._renumbered(own)
        self._keep_each(own, [0], own.values[None])
        with np.errstate(all="ignore"):
            raised = own.values ** _powers(own.series)[own.ids]
            rows = _combine(
                [Partial.of(mine, raised[None], own.weights[None], [0]), *self._waiting]
            )
            keys, places = np.unique(rows.ids, return_inverse=True)
            known = self._described(keys.astype(np.int32).tobytes(), *self._catalog.version)
            series, way = known.series, known.ways[places]
            newest_iteration, newest_step = self._newest[:, rows.ids]
            waits = np.zeros(len(places), bool)
            if iteration is not None:
                earlier = rows.ids[rows.iterations < iteration]
                has_past = (newest_step > _NEVER) | np.isin(rows.ids, earlier)
                is_foreign = ~known.is_own[places] & has_past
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
            lacking = rows.ranks < _ranks_needed(series, needed, len(needed))[places]
            for place in set(places[lacking].tolist()):
                self._on_missing_parts(series[place].name)
        values = np.choose(way, [mean, rows.sum, rows.min, rows.max, rows.own])
        weights = np.where(way == 0, rows.weight, rows.weight / rows.ranks)
        order = np.argsort(rows.iterations, kind="stable")
        self._newest[:, rows.ids[order]] = rows.iterations[order], rows.steps[order]
        columns = (values, rows.steps, rows.iterations, rows.times, weights, rows.xs)
        merged = Scalars(series, places.astype(np.int32), *columns).take(order)
        self._singler.add_odd_ones(merged, rows.take(order))
        if (singles := self._singler.take(iteration)).size:
            merged = join([merged, singles])
            merged = merged.take(np.argsort(merged.iterations, kind="stable"))
        return merged._replace(unreadable=own.unreadable)

    def _renumbered(self, scalars: Scalars) -> Scalars:
        """With ids that are places in this merger's own list."""
        return scalars._replace(ids=self._ids_of(scalars.series)[scalars.ids])

    def _number(self, listed: tuple[Series, ...]) -> np.ndarray:
        for series in listed:
            if self._ids.setdefault(series.name, len(self._series)) == len(self._series):
                self._series.append(series._replace(order=_AFTER_OWN_NAMES + len(self._series)))
        more = np.full((2, len(self._series) - self._newest.shape[1]), _NEVER)
        self._newest = np.hstack([self._newest, more])
        return np.array([self._ids[series.name] for series in listed], np.int32)

    def _describe(self, ids: bytes, *catalogs_version: object) -> _Described:
        keys = np.frombuffer(ids, np.int32).tolist()
        series = tuple([self._catalog.describe(self._series[key]) for key in keys])
        return _Described(
            series,
            np.array([_WAYS.get(each.across_ranks, 0) for each in series], int),
            np.array([each.across_ranks == "each" for each in series], bool),
            np.array([each.name in self._catalog for each in series], bool),
        )
