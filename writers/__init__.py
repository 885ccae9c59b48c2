"""Training events for PyTorch and detectron2, delivered once to JSON, TensorBoard and W&B."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from writers import engine as engine
    from writers import frontends as frontends
    from writers.adapters.patching import patch
    from writers.bucket.opening import local_folder
    from writers.config import add_writers_config, build_writers, get_cfg, setup_wandb
    from writers.delivery.backend import Backend
    from writers.detectron2.printer import CommonMetricPrinter
    from writers.detectron2.writer import EventWriter
    from writers.detectron2.writers import (
        JSONWriter,
        MLflowWriter,
        RecordWriter,
        TensorboardWriter,
        TensorboardXWriter,
        WandbWriter,
    )
    from writers.events.current import get_event_storage, has_event_storage
    from writers.events.storage import EventStorage
    from writers.read.api import read_run, read_runs
    from writers.rules import BaseRule, Drop, Glob, IsIn, Prefix, Regex, Replace, Suffix
    from writers.run.open_run import open_run
    from writers.viewer.notebook import view

__version__ = "0.1.0"

__all__ = [
    "Backend",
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
    "local_folder",
    "open_run",
    "patch",
    "read_run",
    "read_runs",
    "setup_wandb",
    "view",
]


# Each is imported at its first use, so that a program loads only what it needs.
_MODULES = {
    "adapters.patching": "patch",
    "bucket.opening": "local_folder",
    "viewer.notebook": "view",
    "read.api": "read_run read_runs",
    "detectron2.printer": "CommonMetricPrinter",
    "detectron2.writer": "EventWriter",
    "detectron2.writers": "JSONWriter MLflowWriter RecordWriter TensorboardWriter "
    "TensorboardXWriter WandbWriter",
    "config": "add_writers_config build_writers get_cfg setup_wandb",
    "run.open_run": "open_run",
    "events.current": "get_event_storage has_event_storage",
    "events.storage": "EventStorage",
    "delivery.backend": "Backend",
    "rules": "BaseRule Drop Glob IsIn Prefix Regex Replace Suffix",
}
_LATER = {name: module for module, names in _MODULES.items() for name in names.split()}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in ("engine", "frontends", "testing"):
            return importlib.import_module(f"writers.{name}")
        if name in _LATER:
            return getattr(importlib.import_module(f"writers.{_LATER[name]}"), name)
        raise AttributeError(f"module 'writers' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "engine", "frontends", "testing"]
