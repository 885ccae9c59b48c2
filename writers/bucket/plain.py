"""The files that other tools read at the URL, each an object of its own.

An object can't be appended to. TensorBoard reads any number of files, so what is new in an event
file goes up as one more, named after its offset. Any other file goes up whole.
"""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from writers.bucket.contents import POINTER, Found, Kind, kind_of
from writers.bucket.state import State
from writers.bucket.store import BucketError, Listing, Store, Stored
from writers.bucket.threads import in_parallel
from writers.files import fingerprint, replacing
from writers.notices import logger

_PART = re.compile(r"(.*tfevents.*)\.part-([0-9]{12})(\.split)?")
_MAX_SUB_RUNS = 100
_OF_ANOTHER = {".pieces", "record"}  # a folder that has one of these is another run
_IN_MEMORY_BYTES, _OVERLAP_BYTES = 32 << 20, 4096

Parts = dict[int, Stored]  # of one file, by offset


class Unsettled(BucketError):
    """Something has changed while it was being sent, so that is to be done again."""


def part_name(name: str, offset: int) -> str:
    return f"{name}.part-{offset:012d}{'.split' * name.endswith('.split')}" if offset else name


def by_file(folder: str, listing: Listing) -> dict[str, Parts]:
    found: dict[str, Parts] = defaultdict(dict)
    for name, stored in listing.files.items():
        whole, offset = (part[1], int(part[2])) if (part := _PART.fullmatch(name)) else (name, 0)
        found[f"{folder}/{whole}".strip("/")][offset] = stored
    return found


class PlainFiles:
    """Send and receive only while it is `locked`.

    Attributes:
        sent: for each file that the bucket has, its ``size`` and ``time`` here, and for each of its
            ``parts`` where that ends and the fingerprint there. ``stale`` are offsets of others.
    """

    def __init__(self, store: Store, folder: Path, name: str = "files") -> None:
        self._store, self._folder, self.sent = store, folder, dict[str, Any]()
        self.state = State(folder, store.url, name, self.sent)
        self.locked = self.state.locked
        self.on_progress: Callable[[], object] = bool

    # Up

    def has_changed(self, found: Found) -> bool:
        if (sent := self.sent.get(found.name)) is None:
            return bool(found.size) or found.kind is Kind.SAVED
        return (sent["size"], sent["time"]) != (found.size, found.time) or bool(sent.get("stale"))

    def is_rewritten(self, found: Found) -> bool:
        """Other than by an append."""
        parts = self.sent.get(found.name, {}).get("parts", [])[-1:]
        with suppress(FileNotFoundError), open(found.path, "rb") as file:
            return _still_there(parts, file, found.size) != parts
        return False

    def send_a_log(self, found: Found) -> None:
        """As much as it had when it was found."""
        sent = self.sent.get(found.name, {})
        with _opened(found.path) as file:
            if found.kind is Kind.EVENTS:
                parts = self._send_a_part(found, file, sent)
            else:
                known = [end for end, _ in _still_there(sent.get("parts", []), file, found.size)]
                file.seek(0)
                self._store.put(found.name, data := file.read(found.size), *known)
                parts = [[len(data), fingerprint(file, len(data))]]
        self.note_as_sent(found, parts=parts)
        self.state.save()  # or a part could be sent again, under another offset

    def send(self, found: Found, source: Path, check: Callable[[], object]) -> None:
        """From its path or a copy, unless that changes meanwhile. `check` may raise too."""

        def is_going_well() -> None:
            check()
            if source == found.path and not found.is_as_found(os.fstat(file.fileno())):
                raise Unsettled(f"{found.path} is being written")
            self.on_progress()

        with _opened(source) as file:
            data = file.read() if found.size <= _IN_MEMORY_BYTES else None
            is_going_well()
            if data is None:
                self._store.upload(found.name, source, is_going_well)
            else:
                self._store.put(found.name, data)
        self.note_as_sent(found)

    def note_as_sent(self, found: Found, **more: Any) -> None:
        self.sent[found.name] = {"size": found.size, "time": found.time, **more}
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
            folders = {*top.folders} - {"previous", "wandb", ".pieces"}
            if len(folders) >= _MAX_SUB_RUNS:
                folders = {each for each in folders if _is_of_the_run_above(f"{each}/")}
        while folders:
            listings = dict(zip(folders, in_parallel(self._store.list, folders), strict=True))
            if not names:
                listings = {k: v for k, v in listings.items() if not _OF_ANOTHER & {*v.folders}}
            for each in map(by_file, listings, listings.values()):
                found |= {k: v for k, v in each.items() if k in names or _is_of_the_run_above(k)}
            inner = {f"{name}/{e}" for name, each in listings.items() for e in each.folders}
            folders = set() if names else set(filter(_is_of_the_run_above, inner))
        return {
            name: parts for name, parts in found.items() if name in names or pattern.fullmatch(name)
        }

    def receive(self, found: dict[str, Parts]) -> list[str]:
        """Returns the names of those that have changed. None replaces what was changed here."""
        changes = in_parallel(lambda pair: self._receive(*pair), found.items())
        return [name for name, has_changed in zip(found, changes, strict=True) if has_changed]

    def _receive(self, name: str, parts: Parts) -> bool:
        path, sent, ends = self._folder / name, self.sent.get(name, {}), [0]
        while ends[-1] in parts and (parts[ends[-1]].size or len(ends) == 1) and ends != [0, 0]:
            ends.append(ends[-1] + parts[ends[-1]].size)
        version, is_as_sent = str(sorted(parts.items())), False
        with suppress(FileNotFoundError):
            now = path.stat()
            is_as_sent = (now.st_size, now.st_mtime_ns) == (sent.get("size"), sent.get("time"))
            if version == sent.get("version") if is_as_sent else now.st_size:
                return False
        path.parent.mkdir(parents=True, exist_ok=True)
        if kind_of(name) is Kind.SAVED and ends[-1] > _IN_MEMORY_BYTES:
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
        if kind_of(name) is Kind.SAVED or not _OVERLAP_BYTES < size < ends[-1]:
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

    def make_way_for(self, name: str) -> None:
        """Keep an object that somebody else has put there."""
        if self._store.list(name).files.get(""):
            self._store.move(name, kept := f"previous/replaced/{name}")
            logger.warning(f"{self._store.url}/{name} was no file of this run. It is now {kept}.")

    def move_aside(self, found: dict[str, Parts], number: int) -> None:
        """The pointer goes first, so that it never names a checkpoint that has gone."""

        def move(name: str) -> None:
            self._store.move(name, f"previous/{number}/{name}")
            self.on_progress()

        names = [part_name(name, offset) for name, parts in found.items() for offset in parts]
        for some in ([e for e in names if e == POINTER], [e for e in names if e != POINTER]):
            in_parallel(move, some)


@contextmanager
def _opened(path: Path) -> Iterator[IO[bytes]]:
    try:
        with open(path, "rb") as file:
            yield file
    except FileNotFoundError:
        raise Unsettled(f"{path} has gone") from None


def _is_of_the_run_above(name: str) -> bool:
    """Other folders may be other runs."""
    return name.endswith((".split", "/superseded.events")) or name.startswith(
        ("projector/", "record/", "checkpoint")
    )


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
