"""A run's folder, for the entry points that own one."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from writers.backends.mlflow import RUN_ID_FILE
from writers.backends.tensorboard.writer import EVENT_FILES, SIDE_FILES
from writers.backends.wandb import session
from writers.config.settings import look_up, plain
from writers.files import PathLike, replacing, writable_folder
from writers.notices import logger
from writers.ranks import get_rank
from writers.record import layout

# The pointer goes first: after a kill in mid-move the next start is at step 0 again, and ends it.
_LOGS = ("last_checkpoint", "record", "metrics.json", "metrics.superseded.json", RUN_ID_FILE)
_CONFIG_COPY = ".config.yaml"
_owned: set[Path] = set()


@contextmanager
def own_folder(path: PathLike, resuming: bool, cfg: Mapping[str, Any]) -> Iterator[None]:
    """On rank 0, save the config. Unless `resuming`, first move an earlier run to ``previous/``.

    Nothing happens within another such block for the same folder.
    """
    if get_rank() != 0 or (folder := writable_folder(path).resolve()) in _owned:
        yield
        return
    with layout.claim(folder, "owner"):
        if resuming:
            layout.check_manifest(folder)
        else:
            _set_aside_earlier_run(folder, look_up(cfg, "WRITERS", "TENSORBOARD", "SUBFOLDER"))
        with replacing(folder / "config.yaml", "w") as file:
            yaml.dump(plain(cfg), file, _Dumper, sort_keys=False, allow_unicode=True)
        # detectron2 overwrites config.yaml before a new run's trainer exists to move it.
        shutil.copyfile(folder / "config.yaml", folder / _CONFIG_COPY)
        _owned.add(folder)
        try:
            yield
        finally:
            _owned.remove(folder)


def _set_aside_earlier_run(folder: Path, tensorboard_subfolder: str | None) -> None:
    logs = [path for pattern in _LOGS for path in folder.glob(pattern)]
    boards = folder / (tensorboard_subfolder or "")
    logs += [path for pattern in EVENT_FILES + SIDE_FILES for path in boards.glob(pattern)]
    logs = [path for path in logs if not _is_unused(path)]
    logs += session.finished_files(folder)
    moving = folder / "previous" / ".moving"
    if not logs and not moving.exists():
        return
    if (folder / _CONFIG_COPY).exists():
        (folder / _CONFIG_COPY).replace(folder / "config.yaml")
    for path in [*logs, folder / "config.yaml", folder / "log.txt"]:
        if path.exists() and not _is_being_logged_to(path):
            target = moving / path.relative_to(folder)
            target.parent.mkdir(parents=True, exist_ok=True)
            path.rename(target)
    numbers = [int(path.name) for path in moving.parent.iterdir() if path.name.isdecimal()]
    target = moving.rename(moving.with_name(str(max(numbers, default=0) + 1)))
    logger.warning(f"Starting at step 0. The logs of the earlier run are now in {target}.")


def _is_unused(path: Path) -> bool:
    """A writer that has just been made leaves an empty file, or a record with no attempt."""
    return not (layout.attempt_numbers(path.parent) if path.is_dir() else path.stat().st_size)


def _is_being_logged_to(path: Path) -> bool:
    """detectron2 opens log.txt before its trainer is built."""
    import psutil

    return path.name == "log.txt" and any(
        Path(file.path) == path.resolve() for file in psutil.Process().open_files()
    )


class _Dumper(yaml.SafeDumper):
    """Writes a value that YAML has no type for, such as a path, as text."""


_Dumper.add_multi_representer(object, lambda dumper, value: dumper.represent_str(str(value)))
