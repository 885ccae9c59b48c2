"""Stored runs, read back as chunks: one module for each kind of stored run."""

from functools import partial
from pathlib import Path

from writers.read.sources import metrics_file
from writers.read.sources.json_log import JsonLog
from writers.read.sources.log_file import Log, Readers
from writers.read.sources.tools import DETECTRON2
from writers.record import layout
from writers.record.attempt import Record
from writers.record.source import Source


def open_source(run: Path) -> Source:
    """What a resume goes on from: the folder's record or, without one, its ``metrics.json``."""
    metrics = metrics_file.in_folder(run)
    if not layout.attempt_numbers(run) and metrics.is_file():
        return Readers().runs(Log(DETECTRON2.name, {metrics: partial(JsonLog, tool=DETECTRON2)}))[
            -1
        ]
    return Record(run).read()
