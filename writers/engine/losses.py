"""Putting a step's losses, and stopping on one that isn't finite, without waiting for a device."""

import math
import time
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from writers.backends.delivery import Origin
from writers.backends.queued import QueuedWriter
from writers.events.cut import Cut
from writers.events.names import NAMES
from writers.events.snapshots import on_device
from writers.events.storage import EventStorage

_TOTAL = "total_loss"


def put_losses(
    storage: EventStorage,
    losses: Mapping[str, Any],
    data_time: float,
    prefix: str = "",
    cur_iter: int | None = None,
) -> None:
    """Put what detectron2's trainer puts. Losses on the host are checked here, at once."""
    on_host = not any(map(on_device, losses.values()))
    values = {name: loss.item() if on_host else loss.detach() for name, loss in losses.items()}
    first, *others = values.values()
    total = sum(others, first)
    storage.put_scalar("data_time", data_time, cur_iter=cur_iter)
    storage.put_scalar(prefix + _TOTAL, total, cur_iter=cur_iter)
    if others:
        storage.put_scalars(cur_iter=cur_iter, **values)
    if on_host and not math.isfinite(total):
        raise _error(storage.iter if cur_iter is None else cur_iter, values)


def _error(step: int, losses: Mapping[str, float]) -> FloatingPointError:
    return FloatingPointError(
        f"Loss became infinite or NaN at iteration={step}!\nloss_dict = {losses}"
    )


class LossWatch(QueuedWriter):
    """Looks at the losses of devices and of other ranks as each write's copy arrives."""

    _takes_media = False
    _takes_every_cut = True

    def __init__(self, storage: EventStorage) -> None:
        self._error: FloatingPointError | None = None
        self._storage, self._feed = storage, storage._feed
        super().__init__()
        self._adopt(self._feed)
        storage.define("data_time", across_ranks="max")

    def check(self) -> None:
        """Raise for a bad loss that has arrived."""
        if self._error:
            raise self._error

    def check_all(self, timeout: float = 30) -> None:
        """Wait for every loss so far, and raise for a bad one."""
        if self._feed.uses_device or self._feed.across_ranks:
            self._feed.cut("checkpoint")
            self._settle(time.monotonic() + timeout)
        self.check()

    def before_checkpoint(self) -> None:
        self._storage.flush()
        self.check()

    def _settle(self, deadline: float) -> str | None:
        is_needed = self._feed.uses_device or self._feed.across_ranks
        if is_needed and self._delivery and not self._delivery.flush(deadline):
            return "the latest losses"
        return None

    def _deliver(self, origin: Origin, cuts: Iterator[Cut]) -> None:
        if self._error or not (self._feed.uses_device or self._feed.across_ranks):
            return
        for cut in cuts:
            columns = cut.columns()
            for row in np.flatnonzero(~np.isfinite(columns.values)):
                name = NAMES[columns.ids[row]]
                is_evaluation = cut.definitions[columns.ids[row]].reduce == "all" and name != _TOTAL
                if name.endswith(_TOTAL) and not is_evaluation:
                    step = columns.take(columns.steps == columns.steps[row])
                    pairs = zip(step.ids.tolist(), step.values.tolist(), strict=True)
                    losses = {NAMES[key]: value for key, value in pairs if "loss" in NAMES[key]}
                    self._error = _error(int(columns.steps[row]), losses)
                    return
