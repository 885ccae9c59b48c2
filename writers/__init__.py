"""Training events for PyTorch and detectron2, delivered once to JSON, TensorBoard and W&B."""

import importlib
from types import ModuleType

from writers.backends.background import BackgroundWriter
from writers.backends.console import CommonMetricPrinter
from writers.backends.json import JSONWriter
from writers.backends.record import RecordWriter
from writers.backends.tensorboard.writer import TensorboardWriter
from writers.backends.wandb.writer import WandbWriter
from writers.config import add_writers_config, build_writers, get_cfg, setup_wandb
from writers.events.current import get_event_storage, has_event_storage
from writers.events.storage import EventStorage
from writers.events.writer import EventWriter
from writers.record.read import read_run
from writers.rules import BaseRule, Drop, Glob, IsIn, Prefix, Regex, Replace, Suffix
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


def __getattr__(name: str) -> ModuleType:
    """Sub-packages are imported when they are first used: the engine needs torch."""
    if name in ("engine", "frontends"):
        return importlib.import_module(f"writers.{name}")
    raise AttributeError(f"module 'writers' has no attribute {name!r}")
