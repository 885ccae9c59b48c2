"""Training events for PyTorch and detectron2, delivered once to JSON, TensorBoard and W&B."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from writers import engine as engine
    from writers import frontends as frontends
    from writers.analysis.read import read_run, read_runs
    from writers.compat.background import BackgroundWriter
    from writers.compat.printer import CommonMetricPrinter
    from writers.compat.writer import EventWriter
    from writers.compat.writers import (
        JSONWriter,
        MLflowWriter,
        RecordWriter,
        TensorboardWriter,
        TensorboardXWriter,
        WandbWriter,
    )
    from writers.config import add_writers_config, build_writers, get_cfg, setup_wandb
    from writers.config.open_run import open_run
    from writers.events.current import get_event_storage, has_event_storage
    from writers.events.storage import EventStorage
    from writers.pipeline.backend import Backend
    from writers.rules import BaseRule, Drop, Glob, IsIn, Prefix, Regex, Replace, Suffix

__version__ = "0.1.0"

__all__ = [
    "Backend",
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
    "read_runs",
    "setup_wandb",
]


# Each is imported at its first use, so that a program loads only what it needs.
_MODULES = {
    "analysis.read": "read_run read_runs",
    "compat.background": "BackgroundWriter",
    "compat.printer": "CommonMetricPrinter",
    "compat.writer": "EventWriter",
    "compat.writers": "JSONWriter MLflowWriter RecordWriter TensorboardWriter TensorboardXWriter "
    "WandbWriter",
    "config": "add_writers_config build_writers get_cfg setup_wandb",
    "config.open_run": "open_run",
    "events.current": "get_event_storage has_event_storage",
    "events.storage": "EventStorage",
    "pipeline.backend": "Backend",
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
