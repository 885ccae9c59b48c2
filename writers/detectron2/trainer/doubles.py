"""Retiring a project's writers where they would write what this library's do."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from detectron2.utils import events as theirs

from writers.config.wandb import home_of
from writers.detectron2.printer import CommonMetricPrinter
from writers.detectron2.shell import backend_of, binding_of
from writers.detectron2.trainer.forms import settings_of
from writers.detectron2.writers import JSONWriter, TensorboardWriter, WandbWriter
from writers.notices import logger


def without_doubles(others: Sequence[Any], ours: Sequence[Any], all_defaults: bool) -> list[Any]:
    """Leave out each writer that goes where one of ours does.

    With `all_defaults`, the config alone says whether the run's folder gets JSON and TensorBoard.
    """
    taken = {_place(each) for each in ours} - {None}
    if all_defaults and (settings := settings_of(ours)) and (home := home_of(settings)):
        taken |= {"console", home.resolve(), (home / "metrics.json").resolve()}
    kept = []
    for writer in others:
        if (place := _place(writer)) in taken:
            logger.info(f"{type(writer).__name__} is retired: WRITERS.BACKENDS takes its place.")
            if isinstance(writer, WandbWriter) or place != "wandb":
                writer.close()  # a project's W&B writer would finish the run that ours logs to
        else:
            kept.append(writer)
    return kept


def _place(writer: Any) -> Path | str | None:
    """A subclass of one of detectron2's does something else, so it has none."""
    kind = type(writer)
    if kind is theirs.JSONWriter:
        return Path(str(writer._file_handle.name)).resolve()
    if kind is theirs.TensorboardXWriter:  # on the main branch, `_writer` would make a file
        given = vars(writer).get("_writer_args") or {"log_dir": writer._writer.log_dir}
        return Path(os.fspath(given["log_dir"])).resolve()
    if kind is theirs.CommonMetricPrinter or isinstance(writer, CommonMetricPrinter):
        return "console"
    if isinstance(writer, WandbWriter) or kind.__name__ == "WandbWriter":  # as OneFormer's is
        return "wandb"
    if isinstance(writer, JSONWriter | TensorboardWriter) and binding_of(writer):
        location = backend_of(writer).location
        return location.resolve() if isinstance(location, Path) else location
    return None
