"""A tracker for Accelerate: ``Accelerator(log_with=WritersTracker("output/run"))``."""

from collections.abc import Mapping
from typing import Any

from accelerate.tracking import GeneralTracker, on_main_process

from writers.adapters.values import put_anything
from writers.config.forms import as_mapping
from writers.events.media.table import as_table
from writers.files import PathLike
from writers.run.open_run import check_options, start_without_console
from writers.run.run import Run
from writers.run.storage import RunStorage, go_to, move_on


class WritersTracker(GeneralTracker):
    """Sends what ``accelerator.log`` is given to this library's back ends::

        accelerator = Accelerator(log_with=WritersTracker("output/run"))
        accelerator.init_trackers("digits", config=vars(args))
        accelerator.log({"loss": loss}, step=step)
        accelerator.end_training()

    On a folder that has a run it goes on with that, as ``resume=True`` does.
    Pass ``resume=False`` to move that run aside instead.

    Args:
        log_dir: the run's folder.
        run_options: the other arguments of `open_run`.
    """

    name = "writers"
    requires_logging_directory = False

    def __init__(self, log_dir: PathLike, **run_options: Any) -> None:
        check_options(run_options)
        self._folder, self._options = log_dir, {"resume": True} | run_options
        self._storage: RunStorage | None = None
        super().__init__()

    @property
    def tracker(self) -> RunStorage:
        """The run, as `open_run` returns it, for ``accelerator.get_tracker("writers", True)``."""
        if self._storage is None:
            defaults: dict[str, Any] = {"WRITERS.WANDB.RULES": []}
            self._storage = start_without_console(self._folder, defaults, None, self._options)
            Run.of(self._storage).flush_before_saves()
        return self._storage

    @on_main_process
    def start(self) -> None:
        """Open the run."""
        _ = self.tracker

    @on_main_process
    def store_init_configuration(self, values: Any) -> None:
        """Put the config of ``init_trackers`` as hyperparameters."""
        self.tracker.put_hparams(as_mapping(values))

    @on_main_process
    def log(self, values: Mapping[str, Any], step: int | None = None, **_: Any) -> None:
        """Log as `open_run`'s ``log`` does. Lists, and W&B's images and tables, are taken too."""
        put_anything(self.tracker, values, go_to(self.tracker, step, next(iter(values), None)))
        if step is None:
            move_on(self.tracker)

    @on_main_process
    def log_images(self, values: Mapping[str, Any], step: int | None = None, **_: Any) -> None:
        """Log a batch or a list of images under each name."""
        for name, images in values.items():
            self.tracker.put_images(name, images, cur_iter=go_to(self.tracker, step))

    @on_main_process
    def log_table(
        self,
        table_name: str,
        columns: list[str] | None = None,
        data: list[list[Any]] | None = None,
        dataframe: Any = None,
        step: int | None = None,
        **_: Any,
    ) -> None:
        """Log a DataFrame, or rows of `data` under `columns`."""
        table = as_table(columns, data) if dataframe is None else dataframe
        self.tracker.put_table(table_name, table, go_to(self.tracker, step))

    @on_main_process
    def finish(self) -> None:
        """Write what is left, and close the run."""
        storage, self._storage = self._storage, None
        if storage is not None:
            storage.close()
            self._options |= {"resume": True, "start_iter": 0}
