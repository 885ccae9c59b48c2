"""Keeping the record level with the checkpoints of a script that was written for another logger.

Such a script never calls `flush`. If it were killed just after a checkpoint, the last seconds of
its log would be lost, and no resume would put them again. So `torch.save` flushes first. Some
scripts log a step after they have saved it, so for a while the record then takes events at once.
"""

import functools
import io
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from weakref import WeakSet

from writers.run.run import Run

_TIMEOUT_S = 30
_HURRY_S, _HURRY_EVERY_S = 2, 0.02

_runs: "WeakSet[Run]" = WeakSet()


class _Hurry:
    until = 0.0


def flush_before_saves(run: Run) -> None:
    """For as long as the run is open, and has a record."""
    _runs.add(run)
    if torch := sys.modules.get("torch"):
        _wrap_save(torch)


def _recorded_runs() -> list[Run]:
    return [run for run in list(_runs) if run.record and run.record.is_healthy()]


@functools.cache
def _wrap_save(torch: Any) -> None:
    save: Callable[..., None] = torch.save

    @functools.wraps(save)
    def flush_and_save(obj: object, f: Any, *arguments: Any, **options: Any) -> None:
        runs = [] if isinstance(f, io.BytesIO) else _recorded_runs()  # a tensor is pickled so
        for run in runs:
            run.flush(_TIMEOUT_S)
        save(obj, f, *arguments, **options)
        if runs:
            _begin_to_hurry()

    torch.save = torch.serialization.save = flush_and_save  # both, so that it can be pickled


def _begin_to_hurry() -> None:
    is_hurrying, _Hurry.until = time.monotonic() < _Hurry.until, time.monotonic() + _HURRY_S
    if not is_hurrying:
        with suppress(RuntimeError):  # no thread can start at interpreter exit
            threading.Thread(target=_hurry, name="writers-saved", daemon=True).start()


def _hurry() -> None:
    while time.monotonic() < _Hurry.until:
        time.sleep(_HURRY_EVERY_S)
        for run in _recorded_runs():
            run.record_now()
