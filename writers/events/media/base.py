"""What all kinds of media share."""

import threading
from dataclasses import dataclass
from typing import Any

from writers.events import spares
from writers.events.entries import Number
from writers.events.snapshots import Snapshot
from writers.notices import Notices, describe

Info = dict[str, Any]

_OWN_BYTES = 1536  # of the objects that hold even the smallest event


class Content:
    """The payload of one event. A kind checks its input in `__init__` and implements `encode`."""

    kind: str
    suffix: str  # of a file that holds the encoded bytes

    def __init__(self, *snapshots: Snapshot, nbytes: int = 0) -> None:
        self.snapshots = snapshots
        self.nbytes = _OWN_BYTES + nbytes + sum(snapshot.nbytes for snapshot in snapshots)
        self.name = ""
        self.error: str | None = None  # why it could not be encoded
        self.notices = Notices()  # a storage puts its own here, so a warning comes once per name
        self._lock = threading.Lock()
        self._done = False
        self._encoded: tuple[bytes, Info] | None = None

    def encode(self) -> tuple[bytes, Info] | None:
        """A file's bytes and details that fit JSON, or None if there is nothing to show."""
        raise NotImplementedError

    def encoded(self) -> tuple[bytes, Info] | None:
        """The result of `encode`, which runs once for all writers."""
        with self._lock:
            if not self._done:
                try:
                    self._encoded = self.encode()
                except Exception as error:
                    self.error = describe(error)
                    self.warn("encode", f"is left out: {self.error}")
                sizes = [each.nbytes for each in self.snapshots if not each.on_device]
                self._done, self.snapshots = True, ()
                for size in sizes:
                    spares.prepare(size)
            return self._encoded

    @property
    def is_encoded(self) -> bool:
        """Whether `encoded` would return at once."""
        return self._done

    def warn(self, topic: str, message: str) -> None:
        self.notices.warn_once((self.name, topic), f"The {self.kind} {self.name!r} {message}")


@dataclass(frozen=True, slots=True)
class Media:
    """One event that isn't a scalar.

    Attributes:
        step: where it is shown.
        iteration: when it was put, or None if that isn't known.
        x: its place on `axis`, if its name has one.
        sub_run: whether the first part of its name is a run of its own, where there are such.
    """

    name: str
    step: int
    iteration: int | None
    wall_time: float
    x: Number
    content: Content
    axis: str | None = None
    sub_run: bool = False

    @property
    def kind(self) -> str:
        """``image``, ``histogram``, ``text`` and so on: the name of the put, less ``put_``."""
        return self.content.kind

    @property
    def suffix(self) -> str:
        """The ending of a file that holds `data`, such as ``.png``."""
        return self.content.suffix

    @property
    def data(self) -> bytes:
        """The event as a file: a PNG for an image, for example."""
        return (self.content.encoded() or (b"", {}))[0]

    @property
    def info(self) -> Info:
        """Details that fit JSON, such as an image's ``width``, ``caption`` and ``boxes``."""
        return (self.content.encoded() or (b"", {}))[1]
