"""Several writers, driven as one by `PeriodicWriter` and `open_run`."""

from collections.abc import Iterable
from typing import Any

from writers import shutdown
from writers.backends.queued import QueuedWriter
from writers.checks import whole_number
from writers.events.feed import Feed
from writers.notices import Notices, describe

DEFAULT_PERIOD = 20


class WriterGroup:
    """Each writer goes by `period`, else by its own. One that raises disturbs nothing."""

    def __init__(
        self, writers: Iterable[Any], period: int | None = None, default_period: int | None = None
    ) -> None:
        if period is not None:
            whole_number("period", period)
        self.writers = list(writers)
        for writer in self.writers:
            if isinstance(writer, type) or not callable(getattr(writer, "write", None)):
                raise TypeError(f"{writer!r} is not an EventWriter")
        own = [
            writer.period if isinstance(writer, QueuedWriter) else None for writer in self.writers
        ]
        usual = default_period or next((each for each in own if each), DEFAULT_PERIOD)
        self._periods = [period or each or usual for each in own]
        self._distinct = set(self._periods)
        self._notices = Notices()

    def adopt(self, feed: Feed) -> None:
        for writer, period in zip(self.writers, self._periods, strict=True):
            if isinstance(writer, QueuedWriter):
                writer.period = period
                writer._adopt(feed)

    def write_due(self, step: int) -> None:
        """Write with those whose period ends at `step`."""
        for distinct in self._distinct:
            if (step + 1) % distinct == 0:
                pairs = zip(self.writers, self._periods, strict=True)
                self._write([writer for writer, period in pairs if (step + 1) % period == 0])
                return

    def write_all(self) -> None:
        self._write(self.writers)

    def flush(self) -> None:
        for writer in self.writers:
            if isinstance(writer, QueuedWriter):
                writer.flush()

    def close(self) -> None:
        """Background writers write what is left as they close; the others get a last write."""
        self._write([writer for writer in self.writers if not isinstance(writer, QueuedWriter)])
        shutdown.close_all(self.writers)

    def _write(self, writers: list[Any]) -> None:
        for writer in writers:
            try:
                writer.write()
            except Exception as error:
                self._notices.warn_once(
                    (id(writer), type(error)),
                    f"{type(writer).__name__} failed; training goes on. {describe(error)}",
                )
