"""Where a run starts: anew, at a resume, or from another run's history."""

import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from writers.events.chunk import Chunk, Cut
from writers.files import PathLike, find, move, patiently
from writers.notices import logger
from writers.read.sources import metrics_file, open_source
from writers.record import layout
from writers.record.facts import note_inherited, read_facts

_DRAFT = ".inheriting"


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
    """Whether a fork's start was killed before the last file of its copy was in place."""
    if "status" in read_facts(folder, 0):  # another run has been started here since
        return False
    is_cut_short = layout.facts_file(folder / _DRAFT, 0).exists()
    return (is_cut_short and layout.attempt_numbers(folder) == [0]) or not _has_events(folder)


def inherit(folder: Path, parent: Path, step: int) -> None:
    """Copy the parent's history before `step` into a new record, as its first attempt.

    The new run then needs nothing of the parent's folder. After a kill it can be done again.
    """
    from writers.read.sources.stored import Stored
    from writers.record.append import AttemptFile

    draft = folder / _DRAFT
    shutil.rmtree(draft, ignore_errors=True)
    file, number = AttemptFile(draft, 0, 0), 0
    file.create()
    (stored := Stored(parent)).refresh()
    for _, chunk, _ in stored.runs[-1].standing():
        if (part := _before(chunk, step)).has_events:
            file.append([replace(part, number=number)])
            number += len(part.cuts)
    file.sync()
    file.close()
    note_inherited(draft, parent, step)
    # File by file, over what a kill may have left. The attempt and then its facts come last.
    files = [path for path in layout.record_folder(draft).rglob("*") if path.is_file()]
    for path in sorted(files, key=lambda path: (path.name.startswith("attempt"), path)):
        target = folder / path.relative_to(draft)
        target.parent.mkdir(parents=True, exist_ok=True)
        move(path, target)
    shutil.rmtree(draft)


def _before(chunk: Chunk, step: int) -> Chunk:
    """Hyperparameters stay behind, since the new run has its own."""
    media = [
        (event.step if event.iteration is None else event.iteration) < step
        and event.kind != "hparams"
        and bool(event.content.encoded())
        for event in chunk.media
    ]
    part = chunk.select(chunk.scalars().clocks() < step, media)
    cuts = [cut for cut in part.cuts if cut.iteration < step and cut.reason != "close"]
    last = Cut(part.scalars().size, len(part.media), min(chunk.iteration, step - 1), "size")
    return Chunk.stored(part.scalars(), part.media, [*cuts, last])
