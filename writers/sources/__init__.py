"""Stored runs, read back as chunks: one module for each kind of stored run."""

from pathlib import Path

from writers.record import layout
from writers.sources import metrics_file, record
from writers.sources.log_file import Readers
from writers.sources.source import Source


def open_source(run: Path) -> Source:
    """What a resume goes on from: the folder's record or, without one, its ``metrics.json``."""
    metrics = metrics_file.in_folder(run)
    if not layout.attempt_numbers(run) and metrics.is_file():
        return Source(Readers().attempts({metrics: metrics_file.MetricsFile}))
    return record.read(run)
