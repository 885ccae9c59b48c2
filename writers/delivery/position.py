"""`Position`: how far one back end has followed a record, and the one loop that moves it on.

Live delivery, an outage, a resume, a back end that is new to a run and ``writers sync`` are all
that loop. It takes the chunks after the position, less what is hidden, and writes what the back
end lacks. At a start, and at a mark that may hide what the back end has, the position goes back to
a bookmark or to the record's start. The back end then says what it holds from there on, and removes
what is hidden. So no note has to be right for the back end to end up right.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, compress
from typing import Any

import numpy as np

from writers.delivery.backend import can_be_refilled
from writers.delivery.batch import Point
from writers.delivery.batcher import Batcher
from writers.delivery.held import Held, Reach
from writers.delivery.notes import Notes
from writers.delivery.outlet import Outlet
from writers.delivery.replay import Replayed, names_as_met
from writers.events.chunk import Chunk
from writers.events.names import Series
from writers.events.scalars import are_shown
from writers.record.marks import LAST, Key, Mark, merged
from writers.record.source import Place, Source, StoredAttempt

BOOKMARK_VALUES = 1 << 17  # between two, for each 100 names
_UNSHOWN_FOR_ONE = 32  # a value that it only passes over costs a resume so much less
_MAX_WRITE_VALUES = 1 << 18  # in a replay that finds no write

Marks = dict[int, Sequence[Mark]]  # by attempt


class Position:
    """
    Args:
        notes: None where there is no record to follow, but only the tail.
        period, periods: say which of the stored writes are repeated, as for `Replayed`.

    Attributes:
        places: how far each attempt has been read.
        primes_only: a back end that can't say what it holds is sent only what joiners have added.
    """

    def __init__(
        self,
        outlet: Outlet,
        notes: Notes | None,
        period: int | None,
        periods: Collection[int] | None = None,
    ) -> None:
        self._replayed = partial(Replayed, period, periods)
        self._outlet, self._notes = outlet, notes
        self._applied, self._noted = notes.read() if notes else ({}, {})
        self._can_tell = can_be_refilled(outlet.backend)
        self.places: dict[int, Place] = {}
        self.primes_only = self.has_met_a_write = False
        self.can_rewind = self._can_tell
        self._held: Held | None = None
        self._reach = Reach()
        self._batcher, self._beside = outlet.batcher(), outlet.batcher()
        self._writes = self._replayed()
        self._unmarked = self._waiting = 0  # values since the last bookmark, and the last write
        self._names = 0
        self.is_level = True  # the back end holds nothing that comes after the position

    def go_on_from_the_notes(self, only: Callable[[int], bool] = lambda _: True) -> None:
        """For a back end that can't say what it holds."""
        if not self._can_tell:
            self.places |= {n: place for n, place in self._noted.items() if only(n)}

    def has_met(self, number: int) -> bool:
        """Whether a follower before this one may have sent a part of that attempt."""
        return number in self._noted

    def meet(self, source: Source) -> None:
        """Before sending any of it, for the sake of `has_met`."""
        if not all(self.has_met(each.number) for each in source.attempts):
            self.save(dict.fromkeys([e.number for e in source.attempts], Place()) | self._noted)

    def take_as_applied(self, marks: Marks) -> None:
        self._applied = {number: len(each) for number, each in marks.items()}

    # Going back

    def must_go_back(self, source: Source, marks: Marks) -> bool:
        """Whether a new mark may hide what the back end has, or is about to get."""
        if not (due := self._due(source, marks, self._applied)):
            return False
        is_of_use = self.can_rewind or (self._can_tell and self._notes)
        if is_of_use and (self._waiting or any(map(self._reach.may_lose_to, due))):
            return True
        self._note(marks)
        return False

    def go_back(self, source: Source, marks: Marks) -> None:
        """To where the back end can be trusted, and have it remove what the marks hide."""
        outlet, backend = self._outlet, self._outlet.backend
        bookmark = self._find_a_bookmark(source, marks) if self._notes else None
        if self._notes:
            self._start_from(bookmark)
        if self._can_tell:  # where two names collide, the first must win again
            for _, chunk, _ in source.standing(self._starts(source)):
                for key in names_as_met(chunk, outlet.naming.known):
                    outlet.naming.show(*key)
        due = self._due(source, marks, self._applied)

        first = -LAST if self._notes else min((each.point or -LAST for each in due), default=-LAST)

        def take_stock() -> tuple[Held | None, Reach, list[Point]]:
            backend.resume_at(bookmark["store"] if bookmark else None)
            held, reach, gone = (
                Held(outlet.naming, first),
                Reach(bookmark and bookmark["reach"]),
                [],
            )
            for name, step, iteration in (points := backend.held()) or ():
                if due and any(mark.hides(name, step, iteration) for mark in due):
                    gone.append((name, step, iteration))
                else:
                    held.note(name, step, iteration)
                    reach.note(name, step, iteration)
            return None if points is None else held, reach, gone

        self._held, self._reach, gone = outlet.call(take_stock)
        self._can_tell = self._held is not None
        self.can_rewind = self._can_tell and outlet.rewind(set(gone))
        for point in gone if self._held is not None and not self.can_rewind else ():
            self._held.note(*point)  # type: ignore[union-attr]
            self._reach.note(*point)
        self.is_level = not self._held
        self._note(marks)

    def _due(self, source: Source, marks: Marks, applied: dict[int, int]) -> list[Mark]:
        """The marks that are new since `applied`, with the back end's names."""
        joiners = {attempt.number for attempt in source.attempts if attempt.join}
        new = [(n, mark) for n, each in marks.items() for mark in merged(each[applied.get(n, 0) :])]
        series = source.series() if new else {}
        shown = [(number, mark.for_dashboards(series)) for number, mark in new]
        due = [mark if n in joiners else _widened(mark, series, marks) for n, mark in shown]
        joined: list[Key] = []
        for attempt in source.attempts if any(mark.retrained for mark in due) else ():
            if attempt.join:
                joined += [
                    (k, "scalar") for k, e in attempt.outline().series.items() if e.dashboards
                ]
                joined += {(event.name, event.kind) for event in attempt.media()}
        return [mark.renamed(self._outlet.naming.show, joined) for mark in due]

    def _find_a_bookmark(self, source: Source, marks: Marks) -> dict[str, Any] | None:
        """The newest before which the back end is as it was, and nothing has been hidden since."""
        assert self._notes
        outlet = self._outlet
        for each in self._notes.bookmarks():
            is_the_same = all(outlet.naming.show(*key) == shown for *key, shown in each["names"])
            if not is_the_same or each["window"] != outlet.window:
                return None
            reach, later = Reach(each["reach"]), self._due(source, marks, dict(each["marks"]))
            if not any(map(reach.may_lose_to, later)) and (
                not self._can_tell or outlet.call(lambda: outlet.backend.resume_at(each["store"]))  # noqa: B023
            ):
                return each
        return None

    def _start_from(self, bookmark: dict[str, Any] | None) -> None:
        self._batcher, self._writes = self._outlet.batcher(), self._replayed()
        self._unmarked = self._waiting = 0
        self.places = {n: Place(*place) for n, place in bookmark["places"]} if bookmark else {}
        if bookmark:
            self._batcher.restore(bookmark["batcher"])

    def _note(self, marks: Marks) -> None:
        before = self._applied
        self._applied = before | {number: len(each) for number, each in marks.items() if each}
        if self._applied != before:
            self.save(self._noted)

    def save(self, places: dict[int, Place] | None = None) -> None:
        if self._notes:
            self._noted = dict(self.places if places is None else places)
            self._notes.write(self._applied, self._noted)

    # Going on

    def _starts(self, source: Source) -> dict[int, Place]:
        return {each.number: self.places.get(each.number, Place()) for each in source.attempts}

    def follow(
        self,
        source: Source,
        marks: Marks,
        among: Sequence[StoredAttempt] | None = None,
        on_chunk: Callable[[], object] = bool,
    ) -> bool:
        """Take what is new in a source, or in some of its attempts.

        Says whether it got to their end, and not to a mark that is newer than `marks`.
        """
        known = {(number, mark.time) for number, each in marks.items() for mark in each}
        starts = self._starts(source if among is None else Source(among))
        for attempt, chunk, place in source.standing(starts):
            if any((attempt.number, m.time) not in known for m in chunk.marks):
                return False
            if attempt.join:
                self._take_beside(chunk)
            else:
                is_old = self.primes_only and not self._can_tell
                self.take(chunk, self.writes_in(chunk), attempt.knows_iterations, is_old)
                self.has_met_a_write = any(cut.reason == "write" for cut in chunk.cuts[-1:])
            self.places[attempt.number] = place
            self.leave_a_bookmark()
            on_chunk()
        return True

    def writes_in(self, chunk: Chunk) -> list[tuple[int, int]]:
        """For a stored chunk, where the back end's period would have made writes."""
        ends = self._writes.ends(chunk)
        is_full = not ends and self._waiting > _MAX_WRITE_VALUES
        return [(chunk.scalars().size, len(chunk.media))] if is_full else ends

    def add(self, chunk: Chunk) -> None:
        """A chunk that has not been offered to the back end before."""
        if self._held and not self.can_rewind:  # it keeps what it has of the same steps
            return self.take(chunk, [])
        scalars = chunk.scalars()
        self._outlet.losses.count_unreadable(scalars)
        self._unmarked += scalars.size // _UNSHOWN_FOR_ONE
        scalars = scalars.for_dashboards()
        self._batcher.add(scalars, chunk.media if self._outlet.backend.takes_media else (), None)
        self._waiting += scalars.size

    def take(
        self, chunk: Chunk, ends: list[tuple[int, int]], knows: bool = True, is_old: bool = False
    ) -> None:
        """A chunk of which the back end may have part. `knows` is of its iterations."""
        batcher, start = self._batcher, (0, 0)
        self._unmarked += chunk.scalars().size // _UNSHOWN_FOR_ONE
        chunk, ends = _for_dashboards(chunk, ends)
        if not self._outlet.backend.takes_media:
            chunk, ends = chunk.without_media(), [(rows, 0) for rows, _ in ends]
        scalars, is_new, is_new_media = self._news(chunk, knows, is_old)
        self._unmarked += scalars.size
        if batcher.is_empty() and not (is_new.any() or any(is_new_media)):
            return batcher.skip(scalars)
        for number, stop in enumerate([*ends, (scalars.size, len(chunk.media))]):
            piece, flags = chunk.between(start, stop), is_new[start[0] : stop[0]]
            media, start = list(compress(piece.media, is_new_media[start[1] : stop[1]])), stop
            if batcher.is_empty() and not (media or flags.any()):
                batcher.skip(piece.scalars())
                continue
            batcher.add(piece.scalars(), media, None if flags.all() else flags)
            self._waiting += flags.size
            if number < len(ends):
                self._write(batcher)

    def _news(self, chunk: Chunk, knows: bool, is_old: bool) -> tuple[Any, np.ndarray, list[bool]]:
        scalars, held = chunk.scalars(), self._held
        if not held:
            return scalars, np.full(scalars.size, not is_old), [not is_old] * len(chunk.media)
        return scalars, held.new_scalars(scalars, not knows), held.new_media(chunk.media, not knows)

    def _take_beside(self, chunk: Chunk) -> None:
        """A joiner's values belong to no period of the training, so each is shown as it is."""
        raw = chunk.scalars().for_dashboards()
        each = raw._replace(series=tuple(series._replace(reduce="all") for series in raw.series))
        chunk = replace(chunk, scalars=lambda: each)
        chunk = chunk if self._outlet.backend.takes_media else chunk.without_media()
        _, is_new, is_new_media = self._news(chunk, True, False)
        self._beside.add(each, list(compress(chunk.media, is_new_media)), is_new)
        self._write(self._beside)

    def write(self) -> None:
        """All that waits, as one batch."""
        self._unmarked += self._waiting
        self._write(self._batcher)

    def write_if_owed(self, iteration: int) -> None:
        """If a period ended before `iteration` with no write, as when a kill came between."""
        if self._writes.owes_a_write(iteration):
            self.write()

    def _write(self, batcher: Batcher) -> None:
        if not batcher.is_empty():
            if batcher is self._batcher:
                self._waiting = 0
            self._outlet.write(batch := batcher.batch())
            self._reach.note_batch(batch)

    def wants_a_bookmark(self) -> bool:
        is_far = self._unmarked >= BOOKMARK_VALUES * max(1, self._names // 100)
        return is_far and self.is_level and self._notes is not None and self._batcher.is_empty()

    def leave_a_bookmark(self) -> None:
        """`places` must be up to date."""
        if not (self._notes and self.wants_a_bookmark()):
            return
        outlet, self._unmarked = self._outlet, 0
        store = outlet.call(outlet.backend.bookmark)
        if store is not None or not self._can_tell:
            names = [[*key, shown] for key, shown in outlet.naming.known.items()]
            self._names = len(names)
            self._notes.add_bookmark(
                {
                    **{"store": store, "places": [*self.places.items()], "names": names},
                    **{"marks": [*self._applied.items()], "reach": self._reach.names()},
                    **{"window": outlet.window, "batcher": self._batcher.state()},
                }
            )


def _for_dashboards(
    chunk: Chunk, ends: list[tuple[int, int]]
) -> tuple[Chunk, list[tuple[int, int]]]:
    """Less the series that stay in the record, and the ends of its writes among what is left."""
    raw = chunk.scalars()
    if (shown := raw.for_dashboards()) is raw:
        return chunk, ends
    kept = np.flatnonzero(are_shown(raw.series)[raw.ids])  # type: ignore[index]
    ends = [(int(np.searchsorted(kept, rows)), media) for rows, media in ends]
    return replace(chunk, scalars=lambda: shown), ends


def _widened(mark: Mark, known: Mapping[str, Series], marks: Marks) -> Mark:
    """A median or a sum can't be mended alone, so such a name is sent again from there on.

    A sum goes back to any value that was replaced with no training after it, since that value's
    point is out of order, and says nothing of the values before it.
    """
    if mark.point is not None or not known:
        return mark
    alone = [m for each in marks.values() if not any(m.retrained for m in each) for m in each]
    spans = dict(mark.spans)
    for name, series in known.items():
        if series.reduce != "all" and (key := (name, "scalar")) in spans:
            others = [m.of_a_series(series)[0] for m in alone if series.reduce == "sum"]
            spans[key] = [(min(chain(spans[key], *others))[0], LAST)]
    return replace(mark, spans=spans)
