"""Marks: what an attempt hides of the attempts before it. The page on the format has the rules."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from writers.events.media.base import Media
from writers.events.names import Series
from writers.events.scalars import UNKNOWN, Scalars, remembered

Key = tuple[str, str]  # a raw name and its kind
Span = tuple[int, int]  # of steps, with both ends

FAMILY = "family"  # as a key's kind: its name is that of a family, and it stands for each member

LAST = 2**62
ALL_STEPS = -LAST, LAST

# The labels of joiners that didn't ask to be. Each may be doing a part of the training.
PEER = "SummaryWriter"  # in a process that found the folder held
WORKER, RANK = HELPERS = "forked worker", "another rank"


@dataclass(frozen=True)
class Mark:
    """
    Attributes:
        spans: by name, the steps at which events are hidden.
        point: the attempt's ``start_iter``. It shields from `spans` the events that were put
            before it, and those that were put at it and for that very step.
        again: the names of which those last events are hidden too.
        trains: all that was put after `point`, for a step after it, is hidden.
        retrained: the steps that are trained again, at which it hides the events of joiners.
        time: when the attempt started. No joiner's event from then on is hidden.
    """

    spans: Mapping[Any, Sequence[Span]] = field(default_factory=dict)
    point: int | None = None
    again: frozenset[Any] = frozenset()
    trains: bool = False
    retrained: Span | None = None
    time: float = 0

    def hides(self, key: Hashable, step: int, iteration: int | None) -> bool:
        point = self.point
        if point is not None and iteration is not None:
            if iteration < point:
                return False
            if iteration == step == point:
                return key in self.again
            if self.trains and iteration > point and step > point:
                return True
        return any(low <= step <= high for low, high in self.spans.get(key, ()))

    def hidden_rows(self, scalars: Scalars) -> np.ndarray:
        """`hides` for each scalar."""
        steps, iterations, point = scalars.steps, scalars.iterations, self.point
        hidden = np.zeros(scalars.size, bool)
        is_shielded = hidden if point is None else (iterations < point) & (iterations != UNKNOWN)
        if is_shielded.all():
            return hidden
        low, high, again, several = _spans_of(self, scalars.series)
        hidden = (steps >= low[scalars.ids]) & (steps <= high[scalars.ids])
        for spans, is_theirs in several:
            rows, (firsts, lasts) = is_theirs[scalars.ids], np.sort(np.array(spans).T)
            begun = np.searchsorted(firsts, steps[rows], "right")
            hidden[rows] = begun > np.searchsorted(lasts, steps[rows])
        if point is None:
            return hidden
        hidden |= (iterations > point) & (steps > point) & self.trains
        is_at_the_point = (iterations == point) & (steps == point)
        return np.where(is_at_the_point, again[scalars.ids], hidden & ~is_shielded)

    def of_a_series(self, series: Series) -> tuple[tuple[Span, ...], bool]:
        """Its spans, and whether it is in `again`."""
        own, shared = (series.name, "scalar"), (series.family, FAMILY)
        spans = *self.spans.get(own, ()), *self.spans.get(shared, ())
        return spans, own in self.again or shared in self.again

    def for_dashboards(self, series: Mapping[str, Series]) -> "Mark":
        """With each member that they get in place of a family, and no name that they don't get."""

        def stays(key: Key) -> bool:
            is_unshown = key[1] == "scalar" and key[0] in series and not series[key[0]].dashboards
            return key[1] != FAMILY and not is_unshown

        spans = {key: each for key, each in self.spans.items() if stays(key)}
        again = set(filter(stays, self.again))
        for each in [each for each in series.values() if each.family and each.dashboards]:
            own, is_again = self.of_a_series(each)
            spans |= {(each.name, "scalar"): own} if own else {}
            again |= {(each.name, "scalar")} if is_again else set()
        return replace(self, spans=spans, again=frozenset(again))

    def renamed(self, show: Callable[..., str | None], joined: Iterable[Key] = ()) -> "Mark":
        """With one back end's names for keys. `joined` are the names that joiners have put.

        It may hide too much of those, which the record then gives the back end again.
        """
        spans = {show(*key): list(each) for key, each in self.spans.items()}
        for key in joined if self.retrained else ():
            spans.setdefault(show(*key), []).append((self.retrained[0] - 1, LAST))  # type: ignore[index]
        return replace(self, spans=spans, again=frozenset(show(*key) for key in self.again))

    def as_data(self) -> dict[str, Any]:
        spans = [[*key, *span] for key, each in self.spans.items() for span in each]
        return vars(self) | {"spans": spans, "again": sorted(self.again)}

    @classmethod
    def of(cls, data: dict[str, Any]) -> "Mark":
        spans: dict[Key, list[Span]] = {}
        for name, kind, low, high in data["spans"]:
            spans.setdefault((name, kind), []).append((low, high))
        again = frozenset(map(tuple, data["again"]))
        retrained: Any = data["retrained"] and tuple(data["retrained"])
        return cls(spans, data["point"], again, data["trains"], retrained, data["time"])


@remembered
def _spans_of(mark: Mark, series: tuple[Series, ...]) -> tuple[Any, ...]:
    """For each series: its first span's ends, and whether it is in `again`.

    Then each list of several spans, with the series that have it.
    """
    found = [*map(mark.of_a_series, series)]
    low, high = np.array([own[0] if own else (LAST, -LAST) for own, _ in found]).reshape(-1, 2).T
    several: dict[tuple[Span, ...], np.ndarray] = defaultdict(lambda: np.zeros(len(found), bool))
    for place, (own, _) in enumerate(found):
        if len(own) > 1:
            several[own][place] = True
    return low, high, np.array([again for _, again in found], bool), [*several.items()]


def merged(marks: Sequence[Mark]) -> list[Mark]:
    """One attempt's marks as one, or none. They share their `point`."""
    if len(marks) < 2:
        return list(marks)
    spans: dict[Any, list[Span]] = {}
    for mark in marks:
        for key, each in mark.spans.items():
            spans.setdefault(key, []).extend(each)
    again = frozenset[Any]().union(*(mark.again for mark in marks))
    first = next((mark for mark in marks if mark.retrained), marks[0])
    return [replace(first, spans=spans, again=again, trains=any(mark.trains for mark in marks))]


@dataclass(frozen=True)
class Hidden:
    """What is hidden of one attempt: by `marks` and, if it has a `join`, by those of `trainers`."""

    marks: Sequence[Mark] = ()
    trainers: Sequence[Mark] = ()
    join: str | None = None

    def __bool__(self) -> bool:
        return bool(self.marks or self.trainers)

    def rows(self, scalars: Scalars) -> np.ndarray:
        hidden = np.zeros(scalars.size, bool)
        for mark in self.marks:
            hidden |= mark.hidden_rows(scalars)
        for mark in self.trainers:
            by_name = self.join == PEER and mark.hidden_rows(scalars)
            is_covered = self._is_retrained(mark, scalars.steps) | by_name
            hidden |= is_covered & (scalars.times < mark.time)
        return hidden

    def alike(self, series: Sequence[Series]) -> list[tuple[Series, ...]]:
        """In groups whose members are hidden at the same puts."""
        groups, marks = defaultdict(list), [*self.marks, *self.trainers]
        named = {key[0] for mark in marks for key in (*mark.spans, *mark.again)}
        for each in series:
            is_named = each.name in named
            groups[is_named and (*[m.of_a_series(each) for m in marks],), each.family].append(each)
        return [*map(tuple, groups.values())]

    def has(self, event: Media) -> bool:
        place = (event.name, event.kind), event.step, event.iteration
        return any(mark.hides(*place) for mark in self.marks) or any(
            self._is_retrained(mark, event.step) or (self.join == PEER and mark.hides(*place))
            for mark in self.trainers
            if event.wall_time < mark.time
        )

    def _is_retrained(self, mark: Mark, steps: Any) -> Any:
        """A checkpoint's score outlives a resume from there. A worker may have been ahead."""
        first, last = mark.retrained or (LAST, LAST)
        return steps >= first - 1 if self.join in HELPERS else (first <= steps) & (steps <= last)


def worked_out(point: int | None, first_steps: Mapping[Key, int], again: Iterable[Key]) -> Mark:
    """The mark of a resume that left none, from the lowest step at which it put each name."""
    spans = {key: [(step, LAST)] for key, step in first_steps.items()}
    return Mark(spans, point, frozenset(again), point is not None)
