"""`WritersMixin`."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

from detectron2.engine import SimpleTrainer
from detectron2.engine import hooks as their_hooks

from writers.compat.shell import check_writers
from writers.config.build import check_all, folder_of
from writers.config.settings import Settings
from writers.engine import build_monitors
from writers.engine.checkpoints import saving_despite_errors
from writers.engine.losses import LossWatch, put_losses
from writers.engine.trainer import start_run
from writers.events.current import get_event_storage
from writers.integrations.detectron2.forms import adapt, build_writers
from writers.integrations.detectron2.hooks import PeriodicWriter, as_their_hook, prepare_hooks
from writers.integrations.detectron2.storages import SharedStorage

if TYPE_CHECKING:
    from detectron2.engine import DefaultTrainer as _Trainer
else:
    _Trainer = object


class WritersMixin(_Trainer):
    """Makes detectron2's `DefaultTrainer` use this library's storage and writers::

        class Trainer(WritersMixin, DefaultTrainer):  # the mixin comes first
            pass

        add_writers_config(cfg)
        Trainer(cfg).train()

    detectron2's models, hooks and hand-written writers put into that storage and read from it as
    before. The writers come from ``cfg.WRITERS``. A start at iteration 0 moves an earlier run in
    ``OUTPUT_DIR`` aside.
    """

    _until_the_end = ExitStack()
    _has_started = False

    def build_writers(self) -> list[Any]:
        """The writers that ``cfg.WRITERS`` names. Override this to add your own::

            def build_writers(self):
                return [*super().build_writers(), MyWriter()]

        It is called when training starts, once it is known whether this is a resume.
        """
        return build_writers(self.cfg)

    def build_hooks(self) -> list[Any]:
        """detectron2's hooks, with our hook for the writers and any ``WRITERS.MONITORS``.

        The config is checked here, so a mistake in it raises as the trainer is made.
        """
        settings = Settings(self.cfg)
        check_all(settings)
        # DefaultTrainer would build the writers now, before it is known whether this is a resume.
        self.build_writers = list  # type: ignore[method-assign]
        try:
            hooks = super().build_hooks()
        finally:
            del self.build_writers
        # After the timer and the scheduler, and before any evaluation.
        hooks[2:2] = map(as_their_hook, build_monitors(self.cfg, self._build_val_loader))
        return [
            _TrainersWriters(settings.period)
            if type(hook) is their_hooks.PeriodicWriter and not hook._writers
            else hook
            for hook in hooks
        ]

    def _build_val_loader(self) -> Any:
        """The trainer's own loader on ``DATASETS.TEST``, so that the batches have their labels."""
        cfg = self.cfg.clone()
        cfg.defrost()
        cfg.DATASETS.TRAIN = cfg.DATASETS.TEST
        cfg.DATASETS.PROPOSAL_FILES_TRAIN = cfg.DATASETS.PROPOSAL_FILES_TEST
        cfg.DATALOADER.NUM_WORKERS = 0
        return self.build_train_loader(cfg)

    def before_train(self) -> None:
        """Enter this library's storage and build the writers, then call the hooks."""
        self._until_the_end = stack = ExitStack()
        storage = SharedStorage(self.start_iter)
        run = start_run(storage, folder_of(Settings(self.cfg)) if self.cfg.OUTPUT_DIR else None)
        self.storage = stack.enter_context(storage)
        stack.enter_context(run)  # it closes the writers after every hook has ended
        stack.enter_context(_losses_left_on_the_device(getattr(self, "_trainer", self)))
        for hook in self._hooks:
            if isinstance(hook, _TrainersWriters):
                hook.take(self.build_writers())
        self._loss_watch = LossWatch(run)
        prepare_hooks(self, self._loss_watch.before_checkpoint)
        self._has_started = True
        super().before_train()

    def after_step(self) -> None:
        """Call the hooks, then raise `FloatingPointError` if a non-finite loss has been seen.

        A loss on a GPU is seen only after the next write. The last step waits for every loss.
        """
        with saving_despite_errors(self):
            super().after_step()
        if self.iter == self.max_iter - 1:
            self._loss_watch.check_all()
        self._loss_watch.check()

    def after_train(self) -> None:
        """Call the hooks, then close the writers, which so get whatever the hooks put."""
        # Their loop counts one too far when a resume finds nothing left to do.
        self.iter: int = min(self.iter, max(self.max_iter, self.start_iter))
        with self._until_the_end:
            if self._has_started:
                self._has_started = False
                super().after_train()


@contextmanager
def _losses_left_on_the_device(stepper: Any) -> Iterator[None]:
    """Replace the `.item()` and the gather of each step, unless a subclass has its own."""

    def write_metrics(
        loss_dict: Any, data_time: float, prefix: str = "", iter: int | None = None
    ) -> None:
        step = stepper.iter if iter is None else iter
        if (step + 1) % getattr(stepper, "gather_metric_period", 1) == 0:
            put_losses(get_event_storage(), loss_dict, data_time, prefix, iter)

    if getattr(type(stepper), "_write_metrics", None) is not SimpleTrainer._write_metrics:
        yield
        return
    stepper._write_metrics = write_metrics
    try:
        yield
    finally:
        del stepper._write_metrics


class _TrainersWriters(PeriodicWriter):
    """The run closes these, after every hook has ended, so they get what any of the hooks puts."""

    def __init__(self, usual_period: int) -> None:
        super().__init__([])
        self._usual_period = usual_period

    def take(self, writers: list[Any]) -> None:
        self._writers = check_writers(map(adapt, writers))
        self._schedule()

    def after_train(self) -> None:
        self._run = None
