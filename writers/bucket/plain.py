"""The files that other tools read at the URL, each an object of its own.

An object can't be appended to. TensorBoard reads any number of files, so what is new in an event
file goes up as one more, named after its offset. Any other file goes up whole.
"""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from writers.bucket.contents import POINTER, Found, Kind, kind_of
from writers.bucket.state import State
from writers.bucket.store import BucketError, Listing, Store, Stored
from writers.bucket.threads import in_parallel
from writers.files import fingerprint, replacing

_PART = re.compile(r"(.*tfevents.*)\.part-([0-9]{12})(\.split)?")
_NUMBERED = re.compile(r".+_\d{7,}\.pth")
_IN_MEMORY_BYTES, _OVERLAP_BYTES = 32 << 20, 4096

Parts = dict[int, Stored]  # of one file, by offset


class Unsettled(BucketError):
    """A file was changed or removed while it was being sent."""


def part_name(name: str, offset: int) -> str:
    return f"{name}.part-{offset:012d}{'.split' * name.endswith('.split')}" if offset else name


def by_file(folder: str, listing: Listing) -> dict[str, Parts]:
    found: dict[str, Parts] = defaultdict(dict)
    for name, stored in listing.files.items():
        whole, offset = (part[1], int(part[2])) if (part := _PART.fullmatch(name)) else (name, 0)
        found[f"{folder}/{whole}".strip("/")][offset] = stored
    return found


class PlainFiles:
    """Call its methods with `sent` locked.

    Attributes:
        sent: for each file that the bucket has, its ``size`` and ``time`` here, and for each of its
            ``parts`` where that ends and the fingerprint there. ``stale`` are offsets of others.
    """

    def __init__(self, store: Store, folder: Path) -> None:
        self._store, self._folder = store, folder
        self.sent = State(folder, store.url, "files")
        self.on_progress: Callable[[], object] = bool

    # Up

    def has_changed(self, found: Found) -> bool:
        sent = self.sent.get(found.name) or {"size": 0, "time": found.time}
        return (sent["size"], sent["time"]) != (found.size, found.time) or bool(sent.get("stale"))

    def is_rewritten(self, found: Found) -> bool:
        """Other than by an append."""
        parts = self.sent.get(found.name, {}).get("parts", [])[-1:]
        with suppress(FileNotFoundError), open(found.path, "rb") as file:
            return _still_there(parts, file, found.size) != parts
        return False

    def send(self, found: Found, data: bytes | None = None) -> None:
        """As it was when it was found. `data` is its content at that time, if that was kept."""
        sent = self.sent.get(found.name, {})
        try:
            with open(found.path, "rb") as file:
                if found.kind is Kind.EVENTS:
                    parts = self._send_a_part(found, file, sent)
                else:
                    parts = self._send_whole(found, file, sent.get("parts", []), data)
        except FileNotFoundError:
            raise Unsettled(f"{found.path} has gone") from None
        self.sent[found.name] = {"size": found.size, "time": found.time, "parts": parts}
        self.sent.save()
        self.on_progress()

    def _send_a_part(self, found: Found, file: IO[bytes], sent: dict[str, Any]) -> list[Any]:
        before = sent.get("parts", [])
        parts = _still_there(before, file, found.size)
        stale = {0, *(end for end, _ in before[:-1])} if before else set()
        start = file.seek(parts[-1][0] if parts else 0)
        stale = {each for each in stale if each >= start} | {*sent.get("stale", ())}
        if data := _whole_frames(file.read(found.size - start)):
            self._store.put(part_name(found.name, start), data)
            parts = [*parts, [start + len(data), fingerprint(file, start + len(data))]]
        for offset in sorted(stale - {start} if data else stale, reverse=True):
            self._store.remove(part_name(found.name, offset))
        return parts

    def _send_whole(
        self, found: Found, file: IO[bytes], before: list[Any], data: bytes | None
    ) -> list[Any]:
        def check() -> None:
            now = os.fstat(file.fileno())
            if found.kind is Kind.OTHER and (now.st_size, now.st_mtime_ns) != found[-2:]:
                raise Unsettled(f"{found.path} is being written")
            self.on_progress()

        if found.kind is Kind.LOG:
            known = [end for end, _ in _still_there(before, file, found.size)]
            file.seek(0)
            self._store.put(found.name, data := file.read(found.size), *known)
            return [[len(data), fingerprint(file, len(data))]]
        if data is None and found.size <= _IN_MEMORY_BYTES:
            data = file.read()
            check()
        if data is None:
            check()
            self._store.upload(found.name, found.path, check)
        else:
            self._store.put(found.name, data)
        return []

    def remove(self, name: str) -> None:
        self._store.remove(name)
        self.sent.pop(name, None)

    # Down

    def find(self, names: Collection[str], pattern: re.Pattern[str]) -> dict[str, Parts]:
        """Those that the bucket has. With no `names` to go by, sub-runs' folders are searched."""
        top = self._store.list()
        found = by_file("", top)
        folders = {name.rpartition("/")[0] for name in names} - {""}
        if not names:
            folders = {*top.folders} - {"previous", "record", "wandb", ".pieces"}
            folders = folders if len(folders) < 100 else set()
        for each in in_parallel(lambda name: by_file(name, self._store.list(name)), folders):
            found |= {k: v for k, v in each.items() if k in names or _is_of_a_sub_run(k)}
        return {
            name: parts for name, parts in found.items() if name in names or pattern.fullmatch(name)
        }

    def restore(self, found: dict[str, Parts]) -> None:
        """Of numbered checkpoints, only the last."""
        self.receive({name: each for name, each in found.items() if not _NUMBERED.fullmatch(name)})
        if POINTER in found and (pointer := self._folder / POINTER).exists():
            last = Path(pointer.read_text(errors="replace").strip()).name
            parts = found.get(last) or by_file("", self._store.list()).get(last)
            self.receive({last: parts} if parts else {})

    def receive(self, found: dict[str, Parts]) -> list[str]:
        """Returns the names of those that have changed."""
        changes = in_parallel(lambda pair: self._receive(*pair), found.items())
        return [name for name, has_changed in zip(found, changes, strict=True) if has_changed]

    def _receive(self, name: str, parts: Parts) -> bool:
        path, sent, ends = self._folder / name, self.sent.get(name, {}), [0]
        while ends[-1] in parts and (parts[ends[-1]].size or len(ends) == 1) and ends != [0, 0]:
            ends.append(ends[-1] + parts[ends[-1]].size)
        version, is_as_sent = str(sorted(parts.items())), False
        with suppress(FileNotFoundError):
            is_as_sent = ((now := path.stat()).st_size, now.st_mtime_ns) == (
                sent.get("size"),
                sent.get("time"),
            )
        if is_as_sent and version == sent.get("version"):
            return False
        path.parent.mkdir(parents=True, exist_ok=True)
        if kind_of(name) is Kind.OTHER and ends[-1] > _IN_MEMORY_BYTES:
            if not self._store.download(name, draft := path.with_name(f".{path.name}.draft")):
                return False
            draft.replace(path)
        elif not (is_as_sent and self._extend(name, ends, sent["size"])):
            with replacing(path, durable=False) as out:
                out.write(self._read(name, ends, 0))
        with open(path, "rb") as file:
            marks = [[end, fingerprint(file, end)] for end in ends[1:]]
            now = os.fstat(file.fileno())
        self.sent[name] = {"size": now.st_size, "time": now.st_mtime_ns, "version": version}
        self.sent[name] |= {"parts": marks, "stale": sorted(parts.keys() - set(ends[:-1]))}
        return True

    def _extend(self, name: str, ends: list[int], size: int) -> bool:
        """If a log has only grown."""
        if kind_of(name) is Kind.OTHER or not _OVERLAP_BYTES < size < ends[-1]:
            return False
        data = self._read(name, ends, size - _OVERLAP_BYTES)
        with open(self._folder / name, "r+b") as file:
            file.seek(size - _OVERLAP_BYTES)
            return file.read() == data[:_OVERLAP_BYTES] and file.write(data[_OVERLAP_BYTES:]) >= 0

    def _read(self, name: str, ends: list[int], start: int) -> bytes:
        def part(span: tuple[int, int]) -> bytes:
            first, end = span
            return (
                self._store.get(part_name(name, first), max(start - first, 0), end - first) or b""
            )

        return b"".join(in_parallel(part, [e for e in zip(ends, ends[1:]) if e[1] > start]))  # noqa: B905, RUF007

    # Aside

    def last_earlier_run(self) -> int:
        found = self._store.list("previous").folders
        return max([int(name) for name in found if name.isdecimal()], default=0)

    def move_aside(self, found: dict[str, Parts], number: int) -> None:
        """The pointer goes first, so that it never names a checkpoint that has gone."""

        def move(name: str) -> None:
            self._store.move(name, f"previous/{number}/{name}")
            self.on_progress()

        names = [part_name(name, offset) for name, parts in found.items() for offset in parts]
        for some in ([e for e in names if e == POINTER], [e for e in names if e != POINTER]):
            in_parallel(move, some)


def _is_of_a_sub_run(name: str) -> bool:
    """Other folders may be other runs."""
    return name.endswith((".split", "/superseded.events")) or name.startswith("projector/")


def _still_there(parts: Sequence[Any], file: IO[bytes], size: int) -> list[Any]:
    """The first parts, as far as the file still has them."""
    parts = list(parts)
    while parts and (parts[-1][0] > size or fingerprint(file, parts[-1][0]) != parts[-1][1]):
        parts.pop()
    return parts


def _whole_frames(data: bytes) -> bytes:
    """Each has its length, a checksum, an event and another checksum."""
    end = 0
    while (following := end + 16 + int.from_bytes(data[end : end + 8], "little")) <= len(data):
        end = following
    return data[:end]
