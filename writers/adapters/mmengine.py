"""A visualisation back end for mmengine."""

from collections.abc import Mapping
from typing import Any

from mmengine.registry import VISBACKENDS
from mmengine.visualization import BaseVisBackend

from writers.adapters.values import put_anything
from writers.files import PathLike
from writers.run.open_run import check_options, start_without_console
from writers.run.run import Run
from writers.run.storage import RunStorage, go_to
from writers.urls import local_path

_TIMINGS = ("time", "data_time")


@VISBACKENDS.register_module()
class WritersVisBackend(BaseVisBackend):
    """Sends what mmengine's visualizer is given to this library's back ends::

        custom_imports = dict(imports=["writers.integrations.mmengine"])
        visualizer = dict(type="Visualizer", vis_backends=[dict(type="WritersVisBackend")])

    mmengine makes a folder for each start. This keeps one run for the work folder, and goes on
    with that as ``resume=True`` does.

    Args:
        save_dir: the folder that the runner gives each of its back ends.
        log_dir: the run's folder. By default it is ``writers`` in the config's ``work_dir``, or
            else `save_dir`.
        run_options: the other arguments of `open_run`.
    """

    def __init__(
        self, save_dir: str | None = None, log_dir: PathLike | None = None, **run_options: Any
    ) -> None:
        check_options(run_options)
        super().__init__(save_dir)
        self._folder, self._options = log_dir, {"resume": True} | run_options
        self._storage: RunStorage | None = None

    @property
    def experiment(self) -> RunStorage:
        """The run, as `open_run` returns it."""
        if self._storage is None:
            if not (folder := self._folder or self._save_dir):
                raise ValueError("WritersVisBackend needs a log_dir, or a visualizer's save_dir")
            defaults: dict[str, Any] = {"WRITERS.WANDB.RULES": []}
            self._storage = start_without_console(folder, defaults, None, self._options)
            Run.of(self._storage).flush_before_saves()
        return self._storage

    def _init_env(self) -> None:
        """The run opens at the first event, when the config is known."""

    def add_config(self, config: Any, **_: Any) -> None:
        """Take the runner's config for the run's."""
        values = config.to_dict()
        if self._storage:
            return self._storage.put_hparams(values)
        self._options = {"cfg": values} | self._options
        if work_dir := values.get("work_dir"):
            self._folder = self._folder or local_path(work_dir) / "writers"

    def add_image(self, name: str, image: Any, step: int = 0, **_: Any) -> None:
        """Log an HWC image in RGB."""
        planes = image.transpose(2, 0, 1) if image.ndim == 3 else image
        self.experiment.put_image(name, planes, cur_iter=go_to(self.experiment, step))

    def add_scalar(self, name: str, value: Any, step: int = 0, **_: Any) -> None:
        """Log one value."""
        put_anything(self.experiment, {name: value}, go_to(self.experiment, step))

    def add_scalars(
        self, scalar_dict: Mapping[str, Any], step: int = 0, file_path: Any = None, **_: Any
    ) -> None:
        """Log a dict. An evaluation's timings go under ``val/``, as its step may be the epoch."""
        is_training = any(name in ("loss", "iter") or name.endswith("lr") for name in scalar_dict)
        renamed = () if is_training else _TIMINGS
        values = {"val/" * (name in renamed) + name: each for name, each in scalar_dict.items()}
        put_anything(self.experiment, values, go_to(self.experiment, step))

    def close(self) -> None:
        """Write what is left, and close the run."""
        storage, self._storage = self._storage, None
        if storage is not None:
            storage.close()
            self._options |= {"resume": True, "start_iter": 0}
