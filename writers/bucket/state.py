"""What a folder notes of its copy in a bucket. The processes of one machine share it."""

import json
import os
import sys
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any
from weakref import WeakSet

from writers.bucket.contents import STATE
from writers.files import replacing
from writers.locks import in_forked_children

_WAIT_S = 5

_held: "WeakSet[IO[Any]]" = WeakSet()


class State(dict[str, Any]):
    """A file of JSON. `name` tells apart the states for one URL."""

    def __init__(self, folder: Path, url: str, name: str) -> None:
        super().__init__()
        self.path = folder / STATE / f"{zlib.crc32(url.encode()):08x}-{name}.json"

    def load(self) -> None:
        """If the file has gone meanwhile, what this process knows still holds."""
        with suppress(FileNotFoundError, ValueError):
            found = json.loads(self.path.read_bytes())
            self.clear()
            self.update(found)

    def save(self) -> None:
        """A full disk must not keep anything from the bucket."""
        with suppress(OSError), replacing(self.path, "w", durable=False) as file:
            file.write(json.dumps(self))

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

    def identity(self) -> str:
        """Of this copy of the run. A folder that was itself copied is another."""
        if self.get("inode") != (inode := os.stat(self.path.parent).st_ino) and self.path.exists():
            self.pop("copy", None)
        self["inode"] = inode
        return self.setdefault("copy", os.urandom(6).hex())


def notes_in(folder: Path) -> list[dict[str, Any]]:
    """For each URL that a run has been sent to."""
    found = []
    for path in folder.glob(f"{STATE}/*-record.json"):
        with suppress(OSError, ValueError):
            found.append(json.loads(path.read_bytes()))
    return [each for each in found if "url" in each]


def wait_until_sent(folder: Path) -> None:
    """For a change that goes up at once, if a process is at that. It gives up on an outage."""
    now = time.time()
    while time.time() < now + _WAIT_S and any(
        each["is_ahead"] and each.get("sent", 0) < now for each in notes_in(folder)
    ):
        time.sleep(0.05)


def _let_go_in_child() -> None:
    """Or a loader's worker would keep the lock for as long as it lives."""
    for file in list(_held):
        file.close()


in_forked_children(_let_go_in_child)
