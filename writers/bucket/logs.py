"""When the back ends' files go up: never ahead of the record, and not at every change."""

import time
from collections.abc import Callable, Collection
from typing import NamedTuple

from writers.bucket.contents import DASHBOARDS, Found, Kind, of_the_run
from writers.bucket.plain import PlainFiles

_FREE_BYTES, _SHARE = 16 << 10, 0.15  # of what is new, for sending logs again that have grown
_PARTS_APART = 0.05  # of the attempt's age: TensorBoard is slow with thousands of files
_MAX_APART_S = 600


class Sight(NamedTuple):
    """The folder as it was before the record that the bucket has now.

    Attributes:
        moving: the number of an earlier run whose files, `names`, are yet to be moved aside.
    """

    files: list[Found]
    notes: dict[str, bytes]
    moving: int
    names: Collection[str]


class Logs:
    """`check` raises if nothing may be sent.

    Attributes:
        notes: the back ends' notes that the files in the bucket are level with.
        moved: the last earlier run whose files it has moved aside.
    """

    def __init__(self, files: PlainFiles, check: Callable[[], object]) -> None:
        self._files, self._check = files, check
        self._sight: Sight | None = None
        self._credit: float = _FREE_BYTES
        self._began = self._last_parts = time.monotonic()
        self.notes: dict[str, bytes] = {}
        self.moved = 0

    def see(self, sight: Sight | None) -> None:
        """None: what was seen no longer holds, as when the run is moved aside."""
        self._sight, self.notes = sight, self.notes if sight else {}

    @property
    def is_moving(self) -> bool:
        return bool(self._sight and self._sight.moving)

    def earn(self, new_bytes: int) -> None:
        self._credit += _SHARE * new_bytes

    def send(self, wanted: Collection[Kind]) -> None:
        """Those that are due, and all of the kinds that are `wanted`."""
        with self._files.locked():
            if not (sight := self._sight):
                return
            if sight.moving and sight.moving != self.moved:
                found = self._files.find(sight.names, of_the_run(sight.names))
                self._files.move_aside(found, sight.moving)
                self.moved = sight.moving
            elif not sight.moving:
                self._send([*filter(self._files.has_changed, sight.files)], {*wanted})
                self.notes = sight.notes if self._sight else {}

    def _send(self, logs: list[Found], kinds: set[Kind]) -> None:
        """A rewind goes at once. Logs that grow go together, since one may be another's notes."""
        now, files = time.monotonic(), self._files
        kinds |= {e.kind for e in logs if DASHBOARDS.fullmatch(e.name) and files.is_rewritten(e)}
        before = {each.name: files.sent.get(each.name, {}).get("size", 0) for each in logs}
        again = sum(before[each.name] for each in logs if each.kind is Kind.LOG)
        if now >= self._last_parts + min(_PARTS_APART * (now - self._began), _MAX_APART_S):
            kinds.add(Kind.EVENTS)
            self._last_parts = now
        if Kind.LOG not in kinds and again <= self._credit:
            kinds.add(Kind.LOG)
            self._credit -= again
        for each in sorted(logs, key=lambda each: each.name):
            if each.kind in kinds:
                self._check()
                files.send_a_log(each)
                self.earn(max(each.size - before[each.name], 0))
