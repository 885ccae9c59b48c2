"""Our `PeriodicWriter` as a detectron2 hook, and what it changes in the trainer's other hooks."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from detectron2.engine import HookBase
from detectron2.engine import hooks as their_hooks
from detectron2.utils import events as theirs

from writers import engine
from writers.compat.background import backend_of
from writers.compat.printer import CommonMetricPrinter
from writers.compat.writers import JSONWriter, TensorboardWriter
from writers.engine import checkpoints
from writers.engine.hooks.evaluation import keep_every_value
from writers.events.storage import EventStorage, buffer_of
from writers.integrations.detectron2.forms import adapt
from writers.integrations.detectron2.storages import SharedStorage, ours_for
from writers.notices import logger


class PeriodicWriter(engine.PeriodicWriter, HookBase):
    """A hook that runs this library's writers on any detectron2 trainer, without the mixin::

        trainer.register_hooks([PeriodicWriter(build_writers(cfg))])

    It takes the arguments of `writers.engine.PeriodicWriter`. Each of the trainer's evaluations is
    shown at its own step. If one of detectron2's writers goes to the same file, folder or console
    as one of these, it is closed and removed, so that nothing is written twice.
    """

    def __init__(self, writers: Iterable[Any], period: int | None = None) -> None:
        super().__init__(map(adapt, writers), period)

    def before_train(self) -> None:
        """Attach the writers to the trainer's storage, and remove detectron2's duplicates.

        From here on, checkpoints are saved atomically, and the events are flushed before each.
        """
        super().before_train()
        if not isinstance(self.trainer.storage, SharedStorage):  # else the mixin has done it
            prepare_hooks(self.trainer, self._before_checkpoint)
        for hook in self.trainer._hooks:
            if isinstance(hook, their_hooks.PeriodicWriter):
                hook._writers = [each for each in hook._writers if not self._replaces(each)]

    def _storage(self) -> EventStorage:
        storage = ours_for(self.trainer.storage, self.trainer.start_iter)
        buffer_of(storage).has_loop = True
        return storage

    def _before_checkpoint(self) -> None:
        ours_for(self.trainer.storage).flush()

    def _replaces(self, writer: Any) -> bool:
        if not any(_same_place(ours, writer) for ours in self._writers):
            return False
        logger.info(f"detectron2's {type(writer).__name__} is retired: it would double ours.")
        writer.close()
        return True


def as_their_hook(hook: Any) -> Any:
    """Their trainer asserts its own base class."""
    hook.__class__ = type(type(hook).__name__, (type(hook), HookBase), {})
    return hook


def _same_place(ours: Any, writer: Any) -> bool:
    if isinstance(ours, JSONWriter) and type(writer) is theirs.JSONWriter:
        return _writes_to(ours, str(writer._file_handle.name))
    if isinstance(ours, TensorboardWriter) and type(writer) is theirs.TensorboardXWriter:
        return _writes_to(ours, os.fspath(writer._writer.log_dir))
    return isinstance(ours, CommonMetricPrinter) and type(writer) is theirs.CommonMetricPrinter


def _writes_to(ours: Any, place: str) -> bool:
    location = backend_of(ours).location
    return isinstance(location, Path) and location.resolve() == Path(place).resolve()


def prepare_hooks(trainer: Any, before_checkpoint: Callable[[], None]) -> None:
    """Call it in `before_train`. A second call for the same storage changes nothing."""
    checkpoints.make_safe(trainer, before_checkpoint)
    storage = ours_for(trainer.storage, trainer.start_iter)
    for hook in trainer._hooks:
        if isinstance(hook, their_hooks.EvalHook):
            evaluate = hook._func.evaluate if isinstance(hook._func, _Marking) else hook._func
            hook._func = _Marking(evaluate, storage)


class _Marking:
    """An evaluation whose results are all kept."""

    def __init__(self, evaluate: Callable[[], Any], storage: EventStorage) -> None:
        self.evaluate, self._storage = evaluate, storage

    def __call__(self) -> Any:
        results = self.evaluate()
        keep_every_value(self._storage, results)
        return results
