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
from writers.integrations import reduced
from writers.run.run import Run

__all__ = ["WritersLogger"]


class WritersLogger(Logger):
    """Sends what a Lightning module logs to this library's back ends::

        trainer = lightning.Trainer(logger=WritersLogger("output/run", backends=["tensorboard"]))
        trainer.fit(model, loader)

    A `fit` from a checkpoint resumes the run in `log_dir`, and a `fit` from the start moves that
    run aside. A later `test` or `validate` adds to the run.

    Args:
        log_dir: the run's folder. No ``version_N`` sub-folder is made in it.
        run_options: `backends`, `period` and `cfg`, as for `open_run`.
    """

    def __init__(self, log_dir: PathLike, **run_options: Any) -> None:
        super().__init__()
        self._follower = _Follower(os.fspath(log_dir), run_options)

    @property
    def name(self) -> str:
        """Empty, so that Lightning adds no sub-folder to `save_dir`."""
        return ""

    @property
    def version(self) -> str:
        """Empty, so that Lightning adds no ``version_N`` sub-folder to `save_dir`."""
        return ""

    @property
    def save_dir(self) -> str:
        """The run's folder, under which Lightning keeps its checkpoints."""
        return self._follower.folder

    log_dir = save_dir

    @property
    def storage(self) -> EventStorage:
        """The run's `EventStorage`, for images and the other kinds that ``self.log`` can't take::

            self.logger.storage.put_image("sample", image)  # in a LightningModule

        On ranks other than 0, what is put here is discarded. This property isn't called
        `experiment`, because Lightning reads that before it is known whether a `fit` is a resume.
        """
        is_first = getattr(rank_zero_only, "rank", 0) == 0
        return self._follower.open().storage if is_first else EventStorage()

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        """Put each value unsmoothed at `step`, which by default is the current iteration."""
        follower = self._follower
        run = follower.open()
        step = run.storage.iter if step is None else int(step)
        if not follower.is_fitting:  # there, the step may be the user's own, such as a count
            reduced.reach(run, step)
        reduced.put_metrics(run, metrics, step, follower.last_points)

    @rank_zero_only
    def log_hyperparams(self, params: Mapping[str, Any] | Namespace, *_: Any, **__: Any) -> None:
        """Put hyperparameters, or hold them until the run opens.

        A resume drops the held ones, because its run has them already.
        """
        self._follower.hparams |= vars(params) if isinstance(params, Namespace) else dict(params)
        if self._follower.run:
            self._follower.open()

    def log_graph(self, model: Any, input_array: Any = None) -> None:
        """Log no graph, but add a callback that follows the model's trainer.

        This is the only call in which Lightning lets a logger reach the trainer. The callback tells
        the logger about resumes and checkpoints.
        """
        trainer = getattr(model, "_trainer", None)
        if trainer and self._follower not in trainer.callbacks:
            trainer.callbacks.insert(0, self._follower)

    def finalize(self, status: str) -> None:
        """Close the run. A later call of the trainer opens it again."""
        self._follower.close()


class _Follower(Callback):
    """Holds the logger's run, and tells it where the trainer is."""

    def __init__(self, folder: str, options: dict[str, Any]) -> None:
        self.folder, self._options = folder, options
        self.run: Run | None = None
        self.hparams: dict[str, Any] = {}
        self.last_points: dict[str, Any] = {}
        self.is_fitting = False

    def open(self, start_iter: int | None = None) -> Run:
        self.run = self.run or reduced.start_run(self.folder, start_iter, self._options)
        if self.hparams and not start_iter:
            self.run.storage.put_hparams(self.hparams)
        self.hparams = {}
        return self.run

    def close(self) -> None:
        if self.run:
            self.run.close()
            self.run, self.last_points, self.is_fitting = None, {}, False

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        if trainer.is_global_zero:
            self.close()  # whatever a sanity check opened
            self.open(_step(trainer))
            self.is_fitting = True

    def on_train_batch_start(self, trainer: Any, *_: Any) -> None:
        if self.run:
            reduced.reach(self.run, _step(trainer))

    def on_save_checkpoint(self, *_: Any) -> None:
        if self.run:
            reduced.before_checkpoint(self.run)


def _step(trainer: Any) -> int:
    """The step that Lightning logs at. `global_step` counts each optimiser apart."""
    return trainer.fit_loop.epoch_loop._batches_that_stepped  # noqa: SLF001
