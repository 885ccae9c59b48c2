"""When each plain file goes up. None goes ahead of the record, and a log not at every change."""

import time
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

from writers.bucket.contents import OF_A_RUN, POINTER, Found, Kind
from writers.bucket.plain import PlainFiles, Unsettled

_FREE_BYTES, _SHARE = 64 << 10, 0.2  # of what is new, for sending logs again that have grown
_PARTS_APART = 0.05  # of the attempt's age: TensorBoard is slow with thousands of files
_MAX_APART_S = 600
_SETTLED_NS = 2 * 10**9


class Sight(NamedTuple):
    """The folder as it was before the record that the bucket has now.

    Attributes:
        moving: the number of an earlier run whose files, `names`, are yet to be moved aside.
    """

    files: list[Found]
    pointer: tuple[str, int] | None = None
    notes: dict[str, bytes] | None = None
    moving: int = 0
    names: Collection[str] = ()


class Dispatch:
    """If it `removes`, a file that is deleted while this process runs is deleted in the bucket too.

    Attributes:
        notes: the back ends' notes that the files in the bucket are level with.
        moved, removed: what it has done, for the next piece to say.
    """

    def __init__(self, files: PlainFiles, removes: bool = False) -> None:
        self._files, self._removes = files, removes
        self._sight: Sight | None = None
        self._credit: float = _FREE_BYTES
        self._began = self._last_parts = time.monotonic()
        self._known: set[str] = set()
        self.notes: dict[str, bytes] = {}
        self.moved, self.removed = 0, set[str]()

    def see(self, sight: Sight | None) -> None:
        """None: what was seen no longer holds, as when the run is moved aside."""
        if sight is None:
            self.notes, self._known = {}, set()
        self._sight = sight

    @property
    def is_moving(self) -> bool:
        return bool(self._sight and self._sight.moving)

    def earn(self, new_bytes: int) -> None:
        self._credit += _SHARE * new_bytes

    def send(self, is_urgent: bool, is_last: bool = False) -> None:
        """If it `is_urgent`, every log goes. If it `is_last`, so does the newest other file."""
        with self._files.sent.locked():
            if not (sight := self._sight):
                return
            if sight.moving:
                if self.moved != sight.moving:
                    self._files.move_aside(self._files.find(sight.names, OF_A_RUN), sight.moving)
                    self.moved = sight.moving
                return
            changed = [each for each in sight.files if self._files.has_changed(each)]
            self._send_logs([e for e in changed if e.kind is not Kind.OTHER], is_urgent)
            self.notes = sight.notes or {}
            with suppress(*[] if is_last else [Unsettled]):
                self._send_others([e for e in changed if e.kind is Kind.OTHER], sight, is_last)
                self._remove_what_has_gone(sight)

    def _send_logs(self, logs: list[Found], is_urgent: bool) -> None:
        """A rewind goes at once. Logs that grow go together, since one may be another's notes."""
        now, sent = time.monotonic(), self._files.sent
        is_urgent = is_urgent or any(map(self._files.is_rewritten, logs))
        before = {each.name: sent.get(each.name, {}).get("size", 0) for each in logs}
        again = sum(before[each.name] for each in logs if each.kind is Kind.LOG)
        kinds = set()
        if is_urgent or now >= self._last_parts + min(
            _PARTS_APART * (now - self._began), _MAX_APART_S
        ):
            kinds.add(Kind.EVENTS)
            self._last_parts = now
        if is_urgent or again <= self._credit:
            kinds.add(Kind.LOG)
            self._credit -= again * (not is_urgent)
        for each in sorted(logs, key=lambda each: each.name):
            if each.kind in kinds:
                self._files.send(each)
                self.earn(max(each.size - before[each.name], 0))

    def _send_others(self, files: list[Found], sight: Sight, is_last: bool) -> None:
        """The oldest first, so that weights come before what names them. None is half written."""
        name, pointed_at = sight.pointer or ("", 0)
        settled = max(time.time_ns() - _SETTLED_NS, pointed_at)
        for each in sorted(files, key=lambda each: (each.time, each.name == POINTER)):
            if each.name == POINTER and each.time != pointed_at:
                return  # it has changed in mid-look, and may name weights that weren't seen
            if is_last or each.time <= settled:
                self._files.send(each, name.encode() if each.name == POINTER else None)

    def _remove_what_has_gone(self, sight: Sight) -> None:
        """Once what replaces it is there. If all have gone, somebody has cleared the cache."""
        names = {e.name for e in sight.files if e.kind is Kind.OTHER and "previous/" not in e.name}
        is_level = not any(
            map(self._files.has_changed, [e for e in sight.files if e.name in names])
        )
        if self._removes and is_level and names & self._known:
            for name in self._known - names:
                self._files.remove(name)
                self.removed.add(name)
            self._known = set()
        self._known |= names
