"""One rank's values under a name of their own: all that are asked for, and those that stand out."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from writers.events.names import MAX_NAMES, MAX_SHOWN_IN_FAMILIES, Series
from writers.events.scalars import NO_SCALARS, Scalars, join, place_in_run, remembered, runs

_OF_TIME = re.compile(r"(^|[\W_])(time|seconds|secs|ms|latency|duration)($|[\W_])", re.I)
_SLOW_RATIO, _SLOW_VALUES = 2.0, 10  # of the others' mean, for so many values in a row
_SLOW_SHARE = 0.2  # of a step's seconds, that the others wait
_MAX_BROKEN_MEMBERS = 10  # of families, at one step
_AFTER_OTHER_NAMES = 2**30 + 2**20


@remembered
def _are_times(series: tuple[Series, ...]) -> np.ndarray:
    return np.array([not e.family and bool(_OF_TIME.search(e.name)) for e in series], bool)


@remembered
def _are_members(series: tuple[Series, ...]) -> np.ndarray:
    return np.array([bool(each.family) for each in series], bool)


class Singler:
    """Collects ``NAME/rank<N>`` until `take`. `warn_once` takes a key and a message."""

    def __init__(self, warn_once: Callable[[object, str], None]) -> None:
        self._warn_once = warn_once
        self._series: dict[tuple[str, str], Series] = {}
        self._parts: list[Scalars] = []
        self._streaks: dict[str, tuple[int, int, int, float]] = {}  # a rank, a count, and its start
        self._named = remembered(self._name_all)

    def add_each(self, rows: Scalars, ranks: Sequence[int], values: np.ndarray) -> None:
        """`values` has a row for each of the ranks."""
        named = self._named(rows.series, np.array(ranks, np.int64).tobytes())
        if named and rows.size:
            ids = rows.ids + len(rows.series) * np.arange(len(ranks), dtype=np.int32)[:, None]
            tiled = rows.take(np.tile(np.arange(rows.size), len(ranks)))
            self._parts.append(tiled._replace(series=named, ids=ids.ravel(), values=values.ravel()))

    def _name_all(self, series: tuple[Series, ...], ranks: bytes) -> tuple[Series, ...]:
        listed = np.frombuffer(ranks, np.int64).tolist()
        found = tuple([self._of(each, f"rank{rank}") for rank in listed for each in series])
        return found if all(found) else ()  # type: ignore[return-value]

    def add_odd_ones(self, merged: Scalars, rows: Any) -> None:
        """`rows` is the `Partial` that `merged` was made of."""
        is_odd = (rows.broken > 0) & (rows.broken < rows.ranks)
        odd = np.flatnonzero(is_odd)
        is_a_member = _are_members(merged.series)[merged.ids[odd]]
        members = odd[is_a_member]  # a NaN spreads, and the first few say where from
        is_early = place_in_run(runs(merged.steps[members]), len(members)) < _MAX_BROKEN_MEMBERS
        for row in np.union1d(odd[~is_a_member], members[is_early]).tolist():
            rank, value = int(rows.top_rank[row]), float(rows.sum[row])
            self._add(merged, row, f"rank{rank}", value)
            others = f" and {count - 1} more" if (count := rows.broken[row]) > 1 else ""
            self._warn_once(
                ("broken", rank),
                f"{merged.series[merged.ids[row]].name} is {value} on rank {rank}{others} at step "
                f"{merged.steps[row]}, and finite on the others.",
            )
        for row in np.flatnonzero(
            _are_times(merged.series)[merged.ids] & (rows.ranks > 1)
        ).tolist():
            others_mean = (rows.sum[row] - rows.max[row]) / (rows.ranks[row] - 1)
            self._look_at_a_time(merged, row, int(rows.top_rank[row]), rows.max[row], others_mean)

    def _look_at_a_time(
        self, merged: Scalars, row: int, rank: int, own: float, rest: float
    ) -> None:
        name, step, now = merged.series[merged.ids[row]].name, merged.steps[row], merged.times[row]
        before, count, first, began = self._streaks.pop(name, (rank, 0, step, now))
        if not own > _SLOW_RATIO * rest >= 0:
            return
        if before != rank:
            count, first, began = 0, step, now
        self._streaks[name] = rank, count + 1, first, began
        if count + 1 >= _SLOW_VALUES and (own - rest) * (step - first) >= _SLOW_SHARE * (
            now - began
        ):
            self._add(merged, row, f"rank{rank}", own)
            self._add(merged, row, f"without_rank{rank}", rest)
            self._warn_once(
                ("slow", rank),
                f"Rank {rank} has been slow since step {first}: its {name} is {own:.3g}, and the "
                f"other ranks' is {rest:.3g}.",
            )

    def _add(self, merged: Scalars, row: int, ending: str, value: float) -> None:
        whole = merged.series[merged.ids[row]]
        is_there = whole.across_ranks == "each" and ending.startswith("rank")
        if not is_there and (series := self._of(whole, ending)):
            one = merged.take(slice(row, row + 1))
            ids, values = np.zeros(1, np.int32), np.array([value])
            self._parts.append(one._replace(series=(series,), ids=ids, values=values, unreadable=0))

    def _of(self, whole: Series, ending: str) -> Series | None:
        if (key := (whole.name, ending)) not in self._series:
            if (count := len(self._series)) >= MAX_NAMES:
                message = f"Single ranks' values have {count:,} names, and get no more."
                self._warn_once("ranks' names", message)
                return None
            is_asked_for = whole.across_ranks == "each"
            self._series[key] = whole._replace(
                name=f"{whole.name}/{ending}",
                reduce=whole.reduce if is_asked_for else "all",
                across_ranks="mean",
                order=_AFTER_OTHER_NAMES + count,
                best=None,
                family=f"{whole.family}/rank*" if whole.family else f"{whole.name}/*",
                dashboards=whole.dashboards and count < MAX_SHOWN_IN_FAMILIES,
            )
        return self._series[key]

    def take(self, iteration: int | None) -> Scalars:
        """Those that were put up to an iteration, or all."""
        if not self._parts:
            return NO_SCALARS
        found = join(self._parts)
        is_due = found.iterations <= (found.iterations.max() if iteration is None else iteration)
        self._parts = [] if is_due.all() else [found.take(~is_due).compact()]
        return found.take(is_due)
