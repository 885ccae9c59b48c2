"""Our `PeriodicWriter` as a detectron2 hook, and what it changes in the trainer's other hooks."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import Any

from detectron2.engine import HookBase
from detectron2.engine import hooks as their_hooks

from writers import engine
from writers.detectron2.trainer.doubles import without_doubles
from writers.detectron2.trainer.forms import adapt, settings_of
from writers.detectron2.trainer.storages import SharedStorage, ours_for
from writers.detectron2.trainer.surroundings import folder_for, warnings_in_their_log
from writers.engine import checkpoints
from writers.engine.evaluations import put_class_table
from writers.engine.hooks.evaluation import keep_every_value
from writers.events.storage import EventStorage, buffer_of
from writers.notices import logger
from writers.run.run import Run


class PeriodicWriter(engine.PeriodicWriter, HookBase):
    """A hook that runs this library's writers on any detectron2 trainer, without the mixin::

        trainer.register_hooks([PeriodicWriter(build_writers(cfg))])

    It takes the arguments of `writers.engine.PeriodicWriter`. Each of the trainer's evaluations is
    shown at its own step. If one of detectron2's writers goes to the same file, folder or console
    as one of these, it is closed and removed, so that nothing is written twice.

    With writers from `build_writers`, it owns the run's folder, as the mixin does. The trainer
    keeps detectron2's storage, so monitors need `attach`.
    """

    def __init__(self, writers: Iterable[Any], period: int | None = None) -> None:
        super().__init__(map(adapt, writers), period)
        self._until_the_end, self._retires_the_defaults = ExitStack(), False

    def before_train(self) -> None:
        """Attach the writers to the trainer's storage, and remove detectron2's duplicates.

        From here on, checkpoints are saved atomically, and the events are flushed before each.
        """
        if not isinstance(self.trainer.storage, SharedStorage):  # else `attach` has done it
            self._take_the_folder()
            prepare_hooks(self.trainer, self._before_checkpoint)
        super().before_train()
        for hook in self.trainer._hooks:
            if isinstance(hook, their_hooks.PeriodicWriter):
                hook._writers = without_doubles(
                    hook._writers, self._writers, self._retires_the_defaults
                )

    def after_train(self) -> None:
        """Write what is left, close the writers, and let go of the folder."""
        with self._until_the_end:
            super().after_train()

    def _take_the_folder(self) -> None:
        self._until_the_end.enter_context(warnings_in_their_log())
        if (settings := settings_of(self._writers)) is None:
            return
        if on := settings.monitors_that_are_on():
            logger.warning(f"{on}: no effect under this hook. Call attach(trainer, cfg) instead.")
        if (run := Run.of(self._storage())).folder is None:
            self._until_the_end.enter_context(run.start(folder_for(settings)))

    def _storage(self) -> EventStorage:
        storage = ours_for(self.trainer.storage, self.trainer.start_iter)
        buffer_of(storage).clock.has_loop = True
        return storage

    def _before_checkpoint(self) -> None:
        ours_for(self.trainer.storage).flush()


def prepare_hooks(trainer: Any, before_checkpoint: Callable[[], None]) -> None:
    """Call it in `before_train`. A second call for the same storage changes nothing."""
    checkpoints.make_safe(trainer, before_checkpoint)
    storage = ours_for(trainer.storage, trainer.start_iter)
    for hook in trainer._hooks:
        if isinstance(hook, their_hooks.EvalHook):
            evaluate = hook._func.evaluate if isinstance(hook._func, _Marking) else hook._func
            hook._func = _Marking(evaluate, storage)


class _Marking:
    """An evaluation whose results are all kept, and shown by class too."""

    def __init__(self, evaluate: Callable[[], Any], storage: EventStorage) -> None:
        self.evaluate, self._storage = evaluate, storage

    def __call__(self) -> Any:
        results = self.evaluate()
        keep_every_value(self._storage, results)
        Run.of(self._storage).fetch()  # a mirror so learns of the iteration
        put_class_table(self._storage, results)
        return results
