"""A run for a trainer that reduces its own metrics, over time and over ranks, before it logs."""

import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from writers.events.scalars import to_number
from writers.files import PathLike
from writers.record.layout import RecordError
from writers.record.read import read_run
from writers.run import open_without_console

_WRITE_AFTER_S = 5


class TrainerRun:
    """With no `start_iter` it adds to the folder's run and supersedes nothing, as a test must."""

    def __init__(self, folder: PathLike, start_iter: int | None, options: dict[str, Any]) -> None:
        if start_iter is None:
            start_iter = 1
            with suppress(RecordError):
                start_iter = max([0, *read_run(folder).scalars()["step"].tail(1)]) + 1
        self.storage = open_without_console(folder, {}, start_iter=start_iter, **options)
        self.storage.define("*", reduce="all")
        self.storage._open(reduce_ranks=False)
        self._written = start_iter, 0.0
        self._last: dict[str, tuple[int, Any]] = {}

    def log(self, metrics: Mapping[str, Any], step: int) -> None:
        storage = self.storage
        storage.iter = max(storage.iter, step)
        for name, value in metrics.items():
            if isinstance(value, str):
                storage.put_text(name, value, cur_iter=step)
                continue
            try:
                point = step, to_number(value)
            except (TypeError, ValueError) as error:
                storage._feed.notices.warn_once(name, f"{name!r} is not logged: it {error}")
                continue
            if point != self._last.get(name):  # the epoch comes with every group of metrics
                storage.put_scalar(name, value, smoothing_hint=False, cur_iter=step)
                self._last[name] = point
        now = time.monotonic()
        if (
            step - self._written[0] >= storage._settings.period
            or now - self._written[1] > _WRITE_AFTER_S
        ):
            storage._write()
            self._written = storage.iter, now

    def before_checkpoint(self) -> None:
        self.storage._write()
        self.storage.flush()

    def close(self) -> None:
        self.storage._close()
