"""What a folder notes of its copy in a bucket. The processes of one machine share it."""

import json
import os
import sys
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any
from weakref import WeakSet

from writers.bucket.contents import STATE
from writers.files import replacing
from writers.locks import in_forked_children

_WAIT_S = 5

_held: "WeakSet[IO[Any]]" = WeakSet()


@dataclass
class Standing:
    """What a URL has of a run's folder.

    Attributes:
        token: it tells this copy of the run from others.
        log, piece, generation, attempts: of the table that the folder is level with.
        files: the piece as of which it has the plain files that back ends write.
        adopted: saved files that were found at the URL, and that no piece names yet.
        is_ahead: it may have more than the bucket.
        earlier: for each run in its ``previous/``, the number in the bucket, or 0 if it isn't sent.
        sent: when the last round that has worked began.
    """

    url: str
    token: str = field(default_factory=lambda: os.urandom(4).hex())
    log: str | None = None
    piece: int = 0
    generation: int = 0
    attempts: list[int] = field(default_factory=list)
    files: int = -1
    lacks_saved_files: bool = False
    adopted: list[str] = field(default_factory=list)
    is_ahead: bool = False
    earlier: dict[str, int] = field(default_factory=dict)
    sent: float = 0.0


class State:
    """Keeps `data` in a file of JSON. `name` tells apart the states for one URL."""

    def __init__(self, folder: Path, url: str, name: str, data: dict[str, Any]) -> None:
        self.path = folder / STATE / f"{zlib.crc32(url.encode()):08x}-{name}.json"
        self._data = data

    def load(self) -> None:
        """If the file has gone meanwhile, what this process knows still holds."""
        with suppress(FileNotFoundError, ValueError):
            self._data.update(found := json.loads(self.path.read_bytes()))
            for key in self._data.keys() - found.keys():
                del self._data[key]

    def save(self) -> None:
        """A full disk must not keep anything from the bucket."""
        with suppress(OSError), replacing(self.path, "w", durable=False) as file:
            file.write(json.dumps(dict(self._data)))

    @contextmanager
    def locked(self) -> Iterator[None]:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with open(self.path.with_suffix(".lock"), "a") as file:
            _held.add(file)
            if sys.platform != "win32":
                import fcntl

                with suppress(OSError):  # a cluster's file system may have no locks
                    fcntl.flock(file, fcntl.LOCK_EX)
            self.load()
            try:
                yield
            finally:
                self.save()


def standings_of(folder: Path) -> list[Standing]:
    """For each URL that a run has been sent to."""
    found = []
    for path in folder.glob(f"{STATE}/*-record.json"):
        with suppress(OSError, ValueError):
            found.append(Standing(**json.loads(path.read_bytes())))
    return [each for each in found if each.is_ahead or each.log]


def wait_until_sent(folder: Path) -> None:
    """For a change that goes up at once, if a process is at that. It gives up on an outage."""
    now = time.time()
    while time.time() < now + _WAIT_S and any(
        each.is_ahead and each.sent < now for each in standings_of(folder)
    ):
        time.sleep(0.05)


def _let_go_in_child() -> None:
    """Or a loader's worker would keep the lock for as long as it lives."""
    for file in list(_held):
        file.close()


in_forked_children(_let_go_in_child)
