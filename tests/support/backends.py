"""Every back end, with its real reader."""

from collections.abc import Callable
from dataclasses import dataclass

import writers
from tests.support import readers


@dataclass
class Backend:
    make: Callable
    read: Callable
    has_media: bool
    legal: Callable = str


def _json(folder, window_size=20, rules=None):
    return writers.JSONWriter(folder / "metrics.json", window_size, rules)


def _wandb(folder, window_size=20, rules=()):
    return writers.WandbWriter(window_size, rules, dir=folder)


def _in_mlflow(name):
    from mlflow import MlflowException
    from mlflow.utils.validation import _validate_metric_name

    try:
        _validate_metric_name("a:b")
    except MlflowException:  # older releases take no colon
        name = name.replace(":", "_")
    return name.replace(";", "_")


def _mlflow(folder, window_size=20, rules=None):
    return writers.MLflowWriter(window_size, rules, readers.mlflow_store(), "tests", dir=folder)


BACKENDS = {
    "json": Backend(_json, readers.read_json, False),
    "tensorboard": Backend(writers.TensorboardWriter, readers.read_tensorboard, True),
    "wandb": Backend(_wandb, readers.read_wandb, True),
    "mlflow": Backend(_mlflow, readers.read_mlflow, True, _in_mlflow),
}
