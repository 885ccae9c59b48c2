"""A detectron2 job's folder and its log, as the mixin, `attach` and the hook all use them."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from writers.config.build import folder_of
from writers.config.settings import Settings
from writers.config.wandb import home_of
from writers.engine.evaluations import kept_evaluations
from writers.notices import logger
from writers.run.folder import Folder


def folder_for(settings: Settings) -> Folder | None:
    return folder_of(settings, (), kept_evaluations) if home_of(settings) else None


class _Forward(logging.Handler):
    def __init__(self, handlers: list[logging.Handler]) -> None:
        super().__init__()
        self._handlers = handlers

    def emit(self, record: logging.LogRecord) -> None:
        for handler in self._handlers:
            handler.handle(logging.makeLogRecord(vars(record)))  # their formatter changes it


@contextmanager
def warnings_in_their_log() -> Iterator[None]:
    """Alerts and losses of events belong in ``log.txt``. The terminal still shows each once."""
    theirs = [h for h in logging.getLogger("detectron2").handlers if h not in logger.handlers]
    files = [handler for handler in theirs if _is_a_file(handler)]
    usual = [] if logger.hasHandlers() or not logging.lastResort else [logging.lastResort]
    forward = _Forward([*files, *usual])
    logger.addHandler(forward)
    try:
        yield
    finally:
        logger.removeHandler(forward)


def _is_a_file(handler: logging.Handler) -> bool:
    name = getattr(getattr(handler, "stream", None), "name", None)
    return isinstance(name, str) and not name.startswith("<")
