"""A logger for Lightning: ``Trainer(logger=WritersLogger("output/run"))``."""

import os
from argparse import Namespace
from collections.abc import Mapping
from typing import Any

from lightning.pytorch import Callback
from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities import rank_zero_only

from writers.events.storage import EventStorage
from writers.files import PathLike
from writers.integrations.trainer_run import TrainerRun

__all__ = ["WritersLogger"]


class WritersLogger(Logger):
    """A `fit` from a checkpoint resumes the run in `log_dir`; one from the start moves it aside.

    Args:
        run_options: `backends`, `period` and `cfg`, as for `open_run`.
    """

    def __init__(self, log_dir: PathLike, **run_options: Any) -> None:
        super().__init__()
        self._folder, self._options = os.fspath(log_dir), run_options
        self._run: TrainerRun | None = None
        self._hparams: dict[str, Any] = {}

    @property
    def name(self) -> str:
        return ""

    @property
    def version(self) -> str:
        return ""

    @property
    def save_dir(self) -> str:
        return self._folder

    log_dir = save_dir

    @property
    def storage(self) -> EventStorage:
        """For images and other kinds. On other ranks it goes nowhere.

        It isn't called `experiment`, which Lightning reads before it is known if this is a resume.
        """
        return self._open().storage if getattr(rank_zero_only, "rank", 0) == 0 else EventStorage()

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        run = self._open()
        run.log(metrics, run.storage.iter if step is None else step)

    @rank_zero_only
    def log_hyperparams(self, params: Mapping[str, Any] | Namespace, *_: Any, **__: Any) -> None:
        self._hparams |= vars(params) if isinstance(params, Namespace) else dict(params)
        if self._run:
            self._open()

    def log_graph(self, model: Any, input_array: Any = None) -> None:
        """The one call that shows a logger its trainer, which knows whether this is a resume."""
        trainer = getattr(model, "_trainer", None)
        if trainer and not any(getattr(each, "logger", None) is self for each in trainer.callbacks):
            trainer.callbacks.insert(0, _Follower(self))

    def finalize(self, status: str) -> None:
        if self._run:
            self._run.close()
            self._run = None

    def _open(self, start_iter: int | None = None) -> TrainerRun:
        self._run = self._run or TrainerRun(self._folder, start_iter, self._options)
        if self._hparams and not start_iter:
            self._run.storage.put_hparams(self._hparams)
        self._hparams = {}
        return self._run


class _Follower(Callback):
    def __init__(self, logger: WritersLogger) -> None:
        self.logger = logger

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        if trainer.is_global_zero:
            self.logger.finalize("success")  # whatever a sanity check opened
            self.logger._open(_step(trainer))

    def on_train_batch_start(self, trainer: Any, *_: Any) -> None:
        if run := self.logger._run:
            run.storage.iter = _step(trainer)

    def on_save_checkpoint(self, *_: Any) -> None:
        if run := self.logger._run:
            run.before_checkpoint()


def _step(trainer: Any) -> int:
    """The step that Lightning logs at. `global_step` counts each optimiser apart."""
    return trainer.fit_loop.epoch_loop._batches_that_stepped
