"""Reading runs at a URL. A temporary folder stands for it, and bytes come when they are wanted."""

import os
import re
import shutil
import threading
import zlib
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, NamedTuple

from writers import hollow
from writers.bucket import packing
from writers.bucket.contents import Kind, kind_of, own_name
from writers.bucket.pieces import Draft, Entry, Extent, Pieces
from writers.bucket.store import Store
from writers.files import replacing
from writers.urls import cache_folder


class _File(hollow.HollowFile):
    def __init__(self, pieces: Pieces, entry: Entry, identity: int) -> None:
        self._pieces, self._entry, self.identity, self._place = pieces, entry, identity, 0

    def seek(self, offset: int, whence: int = 0) -> int:
        self._place = offset + (0, self._place, self._entry.size)[whence]
        return self._place

    def tell(self) -> int:
        return self._place

    def read(self, size: int = -1) -> bytes:
        stop = self._entry.size if size < 0 else self._place + size
        data = self._pieces.read(self._entry.between(self._place, stop))
        self._place += len(data)
        return data

    def readline(self, size: int | None = -1) -> bytes:
        start, line = self._place, b"".join(self.read(size or -1).partition(b"\n")[:2])
        self._place = start + len(line)
        return line


class RemoteRun:
    """One of our runs, with those that it has replaced.

    Args:
        on_names: hears of the names that are about to be read.
    """

    def __init__(
        self, store: Store, folder: Path, on_names: Callable[["RemoteRun", set[str]], object]
    ) -> None:
        self.pieces, self.folder = Pieces(store, cache_folder() / "pieces"), folder
        self._on_names, self._lock = on_names, threading.RLock()
        self._placed: dict[str, Entry] = {}
        self._state: tuple[Any, ...] = ("", 0, 0, False)
        self._segments: dict[tuple[str, int], Any] = {}
        self._fetched: set[str] = set()  # names, as of the last change

    def refresh(self, with_earlier: bool) -> bool:
        """Says whether anything has changed."""
        with self._lock:
            self.pieces.look()
            generation = self.pieces.facts.get("generation", 0)
            state = self.pieces.id, generation, self.pieces.last, with_earlier or self._state[3]
            if has_changed := state != self._state:
                if state[:2] != self._state[:2]:
                    self.clear()
                self._place(
                    {k: e for k, e in self.pieces.files().items() if state[3] or k == own_name(k)}
                )
                if generation:
                    (self.folder / "previous").mkdir(parents=True, exist_ok=True)
                self._state, self._fetched = state, set()
            return has_changed

    def clear(self) -> None:
        for name in ("record", "previous"):
            shutil.rmtree(self.folder / name, ignore_errors=True)
        for name in self._placed:
            (self.folder / name).unlink(missing_ok=True)
        self._placed, self._segments = {}, {}

    def _place(self, entries: dict[str, Entry]) -> None:
        """What every reader wants is fetched now, together. Media need no file at all."""
        if not any("record/attempt-" in name for name in entries):
            entries = {}  # as where a launcher has made way for runs in sub-folders
        new = {
            name: entry
            for name, entry in entries.items()
            if entry.changed != self._placed.get(name, Entry()).changed and _is_shown(name, entry)
        }
        self.pieces.fetch([e for name in new for e in self._wanted(name, entries)], lambda *_: None)
        for name in sorted(new, key=lambda name: bool(packing.WANTED.fullmatch(own_name(name)))):
            (path := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            if (prefix := name.removesuffix(own_name(name))) + "record" == name.rpartition("/")[0]:
                hollow.origins[path.parent] = _Record(self, prefix)
                hollow.keepers[path.parent] = self._keep
            if packing.WANTED.fullmatch(own_name(name)):
                with replacing(path, durable=False) as file:
                    file.write(self.pieces.read(new[name].extents))
            elif new[name].is_plain and name.endswith(".json"):
                path.write_bytes(self.pieces.store.get(name, 0, 4096) or b"")
            else:
                with open(path, "ab") as file:
                    file.truncate(new[name].size)
            os.utime(path, ns=(new[name].time, new[name].time))
        for name in self._placed.keys() - entries.keys():
            (self.folder / name).unlink(missing_ok=True)
        if not entries:
            shutil.rmtree(self.folder / "record", ignore_errors=True)
        self._placed = entries

    def _wanted(self, name: str, entries: dict[str, Entry]) -> list[Extent]:
        entry = entries[name]
        if name.endswith(".arrows"):
            return entry.between(packing.indexed_bytes(entries, name), entry.size)
        if entry.index:
            return entry.between(0, entry.index[0])
        return [*entry.extents] if packing.WANTED.fullmatch(own_name(name)) else []

    def open(self, path: Path) -> hollow.HollowFile:
        name = path.relative_to(self.folder).as_posix()
        if (entry := self.pieces.entries.get(name, Entry())).size < 0:
            raise FileNotFoundError(f"{self.pieces.store.url} has no {name}")
        return _File(self.pieces, entry, zlib.crc32(str((self._state[:2], entry.born)).encode()))

    def expect(self, names: Collection[str], prefix: str) -> None:
        if wanted := {prefix + "\n" + name for name in names} - self._fetched:
            if not prefix:
                self._on_names(self, set(names))
            self.fetch([each.partition("\n")[2] for each in wanted], prefix)

    def fetch(self, names: Collection[str], prefix: str = "") -> None:
        """Into the cache, in as few requests as can be."""
        from writers.record.index import Segment  # pyarrow is slow to import

        with self._lock:
            names, extents = [n for n in names if f"{prefix}\n{n}" not in self._fetched], []
            for name, entry in self._placed.items() if names else ():
                if entry.index and name == prefix + own_name(name):
                    if (key := (name, entry.mark)) not in self._segments:
                        source: Any = None  # a hollow segment isn't checked against it
                        self._segments[key] = Segment(self.folder / name, source)
                    extents += [
                        e for n in names for e in entry.between(*self._segments[key].span(n))
                    ]
            self.pieces.fetch(extents, lambda *_: None)
            self._fetched |= {f"{prefix}\n{name}" for name in names}

    def _keep(self, path: Path) -> None:
        name, data = path.relative_to(self.folder).as_posix(), path.read_bytes()
        with self._lock:
            self._placed.pop(name, None)
            self._state = (
                *self._state[:2],
                0,
                self._state[3],
            )  # a failure is undone at the next look
            while True:
                self.pieces.catch_up()
                draft = Draft(self.pieces, "")
                draft.put(name, data)
                if self.pieces.add(draft):
                    return self.pieces.point_to_the_last()


class _Record(NamedTuple):
    run: RemoteRun
    prefix: str

    def open(self, path: Path) -> hollow.HollowFile:
        return self.run.open(path)

    def expect(self, names: Collection[str]) -> None:
        self.run.expect(names, self.prefix)


def _is_shown(name: str, entry: Entry) -> bool:
    """Of plain files: checkpoints, which are only named, and the best one's score."""
    if entry.is_plain:
        return bool(re.fullmatch(r"[^/]+\.pth|model_best\.json", own_name(name)))
    is_wanted = not own_name(name).startswith(("record/media/", "wandb/"))
    return is_wanted and kind_of(name) is not Kind.NOTE and not name.endswith("/bookmarks")
