"""What front ends share: a storage, writes that nobody has to call, and x-axes of their own."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from writers.backends.group import DEFAULT_PERIOD
from writers.config.settings import look_up
from writers.events.current import NoStorageError, get_event_storage, has_event_storage
from writers.events.storage import EventStorage
from writers.files import PathLike
from writers.run import Run, open_without_console

Self = TypeVar("Self", bound="FrontEnd")

_WRITE_AFTER_S = 5


class FrontEnd:
    """`run_options` are those of `open_run`, for a run of its own."""

    def __init__(
        self, log_dir: PathLike | None, run_options: dict[str, Any], **defaults: Any
    ) -> None:
        if run_options and log_dir is None:
            raise TypeError(f"{', '.join(run_options)}: only a front end with a log_dir takes this")
        self._run = None
        if log_dir is not None:
            # Names carry their mode or loader, which W&B's rule for losses would contradict.
            rules = look_up(run_options.get("cfg"), "WRITERS", "RULES")
            defaults |= {} if rules else {"WRITERS.WANDB.RULES": []}
            self._run = open_without_console(log_dir, defaults, **run_options)
            self._run._open()
        self._last_storage: EventStorage | None = self._run
        self._ticks, self._write_time = 0, time.monotonic()
        self._training_step = 0

    def close(self) -> None:
        """Write what is left, and close a run of its own."""
        if self._run:
            self._run._close()
        else:
            self._write()

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    @property
    def _storage(self) -> EventStorage:
        if self._run is None and has_event_storage():
            self._last_storage = get_event_storage()
        if self._last_storage is None:
            raise NoStorageError(f"{type(self).__name__} needs a log_dir, or a current storage")
        return self._last_storage

    @property
    def _folder(self) -> Path | None:
        if isinstance(storage := self._storage, Run):
            return Path(storage._settings.folder()).expanduser()
        return storage._feed.record.folder if storage._feed.record else None

    @contextmanager
    def _at(
        self, name: str, axis: str, x: Any, sub_run: bool = False, wall_time: float | None = None
    ) -> Iterator[EventStorage]:
        """A put of `name` in the block is shown as it is, at `x` on `axis`."""
        storage, place = self._storage, float(x)
        storage._pin(name, reduce="all", axis=axis, sub_run=sub_run)
        storage._scope.x = int(place) if place.is_integer() else place
        storage._scope.wall_time = wall_time
        if not storage._feed.has_moved():
            storage._scope.step = max(storage.iter, self._training_step)
        try:
            yield storage
        finally:
            storage._scope.x = storage._scope.wall_time = storage._scope.step = None
        if time.monotonic() - self._write_time > _WRITE_AFTER_S:
            self._write()

    def _reach(self, training_step: int) -> None:
        """Unless a loop steps the storage, this is the iteration, by which a resume goes."""
        self._training_step = max(self._training_step, int(training_step))
        if self._run:
            self._run.iter = max(self._run.iter, self._training_step)

    def _tick(self, training_step: int | None = None) -> None:
        """One batch is done."""
        if training_step is not None:
            self._reach(training_step)
        self._ticks += 1
        if self._ticks >= (self._run._settings.period if self._run else DEFAULT_PERIOD):
            self._write()

    def _write(self) -> None:
        """Unless a loop steps this storage: then that writes, at its own period."""
        self._ticks, self._write_time = 0, time.monotonic()
        if (storage := self._last_storage) is None:
            return
        if self._run:
            self._run._write()
        elif not storage._feed.has_moved():
            storage._feed.write_all()
