"""What a worker knows of the run that it works for."""

from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from writers.delivery.recording import Recording
from writers.events.buffer import Buffer
from writers.events.tail import Cursor
from writers.record.facts import Ending


class Owner(Protocol):
    """The run, which `writers.run` defines."""

    buffer: Buffer
    config: str | None  # as YAML
    labels: dict[str, object]
    shown_config: Mapping[str, Any]
    record: Recording | None
    join: str | None
    folder: Path | None  # if it owns one
    stall_s: float
    on_stall: Callable[[float], object]  # takes the seconds since the last put

    def tick(self) -> None:
        """Cut what has been put, on a worker's thread."""

    def is_replaced(self) -> bool:
        """Whether another process has taken the folder, so that this one must write no more."""

    def among_ranks(self, ending: Ending) -> Ending:
        """How the run ends, given what the other ranks have said by now."""

    def keep_config(self) -> None:
        """A resume has turned out to train, so its config becomes the run's."""

    def move_aside(self) -> Path:
        """A resume has turned out to be a new run. Returns where the last one has gone."""

    def where_ranks_are(self) -> str:
        """For a run that hangs: sentences that name the rank, if there are several."""

    def periods(self) -> set[int]:
        """Those of its workers."""

    def follow(self) -> None:
        """Have the followers look at the record now."""


@dataclass(eq=False)
class Assignment:
    """One worker's part in one attempt.

    Attributes:
        start_iter: the resume point; 0 if this is no resume, and None if it isn't known.
        writes: for each write that waits, the number of the chunk after its last.
        forgotten: the writes before this chunk were too many to keep, and go by the period.
        record: the recording that has its chunks, if any.
        stop: the number of the chunk after its last, once the worker has left.
        is_confirmed: False while the storage may yet turn out to be only a warm-up.
        is_open: whether the worker's `open` has been queued.
    """

    run: Owner
    start_iter: int | None
    cursor: Cursor
    writes: deque[int] = field(default_factory=deque)
    forgotten: int = 0
    handed: int = 0
    record: Recording | None = None
    stop: int | None = None
    is_confirmed: bool = False
    is_open: bool = False
    is_queued: bool = False

    def __post_init__(self) -> None:
        self.tail, self.first = self.run.buffer.tail, self.cursor.kept
        self.handed = self.first

    @property
    def end(self) -> int:
        """The number of the chunk after the last one that is this worker's so far."""
        return self.tail.end if self.stop is None else self.stop
