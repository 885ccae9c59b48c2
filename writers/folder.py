"""A run's folder, for the entry points that own one."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from writers.backends.tensorboard.writer import SUB_RUN_SUFFIX
from writers.backends.wandb import session
from writers.config.settings import plain
from writers.files import PathLike, replacing, writable_folder
from writers.notices import logger

# The pointer goes first: after a kill in mid-move the next start is at step 0 again, and ends it.
_LOGS = ("last_checkpoint", "metrics.json", "events.out.tfevents.*")
_SUB_RUN_LOGS = (f"*/events.out.tfevents.*{SUB_RUN_SUFFIX}",)


class RunFolder:
    """Training that starts at step 0 first moves an earlier run's logs to ``previous/<n>/``."""

    def __init__(self, path: PathLike) -> None:
        self.path = writable_folder(path)

    def start(self, start_iter: int, cfg: Mapping[str, Any]) -> None:
        if start_iter == 0:
            self._set_aside_earlier_run()
        with replacing(self.path / "config.yaml", "w") as file:
            yaml.dump(plain(cfg), file, _Dumper, sort_keys=False, allow_unicode=True)

    def release(self) -> None:
        pass

    def _set_aside_earlier_run(self) -> None:
        logs = [path for pattern in _LOGS + _SUB_RUN_LOGS for path in self.path.glob(pattern)]
        logs = [path for path in logs if path.is_dir() or path.stat().st_size]
        logs += session.finished_files(self.path)
        previous = self.path / "previous"
        moving = previous / ".moving"
        if not logs and not moving.exists():
            return
        for path in [*logs, self.path / "config.yaml", self.path / "log.txt"]:
            if os.path.lexists(path) and not _is_being_logged_to(path):
                target = moving / path.relative_to(self.path)
                target.parent.mkdir(parents=True, exist_ok=True)
                path.rename(target)
        numbers = [
            int(path.name) for path in previous.iterdir() if re.fullmatch("[0-9]+", path.name)
        ]
        target = moving.rename(previous / str(max(numbers, default=0) + 1))
        logger.warning(f"Starting at step 0. The logs of the earlier run are now in {target}.")


def _is_being_logged_to(path: Path) -> bool:
    """detectron2 opens log.txt before its trainer is built."""
    import psutil

    return path.name == "log.txt" and any(
        Path(file.path) == path.resolve() for file in psutil.Process().open_files()
    )


class _Dumper(yaml.SafeDumper):
    """Writes a value that YAML has no type for, such as a path, as text."""


_Dumper.add_multi_representer(object, lambda dumper, value: dumper.represent_str(str(value)))
