"""Keeping the record level with the checkpoints of a script that was written for another logger.

Such a script never calls `flush`. If it were killed just after a checkpoint, the last seconds of
its log would be lost, and no resume would put them again. So `torch.save` flushes first.
"""

import functools
import io
import sys
from collections.abc import Callable
from typing import Any
from weakref import WeakSet

from writers.run.run import Run

_TIMEOUT_S = 30

_runs: "WeakSet[Run]" = WeakSet()


def flush_before_saves(run: Run) -> None:
    """For as long as the run is open, and has a record."""
    _runs.add(run)
    if torch := sys.modules.get("torch"):
        _wrap_save(torch)


@functools.cache
def _wrap_save(torch: Any) -> None:
    save: Callable[..., None] = torch.save

    @functools.wraps(save)
    def flush_and_save(obj: object, f: Any, *arguments: Any, **options: Any) -> None:
        if not isinstance(f, io.BytesIO):  # as when a tensor is pickled
            for run in list(_runs):
                if run.record and run.record.is_healthy() and not run.is_closed:
                    run.flush(_TIMEOUT_S)
        save(obj, f, *arguments, **options)

    torch.save = torch.serialization.save = flush_and_save  # both, so that it can be pickled
