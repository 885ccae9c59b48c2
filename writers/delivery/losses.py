"""One worker's count of the events that it did not deliver, by cause."""

from writers.events.media.base import Media
from writers.events.scalars import Scalars
from writers.notices import logger

_MAX_CAUSES = 8


class Losses:
    def __init__(self, label: str) -> None:
        self.total = 0
        self._label = label
        self._by_cause: dict[str, tuple[int, str]] = {}  # how many, and which came first
        self._uncounted: dict[str, None] = {}

    def add(self, count: int, cause: str, which: str, warn: bool = True) -> None:
        """The first loss of each cause warns at once, unless its finder has done so."""
        if not count:
            return
        if cause not in self._by_cause and len(self._by_cause) >= _MAX_CAUSES:
            cause = "other causes"
        earlier, first = self._by_cause.get(cause, (0, which))
        self._by_cause[cause] = earlier + count, first
        self.total += count
        if warn and not earlier:
            logger.warning(f"{self._label} leaves out {which} ({cause}). Training goes on.")

    def add_uncounted(self, cause: str, which: str) -> None:
        """For events of which not even the number could be read."""
        self._uncounted[f"{which} ({cause})"] = None
        self.total += 1
        logger.warning(f"{self._label} leaves out {which} ({cause}). Training goes on.")

    def can_encode(self, event: Media) -> bool:
        """Encode it, and count it if that fails. One with nothing to show is no loss."""
        if event.content.encoded():
            return True
        if error := event.content.error:
            self.add(1, error, f"{event.name!r} at step {event.step}", warn=False)
        return False

    def count_unreadable(self, scalars: Scalars) -> None:
        self.add(scalars.unreadable, "its device could not be read", "a scalar", warn=False)

    def describe(self) -> list[str]:
        return list(self._uncounted) + [
            f"{events(count)}{', starting with' if count > 1 else ':'} {first} ({cause})"
            for cause, (count, first) in list(self._by_cause.items())
        ]


def events(count: int) -> str:
    return f"{count:,} event{'s' * (count != 1)}"
