"""Bringing a back end in line with the record, at a resume and for `writers sync`.

No cursor is kept, since a kill could part it from the back end's contents. The back end removes
what was superseded and says, for each name, the newest step that it holds. The record is then
replayed through the same view as live events, and what is newer goes out.
"""

import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from writers.backends.batch import Batch
from writers.backends.held import Held
from writers.backends.naming import Naming
from writers.backends.view import View
from writers.events.cut import Cut
from writers.files import replacing
from writers.record import layout
from writers.record.replay import Restart


@dataclass(frozen=True)
class Superseded:
    """A restart in a back end's own names. `onwards` covers every later step too."""

    step: int
    names: frozenset[str]
    onwards: bool = True

    @classmethod
    def by(cls, restart: Restart, naming: Naming) -> "Superseded":
        shown = (naming.show(name, kind) for name, kind in sorted(restart.again))
        return cls(restart.step, frozenset(filter(None, shown)))

    def covers(self, name: str, step: int) -> bool:
        return name in self.names if step == self.step else self.onwards and step > self.step


class SeenAttempt:
    """The last attempt whose restart a back end has applied. It may have been down for others."""

    def __init__(self, run: Path, destination: Path) -> None:
        place = destination.resolve()
        place = place.relative_to(run.resolve()) if place.is_relative_to(run.resolve()) else place
        self._path = layout.record_folder(run) / f"seen-{zlib.crc32(bytes(place)):08x}"

    def read(self) -> int | None:
        with suppress(OSError, ValueError):
            return int(self._path.read_bytes())
        return None

    def write(self, attempt: int) -> None:
        with suppress(OSError), replacing(self._path, "w") as file:  # the run may be read-only
            file.write(str(attempt))


def refill(
    view: View,
    attempts: Iterable[Iterator[Cut]],
    held: Held | None,
    period: int | None,
    window: int,
    offer: Callable[[Batch], None],
) -> None:
    """Offer what the back end lacks, in the writes of the live run. None means it lacks nothing.

    What came after the last of those writes stays in the view, for the next one.
    """
    recent: deque[Cut] = deque()  # shown already, but within the median's window

    def prime() -> None:
        while recent:
            view.add_shown(recent.popleft())

    is_pending = False
    for cuts in attempts:
        for cut in _with_write_marks(cuts, period):
            if cut is None:
                if is_pending:
                    offer(view.batch())
                is_pending = False
            elif is_pending or (held is not None and view.has_news(cut, held)):
                prime()
                view.add(cut, held)
                is_pending = True
            elif cut.columns().size:
                view.note_values(cut.columns())
                recent.append(cut)
                newest = cut.columns().steps.max()
                while recent[0].columns().steps.max() <= newest - window:
                    recent.popleft()
    prime()


def _with_write_marks(cuts: Iterator[Cut], period: int | None) -> Iterator[Cut | None]:
    """The cuts of one attempt, with None wherever a writer of this period wrote or would have."""
    written_at, missed_a_write = None, False
    for cut in cuts:
        yield cut
        is_due = period is None or (cut.step + 1) % period == 0
        if cut.reason == "close" or (cut.reason == "write" and is_due):
            written_at, missed_a_write = cut.step, False
            yield None
        elif cut.reason != "size":
            missed_a_write = is_due and written_at != cut.step
    if missed_a_write:  # killed between a checkpoint and the write of the same step
        yield None
