"""`attach`, and what it shares with the mixin: all that a detectron2 trainer gains."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, TypeVar

from detectron2.engine import SimpleTrainer, TrainerBase
from detectron2.engine import hooks as their_hooks

from writers.config.build import check_all
from writers.config.settings import Settings
from writers.detectron2.shell import check_writers, configure
from writers.detectron2.trainer.errors.switch import analysing_errors
from writers.detectron2.trainer.forms import adapt, build_writers, read_settings, settings_of
from writers.detectron2.trainer.held_out import HeldOut
from writers.detectron2.trainer.hooks import PeriodicWriter, prepare_hooks
from writers.detectron2.trainer.predictions import Predictions
from writers.detectron2.trainer.storages import SharedStorage
from writers.detectron2.trainer.surroundings import folder_for, warnings_in_their_log
from writers.engine.checkpoints import saving_despite_errors
from writers.engine.losses import LossWatch, put_losses
from writers.engine.monitors import monitors_from
from writers.engine.trainer import start_run
from writers.events.current import get_event_storage
from writers.notices import logger
from writers.process import get_rank

T = TypeVar("T")

_ATTACHMENT = "_writers_attachment"


def attach(trainer: T, cfg: Any) -> T:
    """Give any detectron2 trainer this library's storage, writers and monitors::

        trainer = SimpleTrainer(model, loader, optimizer)
        trainer.register_hooks([...])
        attach(trainer, cfg)
        trainer.train(start_iter, cfg.train.max_iter)

    It gains all that `WritersMixin` gives: the run's folder, safe checkpoints, and losses that stay
    on their device. detectron2's default writers are retired. Call it on every rank, at any time
    before ``train``. It returns the trainer.

    Args:
        cfg: a yacs config, or a LazyConfig with its settings in ``cfg.writers`` and ``cfg.wandb``.
    """
    if not isinstance(trainer, TrainerBase):
        raise TypeError(f"attach needs one of detectron2's trainers, not {trainer!r:.60}")
    if attachment_of(trainer):
        raise ValueError("this trainer is attached already, by attach or by WritersMixin")
    attachment = Attachment(trainer, cfg, partial(build_writers, cfg), adds_a_hook=True)
    for method in ("before_train", "after_step", "after_train"):
        setattr(trainer, method, partial(getattr(attachment, method), getattr(trainer, method)))
    return trainer


def attachment_of(trainer: Any) -> Any:
    return vars(trainer).get(_ATTACHMENT)


class Attachment:
    """Each of its three steps wraps the trainer's method of that name, which it takes as `then`."""

    def __init__(
        self,
        trainer: Any,
        cfg: Any,
        make_writers: Callable[[], list[Any]],
        adds_a_hook: bool = False,
    ) -> None:
        self._trainer, self._make_writers, self._adds_a_hook = trainer, make_writers, adds_a_hook
        self.cfg = cfg
        settings = read_settings(cfg)  # so that a mistake raises now
        check_all(settings)
        if settings.monitors.VAL_LOSS_PERIOD or settings.monitors.PREDICTION_PERIOD:
            HeldOut(trainer, cfg, settings)
        self._until_the_end, self._has_started = ExitStack(), False
        vars(trainer)[_ATTACHMENT] = self

    def before_train(self, then: Callable[[], None]) -> None:
        trainer, settings = self._trainer, read_settings(self.cfg)
        self._until_the_end = stack = ExitStack()
        stack.enter_context(warnings_in_their_log())
        storage = SharedStorage(trainer.start_iter)
        run = start_run(storage, folder_for(settings))
        trainer.storage = stack.enter_context(storage)
        stack.enter_context(run)  # it closes the writers after every hook has ended
        stack.enter_context(_losses_left_on_the_device(getattr(trainer, "_trainer", trainer)))
        stack.enter_context(analysing_errors(settings))
        configure(run, settings.metrics, settings.max_backlog_mb)
        self._add_monitors(settings)
        self._add_writers(settings)
        theirs = [hook for hook in trainer._hooks if isinstance(hook, their_hooks.PeriodicWriter)]
        run.buffer.has_view_readers |= any(hook._writers for hook in theirs)
        self._loss_watch = LossWatch(run)
        prepare_hooks(trainer, self._loss_watch.before_checkpoint)
        self._has_started = True
        then()

    def after_step(self, then: Callable[[], None]) -> None:
        with saving_despite_errors(self._trainer):
            then()
        if self._trainer.iter == self._trainer.max_iter - 1:
            self._loss_watch.check_all()
        self._loss_watch.check()

    def after_train(self, then: Callable[[], None]) -> None:
        trainer = self._trainer
        # Their loop counts one too far when a resume finds nothing left to do.
        trainer.iter = min(trainer.iter, max(trainer.max_iter, trainer.start_iter))
        with self._until_the_end:
            if self._has_started:
                self._has_started = False
                then()

    def _add_monitors(self, settings: Settings) -> None:
        """After the timer and the scheduler, before any evaluation, and none twice."""
        trainer, on = self._trainer, settings.monitors
        held_out = partial(HeldOut, trainer, self.cfg, settings)
        monitors: list[Any] = monitors_from(settings, lambda: held_out().labelled_loader())
        if on.PREDICTION_PERIOD:
            monitors.append(Predictions(on, held_out()))
        others, first = trainer._hooks, (their_hooks.IterationTimer, their_hooks.LRScheduler)
        trainer._hooks = []
        trainer.register_hooks([m for m in monitors if type(m) not in map(type, others)])
        place = next((i for i, h in enumerate(others) if not isinstance(h, first)), len(others))
        trainer._hooks = [*others[:place], *trainer._hooks, *others[place:]]

    def _add_writers(self, settings: Settings) -> None:
        """Unless the user's own hook has the config's writers."""
        trainer = self._trainer
        place = next((hook for hook in trainer._hooks if isinstance(hook, TrainersWriters)), None)
        if place is None:
            kinds = PeriodicWriter, their_hooks.PeriodicWriter
            if any(settings_of(h._writers) for h in trainer._hooks if isinstance(h, kinds)):
                return
            if not self._adds_a_hook:
                if settings.backends and get_rank() == 0:
                    logger.warning(
                        f"{type(trainer).__name__}.build_hooks has no hook for the writers of "
                        "build_writers, so WRITERS.BACKENDS has no effect."
                    )
                return
            trainer.register_hooks([place := TrainersWriters(settings.period)])
        place.take(self._make_writers())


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


class TrainersWriters(PeriodicWriter):
    """The run closes these, after every hook has ended, so they get what any of the hooks puts."""

    def __init__(self, usual_period: int) -> None:
        super().__init__([])
        self._usual_period, self._retires_the_defaults = usual_period, True

    def take(self, writers: list[Any]) -> None:
        self._writers = check_writers(map(adapt, writers))
        self._schedule()

    def after_train(self) -> None:
        self._run = None
