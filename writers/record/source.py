"""A stored run: its attempts, and the one history that they leave."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np

from writers.events.chunk import Chunk
from writers.events.media.base import Media
from writers.events.names import Series
from writers.events.scalars import Scalars
from writers.record.marks import ALL_STEPS, LAST, PEER, Hidden, Mark, Span, merged, worked_out


class Outline(NamedTuple):
    """What an attempt holds, without the values."""

    series: dict[str, Series]
    clocks: list[int]  # the first and the last iteration of its events, if it has any


class Extent(NamedTuple):
    """Of one name's values."""

    size: int
    lowest: int  # step
    highest: int

    def __or__(self, other: "Extent") -> "Extent":
        ends = min(self.lowest, other.lowest), max(self.highest, other.highest)
        return Extent(self.size + other.size, *ends)


NO_EXTENT = Extent(0, LAST, -LAST)


class Place(NamedTuple):
    """In one attempt: where to start reading, and the number of the first chunk that is wanted."""

    offset: int = 0
    chunk: int = 0


class StoredAttempt(Protocol):
    """One process's part in a run, from its start to its end or its kill."""

    number: int
    only_scores: bool  # it has added values to the run, and has not trained

    @property
    def start_iter(self) -> int | None:
        """0 if it is no resume, and None if it wasn't told the resume point."""

    @property
    def join(self) -> str | None:
        """The label under which it has joined the run, if it isn't the run's own."""

    @property
    def size(self) -> int:
        """In the units of a `Place`'s offset."""

    @property
    def knows_iterations(self) -> bool:
        """Or else they are estimates, which no back end was given."""

    def marks(self) -> Sequence[Mark]:
        """The list only grows."""

    def chunks(self, start: Place = ...) -> Iterator[tuple[Chunk, Place]]:
        """Each with the place after it."""

    def outline(self) -> Outline: ...

    def extents(self) -> dict[str, Extent]: ...

    def scalars(self, names: Collection[str], in_order: bool, steps: Span = ...) -> Scalars:
        """The values of some names, each name's as they were put. `in_order` mixes the names.

        Those outside `steps` may be left out.
        """

    def media(self) -> list[Media]:
        """Their bytes aren't read yet."""

    def last_iteration(self) -> int | None:
        """That of its last cut, or None if it has put nothing."""

    def next_step(self) -> int:
        """The first step after all that it has put, or 0 if that is nothing."""


class Source:
    """`later` are the marks of an attempt after all of these, and `join` is its label."""

    def __init__(
        self,
        attempts: Sequence[StoredAttempt] = (),
        later: Sequence[Mark] = (),
        join: str | None = None,
    ) -> None:
        self.attempts, self._later, self._join = attempts, later, join
        self.own = [each for each in attempts if not each.join]

    def marks(self) -> dict[int, Sequence[Mark]]:
        """By attempt."""
        return {each.number: list(each.marks()) for each in self.attempts}

    def hidden(self) -> dict[int, Hidden]:
        """By attempt."""
        later = self.attempts[not any(each.join for each in self.attempts) :]  # which may hide any
        marks = {each.number: merged(each.marks()) for each in later}
        after: dict[str | None, list[Mark]] = {None: [], self._join: merged(self._later)}
        found = {}
        for attempt in reversed(self.attempts):
            over = after.get(attempt.join, [])
            over_it = over + (after.get(PEER, []) if attempt.join is None else [])
            found[attempt.number] = Hidden(
                over_it, after[None] if attempt.join else (), attempt.join
            )
            after[attempt.join] = over + marks.get(attempt.number, [])
        return found

    def last_iteration(self) -> int | None:
        """Where the history ends: at the last cut of the last attempt that has trained."""
        for attempt in reversed(self.own):
            if self._has_trained(attempt) and (last := attempt.last_iteration()) is not None:
                return last
        return None

    def next_step(self) -> int:
        """Where a resume goes on, if nothing else says so: after all that may still stand."""
        step = 0
        for attempt in reversed(self.own):
            step = max(step, own := attempt.next_step())
            if own and (attempt.start_iter or resume_point(attempt) is not None):
                return max(step, attempt.start_iter or 0)  # it has hidden what came after
        return step

    def series(self) -> dict[str, Series]:
        """Every scalar's name, with its latest definition."""
        found: dict[str, Series] = {}
        for each in self.attempts:
            found |= each.outline().series
        return found

    def last_step(self) -> int | None:
        """How far the training that stands goes."""
        ends, hidden = list[int](), self.hidden()
        for attempt in reversed([each for each in self.own if self._has_trained(each)]):
            series, clocks = attempt.outline()
            first = next(iter(series), ""), "scalar"
            if any(mark.hides(first, LAST, None) for mark in hidden[attempt.number].marks):
                break  # a later attempt has gone back to train
            ends += clocks
            if clocks and (attempt.start_iter or resume_point(attempt) is not None):
                break
        return max(ends or [c for e in self.attempts for c in e.outline().clocks], default=None)

    def _has_trained(self, attempt: StoredAttempt) -> bool:
        return attempt is self.own[0] or not attempt.only_scores

    def scalars(
        self, names: Collection[str], in_order: bool = False, steps: Span = ALL_STEPS
    ) -> list[tuple[int, Scalars, np.ndarray | None]]:
        """For each attempt: its number, the values of some names, and which are hidden."""
        hidden = self.hidden()
        found = [(each.number, each.scalars(names, in_order, steps)) for each in self.attempts]
        return [(n, each, hidden[n].rows(each) if hidden[n] else None) for n, each in found]

    def media(self) -> list[Media]:
        """The media events that stand, found without a pass over the scalars."""
        hidden = self.hidden()
        return [e for each in self.attempts for e in each.media() if not hidden[each.number].has(e)]

    def standing(
        self, starts: Mapping[int, Place] | None = None
    ) -> Iterator[tuple[StoredAttempt, Chunk, Place]]:
        """The chunks of each attempt, or of some from a place on, less what is hidden."""
        hidden = self.hidden()
        for attempt in self.attempts:
            if start := Place() if starts is None else starts.get(attempt.number):
                for chunk, place in attempt.chunks(start):
                    yield attempt, _what_stands(chunk, hidden[attempt.number]), place


def resume_point(attempt: StoredAttempt) -> int | None:
    """The step from which an attempt that wasn't told its resume point was seen to train."""
    marks = attempt.marks() if attempt.start_iter is None else ()
    return next((mark.retrained[0] - 1 for mark in marks if mark.retrained), None)


def extents_of(scalars: Scalars) -> dict[str, Extent]:
    lowest, highest = np.full(len(scalars.series), LAST), np.full(len(scalars.series), -LAST)
    np.minimum.at(lowest, scalars.ids, scalars.steps)
    np.maximum.at(highest, scalars.ids, scalars.steps)
    sizes = np.bincount(scalars.ids, minlength=len(scalars.series))
    found = zip(scalars.series, sizes.tolist(), lowest.tolist(), highest.tolist(), strict=True)
    return {series.name: Extent(*rest) for series, *rest in found if rest[0]}


def marks_worked_out(attempt: StoredAttempt) -> list[Mark]:
    """For an attempt of an older record, or of another tool's log."""
    if (point := attempt.start_iter) == 0 or not attempt.outline().clocks:
        return []
    extents = attempt.extents()
    first = {(name, "scalar"): each.lowest for name, each in extents.items()}
    again = {key for key, step in first.items() if step == point}
    if point is not None:
        around = attempt.scalars([k for k, e in extents.items() if e[1] < point <= e[2]], False)
        again |= {(name, "scalar") for name in extents_of(around.take(around.steps == point))}
    for event in attempt.media():
        key = event.name, event.kind
        first[key] = min(event.step, first.get(key, LAST))
        again |= {key} if event.step == point else set()
    return [worked_out(point, first, again)]


def _what_stands(chunk: Chunk, hidden: Hidden) -> Chunk:
    """The writes in a stretch that is trained again are undone too."""
    if not hidden:
        return chunk
    points = [mark.point for mark in hidden.marks if mark.trains and mark.point is not None]
    points += [mark.retrained[0] - 1 for mark in hidden.marks if mark.retrained]
    end = min(points, default=LAST)
    cuts = [cut for cut in chunk.cuts if cut.iteration < end + (cut.reason == "close")]
    gone, stay = hidden.rows(chunk.scalars()), [not hidden.has(event) for event in chunk.media]
    if len(cuts) == len(chunk.cuts) and all(stay) and not gone.any():
        return chunk
    return replace(replace(chunk, cuts=cuts).select(~gone, stay), marks=chunk.marks)
