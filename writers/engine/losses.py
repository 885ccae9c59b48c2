"""Putting a step's losses, and stopping on one that isn't finite, without waiting for a device."""

import math
import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from writers.delivery.worker import Watcher
from writers.events.buffer import Buffer
from writers.events.chunk import Chunk
from writers.events.snapshots import on_device, widened
from writers.events.storage import EventStorage
from writers.process import get_rank
from writers.run.run import Run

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
    values = {
        name: loss.item() if on_host else widened(loss.detach()) for name, loss in losses.items()
    }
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


class LossWatch:
    """Raises for a loss of a device or of another rank, once a write's copy of it has arrived."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._watcher = _Watcher("the check of the losses") if get_rank() == 0 else None
        run.storage.define("data_time", across_ranks="max")
        if self._watcher:
            run.watch(self._watcher)

    def check(self) -> None:
        """Raise for a bad loss that has arrived."""
        if self._watcher and self._watcher.error:
            raise self._watcher.error

    def check_all(self, timeout: float = 30) -> None:
        """Wait for every loss so far, and raise for a bad one."""
        if self._run.buffer.arrives_later:
            self._run.cut("checkpoint")
            if self._watcher:
                self._watcher.flush(time.monotonic() + timeout)
        self.check()

    def before_checkpoint(self) -> None:
        self._run.storage.flush()
        self.check()


class _Watcher(Watcher):
    gates_checkpoints = True
    error: FloatingPointError | None = None

    def wants(self, buffer: Buffer) -> bool:
        return buffer.arrives_later and self.error is None

    def process(self, chunk: Chunk) -> None:
        scalars = chunk.scalars()
        for row in np.flatnonzero(~np.isfinite(scalars.values)):
            name, reduce, *_ = scalars.series[scalars.ids[row]]
            is_evaluation = reduce == "all" and name != _TOTAL
            if name.endswith(_TOTAL) and not is_evaluation and self.error is None:
                same = scalars.take(scalars.steps == scalars.steps[row])
                names = [same.series[key].name for key in same.ids.tolist()]
                pairs = zip(names, same.values.tolist(), strict=True)
                losses = {each: value for each, value in pairs if "loss" in each}
                self.error = _error(int(scalars.steps[row]), losses)
