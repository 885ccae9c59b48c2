"""What the record's folder notes of one back end's following.

No event depends on a note. Without one, a follower only has more to look through. A process
that has lost the folder to another writes none.
"""

import json
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from writers.delivery.backend import Backend
from writers.delivery.retry import insist
from writers.files import AppendFile, replacing
from writers.record import layout
from writers.record.facts import is_alive, read_facts
from writers.record.marks import LAST
from writers.record.source import Place


class Notes:
    def __init__(
        self, run: Path, backend: Backend, label: str, is_replaced: Callable[[], bool]
    ) -> None:
        self._is_replaced = is_replaced
        place, self.run = backend.location or label, run.resolve()
        if isinstance(place, Path):
            place = place.resolve()
            place = place.relative_to(self.run) if place.is_relative_to(self.run) else place
        else:
            place = Path("/", place)
        key = f"{zlib.crc32(bytes(place)):08x}"
        self._seen = layout.record_folder(self.run) / f"seen-{key}"
        self.folder = layout.cache_folder(self.run) / key  # a guest locks it
        self._bookmarks, self._owner = self.folder / "bookmarks", self.folder / "owner"

    def read(self) -> tuple[dict[int, int], dict[int, Place]]:
        """By attempt: how many marks the back end has been rewound for, and how far it has got.

        Before version 3, the note had the last attempt that it had been rewound for.
        """
        note = _read(self._seen)
        with suppress(ValueError, TypeError, KeyError):
            if isinstance(note, int) or "attempt" in note:
                last = note if isinstance(note, int) else note["attempt"]
                return dict.fromkeys(range(min(last, 1 << 16) + 1), LAST), {}
            return dict(note["marks"]), {number: Place(*each) for number, each in note["places"]}
        return {}, {}

    def write(self, applied: dict[int, int], places: dict[int, Place]) -> None:
        if not self._is_replaced():
            _write(self._seen, {"marks": [*applied.items()], "places": [*places.items()]})

    def bookmarks(self) -> Iterator[dict[str, Any]]:
        """The newest first, and then ever further apart."""
        lines, back = [], 1
        with suppress(Exception):
            lines = self._bookmarks.read_bytes().split(b"\n")[1:]
        while back <= len(lines):
            checksum, _, text = lines[-back].partition(b" ")
            if checksum == b"%d" % zlib.crc32(text):
                yield json.loads(text)
            back += 1 + back // 4

    def add_bookmark(self, bookmark: dict[str, Any]) -> None:
        text, file = json.dumps(bookmark).encode(), AppendFile(self._bookmarks)
        with suppress(Exception):  # each starts a line of its own, whatever a kill left
            if not self._is_replaced():
                file.append(b"\n%d %s" % (zlib.crc32(text), text))
        file.close()

    def note_the_owner(self, attempt: int | None, is_closing: bool = False) -> None:
        """The attempt whose process feeds the back end, so that no other process does."""
        with suppress(Exception):
            if not self._is_replaced():
                self.folder.mkdir(parents=True, exist_ok=True)
                _write(self._owner, {"attempt": attempt, "is_closing": is_closing})

    def owner(self, later_than: int = -1) -> str | None:
        """``feeding`` or ``closing``, if the run's own process lives and has the back end."""
        with suppress(TypeError, KeyError):
            note = _read(self._owner)
            if (number := note["attempt"]) is None or number <= later_than:
                return None
            if is_alive(read_facts(self.run, number)):
                return "closing" if note["is_closing"] else "feeding"
        return None


def _read(path: Path) -> Any:
    with suppress(Exception):
        return insist(lambda: json.loads(path.read_bytes()) if path.exists() else None, 0)
    return None


def _write(path: Path, note: Any) -> None:
    """A record that is read-only, or on a full disk, must not hold up the back end."""

    def write() -> None:
        with replacing(path, "w", durable=False) as file:
            file.write(json.dumps(note))

    with suppress(Exception):
        insist(write, 0)
