"""A run's record in a bucket: numbered pieces that never change, and the files that they make up.

A piece has new bytes, and says what has changed in the table of files. Only one process can create
the next number, so the pieces are one history, whoever writes them.
"""

import json
import os
import re
import zlib
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import accumulate
from pathlib import Path
from time import time_ns
from typing import Any, NamedTuple

from writers.bucket.store import BucketError, Store
from writers.bucket.threads import in_parallel

FOLDER = ".pieces"
IN_THE_FRONT = -(1 << 40)  # plus an offset: the place of bytes that are compressed with the table
SMALL_BYTES = 64 << 10

_HEAD = f"{FOLDER}/head"
_FIRST_LINE = b"event-writers piece 1 %010d\n"
_LINE_BYTES, _PROBE_BYTES = len(_FIRST_LINE % 0), 1 << 14
_GAP_BYTES = 1 << 14  # between two ranges that are fetched as one


class Extent(NamedTuple):
    piece: int
    at: int  # from the end of the piece's front
    length: int


@dataclass(frozen=True)
class Entry:
    """One file.

    Attributes:
        size: negative if the file is gone.
        mark: a checksum, by which a local file is known for the same.
        born, changed: the pieces since which it has only grown, and in which it last did.
        by: the copy of the run that has written it.
        is_plain: it is an object of its own, and has no extents.
        index: for a segment of the index, the size of its head, and where its stretch ends.
        is_packed: a close has laid it out for readers.
    """

    size: int = -1
    mark: int = 0
    time: int = 0
    born: int = 0
    changed: int = 0
    by: str = ""
    is_plain: bool = False
    index: Sequence[int] = ()
    is_packed: bool = False
    extents: Sequence[Extent] = field(default=(), repr=False)

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *accumulate(each.length for each in self.extents)]

    def between(self, start: int, stop: int) -> list[Extent]:
        """Where some of its bytes are."""
        found, starts = [], self._starts
        for place in range(bisect_right(starts, start) - 1, len(self.extents)):
            (piece, at, _), low = self.extents[place], max(start, starts[place])
            if (high := min(stop, starts[place + 1])) <= low:
                break
            found.append(Extent(piece, at + low - starts[place], high - low))
        return found


_FIELDS = [name for name in Entry.__dataclass_fields__ if name != "extents"]


class Pieces:
    """The table, as of the last piece that this has seen. `cache` keeps what is read.

    Attributes:
        id: empty while the URL has no pieces.
        facts: what the last piece says of the run, besides its files.
    """

    def __init__(self, store: Store, cache: Path | None = None) -> None:
        self.store, self._cache = store, cache
        self._front = lru_cache(64)(self._read_front)
        self._forget("")

    def _forget(self, new_id: str) -> None:
        self.id, self.last, self._whole, self._head = new_id, 0, 0, 0
        self.entries: dict[str, Entry] = {}
        self.facts: dict[str, Any] = {}
        self._fronts: dict[int, int] = {}  # the size of each piece's, with its first line
        self._kept: dict[int, list[tuple[int, int]]] = defaultdict(list)
        self._front.cache_clear()
        with suppress(OSError):
            for name in os.listdir(self._cache / new_id) if self._cache and new_id else ():
                if found := re.fullmatch(r"(\d+)-(\d+)-(\d+)", name):
                    self._kept[int(found[1])].append((int(found[2]), int(found[3])))

    def files(self) -> dict[str, Entry]:
        return {name: each for name, each in self.entries.items() if each.size >= 0}

    # Reading

    def look(self) -> None:
        """For a reader. The head names the last piece, unless a writer died between the two."""
        text = self.store.get(_HEAD, 0, 256) or b" 0 0"
        if not (found := re.fullmatch(rb"([0-9a-f]*) (\d+) (\d+)", text)):
            raise BucketError(f"{self.store.url}/{_HEAD} is damaged; delete it, and resume the run")
        if (new_id := found[1].decode()) != self.id:
            self._forget(new_id)
        self._head = int(found[2])
        if self._head > self.last:
            self._fronts[self._head] = int(found[3])
            self._take(self._head)

    def catch_up(self) -> None:
        """For a writer."""
        self.look()
        while start := self.store.get(_name(self.last + 1), 0, _PROBE_BYTES):
            self._fronts[self.last + 1] = size = self._size_of_front(self.last + 1, start)
            self._take(self.last + 1, start[:size] if size <= len(start) else None)

    def _size_of_front(self, number: int, data: bytes) -> int:
        if not (found := re.match(rb"event-writers piece (\d+) (\d+)\n", data)):
            raise BucketError(f"{self.store.url}/{_name(number)} is damaged")
        if found[1] != b"1":
            raise BucketError(f"{self.store.url} is of a later format. Upgrade event-writers.")
        return int(found[2])

    def _take(self, number: int, front: bytes | None = None) -> None:
        """A table has the changes since an earlier piece, which is read too if it has to be."""
        chain = [(self._unpack(number, front) if front else self._front(number))[0]]
        while (since := chain[-1]["since"]) > self.last:
            self._fronts[since] = chain[-1]["fronts"][0]
            chain.append(self._front(since)[0])
        for table in reversed(chain):
            self._apply(table)

    def _apply(self, table: dict[str, Any]) -> None:
        entries = dict(self.entries) if table["since"] else {}  # other threads may be reading
        for name, (*fields, keep, numbers) in table["files"].items():
            if name.startswith("/") or ".." in name.split("/") or "\\" in name:
                raise BucketError(f"{self.store.url} names a file outside the run: {name!r}")
            new = zip(accumulate(numbers[::3]), numbers[1::3], numbers[2::3], strict=True)
            kept = entries[name].between(0, keep) if keep else []
            entries[name] = Entry(*fields, extents=[*kept, *map(Extent._make, new)])  # type: ignore[misc]
        self._fronts |= dict(enumerate(table["fronts"], table["since"]))
        self.id, self.entries, self.facts = table["id"], entries, table["facts"]
        self.last, self._whole = table["number"], table["whole"]

    def _read_front(self, number: int) -> tuple[dict[str, Any], bytes]:
        return self._unpack(number, self._range(number, 0, self._fronts[number]))

    def _unpack(self, number: int, front: bytes) -> tuple[dict[str, Any], bytes]:
        self._size_of_front(number, front)
        try:
            table, _, small = zlib.decompress(front[_LINE_BYTES:]).partition(b"\n")
        except zlib.error:
            raise BucketError(f"{self.store.url}/{_name(number)} is damaged") from None
        return json.loads(table), small

    def read(self, extents: Sequence[Extent]) -> bytes:
        parts = [b""] * len(extents)
        self.fetch(extents, parts.__setitem__)
        return b"".join(parts)

    def fetch(self, extents: Sequence[Extent], take: Callable[[int, bytes], object]) -> None:
        """Give `take` each one's place and bytes, on several threads. Neighbours come as one."""

        def fetch_some(places: list[int]) -> None:
            piece, first, _ = extents[places[0]]
            if first < 0:
                data, first = self._front(piece)[1], IN_THE_FRONT
            else:
                end = max(extents[place].at + extents[place].length for place in places)
                data = self._range(piece, *(self._fronts[piece] + each for each in (first, end)))
            for place in places:
                _, at, length = extents[place]
                take(place, data[at - first : at - first + length])

        in_parallel(fetch_some, self._neighbours(extents))

    def _neighbours(self, extents: Sequence[Extent]) -> Iterator[list[int]]:
        group, last, end = list[int](), None, 0
        for place in sorted(range(len(extents)), key=extents.__getitem__):
            piece, at, length = extents[place]
            start = self._fronts[piece] + at
            kind = piece, at < 0 or self._holder(piece, start, start + length)
            if group and (kind != last or at > max(end + _GAP_BYTES, 0)):
                yield group
                group = []
            end, last = max(end, at + length) if group else at + length, kind
            group.append(place)
        yield from filter(None, [group])

    def _holder(self, piece: int, start: int, stop: int) -> tuple[int, int] | None:
        """A range in the cache that has these bytes."""
        return next((e for e in self._kept.get(piece, ()) if e[0] <= start and stop <= e[1]), None)

    def _range(self, piece: int, start: int, stop: int) -> bytes:
        if self._cache and (kept := self._holder(piece, start, stop)):
            path = self._cache / self.id / f"{piece}-{kept[0]}-{kept[1]}"
            with suppress(OSError), open(path, "rb") as file:
                file.seek(start - kept[0])
                if len(found := file.read(stop - start)) == stop - start:
                    return found
        if len(data := self.store.get(_name(piece), start, stop) or b"") != stop - start:
            raise BucketError(f"{self.store.url}/{_name(piece)} is missing, or cut short")
        if self._cache and self.id:
            with suppress(OSError):  # reading works without it
                (folder := self._cache / self.id).mkdir(0o700, parents=True, exist_ok=True)
                (draft := folder / f".{os.urandom(8).hex()}").write_bytes(data)
                draft.replace(folder / f"{piece}-{start}-{stop}")
                self._kept[piece].append((start, stop))
        return data

    # Writing

    def add(self, draft: "Draft", is_whole: bool = False) -> bool:
        """False if another process has added a piece first.

        The table goes back by the lowest set bit of the piece's number. So a few tables tell all,
        and no change is in more than a few.
        """
        number, entries = draft.number, draft.entries
        whole = number if is_whole or number == 1 else self._whole
        since = 0 if whole == number else max(number & (number - 1), whole)
        table = {
            **{"id": self.id or os.urandom(8).hex(), "number": number, "since": since},
            **{"whole": whole, "facts": draft.facts},
            "fronts": [self._fronts.get(each, 0) for each in range(since, number)],
            "files": {k: _changes(e, since) for k, e in entries.items() if e.changed > since},
        }
        text = json.dumps(table, separators=(",", ":")).encode()
        packed = zlib.compress(b"".join([text, b"\n", draft.front]))
        size = _LINE_BYTES + len(packed)
        if not self.store.create(_name(number), b"".join([_FIRST_LINE % size, packed, draft.body])):
            return False
        self._fronts[number] = size
        self._apply(table)
        return True

    def point_to_the_last(self, is_final: bool = True) -> None:
        """Two writers' heads may cross. The next round mends that, and the last looks again."""
        while self._head != self.last:
            self.store.put(_HEAD, f"{self.id} {self.last} {self._fronts[self.last]}".encode())
            self._head = self.last
            if is_final:
                self.catch_up()


class Draft:
    """The next piece."""

    def __init__(self, pieces: Pieces, by: str) -> None:
        self._by = by
        self.begin_after(pieces)

    def begin_after(self, pieces: Pieces) -> None:
        self.number = pieces.last + 1
        self.entries, self.facts = dict(pieces.entries), dict(pieces.facts)
        self.front, self.body = bytearray(), bytearray()
        self.has_changes = False

    def hold(self, data: bytes, in_the_front: bool = False) -> Extent:
        place, first = (self.front, IN_THE_FRONT) if in_the_front else (self.body, 0)
        place += data
        return Extent(self.number, first + len(place) - len(data), len(data))

    def write(self, name: str, keep: int, extents: Iterable[Extent], **fields: Any) -> None:
        """The file is its first `keep` bytes, and then these."""
        old = self.entries.get(name, Entry())
        joined = old.between(0, keep)
        for each in extents:
            if joined and (joined[-1].piece, sum(joined[-1][1:])) == each[:2]:
                joined[-1] = joined[-1]._replace(length=joined[-1].length + each.length)
            elif each.length:
                joined.append(each)
        usual: dict[str, Any] = {"size": sum(each.length for each in joined), "by": self._by}
        usual |= {"changed": self.number, "born": old.born if keep else self.number}
        self.entries[name] = replace(old, extents=joined, **usual | fields)
        self.has_changes = True

    def put(self, name: str, data: bytes, keep: int = 0, time: int = 0) -> None:
        """All of a file that is rewritten, of which the first `keep` bytes are there already."""
        extent = self.hold(data[keep:], len(data) - keep <= SMALL_BYTES)
        self.write(name, keep, [extent], mark=zlib.crc32(data), time=time or time_ns())

    def remove(self, name: str) -> None:
        self.write(name, 0, (), size=-1)


def _changes(entry: Entry, since: int) -> list[Any]:
    """Its fields, how many of its bytes are as they were then, and the later extents."""
    new = next((i for i, e in enumerate(entry.extents) if e.piece > since), len(entry.extents))
    numbers, before = [], 0
    for piece, at, length in entry.extents[new:]:
        numbers += [piece - before, at, length]
        before = piece
    keep = sum(each.length for each in entry.extents[:new])
    return [*(getattr(entry, name) for name in _FIELDS), keep, numbers]


def _name(number: int) -> str:
    return f"{FOLDER}/{number:09d}"
