"""Where a run starts: anew, at a resume, or from another run's history."""

from functools import partial
from pathlib import Path
from typing import NamedTuple

from writers.files import PathLike, find, patiently
from writers.notices import logger
from writers.read.sources import metrics_file, open_source
from writers.record import layout
from writers.record.facts import read_facts
from writers.run.fork import is_cut_short


class Start(NamedTuple):
    iteration: int
    point: int | None  # of a resume; 0 if it is none, and None if it isn't known
    is_resume: bool  # what the folder holds is this run's, and stays
    parent: Path | None = None  # whose history is yet to be copied
    is_undecided: bool = False  # its puts will show whether it trains, scores or starts anew


def plan_start(folder: Path, start_iter: int, resume: bool, parent: PathLike | None) -> Start:
    if parent is not None:
        return _plan_fork(folder, start_iter, resume, parent)
    is_moving = patiently(layout.moving_folder(folder).exists)  # a kill has cut a new start short
    if resume and not (start_iter or is_moving) and patiently(partial(has_logs, folder)):
        return _after_its_last_step(folder)
    return Start(start_iter, start_iter, start_iter != 0)


def _after_its_last_step(folder: Path) -> Start:
    return Start(patiently(lambda: open_source(folder).next_step()), None, True, is_undecided=True)


def _plan_fork(folder: Path, start_iter: int, resume: bool, parent: PathLike) -> Start:
    is_resume = resume and patiently(partial(has_logs, folder))
    if is_resume and not patiently(partial(_awaits_its_copy, folder)):
        if not read_facts(folder, 0).get("inherited"):
            logger.warning(f"{folder} holds a run that is no fork. It is resumed without {parent}.")
        return _after_its_last_step(folder)
    parent = Path(parent).expanduser().resolve()
    if not start_iter:
        raise ValueError("a run with a parent needs start_iter: the step at which it branches off")
    if parent == folder.resolve():
        raise ValueError(f"{parent} can't be its own parent. To resume it, give only start_iter")
    if not (layout.attempt_numbers(parent) or metrics_file.in_folder(parent).is_file()):
        raise layout.RecordError(f"{parent} is not a run: it has no record/ and no metrics.json")
    return Start(start_iter, start_iter, is_resume, parent)


def has_logs(folder: Path) -> bool:
    return layout.has_our_run(folder) or _has_events(folder)


def _has_events(folder: Path) -> bool:
    files = [*find(folder, "metrics*.json"), *find(folder, "events.out.tfevents.*")]
    return bool(layout.attempt_numbers(folder)) or any(path.stat().st_size for path in files)


def _awaits_its_copy(folder: Path) -> bool:
    """Whether a fork's start was killed before the last file of its history was in place."""
    if any("status" in read_facts(folder, n) for n in layout.attempt_numbers(folder)):
        return False  # a run has been started here since
    return is_cut_short(folder) or not _has_events(folder)
