"""A run's folder, for the ways in that own one. Only files that this library wrote are touched."""

import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from writers.bucket.opening import Hold
from writers.bucket.sender import Role
from writers.files import PathLike, find, if_possible, move, patiently, replacing, writable_folder
from writers.locks import in_forked_children
from writers.notices import logger
from writers.process import get_rank
from writers.record import launched, layout
from writers.record.facts import has_ended, read_facts
from writers.record.lock import lock_folder

FindFiles = Callable[[Path], Iterable[Path]]

STALL_S = 300.0
_CHECKPOINT = re.compile(r".+_(\d{7,}|final)\.pth")

_owned: set[Path] = set()
in_forked_children(_owned.clear)


class Folder(NamedTuple):
    path: PathLike
    config: str  # as YAML
    finders: Sequence[FindFiles]  # each back end's `files`
    shown: Mapping[str, Any]  # the part of the config that dashboards show
    weights: str = ""  # the file that the run starts from
    stall_s: float = STALL_S
    notify: Sequence[str] = ()
    mirror: str | None = None  # the URL that gets a copy


@contextmanager
def own_folder(folder: Folder, resuming: bool, saves_config: bool = True) -> Iterator[Path | None]:
    """On rank 0, lock the folder and save the config. A new run first moves the last one aside.

    Yields where that has gone, if anywhere. Nothing happens within another such block for the
    same folder.
    """
    launched.make_way()
    if get_rank() != 0 or (path := patiently(writable_folder(folder.path).resolve)) in _owned:
        yield None
        return
    role: Role = "resume" if resuming else "new"
    with lock_folder(path, "owner"), closing(Hold(path, folder.mirror, role)) as hold:
        previous = None
        if resuming:
            patiently(lambda: layout.refuse_newer(path))
        else:
            previous = move_last_run_aside(folder)
        if saves_config:
            save_config(folder)
        hold.begin(wants_a_number=resuming)
        _owned.add(path)
        try:
            yield previous
        finally:
            _owned.discard(path)


def save_config(folder: Folder) -> None:
    if_possible(lambda: _save_config(_path(folder), folder.config), "a copy of its config")


def move_last_run_aside(folder: Folder) -> Path | None:
    return patiently(lambda: _move_last_run_aside(_path(folder), folder))


def _path(folder: Folder) -> Path:
    return Path(folder.path).expanduser().resolve()


def stored_config(run: Path) -> dict[str, Any]:
    """The config that this library has saved with a run, if any."""
    with suppress(FileNotFoundError, yaml.YAMLError):
        if isinstance(config := yaml.safe_load(layout.config_copy(run).read_bytes()), dict):
            return config
    return {}


def move_aside(run: Path, paths: Sequence[Path], copied: Path | None = None) -> Path:
    """Move files to a new ``previous/<n>``, and return that. A move that a kill cut short ends.

    The file `copied` also stays where it is.
    """
    moving = layout.moving_folder(run)
    moving.mkdir(parents=True, exist_ok=True)
    for path in paths:
        target = moving / (
            "config.yaml" if path == layout.config_copy(run) else path.relative_to(run)
        )
        if path.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(path, target) if path == copied else move(path, target)
    previous = _next_in(moving.parent)
    patiently(lambda: move(moving, previous))  # a repeat of the whole would pick another number
    return previous


def _checkpoints(run: Path) -> list[Path]:
    """Those of fvcore's checkpointer, which the engine and detectron2 use."""
    pointers = [folder / "last_checkpoint" for folder in (run, layout.moving_folder(run))]
    last = [each.read_text(errors="replace").strip() for each in pointers if each.is_file()]
    found = find(run, "*.pth") if last else []
    return [path for path in found if path.name in last or _CHECKPOINT.fullmatch(path.name)]


def _move_last_run_aside(run: Path, folder: Folder) -> Path | None:
    # A writer that has just been made for this run leaves an empty file.
    logs = [
        path
        for each in folder.finders
        for path in each(run)
        if path.exists() and not _is_empty(path)
    ]
    if logs or layout.has_our_run(run):
        # The pointer goes first: after a kill in mid-move the next start is at step 0 again.
        logs = [*find(run, "last_checkpoint"), *layout.best_models(run), *_checkpoints(run), *logs]
    if layout.attempt_numbers(run):
        logs = [*logs, *layout.own_files(run)]
    if not logs and not layout.moving_folder(run).exists():
        return None
    if _has_our_config(run):
        (run / "config.yaml").unlink(missing_ok=True)  # its copy goes along
    previous = move_aside(
        run, [*logs, layout.config_copy(run)], Path(folder.weights).expanduser().resolve()
    )
    if_possible(lambda: _part_from_false_starts(previous))
    logger.warning(f"Starting a new run. The earlier run is now in {previous}.")
    return previous


def _part_from_false_starts(run: Path) -> None:
    """New runs that ended before they had moved `run` aside become the next of ``previous/``."""
    found = {number: read_facts(run, number) for number in layout.attempt_numbers(run)}
    ended = [
        n for n, facts in found.items() if facts and has_ended(facts) and not facts.get("join")
    ]
    for number in reversed([*takewhile(lambda n: found[n].get("looks_new"), reversed(ended))]):
        layout.create(own := _next_in(run.parent))
        for earlier in range(number):
            layout.facts_file(own, earlier).write_text("{}")
        for path in filter(Path.exists, layout.files_of(run, number)):
            (target := own / path.relative_to(run)).parent.mkdir(exist_ok=True)
            move(path, target)
        layout.remove_attempt(run, number)


def _next_in(previous: Path) -> Path:
    numbers = [int(path.name) for path in previous.iterdir() if path.name.isdecimal()]
    return previous / str(max(numbers, default=0) + 1)


def _is_empty(path: Path) -> bool:
    return path.is_file() and not path.stat().st_size


def _has_our_config(run: Path) -> bool:
    """Whether ``config.yaml`` is as this library wrote it, or isn't there."""
    config, copy = run / "config.yaml", layout.config_copy(run)
    if config.is_symlink() or not config.exists():
        return not config.is_symlink()
    return config.is_file() and copy.is_file() and config.read_bytes() == copy.read_bytes()


def _save_config(run: Path, config: str) -> None:
    paths = [layout.config_copy(run)]
    if _has_our_config(run):
        paths.append(run / "config.yaml")
        if paths[1].exists() and paths[1].read_bytes() == config.encode():
            return
        paths[1].unlink(missing_ok=True)  # after a kill, one unlike the copy would be the user's
    for path in paths:
        with replacing(path) as file:
            file.write(config.encode())
