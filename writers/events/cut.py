"""A cut: the raw events since the previous one, shared by every writer."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from writers.events.media.base import Media
from writers.events.names import Definition
from writers.events.scalars import Columns

# Why a cut was made: a writer's write or close, a checkpoint, or a buffer that had grown large.
Reason = Literal["write", "close", "checkpoint", "size"]


class Shelf:
    """Where a cut can be read back from, once the record has it."""

    __slots__ = ("load",)

    def __init__(self) -> None:
        self.load: Callable[[], Cut] | None = None


@dataclass(frozen=True, slots=True)
class Cut:
    columns: Callable[[], Columns]  # may wait for a device or for other ranks
    media: Sequence[Media]
    definitions: Mapping[int, Definition]
    step: int  # the storage's iteration when it was cut
    reason: Reason
    scalar_bytes: int = 0
    media_bytes: int = 0
    shelf: Shelf = field(default_factory=Shelf)

    @property
    def nbytes(self) -> int:
        return 512 + self.scalar_bytes + self.media_bytes

    def without_media(self) -> "Cut":
        return replace(self, media=(), media_bytes=0) if self.media else self
