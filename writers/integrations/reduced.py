"""For trainers that reduce their own metrics, over time and over ranks, before they log."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from writers.config.open_run import start_without_console
from writers.events.entries import to_number
from writers.files import PathLike, patiently
from writers.run.run import Run
from writers.sources import open_source


def start_run(folder: PathLike, start_iter: int | None, options: dict[str, Any]) -> Run:
    """With no `start_iter` it adds to the folder's run and supersedes nothing, as a test must."""
    if start_iter is None:
        last = patiently(lambda: open_source(Path(folder).expanduser()).last_iteration())
        start_iter = max(last or 0, 0) + 1
    run = start_without_console(folder, {}, None, start_iter=start_iter, **options)
    run.storage.define("*", reduce="all")
    run.buffer.has_loop = True
    return run


def reach(run: Run, iteration: int) -> None:
    """Tell the run how far training is, which a resume goes by."""
    run.reach(iteration)
    run.storage.iter = max(run.storage.iter, iteration)


def before_checkpoint(run: Run) -> None:
    run.write_everything()
    run.storage.flush()


def put_metrics(
    run: Run, metrics: Mapping[str, Any], step: int, last: dict[str, tuple[int, Any]]
) -> None:
    """`last` has each name's last point: the epoch comes again with every group of metrics."""
    for name, value in metrics.items():
        if isinstance(value, str):
            run.storage.put_text(name, value, cur_iter=step)
            continue
        try:
            point = step, to_number(value)
        except (TypeError, ValueError) as error:
            run.buffer.notices.warn_once(name, f"{name!r} is not logged: it {error}")
            continue
        if point != last.get(name):
            run.storage.put_scalar(name, value, smoothing_hint=False, cur_iter=step)
            last[name] = point
