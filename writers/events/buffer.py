"""The buffer behind a storage. Puts append to it; `cut` turns what it holds into a chunk.

A put takes no lock: appending to a list is atomic, and a cut removes only the items that it has
counted. Cuts are made under a lock, so chunks reach the run in the order of their puts.
"""

import struct
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import cache, partial
from math import nan
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from writers import signals
from writers.events.chunk import Chunk, Reason
from writers.events.clock import Clock
from writers.events.entries import (
    ENTRY_BYTES,
    SNAPSHOT_BYTES,
    VALUE_BYTES,
    Entries,
    Entry,
    Number,
    pack_id,
    pack_value,
)
from writers.events.history import Histories
from writers.events.media.base import Content, Media
from writers.events.media.histogram import bin_together
from writers.events.names import (
    MAX_SHOWN_IN_FAMILIES,
    WIDE,
    Catalog,
    Series,
    check_name,
    families_among,
)
from writers.events.scalars import NO_SCALARS, UNKNOWN, Scalars, join
from writers.events.snapshots import Snapshot, start_copies
from writers.events.tail import Tail
from writers.locks import Lock
from writers.notices import Notices
from writers.process import get_rank

_CUT_BYTES = 8 << 20
_PART_BYTES = 2048  # of the objects that hold even one value's columns
_MAX_LAYOUTS = 4096

T = TypeVar("T")


class Receiver(Protocol):
    """The run that a storage's chunks go to."""

    def receive(self, chunk: Chunk) -> None:
        """Hear of a chunk that the tail has taken, without waiting."""

    def wait_for_room(self, reason: Reason) -> None: ...

    def flush(self, timeout: float) -> bool: ...

    def has_a_record(self) -> bool: ...

    def storage_exited(self, error: BaseException | None) -> None: ...


class Place(NamedTuple):
    """What a front end knows of a put that the storage doesn't."""

    x: float | None = None
    wall_time: float | None = None
    iteration: int | None = None


_place: ContextVar[Place] = ContextVar("place", default=Place())  # noqa: B039


@contextmanager
def placed(place: Place) -> Iterator[None]:
    """Puts in the block are made at `place`, if their names have an axis."""
    token = _place.set(place)
    try:
        yield
    finally:
        _place.reset(token)


class Buffer:
    def __init__(self, start_iter: int, max_history: int) -> None:
        self.clock, self.tail = Clock(start_iter), Tail()
        self.entries: list[Entry] = []
        self.open_bytes = 0  # an estimate of what has been put since the last cut
        self.cut_at_bytes = _CUT_BYTES
        self.uses_device = False
        self.catalog = Catalog()
        # What the fast paths know: names that have been checked, and have nothing to do with axes.
        self.plain: dict[str, tuple[bytes, bool]] = {}
        self.layouts: dict[tuple[Any, ...], tuple[bytes, Callable[..., bytes], int, Any]] = {}
        self.vectors: dict[str, Any] = {}
        self.model_watches: dict[str, Any] = {}  # by the prefix of their names
        self.watch_periods = 0, 0  # of norms and of histograms, as a config has them
        self.has_watched = False
        self.histories = Histories(max_history, self._seal_for_history)
        self.notices = Notices()
        self.lock = Lock()  # held while events leave the buffer
        self._catalog_lock = Lock()
        self.receiver: Receiver | None = None
        self.across_ranks: Callable[[Chunk], Chunk] | None = None
        self.copies: list[Chunk] | None = None  # if set, it gets each chunk, within the limit
        self._copied_bytes = 0
        self.has_view_readers = False  # hand-written writers, which read media from the storage
        self.written_at: int | None = None  # the iteration of the last write
        self._shown_in_families = 0
        self._media: list[Media] = []
        self._axis_values: dict[str, Number] = {}
        self._sealed: list[Entries] = []
        self._sealed_bytes = 0
        self._last_cut: tuple[int, Reason] | None = None

    @property
    def max_bytes(self) -> int:
        return self.tail.max_bytes

    @property
    def arrives_later(self) -> bool:
        """Whether a chunk's scalars may have to come from a device or from other ranks."""
        return self.uses_device or self.across_ranks is not None

    def limit_backlog(self, megabytes: float) -> None:
        self.tail.max_bytes = int(megabytes * 2**20)
        self.cut_at_bytes = min(_CUT_BYTES, self.max_bytes // 4)

    # How names are shown

    def define(self, pattern: str, fields: dict[str, Any]) -> None:
        axis = fields.get("axis")
        if axis and axis not in self.catalog.axes and (history := self.histories.get(axis)):
            self._axis_values[axis] = history.latest()
        with self._catalog_lock:
            self.catalog.define(pattern, fields)
            if axis:
                self.plain, self.layouts, self.vectors = {}, {}, {}

    def series(self, name: str, hint: bool | None = None) -> Series:
        with self._catalog_lock:
            return self.catalog.of(name, hint)

    def pin(self, name: str, **fields: Any) -> None:
        """Fix fields of one name's series, whatever `define` says."""
        with self._catalog_lock:
            self.catalog.pin(name, **fields)
            if "axis" in fields and name in self.plain:
                self.plain, self.layouts, self.vectors = {}, {}, {}

    def show_as_it_is(self, names: list[str]) -> None:
        """Unless `define` says otherwise."""
        with self._catalog_lock:
            self.catalog.show_as_it_is(names)

    def note_part(self, name: str, across_ranks: str | None, ranks: int) -> None:
        """Each rank puts a part of this scalar. With no `across_ranks`, a part is the whole."""
        if across_ranks and ranks > 1:
            self.pin(name, across_ranks=across_ranks)
            self.catalog.ranks_needed[name] = ranks
            if self.across_ranks is None:
                self.warn_of_missing_parts(name)

    def warn_of_missing_parts(self, name: str) -> None:
        self.notices.warn_once(
            (name, "parts"),
            f"{name!r} is a DTensor of which each rank has a part, and not all have come, so its "
            "value is an estimate. Put it on every rank, under open_run or a trainer.",
        )

    # Puts

    def add_scalars(
        self, numbers: Mapping[str, Number], hint: bool, step: int | None, weight: Number
    ) -> None:
        """The general path. The storage's fast paths append to `entries` themselves."""
        known = {name: self.plain.get(name) for name in numbers}
        ids = {name: plain[0] for name, plain in known.items() if plain and plain[1] is hint}
        xs: dict[str, Number] = {}
        if len(ids) < len(numbers):
            self._admit({name: numbers[name] for name in numbers if name not in ids}, hint, ids, xs)
        step, iteration, now = self._clocks(step)
        for name, number in numbers.items():
            x = xs.get(name, nan)
            if Snapshot in (type(number), type(weight), type(x)):
                self.uses_device = True
                self.open_bytes += SNAPSHOT_BYTES
            packed = number if isinstance(number, Snapshot) else pack_value(number)
            self.entries.append((ids[name], packed, step, iteration, now, weight, x))
        self.grow((ENTRY_BYTES + VALUE_BYTES) * len(numbers))

    def _admit(
        self, numbers: dict[str, Number], hint: bool, ids: dict[str, bytes], xs: dict[str, Number]
    ) -> None:
        """Check names that the fast paths don't know, and fill in their `ids` and `xs`."""
        names = [*map(check_name, numbers)]
        new = [name for name in names if name not in self.catalog] if len(names) >= WIDE else []
        found = self.admit(names, hint, families_among(new), {})
        with self._catalog_lock:
            for series in [self.catalog.table[each.order] for each in found]:
                ids[series.name] = pack_id(series.order)
                if series.name in self.catalog.axes:
                    self._axis_values[series.name] = numbers[series.name]
                elif series.axis is None:
                    self.plain[series.name] = ids[series.name], hint
            xs.update({series.name: self._x(series) for series in found})

    def admit(
        self, names: list[str], hint: bool, families: dict[str, list[str]], own: Mapping[str, Any]
    ) -> list[Series]:
        """The series of one put. New members of `families` have their `own` fields by default."""
        with self._catalog_lock:
            catalog = self.catalog
            catalog.check_room(sum(name not in catalog for name in names))
            new = {
                k: [name for name in each if name not in catalog] for k, each in families.items()
            }
            if members := [name for each in new.values() for name in each]:
                is_shown = self._may_show(members, next(iter(new)), own.get("dashboards", True))
                for title, each in new.items():
                    fields = {**own, "family": title, "dashboards": is_shown}
                    catalog.defaults.update(dict.fromkeys(each, fields))
            return [catalog.of(name, hint) for name in names]

    def _may_show(self, names: list[str], title: str, is_wanted: bool) -> bool:
        """Whether dashboards get these members of families. With no record, nothing else would."""
        if not (self.receiver and self.receiver.has_a_record()):
            return True
        if is_wanted and self._shown_in_families + len(names) <= MAX_SHOWN_IN_FAMILIES:
            self._shown_in_families += len(names)
            return True
        if is_wanted and "dashboards" not in self.catalog.fields_by_pattern(names[0]):
            self.notices.warn_once(
                "families",
                f"{len(names):,} names such as {names[0]!r} go to the record alone, as will any "
                f"more like them: dashboards get at most {MAX_SHOWN_IN_FAMILIES:,}. writers view "
                f"shows all. To send them, call define({title!r}, dashboards=True) first.",
            )
        return False

    def add_packed(
        self, ids: bytes, values: bytes | Snapshot, step: int | None, like: Series
    ) -> None:
        """Values whose series have the axis of one that they are `like`."""
        x = self._x(like)
        self.uses_device |= Snapshot in (type(values), type(x))
        self.entries.append((ids, values, *self._clocks(step), 1.0, x))
        self.grow(ENTRY_BYTES + VALUE_BYTES * len(ids) // 4)

    def put_what_watches_hold(self, at_once: bool = False) -> None:
        """The norms of each watched model's last step, if that is over."""
        for watch in [*self.model_watches.values()]:
            watch.put_the_step(at_once)

    def remember_layout(self, key: tuple[Any, ...], tensor: type | None) -> None:
        """Open the fast path of `put_scalars` to a prefix, a hint and a tuple of names.

        With `tensor`, that path first tries whether the values are of this type again.
        """
        prefix, _, names = key
        with self._catalog_lock:
            if all(prefix + name in self.plain for name in names):
                if len(self.layouts) >= _MAX_LAYOUTS:
                    self.layouts.clear()
                ids = b"".join([self.plain[prefix + name][0] for name in names])
                nbytes = ENTRY_BYTES + VALUE_BYTES * len(names)
                self.layouts[key] = ids, struct.Struct(f"={len(names)}d").pack, nbytes, tensor

    def add_media(self, contents: Sequence[Content], step: int | None) -> int:
        """No cut parts the events of one call. Returns their step; `grow` must follow."""
        step, iteration, now = self._clocks(step)
        with self._catalog_lock:
            xs = [self._x(self.catalog.of(content.name)) for content in contents]
        for content in contents:
            content.notices = self.notices
        pairs = zip(contents, xs, strict=True)
        self._media += [Media(each.name, step, iteration, now, x, each) for each, x in pairs]
        self.open_bytes += sum(content.nbytes for content in contents)
        return step

    def grow(self, nbytes: int = 0) -> None:
        self.open_bytes += nbytes
        if self.open_bytes > self.cut_at_bytes:
            self.cut("size")

    def _clocks(self, step: int | None) -> tuple[int, int, float]:
        """The step, the iteration and the wall time of a put."""
        place = _place.get()
        iteration = self.clock.iteration if place.iteration is None else place.iteration
        return iteration if step is None else step, iteration, place.wall_time or time.time()

    def _x(self, series: Series) -> Number:
        if series.axis is None:
            return nan
        x = _place.get().x
        return self._axis_values.get(series.axis, nan) if x is None else x

    # Cuts

    def cut(self, reason: Reason) -> None:
        if self._has_news(reason):
            signals.guard()
        with self.lock:
            if not self._has_news(reason):
                return
            chunk = self._take(reason)
            if self.across_ranks:
                chunk = self.across_ranks(chunk)
            if self.clock.follows_steps or not self.clock.is_stepped:
                chunk = _without_a_clock(chunk, self.clock.follows_steps)
            self._pass_on(chunk)
        if self.receiver and reason in ("size", "write"):  # the others have deadlines
            self.receiver.wait_for_room(reason)

    def _pass_on(self, chunk: Chunk) -> None:
        self.tail.add(chunk)
        if chunk.reason in ("write", "close"):
            self.written_at = chunk.iteration
        if self.copies is not None and chunk.has_events:
            self.copies.append(chunk)
            self._copied_bytes += chunk.nbytes
            self.copies = self.copies if self._copied_bytes < self.max_bytes else None
        if self.receiver:
            self.receiver.receive(chunk)
        else:
            self.tail.drop_oldest()

    def adopt(self, chunk: Chunk) -> None:
        """Take the events of another buffer's chunk, with no iteration."""
        with self.lock:
            place = {"number": self.tail.end, "iteration": self.clock.iteration, "reason": "time"}
            self._pass_on(_without_a_clock(replace(chunk, **place), True))  # type: ignore[arg-type]

    def forget(self) -> None:
        """In a forked child: what has been put so far is the parent's to deliver."""
        if not self.uses_device:  # which a child can't reach
            self._seal([], 0)
        self.entries, self._media, self._sealed, self._sealed_bytes = [], [], [], 0
        limit, self.tail = self.max_bytes, Tail()
        self.model_watches = {}
        self.tail.max_bytes, self.across_ranks, self.copies = limit, None, None

    def has_unkept_events(self) -> bool:
        """For a storage with no back end: whether a kill would lose any. Rank 0 keeps them."""
        is_waiting = self._holds_events() or self.tail.has_unwritten_events()
        return is_waiting and get_rank() == 0

    def _holds_events(self) -> bool:
        return bool(self.entries or self._sealed or self._media)

    def _has_news(self, reason: Reason) -> bool:
        """An empty chunk is needed where it tells the record that a write happened."""
        if self._holds_events():
            return True
        if reason in ("size", "time") or self._last_cut == (self.clock.iteration, reason):
            return False
        return reason != "write" or self._last_cut != (self.clock.iteration, "close")

    def _take(self, reason: Reason) -> Chunk:
        media = [self._with_axis(event) for event in _drain(self._media)]
        if len(media) > 1:
            bin_together(event.content for event in media)
        media_bytes = sum(event.content.nbytes for event in media)
        self._seal([s for event in media for s in event.content.snapshots], media_bytes)
        parts, self._sealed = self._sealed, []
        scalar_bytes, self._sealed_bytes, self.open_bytes = self._sealed_bytes, 0, 0
        revised = set(_drain(self.catalog.revised))
        self._last_cut = self.clock.iteration, reason
        return Chunk(
            partial(_scalars_of, parts, self.catalog.table, revised),
            media,
            self.clock.iteration,
            reason,
            number=self.tail.end,
            count_scalars=lambda: sum(part.count() for part in parts),
            has_events=bool(parts or media),
            scalar_bytes=scalar_bytes,
            media_bytes=media_bytes,
        )

    def _with_axis(self, event: Media) -> Media:
        series = self.catalog.of(event.name)
        is_plain = series.axis is None and not series.sub_run
        return event if is_plain else replace(event, axis=series.axis, sub_run=series.sub_run)

    def _seal(self, snapshots: list[Snapshot], media_bytes: int) -> None:
        """Start the copies from devices, and give the entries to the history."""
        if entries := _drain(self.entries):
            part = Entries(entries, self.catalog.table, self.uses_device, self.notices)
            snapshots += part.snapshots
            nbytes = max(self.open_bytes - media_bytes - self._sealed_bytes, 0) + _PART_BYTES
            self._sealed.append(part)
            self._sealed_bytes += nbytes
            self.open_bytes += _PART_BYTES
        start_copies(snapshots)
        if entries:
            self.histories.add(part.scalars, nbytes, self.uses_device)

    def _seal_for_history(self) -> None:
        if self.entries:
            signals.guard()
        with self.lock:
            if self.entries:
                self._seal([], sum(event.content.nbytes for event in self._media))


def _scalars_of(parts: list[Entries], table: list[Series], revised: set[int]) -> Scalars:
    """A series that was defined anew comes along without values, to apply to earlier chunks."""
    columns = [part.scalars() for part in parts]
    if revised:
        columns.append(NO_SCALARS._replace(series=tuple(table[i] for i in sorted(revised))))
    return join(columns)


def _without_a_clock(chunk: Chunk, for_all: bool) -> Chunk:
    """A loop may give every put its `cur_iter`, and never step the storage.

    Its iteration then says nothing of when a value with a later step was put.
    """

    @cache
    def scalars() -> Scalars:
        raw = chunk.scalars()
        is_ahead = (raw.steps > raw.iterations) | for_all
        return raw._replace(iterations=np.where(is_ahead, UNKNOWN, raw.iterations))

    media = [
        replace(event, iteration=None) if for_all or event.step > (event.iteration or 0) else event
        for event in chunk.media
    ]
    return replace(chunk, scalars=scalars, media=media)


def _drain(items: list[T]) -> list[T]:
    taken = items[:]
    del items[: len(taken)]
    return taken
