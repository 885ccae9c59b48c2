"""Files whose bytes are in a bucket. On disk they have only their size, if they are there at all.

Whatever reads the larger files of a record opens them here.
"""

import io
from collections.abc import Callable, Collection
from pathlib import Path
from typing import IO, Protocol, cast


class Origin(Protocol):
    """Where the files of one record are."""

    def open(self, path: Path) -> "HollowFile": ...

    def expect(self, names: Collection[str]) -> None:
        """These names are about to be read from the index."""


class HollowFile(io.RawIOBase):
    """`identity` stays the same for as long as the file only grows."""

    identity: int


origins: dict[Path, Origin] = {}  # by the record's folder
keepers: dict[Path, Callable[[Path], object]] = {}  # by folder: each sends back a file of labels


def origin_of(path: Path) -> Origin | None:
    return (origins.get(path.parent) or origins.get(path.parent.parent)) if origins else None


def open_file(path: Path, buffering: int = -1) -> IO[bytes]:
    origin = origin_of(path)
    return cast(IO[bytes], origin.open(path)) if origin else open(path, "rb", buffering)
