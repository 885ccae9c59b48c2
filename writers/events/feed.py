"""The buffer behind a storage. Puts append to it; `cut` hands what it holds to every subscriber.

A put takes no lock: appending to a list is atomic, and a cut removes only the items that it has
counted. Cuts are made under a lock, so every subscriber sees the same cuts in the same order.
"""

import math
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol, TypeVar

from writers.events.cut import Cut, Reason
from writers.events.history import Histories
from writers.events.media.base import Media
from writers.events.names import Definitions, name_id
from writers.events.scalars import Columns, Entries, Entry, join, pack_id, pack_value
from writers.events.snapshots import Snapshot, start_copies
from writers.locks import Lock
from writers.notices import Notices, logger

MAX_BACKLOG_MB = 256
_CUT_BYTES = 8 << 20

T = TypeVar("T")


class Subscriber(Protocol):
    def receive(self, cut: Cut) -> None:
        """Take a cut without waiting."""

    def follow(self, feed: "Feed") -> None:
        """Leave the last storage for one that has just been entered."""

    def storage_exited(self, error: BaseException | None) -> None: ...

    def write(self) -> None: ...

    def settle(self, deadline: float) -> str | None:
        """Wait for what a checkpoint needs of this subscriber. Return what is still missing."""


class Record(Protocol):
    """The run record, as other writers see it."""

    folder: Path
    attempt: int

    def is_healthy(self) -> bool: ...

    def wait_for_room(self) -> None: ...


class Feed:
    def __init__(self, start_iter: int, max_history: int) -> None:
        self.step = self.start_iter = start_iter
        self.entries: list[Entry] = []
        self.media: list[Media] = []
        self.max_bytes = MAX_BACKLOG_MB << 20
        self.open_bytes = 0  # an estimate of `entries` and `media`, which puts add to
        self.cut_at_bytes = _CUT_BYTES
        self.uses_device = False
        self.definitions = Definitions()
        # What the fast paths know: names that have been checked, and have nothing to do with axes.
        self.plain: dict[str, tuple[bytes, bool]] = {}
        self.layouts: dict[tuple[Any, ...], tuple[bytes, Callable[..., bytes], int]] = {}
        self.histories = Histories(max_history, self._seal_for_history)
        self.notices = Notices()
        self.lock = Lock()
        self.subscribers: list[Subscriber] = []
        self.record: Record | None = None
        self.across_ranks: Callable[[Cut], Cut] | None = None
        self._sealed: list[Entries] = []
        self._sealed_bytes = 0
        self._last: tuple[int, Reason] | None = None
        self._claimed_step: int | None = None
        self._unclaimed: deque[Cut] = deque()
        self._unclaimed_bytes = 0
        self._unclaimed_were_cut = False

    def limit_backlog(self, megabytes: float) -> None:
        self.max_bytes = int(megabytes * 2**20)
        self.cut_at_bytes = min(_CUT_BYTES, self.max_bytes // 4)

    def define(self, pattern: str, fields: dict[str, str]) -> None:
        with self.lock:
            self.definitions.define(pattern, fields)
            if "axis" in fields:
                self.plain, self.layouts = {}, {}

    def pin(self, name: str, **fields: Any) -> None:
        """Fix fields of one name's definition, whatever `define` says."""
        with self.lock:
            self.definitions.pin(name, **fields)
            if "axis" in fields and name in self.plain:
                self.plain, self.layouts = {}, {}

    def put_unsmoothed(self, name: str, value: float) -> None:
        """A put by a writer, which has the feed but not its storage."""
        with self.lock:
            self.definitions.of(name, self.definitions.hints.get(name, False))
            ids, packed = pack_id(name_id(name)), pack_value(value)
            self.entries.append((ids, packed, self.step, time.time(), 1.0, math.nan))

    def subscribe(self, subscriber: Subscriber) -> None:
        """The subscriber gets every cut from now on, and those that no writer has claimed."""
        with self.lock:
            if self._unclaimed_were_cut:
                logger.warning(
                    f"Over {self.max_bytes / 2**20:g} MB of events were put before any writer was "
                    "made; the oldest are gone. Make the writers first."
                )
                self._unclaimed_were_cut = False
            self.subscribers = [*self.subscribers, subscriber]
            for cut in self._unclaimed:
                subscriber.receive(cut)

    def unsubscribe(self, subscriber: Subscriber) -> None:
        with self.lock:
            self.subscribers = [other for other in self.subscribers if other is not subscriber]

    def write_all(self) -> None:
        for subscriber in self.subscribers:
            subscriber.write()

    def has_moved(self) -> bool:
        """Whether some loop steps this storage."""
        return self.step != self.start_iter

    def resume_step(self) -> int:
        """The step at which a new subscriber resumes; 0 if this isn't a resumed run."""
        if self.start_iter <= 0:
            return 0
        return self.start_iter if self._claimed_step is None else self._claimed_step + 1

    def cut(self, reason: Reason) -> None:
        with self.lock:
            if not (self.entries or self._sealed or self.media or self._is_news(reason)):
                return
            cut = self._take(reason)
            if self.across_ranks:
                cut = self.across_ranks(cut)
            if reason in ("write", "close"):
                self._claimed_step, self._unclaimed_bytes = cut.step, 0
                self._unclaimed.clear()
                self._unclaimed_were_cut = False
            elif self._claimed_step is None or not self.subscribers:
                self._keep_unclaimed(cut)
            for subscriber in self.subscribers:
                subscriber.receive(cut)
        if self.record:
            self.record.wait_for_room()

    def _is_news(self, reason: Reason) -> bool:
        """Whether an empty cut is needed, to tell the record that a write happened here."""
        if reason == "size" or self._last == (self.step, reason):
            return False
        return reason != "write" or self._last != (self.step, "close")

    def _take(self, reason: Reason) -> Cut:
        media = _drain(self.media)
        media_bytes = sum(event.content.nbytes for event in media)
        self._seal([s for event in media for s in event.content.snapshots], media_bytes)
        parts, self._sealed = self._sealed, []
        scalar_bytes, self._sealed_bytes, self.open_bytes = self._sealed_bytes, 0, 0
        self._last = (self.step, reason)

        def columns() -> Columns:
            return join([part.columns() for part in parts])

        table = self.definitions.table
        return Cut(columns, media, table, self.step, reason, scalar_bytes, media_bytes)

    def _seal(self, snapshots: list[Snapshot], media_bytes: int) -> None:
        if entries := _drain(self.entries):
            part = Entries(entries, self.uses_device, self.notices)
            snapshots += part.snapshots
        start_copies(snapshots)
        if entries:
            nbytes = max(self.open_bytes - media_bytes - self._sealed_bytes, 0) + 1024
            self._sealed.append(part)
            self._sealed_bytes += nbytes
            self.open_bytes += 1024
            self.histories.add(part.columns, nbytes)

    def _seal_for_history(self) -> None:
        with self.lock:
            if self.entries:
                self._seal([], sum(event.content.nbytes for event in self.media))

    def _keep_unclaimed(self, cut: Cut) -> None:
        self._unclaimed.append(cut)
        self._unclaimed_bytes += cut.nbytes
        while self._unclaimed_bytes > self.max_bytes and len(self._unclaimed) > 1:
            self._unclaimed_bytes -= self._unclaimed.popleft().nbytes
            self._unclaimed_were_cut = True


def _drain(items: list[T]) -> list[T]:
    taken = items[:]
    del items[: len(taken)]
    return taken
