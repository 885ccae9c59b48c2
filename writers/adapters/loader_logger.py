"""`LoaderLogger`: Catalyst's style."""

import time
from collections.abc import Mapping
from typing import Any

from writers.adapters.base import FrontEnd
from writers.checks import one_of
from writers.files import PathLike

_EPOCH_RUN = "_epoch_"
_FLUSH_TIMEOUT_S = 60


class LoaderLogger(FrontEnd):
    """Logs in Catalyst's style: by loader, and by scope, such as a batch or an epoch::

        with LoaderLogger("output/run") as logger:
            logger.log_metrics({"loss": 0.9}, "batch", "train", global_sample_step=32)
            logger.log_metrics({"loss": 0.8}, "loader", "valid", global_epoch_step=1)

    In TensorBoard each loader is a sub-run, so the loaders share a chart. The other back ends get
    the full names, here ``train/loss/batch`` and ``valid/loss/epoch``.

    The counts come from the keywords `global_sample_step`, `global_epoch_step` and
    `global_batch_step`, or from the attributes of a Catalyst runner passed as `runner=`.
    Catalyst's other keywords are accepted and ignored.

    Args:
        log_dir: the folder of a run of its own. Without it, the current storage gets the events.
        use_logdir_postfix: keep TensorBoard's files in the sub-folder ``tensorboard``.
        run_options: with `log_dir`: `backends`, `period`, `start_iter` and `cfg`, as `open_run`
            takes them.
    """

    def __init__(
        self, log_dir: PathLike | None = None, use_logdir_postfix: bool = False, **run_options: Any
    ) -> None:
        if use_logdir_postfix and log_dir is None:
            raise ValueError("use_logdir_postfix needs a log_dir")
        subfolder = {"WRITERS.TENSORBOARD.SUBFOLDER": "tensorboard"} if use_logdir_postfix else {}
        self._batches = 0
        super().__init__(log_dir, run_options, **subfolder)

    def log_metrics(
        self, metrics: Mapping[str, Any], scope: str, loader_key: str | None = None, **steps: Any
    ) -> None:
        """Log a dict of numbers. `scope` decides their names and their x-axis.

        - ``batch``: ``{loader_key}/{key}/batch``, against `global_sample_step`.
        - ``loader``: ``{loader_key}/{key}/epoch``, against `global_epoch_step`.
        - ``epoch``, ``stage``, ``experiment``: ``_epoch_/{key}/epoch``, against the epoch too.
        """
        one_of("scope", scope, ("batch", "loader", "epoch", "stage", "experiment"))
        run, axis, x = self._place(scope, loader_key, steps)
        if scope == "batch":
            self._batches += 1
            self._reach(_count(steps, "batch_step", self._batches))
        elif run == _EPOCH_RUN:  # Catalyst passes every loader's metrics beside the epoch's own
            flat = {key: value for key, value in metrics.items() if not isinstance(value, Mapping)}
            metrics = flat | dict(metrics.get(_EPOCH_RUN, {}))
        for key, value in metrics.items():
            name = f"{run}/{key}/{'batch' if scope == 'batch' else 'epoch'}"
            with self._at(name, axis, x, sub_run=True) as storage:
                storage.put_scalar(name, value)
        if scope != "batch":
            self._write()

    def log_image(
        self,
        tag: str,
        image: Any,
        scope: str = "loader",
        loader_key: str | None = None,
        **steps: Any,
    ) -> None:
        """Log an image as ``{loader_key}/{tag}/{scope}``, on the x-axis of the scope's metrics.

        For a scope other than ``batch`` or ``loader``, ``_epoch_`` stands in for the loader.
        """
        run, axis, x = self._place(scope, loader_key, steps)
        name = f"{run}/{tag}/{scope}"
        with self._at(name, axis, x, sub_run=True) as storage:
            storage.put_image(name, image)

    def flush_log(self) -> None:
        """Write what has been logged, and wait until a kill could no longer lose it."""
        self._write()
        if self._own_run:
            self._own_run.flush_workers(time.monotonic() + _FLUSH_TIMEOUT_S)
        else:
            self._run.storage.flush()

    def close_log(self, scope: str | None = None) -> None:
        """Close the logger if `scope` is None or ``"experiment"``.

        Other scopes do nothing, because Catalyst also calls this after each stage.
        """
        if scope in (None, "experiment"):
            self.close()

    def _place(
        self, scope: str, loader_key: str | None, steps: dict[str, Any]
    ) -> tuple[str, str, Any]:
        """The sub-run, the axis and the place on it."""
        loader = loader_key or getattr(steps.get("runner"), "loader_key", None)
        if scope not in ("batch", "loader"):
            loader = _EPOCH_RUN
        elif not loader:
            raise ValueError(f"the scope {scope!r} needs a loader_key")
        if scope == "batch":
            return loader, f"{loader}/samples", _count(steps, "sample_step")
        return loader, "epoch", _count(steps, "epoch_step")


def _count(steps: dict[str, Any], name: str, default: int | None = None) -> Any:
    runner = steps.get("runner")
    for key in (f"global_{name}", name):
        if (value := steps.get(key, getattr(runner, key, None))) is not None:
            return value
    if default is None:
        raise TypeError(f"this scope needs global_{name}=, or a runner that has {name}")
    return default
