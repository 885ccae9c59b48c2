"""`build_writers`."""

import inspect
import os
from collections.abc import Mapping
from typing import Any

from writers import shutdown
from writers.backends.console import CommonMetricPrinter
from writers.backends.json import JSONWriter
from writers.backends.mlflow import MLflowWriter
from writers.backends.queued import QueuedWriter
from writers.backends.record import RecordWriter
from writers.backends.tensorboard.writer import TensorboardWriter
from writers.backends.wandb.writer import WandbWriter
from writers.config.settings import Backend, Settings, config_errors
from writers.config.wandb import init_arguments
from writers.events.writer import EventWriter
from writers.ranks import get_rank
from writers.registry import added_backends


def build_writers(cfg: Mapping[str, Any]) -> list[EventWriter]:
    """The writers that ``cfg.WRITERS`` names. They carry its periods and its ``METRICS``."""
    return build_all(Settings(cfg))


def check_all(settings: Settings) -> None:
    """Refuse what only a back end's library can judge, before a run's folder is touched."""
    if settings.uses("wandb") and get_rank() == 0:
        init_arguments(settings)


def build_all(settings: Settings) -> list[EventWriter]:
    # The printer puts eta_seconds as it writes, and the record may refuse the folder.
    first = {"console": 0, "record": 1}
    backends = sorted(settings.backends, key=lambda backend: first.get(backend.name, 2))
    writers: list[EventWriter] = []
    try:
        for backend in backends:
            writers.append(build_one(settings, backend))
    except BaseException:
        shutdown.close_all(writers)
        raise
    return writers


def build_one(settings: Settings, backend: Backend) -> EventWriter:
    with config_errors(f"WRITERS.{backend.name.upper()}: "):
        writer = _make(settings, backend)
    if isinstance(writer, QueuedWriter):
        writer._configure(backend.period, settings.metrics, settings.max_backlog_mb)
    return writer


def _make(settings: Settings, backend: Backend) -> EventWriter:
    options: dict[str, Any] = {"window_size": backend.window, "rules": backend.rules}
    options |= backend.options
    match backend.name:
        case "console":
            return CommonMetricPrinter(settings.max_iter, backend.window)
        case "record":
            return RecordWriter(settings.folder())
        case "json":
            folder = options.pop("url", None) or settings.folder()
            return JSONWriter(os.path.join(folder, "metrics.json"), **options)
        case "tensorboard":
            folder = options.pop("url", None) or settings.folder()
            return TensorboardWriter(os.path.join(folder, options.pop("subfolder", "")), **options)
        case "wandb":
            return WandbWriter(**options, **(init_arguments(settings) if get_rank() == 0 else {}))
        case "mlflow":
            return MLflowWriter(dir=settings.output_dir, **options)
    added = added_backends()[backend.name]()
    if "output_dir" in inspect.signature(added).parameters:
        options.setdefault("output_dir", settings.folder())
    return added(**options)
