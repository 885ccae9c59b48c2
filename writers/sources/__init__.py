"""Stored runs, read back as chunks: one module for each kind of stored run."""

from pathlib import Path

from writers.record import layout
from writers.sources import metrics_file, record
from writers.sources.source import Source


def open_source(run: Path, metrics: Path | None = None) -> Source:
    """The folder's record or, if that has no attempt, its ``metrics.json``."""
    metrics = metrics or metrics_file.in_folder(run)
    if not layout.attempt_numbers(run) and metrics.is_file():
        return metrics_file.read(metrics)
    return record.read(run)
