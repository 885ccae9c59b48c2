"""A stored run: its attempts, and the one history that they leave."""

import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np

from writers.events.chunk import Chunk
from writers.events.media.base import Media
from writers.events.names import Series
from writers.events.scalars import NO_SCALARS, Scalars
from writers.sources.restart import Key, Restart


class Outline(NamedTuple):
    """What an attempt holds, without the values."""

    series: dict[str, Series]
    clocks: list[int]  # the first and the last iteration of its events, if it has any


class StoredAttempt(Protocol):
    """A run from one start to its end or its kill."""

    number: int

    @property
    def start_iter(self) -> int | None:
        """0 if it is no resume, and None if the resume point isn't known."""

    @property
    def size(self) -> int:
        """In the units that `chunks` reports its progress in."""

    @property
    def knows_iterations(self) -> bool:
        """Or else they are estimates, which no back end was given."""

    def chunks(self, advance: Callable[[int], None] = ...) -> Iterator[Chunk]: ...

    def outline(self) -> Outline: ...

    def scalars(self, names: Collection[str], in_order: bool) -> Scalars:
        """The values of some names, each name's as they were put. `in_order` mixes the names."""

    def media(self) -> list[Media]:
        """Their bytes aren't read yet."""

    def has_events(self) -> bool: ...

    def last_iteration(self) -> int | None: ...

    def next_step(self) -> int:
        """The first step after all that it has put, or 0 if that is nothing."""


class Survey(NamedTuple):
    restarts: dict[int, Restart]  # by attempt, of those that are resumes
    names: list[Key]  # in the order in which a live back end met them
    off_the_clock: set[Key]  # names with steps of their own, from before iterations were kept


class Source:
    """Several workers may read one at the same time."""

    def __init__(self, attempts: Sequence[StoredAttempt] = ()) -> None:
        self.attempts = attempts
        self._survey: Survey | None = None
        self._lock = threading.Lock()

    def last_iteration(self) -> int | None:
        """Where the history ends: at the last cut of the last attempt that put anything."""
        last = next((each for each in reversed(self.attempts) if each.has_events()), None)
        return last.last_iteration() if last else None

    def next_step(self) -> int:
        """Where a resume goes on, if nothing else says so: after all that may still stand."""
        step = 0
        for attempt in reversed(self.attempts):
            step = max(step, attempt.next_step())
            if attempt.has_events() and attempt.start_iter:  # it has superseded what came after
                return max(step, attempt.start_iter)
        return step

    def survey(self) -> Survey:
        """What a replay must know before it starts. It takes one pass, the first time."""
        with self._lock:
            if self._survey is None:
                restarts, names, off_the_clock = {}, dict[Key, None](), set[Key]()
                for attempt in self.attempts:
                    if attempt.start_iter != 0:
                        restarts[attempt.number] = Restart(attempt.start_iter)
                    for chunk in attempt.chunks():
                        names.update(dict.fromkeys(_new_names(chunk, names)))
                        if not attempt.knows_iterations:
                            off_the_clock.update(_with_own_steps(chunk))
                        if attempt.number in restarts:
                            restarts[attempt.number].note(chunk)
                self._survey = Survey(restarts, list(names), off_the_clock)
            return self._survey

    def standing(
        self, then: Restart | None = None, advance: Callable[[int], None] = lambda _: None
    ) -> Iterator[tuple[StoredAttempt, Chunk]]:
        """The chunks of each attempt, less what later attempts and `then` supersede."""
        restarts = self.survey().restarts if len(self.attempts) > 1 else {}
        for attempt in self.attempts:
            later = [restart for number, restart in restarts.items() if number > attempt.number]
            active = [restart for restart in (*later, then) if restart and restart.has_put]
            for chunk in _what_stands(attempt.chunks(advance), active):
                yield attempt, chunk

    def series(self) -> dict[str, Series]:
        """Every scalar's name, with its latest definition."""
        return {k: v for each in self.attempts for k, v in each.outline().series.items()}

    def last_step(self) -> int | None:
        """How far the history that stands goes.

        A resume whose point isn't known has gone back to train if it puts the first name again.
        """
        ends, again = list[int](), set[str]()
        for attempt in reversed(self.attempts):
            series, clocks = attempt.outline()
            if next(iter(series), None) in again:
                break
            ends += clocks
            if clocks and attempt.start_iter:
                break
            again.update(series if attempt.start_iter is None else ())
        return max(ends, default=None)

    def scalars(
        self, names: Collection[str], in_order: bool = False
    ) -> list[tuple[int, Scalars, np.ndarray | None]]:
        """For each attempt: its number, the values of some names, and which are superseded."""
        found, later = [], list[Restart]()
        for attempt in reversed(self.attempts):
            chunk = Chunk.stored(scalars := attempt.scalars(names, in_order), (), ())
            gone = np.any([each.covered_rows(chunk) for each in later], 0) if later else None
            found.append((attempt.number, scalars, gone))
            later += self._restart(attempt, chunk)
        return found[::-1]

    def media(self) -> list[Media]:
        """The media events that stand, found without a pass over the scalars."""
        found, later = list[Media](), list[Restart]()
        for attempt in reversed(self.attempts):
            events = attempt.media()
            found[:0] = [
                event
                for event in events
                if not any(
                    each.covers((event.name, event.kind), event.step, event.iteration)
                    for each in later
                )
            ]
            later += self._restart(attempt, Chunk.stored(NO_SCALARS, events, ()))
        return found

    def _restart(self, attempt: StoredAttempt, puts: Chunk) -> list[Restart]:
        if attempt is self.attempts[0] or attempt.start_iter == 0:
            return []
        restart = Restart(attempt.start_iter, bool(attempt.outline().clocks))
        restart.note(puts)
        return [restart]


def _what_stands(chunks: Iterator[Chunk], restarts: list[Restart]) -> Iterator[Chunk]:
    """The writes that came after a superseded event, or after a resume point, are undone too."""
    last_write = min([each.point for each in restarts if each.point is not None], default=None)
    is_undone = False
    for chunk in chunks:
        if not restarts:
            yield chunk
            continue
        gone = np.any([restart.covered_rows(chunk) for restart in restarts], 0)
        media_gone = [
            any(each.covers((e.name, e.kind), e.step, e.iteration) for each in restarts)
            for e in chunk.media
        ]
        whole = (
            int(gone.argmax()) if gone.any() else len(gone),
            media_gone.index(True) if any(media_gone) else len(media_gone),
        )
        cuts = [
            cut
            for cut in ([] if is_undone else chunk.cuts)
            if cut.scalars <= whole[0] and cut.media <= whole[1]
            if last_write is None or cut.iteration <= last_write
        ]
        if len(cuts) < len(chunk.cuts):
            is_undone = True
            chunk = replace(chunk, cuts=cuts).select(~gone, [not each for each in media_gone])
        yield chunk


def _with_own_steps(chunk: Chunk) -> list[Key]:
    scalars = chunk.scalars()
    places = scalars.take(scalars.steps != scalars.iterations).present()
    media = [(event.name, event.kind) for event in chunk.media if event.step != event.iteration]
    return [(scalars.series[place].name, "scalar") for place in places] + media


def _new_names(chunk: Chunk, known: dict[Key, None]) -> list[Key]:
    """By the write that first had them, and within one write the scalars first."""
    scalars = chunk.scalars()
    keys = [(series.name, "scalar") for series in scalars.series]
    media = [(event.name, event.kind) for event in chunk.media]
    if all(key in known for key in keys + media):
        return []
    writes = np.array([cut[:2] for cut in chunk.cuts if cut.reason == "write"]).reshape(-1, 2)
    present, rows = np.unique(scalars.ids, return_index=True)
    scalar_writes = np.searchsorted(writes[:, 0], rows, "right").tolist()
    media_writes = np.searchsorted(writes[:, 1], np.arange(len(media)), "right").tolist()
    met = [*zip(scalar_writes, [keys[i] for i in present.tolist()], strict=True)]
    met += zip(media_writes, media, strict=True)
    return [key for _, key in sorted(met, key=lambda pair: pair[0])]
