"""Training events for PyTorch and detectron2, delivered once to JSON, TensorBoard and W&B."""

import importlib
from typing import TYPE_CHECKING, Any

from writers.backends.background import BackgroundWriter
from writers.backends.console import CommonMetricPrinter
from writers.backends.json import JSONWriter
from writers.backends.record import RecordWriter
from writers.backends.tensorboard.writer import TensorboardWriter
from writers.backends.wandb.writer import WandbWriter
from writers.events.current import get_event_storage, has_event_storage
from writers.events.storage import EventStorage
from writers.events.writer import EventWriter
from writers.rules import BaseRule, Drop, Glob, IsIn, Prefix, Regex, Replace, Suffix

if TYPE_CHECKING:
    from writers import engine as engine
    from writers import frontends as frontends
    from writers.backends.mlflow import MLflowWriter
    from writers.config import add_writers_config, build_writers, get_cfg, setup_wandb
    from writers.record.read import read_run
    from writers.run import open_run

__version__ = "0.1.0"

TensorboardXWriter = TensorboardWriter

__all__ = [
    "BackgroundWriter",
    "BaseRule",
    "CommonMetricPrinter",
    "Drop",
    "EventStorage",
    "EventWriter",
    "Glob",
    "IsIn",
    "JSONWriter",
    "MLflowWriter",
    "Prefix",
    "RecordWriter",
    "Regex",
    "Replace",
    "Suffix",
    "TensorboardWriter",
    "TensorboardXWriter",
    "WandbWriter",
    "add_writers_config",
    "build_writers",
    "get_cfg",
    "get_event_storage",
    "has_event_storage",
    "open_run",
    "read_run",
    "setup_wandb",
]


# Imported at first use, since they need yacs or torch.
_LATER = dict.fromkeys(["add_writers_config", "build_writers", "get_cfg", "setup_wandb"], "config")
_LATER |= {"open_run": "run", "read_run": "record.read", "MLflowWriter": "backends.mlflow"}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in ("engine", "frontends"):
            return importlib.import_module(f"writers.{name}")
        if name in _LATER:
            return getattr(importlib.import_module(f"writers.{_LATER[name]}"), name)
        raise AttributeError(f"module 'writers' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "engine", "frontends"]
