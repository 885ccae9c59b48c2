"""What a worker knows of the run that it works for."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from writers.events.buffer import Buffer
from writers.sources import Source

if TYPE_CHECKING:
    from writers.record.append import AttemptFile


class Record(Protocol):
    """The record of the attempt under way, as the other workers use it."""

    file: "AttemptFile"

    def earlier(self) -> Source:
        """The attempts before this one."""

    def is_healthy(self) -> bool: ...


class Owner(Protocol):
    """The run, which `writers.run` defines."""

    buffer: Buffer
    config: str | None  # as YAML
    shown_config: Mapping[str, Any]
    error: BaseException | None  # that its storage's block ended with

    @property
    def record(self) -> Record | None: ...


@dataclass(eq=False)
class Assignment:
    """One worker's part in one run.

    Attributes:
        start_iter: the resume point; 0 if this is no resume, and None if it isn't known.
        is_confirmed: False while the storage may yet turn out to be only a warm-up.
        is_open: whether the worker's `open` has been queued.
    """

    run: Owner
    start_iter: int | None
    is_confirmed: bool = False
    is_open: bool = False
