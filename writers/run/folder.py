"""A run's folder, for the ways in that own one. Only files that this library wrote are touched."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from writers.files import PathLike, find, if_possible, move, patiently, replacing, writable_folder
from writers.locks import in_forked_children
from writers.notices import logger
from writers.process import get_rank
from writers.record import layout
from writers.record.lock import lock_folder

FindFiles = Callable[[Path], Iterable[Path]]

_owned: set[Path] = set()
in_forked_children(_owned.clear)


class Folder(NamedTuple):
    path: PathLike
    config: str  # as YAML
    finders: Sequence[FindFiles]  # each back end's `files`
    shown: Mapping[str, Any]  # the part of the config that dashboards show


@contextmanager
def own_folder(folder: Folder, resuming: bool) -> Iterator[Path | None]:
    """On rank 0, lock the folder and save the config. A new run first moves the last one aside.

    Yields where that has gone, if anywhere. Nothing happens within another such block for the
    same folder.
    """
    if get_rank() != 0 or (path := patiently(writable_folder(folder.path).resolve)) in _owned:
        yield None
        return
    with lock_folder(path, "owner"):
        previous = None
        if resuming:
            patiently(lambda: layout.refuse_newer(path))
        else:
            previous = patiently(lambda: _move_last_run_aside(path, folder.finders))
        if_possible(lambda: _save_config(path, folder.config), "a copy of its config")
        _owned.add(path)
        try:
            yield previous
        finally:
            _owned.discard(path)


def saved_config(run: Path) -> Path:
    """The file that holds a run's config."""
    copy = layout.config_copy(run)
    return copy if copy.is_file() else run / "config.yaml"


def stored_config(run: Path) -> dict[str, Any]:
    """The config that this library has saved with a run, if any."""
    with suppress(FileNotFoundError, yaml.YAMLError):
        if isinstance(config := yaml.safe_load(layout.config_copy(run).read_bytes()), dict):
            return config
    return {}


def move_aside(run: Path, paths: Sequence[Path]) -> Path:
    """Move files to a new ``previous/<n>``, and return that. A move that a kill cut short ends."""
    moving = _moving(run)
    moving.mkdir(parents=True, exist_ok=True)
    for path in paths:
        target = moving / (
            "config.yaml" if path == layout.config_copy(run) else path.relative_to(run)
        )
        if path.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            move(path, target)
    numbers = [int(path.name) for path in moving.parent.iterdir() if path.name.isdecimal()]
    previous = moving.with_name(str(max(numbers, default=0) + 1))
    patiently(lambda: move(moving, previous))  # a repeat of the whole would pick another number
    return previous


def best_models(run: Path) -> Iterator[Path]:
    """The weights that a best-model hook has saved, and the score beside each."""
    for weights in find(run, "*.pth"):
        score = weights.with_suffix(".json")
        with suppress(FileNotFoundError, PermissionError, IsADirectoryError, ValueError, TypeError):
            if set(json.loads(score.read_bytes())) == {"metric", "value", "iteration"}:
                yield from (weights, score)


def _moving(run: Path) -> Path:
    return run / "previous" / ".moving"


def _move_last_run_aside(run: Path, finders: Sequence[FindFiles]) -> Path | None:
    # A writer that has just been made for this run leaves an empty file.
    logs = [path for each in finders for path in each(run) if path.exists() and not _is_empty(path)]
    if logs or layout.has_our_run(run):
        # The pointer goes first: after a kill in mid-move the next start is at step 0 again.
        logs = [*find(run, "last_checkpoint"), *best_models(run), *logs]
    if layout.attempt_numbers(run):
        logs += layout.own_files(run)
    if not logs and not _moving(run).exists():
        return None
    if _has_our_config(run):
        (run / "config.yaml").unlink(missing_ok=True)  # its copy goes along
    previous = move_aside(run, [*logs, layout.config_copy(run)])
    logger.warning(f"Starting a new run. The logs of the earlier run are now in {previous}.")
    return previous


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
