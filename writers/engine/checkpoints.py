"""Checkpoints that are atomic, never ahead of the record, and never of a non-finite loss.

This works on the hooks of this engine and of detectron2 alike.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from fvcore.common.checkpoint import PeriodicCheckpointer

from writers import internals
from writers.files import patiently, replacing
from writers.notices import logger
from writers.run.folder import move_aside
from writers.urls import as_url


def make_safe(trainer: Any, before_save: Callable[[], object]) -> None:
    """Call it as training starts.

    Periodic checkpoints move to the end of the hooks: a resume starts after the checkpoint's step,
    so whatever a hook would put for that step later, such as an evaluation, would never be put.
    """
    trainer._hooks = sorted(trainer._hooks, key=lambda hook: isinstance(hook, PeriodicCheckpointer))
    checkpointers: list[Any] = [getattr(trainer, "checkpointer", None)]
    for hook in trainer._hooks:
        if isinstance(hook, PeriodicCheckpointer):
            checkpointers.append(hook.checkpointer)
        elif hasattr(hook, "best_metric") and hasattr(hook, "_val_metric"):
            checkpointer = getattr(hook._checkpointer, "checkpointer", hook._checkpointer)
            hook._checkpointer = _BestModel(hook, checkpointer)
            checkpointers.append(checkpointer)
    for checkpointer in checkpointers:
        if hasattr(checkpointer, "path_manager"):
            _check_the_folder(checkpointer)
            if not isinstance(checkpointer.save, _SafeSave):
                checkpointer.save = _SafeSave(checkpointer)
                checkpointer.path_manager = _AtomicPaths(checkpointer.path_manager)
            checkpointer.save.before = before_save


def _check_the_folder(checkpointer: Any) -> None:
    """With no handler for a URL, iopath takes it for a local path."""
    url, paths = as_url(checkpointer.save_dir), checkpointer.path_manager
    if url and not any(url.startswith(prefix) for prefix in internals.handled_prefixes(paths)):
        raise ValueError(
            f"this checkpointer can't use {url}, so it has found no checkpoint there either. Give "
            "it writers.local_folder(url)"
        )


@contextmanager
def saving_despite_errors(trainer: Any) -> Iterator[None]:
    """Around `after_step`: if an evaluation raises, weights that are due are still saved.

    ``last_checkpoint`` stays, so a resume repeats the period and its evaluation.
    """
    try:
        yield
    except Exception:
        for hook in trainer._hooks:
            if isinstance(hook, PeriodicCheckpointer):
                hook.max_to_keep, limit = None, hook.max_to_keep
                with suppress(Exception), _pointer_left_alone(hook.checkpointer):
                    hook.step(trainer.iter)
                hook.max_to_keep = limit
        raise


@contextmanager
def _pointer_left_alone(checkpointer: Any) -> Iterator[None]:
    checkpointer.tag_last_checkpoint = lambda name: None
    try:
        yield
    finally:
        del checkpointer.tag_last_checkpoint


class _SafeSave:
    before: Callable[[], object]

    def __init__(self, checkpointer: Any) -> None:
        self._checkpointer, self._save = checkpointer, checkpointer.save

    def __call__(self, name: str, **kwargs: Any) -> None:
        if self._checkpointer.save_dir and self._checkpointer.save_to_disk:
            self.before()
        patiently(lambda: self._save(name, **kwargs))


class _AtomicPaths:
    """Stands in for the `PathManager` through which fvcore writes the weights and the pointer."""

    def __init__(self, paths: Any) -> None:
        self._paths = paths

    def open(self, path: str, mode: str = "r", *arguments: Any, **options: Any) -> Any:
        if mode in ("w", "wb") and not as_url(path):
            return replacing(path, mode)
        return self._paths.open(path, mode, *arguments, **options)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_paths"), name)


class _BestModel:
    """Stands in for a best-model hook's checkpointer, and keeps its score in a file beside it.

    The trainer's state would not do: the best model may be newer than the last checkpoint.
    """

    def __init__(self, hook: Any, checkpointer: Any) -> None:
        self.checkpointer, self._hook = checkpointer, hook
        self._path = Path(checkpointer.save_dir, f"{hook._file_prefix}.json")
        self._saves = (
            checkpointer.save_to_disk
            and checkpointer.save_dir
            and patiently(self._path.parent.is_dir)
        )
        if self._saves and patiently(self._path.exists):
            best, folder = json.loads(patiently(self._path.read_bytes)), self._path.parent
            if hook.trainer.start_iter == 0:
                files = [self._path.with_suffix(".pth"), self._path]
                previous = patiently(lambda: move_aside(folder, files))
                logger.warning(f"Starting at step 0. The earlier best model is now in {previous}.")
            elif best["metric"] == hook._val_metric:
                hook.best_metric, hook.best_iter = best["value"], best["iteration"]

    def save(self, name: str, **kwargs: Any) -> None:
        with _pointer_left_alone(self.checkpointer):
            self.checkpointer.save(name, **kwargs)
        if self._saves:
            metric = self._hook._val_metric
            value, step = self._hook.trainer.storage.latest()[metric]
            patiently(lambda: self._note({"metric": metric, "value": value, "iteration": step}))

    def _note(self, best: dict[str, Any]) -> None:
        with replacing(self._path, "w") as file:
            json.dump(best, file)
