"""The record's media. A large event has a file of its own, and small ones share a pack."""

import atexit
import hashlib
import shutil
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import google_crc32c

from writers.events.media.base import Content, Info, Media
from writers.files import AppendFile, replacing, sync_file
from writers.hollow import open_file, origin_of
from writers.notices import logger

_SMALL_BYTES = 64 << 10
_EXTRA_READS = 2


class MediaFiles:
    """Writes one attempt's media."""

    def __init__(self, record: Path, attempt: int) -> None:
        self._folder, self._attempt = record / "media", attempt
        self._count = self._pack_count = 0
        self._pack: AppendFile | None = None
        self._unsynced: list[Path] = []

    def add(self, events: Sequence[Media]) -> list[dict[str, Any]]:
        """Store the events' bytes, and return where each one's are."""
        places: list[dict[str, Any]] = []
        small: list[tuple[dict[str, Any], bytes]] = []
        for number, event in enumerate(events, self._count):
            name, data = f"{self._attempt:04d}-{number:08d}{event.suffix}", event.data
            places.append({"file": name, "crc32c": google_crc32c.value(data)})
            if len(data) <= _SMALL_BYTES:
                small.append((places[-1], data))
            else:
                self._folder.mkdir(parents=True, exist_ok=True)
                (self._folder / name).write_bytes(data)
                self._unsynced.append(self._folder / name)
        if small:
            pack = self._open_pack()
            offset = pack.size
            for place, data in small:
                place["pack"] = [pack.path.name, offset, len(data)]
                offset += len(data)
            pack.append(b"".join(data for _, data in small))
        self._count += len(events)
        return places

    def sync(self) -> None:
        while self._unsynced:
            with suppress(FileNotFoundError), open(self._unsynced[-1], "r+b") as file:
                sync_file(file)
            self._unsynced.pop()
        if self._pack and not self._let_go_if_deleted(self._pack):
            self._pack.sync()

    def close(self) -> None:
        if self._pack:
            self._pack.close()

    def _open_pack(self) -> AppendFile:
        if self._pack is None or self._let_go_if_deleted(self._pack):
            name = f"{self._attempt:04d}-{self._pack_count:04d}.pack"
            self._pack, self._pack_count = AppendFile(self._folder / name), self._pack_count + 1
        self._pack.prepare()
        return self._pack

    def _let_go_if_deleted(self, pack: AppendFile) -> bool:
        """Media are deleted to free space, so they aren't put back as other files are."""
        if pack.path.exists() or not pack.size:
            return False
        logger.warning(f"{pack.path} was deleted. The record goes on without the media in it.")
        pack.close()
        self._pack = None
        return True


class StoredContent(Content):
    """Media of the record. They are read, and checked, when somebody wants them."""

    def __init__(
        self, record: Path, entry: dict[str, Any], info: Callable[[], Info] | None
    ) -> None:
        super().__init__()
        self._info = info or (lambda: entry["info"])
        self._record, self._entry = record, entry
        self._file_name = Path(entry["file"]).name
        self.name, self.kind, self.suffix = entry["name"], entry["kind"], Path(entry["file"]).suffix

    def encode(self) -> tuple[bytes, Info]:
        for _ in range(_EXTRA_READS):  # a network file system may fail for a moment
            with suppress(Exception):
                return self._read(), self._info()
        return self._read(), self._info()

    @property
    def path(self) -> Path:
        """Of its own file, or of its pack."""
        return self._record / "media" / Path(self._entry.get("pack", [self._file_name])[0]).name

    def _read(self) -> bytes:
        _, offset, size = self._entry.get("pack") or (None, 0, -1)
        with open_file(self.path) as file:
            file.seek(offset)
            data = file.read(size)
        if google_crc32c.value(data) != self._entry["crc32c"]:
            raise ValueError(f"{self.path} is damaged: its checksum is wrong")
        return data

    def as_file(self, data: bytes, cache: Path) -> Path:
        """A file that holds `data`. For a small event it is made now, in `cache` if possible."""
        if "pack" not in self._entry and not origin_of(self.path):
            return self._record / "media" / self._file_name
        try:
            return _unpack(data, cache / self._file_name)
        except OSError:  # the run is read-only
            return temporary_file(data, self.suffix)


def temporary_file(data: bytes, suffix: str) -> Path:
    """A file that holds `data` until the process ends."""
    return _unpack(data, scratch() / (hashlib.sha256(data).hexdigest()[:32] + suffix))


def _unpack(data: bytes, path: Path) -> Path:
    if not path.is_file() or path.read_bytes() != data:
        path.parent.mkdir(exist_ok=True)
        with replacing(path, durable=False) as file:
            file.write(data)
    return path


@cache
def scratch() -> Path:
    """A folder that lasts until the process ends."""
    folder = tempfile.mkdtemp(prefix="writers-")
    atexit.register(shutil.rmtree, folder, True)
    return Path(folder)
