"""The built-in back ends and the record, as writers that can be made by hand."""

from collections.abc import Iterable
from functools import partial
from typing import Any

from writers.backends import json, mlflow
from writers.backends.tensorboard import backend as tensorboard
from writers.backends.wandb import backend as wandb
from writers.backends.wandb import ledger
from writers.delivery.recorder import Recorder
from writers.detectron2.shell import Shell, backend_of, bind, bind_backend, binding_of, sent_on
from writers.files import PathLike, patiently
from writers.rules import Rules
from writers.urls import local_path


class JSONWriter(Shell):
    """Appends scalars to a file of JSON lines, on disk or at an fsspec URL::

        $ jq -c '{iteration, total_loss}' metrics.json
        {"iteration":19,"total_loss":1.92}

    Non-finite values are the strings ``"NaN"``, ``"Infinity"`` and ``"-Infinity"``.

    Args:
        window_size: a noisy scalar is shown as the median of this many iterations.
        rules: ``(condition, operation)`` pairs that rename or drop events.
    """

    def __init__(
        self, json_file: PathLike, window_size: int = 20, rules: Rules | None = None
    ) -> None:
        bind_backend(self, partial(json.make, json_file), window_size, rules, "json")


class TensorboardWriter(Shell):
    """Writes every kind of event to TensorBoard's files in `log_dir`, a folder or an fsspec URL.

    Args:
        window_size: a noisy scalar is shown as the median of this many iterations.
        rules: ``(condition, operation)`` pairs that rename or drop events.
        split: first path parts that become sub-runs. With ``("train", "val")``, ``train/loss``
            and ``val/loss`` share the chart ``loss``. True splits every name that has a slash.
        kwargs: `SummaryWriter`'s keywords. `filename_suffix` and `purge_step` work as there. The
            rest have nothing to set: each batch reaches its file at once.
    """

    def __init__(
        self,
        log_dir: PathLike,
        window_size: int = 20,
        rules: Rules | None = None,
        split: bool | Iterable[str] = (),
        **kwargs: Any,
    ) -> None:
        make = partial(tensorboard.make, log_dir, split, **kwargs)
        bind_backend(self, make, window_size, rules, "tensorboard")


TensorboardXWriter = TensorboardWriter  # detectron2's name


class WandbWriter(Shell):
    """Writes every kind of event to the active W&B run, or to one that it starts::

        WandbWriter(project="digits", dir="output/run")

    Args:
        window_size: a noisy scalar is shown as the median of this many iterations.
        rules: by default, a loss without a slash in its name goes under ``train/``.
        image_key: gather each step's images in one captioned gallery of this name.
        init_args: arguments of `wandb.init`, for a run that this writer starts.
    """

    def __init__(
        self,
        window_size: int = 1,
        rules: Rules | None = None,
        image_key: str | None = None,
        **init_args: Any,
    ) -> None:
        make = partial(wandb.WandbBackend, image_key, **init_args)
        bind_backend(self, make, window_size, rules, "wandb")
        start_early(self, init_args.get("dir"))


def start_early(writer: WandbWriter, *folders: PathLike | None) -> None:
    """Start the run before there is a storage, for the user's own `wandb.log` calls.

    In a folder that has a run, the start must wait to see whether the storage is a resume.
    """
    binding = binding_of(writer)
    if binding and binding.run is None and not patiently(lambda: ledger.last_run(*folders)):
        binding.worker.submit(partial(backend_of(writer).open, False))
        binding.worker.wait_until_open()


class MLflowWriter(Shell):
    """Writes scalars as metrics, and media as the artifacts ``media/<name>/<step>_<n>``.

    It joins MLflow's active run, and leaves it open, or else starts a run and ends it.

    Args:
        window_size: a noisy scalar is shown as the median of this many iterations.
        rules: ``(condition, operation)`` pairs that rename or drop events.
        tracking_uri: by default MLflow's own setting, or failing that ``mlflow.db`` in `dir`.
        run_id: a run to go on with.
        dir: a folder in which the run's id is kept, so that a resume finds the same run.
    """

    def __init__(
        self,
        window_size: int = 20,
        rules: Rules | None = None,
        tracking_uri: str | None = None,
        experiment_name: str | None = None,
        run_name: str | None = None,
        run_id: str | None = None,
        dir: PathLike | None = None,
    ) -> None:
        make = partial(mlflow.MLflowBackend, tracking_uri, experiment_name, run_name, run_id, dir)
        bind_backend(self, make, window_size, rules, "mlflow")


class RecordWriter(Shell):
    """Keeps every raw value and media file in ``run_dir/record``, as soon as it is put.

    `read_run` opens it, and the other writers of its storage catch up from it. One process at a
    time may write to a run. `run_dir` may be a URL.
    """

    def __init__(self, run_dir: PathLike) -> None:
        folder = local_path(run_dir)
        sent_on(partial(bind, self, partial(Recorder, folder)), folder)
