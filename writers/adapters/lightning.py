"""A logger for Lightning: ``Trainer(logger=WritersLogger("output/run"))``."""

import os
from collections.abc import Mapping
from typing import Any

from lightning.pytorch import Callback
from lightning.pytorch.loggers import Logger
from lightning.pytorch.loggers.logger import DummyLogger
from lightning.pytorch.utilities import rank_zero_only

from writers import internals
from writers.adapters.reduced import TrainersRun
from writers.adapters.summary_writer import guest_in
from writers.config.forms import as_mapping
from writers.events.media.pixels import read_picture
from writers.events.media.table import as_table
from writers.events.storage import EventStorage, check_step
from writers.files import PathLike
from writers.run.storage import move_on

# Under ``fast_dev_run`` this takes our place, and a module's ``self.logger.storage`` must work.
DummyLogger.storage = property(lambda _: EventStorage())  # type: ignore[attr-defined]


class WritersLogger(Logger):
    """Sends what a Lightning module logs to this library's back ends::

        trainer = lightning.Trainer(logger=WritersLogger("output/run", backends=["tensorboard"]))
        trainer.fit(model, loader)

    A `fit` from a checkpoint resumes the run in `log_dir`, and a `fit` from the start moves that
    run aside. What this logger gets before or after a `fit` is part of the same run. If the first
    metrics come from no trainer, as under Fabric, it goes on with the folder's run as
    ``resume=True`` does.

    Args:
        log_dir: the run's folder. No ``version_N`` sub-folder is made in it.
        run_options: `backends`, `period` and `cfg`, as for `open_run`.
    """

    def __init__(self, log_dir: PathLike, **run_options: Any) -> None:
        super().__init__()
        self._folder = os.fspath(log_dir)
        self._run = TrainersRun(self._folder, run_options)
        self._follower = _Follower(self._run)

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
        return self._folder

    log_dir = root_dir = save_dir

    @property
    def storage(self) -> EventStorage:
        """The run's `EventStorage`, for images and the other kinds that ``self.log`` can't take::

            self.logger.storage.put_image("sample", image)  # in a LightningModule

        On ranks other than 0, what is put here is discarded.
        """
        return self._run.open() if _is_first() else EventStorage()

    @property
    def experiment(self) -> Any:
        """A `SummaryWriter` on this run, as Lightning's TensorBoard logger has."""
        return guest_in(self._folder, self._run.open) if _is_first() else DummyLogger().experiment

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        """Put each value unsmoothed at `step`, which by default is the current iteration."""
        run, follower = self._run, self._follower
        if run.follows_steps or (follower.trainer_step is None and run.run is None):
            run.put_metrics(metrics, run.follow_steps(step))
            if step is None:
                move_on(run.open())
            return
        counts = step is None and follower.trainer_step is None
        step = run.open().iter if step is None else check_step(step)
        if not run.is_training:  # there, the step may be the user's own, such as a count
            if step == follower.trainer_step == 0 and follower.checkpoint:
                step, epoch = follower.checkpoint
                metrics = {key: epoch if key == "epoch" else each for key, each in metrics.items()}
            run.open()
            run.reach(step)
        run.put_metrics(metrics, step)
        if counts:
            run.reach(step + 1)

    @rank_zero_only
    def log_hyperparams(
        self, params: Any, metrics: Any = None, step: int | None = None, *_: Any, **__: Any
    ) -> None:
        """Put hyperparameters, or hold them until the run opens. `metrics` are logged too."""
        self._run.add_hparams(params := as_mapping(params))
        self._follower.hparams.update(params)
        if metrics is not None:
            metrics = metrics if isinstance(metrics, Mapping) else {"hp_metric": metrics}
            self._run.put_metrics(metrics, step or 0)

    @rank_zero_only
    def log_image(self, key: str, images: list[Any], step: int | None = None, **lists: Any) -> None:
        """Put a list of images, and ``caption=`` for each, as Lightning's W&B logger takes them."""
        if unknown := lists.keys() - {"caption"}:
            raise TypeError(f"log_image takes no {unknown.pop()}; logger.storage.put_image does")
        self.storage.put_images(
            key, [_picture(each) for each in images], lists.get("caption"), step
        )

    @rank_zero_only
    def log_table(
        self,
        key: str,
        columns: list[str] | None = None,
        data: list[list[Any]] | None = None,
        dataframe: Any = None,
        step: int | None = None,
    ) -> None:
        """Put a DataFrame, or rows of `data` under `columns`."""
        self.storage.put_table(
            key, as_table(columns, data) if dataframe is None else dataframe, step
        )

    log_text = log_table

    def log_graph(self, model: Any, input_array: Any = None) -> None:
        """Log no graph, but add a callback that follows the model's trainer.

        This is the only call in which Lightning lets a logger reach the trainer. The callback tells
        the logger about resumes and checkpoints. For a graph, use ``experiment.add_graph``.
        """
        if trainer := internals.trainer_of(model):
            self._follower.follow(trainer)

    def finalize(self, status: str) -> None:
        """Close the run. A later call of the trainer opens it again."""
        self._run.close()


def _is_first() -> bool:
    return getattr(rank_zero_only, "rank", 0) == 0


def _picture(image: Any) -> Any:
    return read_picture(image) if isinstance(image, str | os.PathLike) else image


class _Follower(Callback):
    """Tells the logger's run where the trainer is."""

    def __init__(self, run: TrainersRun) -> None:
        self._run = run
        self.hparams: set[str] = set()  # that have been logged
        self.trainer_step: int | None = None
        self.checkpoint: tuple[int, int] | None = None  # its step and epoch

    def follow(self, trainer: Any) -> None:
        others = [
            each for each in trainer.callbacks if getattr(each, "_run", None) is not self._run
        ]
        trainer.callbacks[:] = [self, *others]
        self.checkpoint = internals.loaded_step_and_epoch(trainer)
        self.trainer_step = internals.logged_step(trainer)

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        """Lightning logs the hyperparameters as they were at first, before any tuner."""
        self.on_sanity_check_start(trainer, pl_module)
        self._run.watch(pl_module)
        first, now = pl_module.hparams_initial, pl_module.hparams
        tuned = {k: v for k, v in now.items() if k in self.hparams and str(v) != str(first.get(k))}
        if tuned and trainer.is_global_zero:
            self._run.add_hparams(tuned)

    def on_sanity_check_start(self, trainer: Any, pl_module: Any) -> None:
        if trainer.is_global_zero:
            self._run.begin_training(internals.logged_step(trainer))

    def on_train_batch_start(self, trainer: Any, *_: Any) -> None:
        self._run.reach(internals.logged_step(trainer))

    def on_save_checkpoint(self, *_: Any) -> None:
        self._run.before_checkpoint()
