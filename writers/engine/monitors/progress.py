"""A live progress bar, on a terminal only."""

import logging
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from rich import progress
from rich.console import Console
from rich.table import Column

from writers.detectron2.printer import LOGGER_NAME
from writers.engine.hooks.base import HookBase


class ProgressBar(HookBase):
    """Takes the place of the printer's lines on the terminal. A log file still gets them."""

    def __init__(self) -> None:
        self._stack = ExitStack()

    def before_train(self) -> None:
        if sys.stdout.isatty():
            bar = _Bar(self.trainer)
            with_the_real_streams = _terminal_handlers()
            self._stack.enter_context(bar)
            self._stack.enter_context(_printing_above(bar, with_the_real_streams))

    def after_train(self) -> None:
        self._stack.close()


class _Bar(progress.Progress):
    """Reads the trainer as rich's thread redraws it, so a step costs nothing."""

    losses = ""
    _trainer: Any = None

    def __init__(self, trainer: Any) -> None:
        one_line = Column(no_wrap=True, overflow="ellipsis", ratio=1)
        super().__init__(
            progress.BarColumn(20),
            progress.MofNCompleteColumn(),
            progress.TextColumn("eta"),
            progress.TimeRemainingColumn(),
            progress.TextColumn("{task.description}", markup=False, table_column=one_line),
            console=Console(),
            refresh_per_second=4,
            expand=True,
        )
        self._task = self.add_task("", total=trainer.max_iter, completed=trainer.start_iter)
        self._trainer = trainer

    def get_renderables(self) -> Iterable[Any]:
        if self._trainer is not None:
            self.update(self._task, completed=self._trainer.iter, description=self.losses)
        return super().get_renderables()


def _terminal_handlers() -> list[Any]:
    loggers = [logging.root, *logging.root.manager.loggerDict.values()]
    handlers = {handler for logger in loggers for handler in getattr(logger, "handlers", ())}
    streams = (sys.stdout, sys.stderr)
    return [h for h in handlers if type(h) is logging.StreamHandler and h.stream in streams]


@contextmanager
def _printing_above(bar: _Bar, handlers: list[Any]) -> Iterator[None]:
    def is_not_progress(record: logging.LogRecord) -> bool:
        return not hasattr(record, "losses")

    class Listener(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            bar.losses = getattr(record, "losses", bar.losses)

    printer, listener = logging.getLogger(LOGGER_NAME), Listener()
    with ExitStack() as undo:
        undo.callback(printer.setLevel, printer.level)
        printer.setLevel(logging.INFO)
        undo.callback(printer.removeHandler, listener)
        printer.addHandler(listener)
        for handler in (handler for handler in handlers if handler.stream.isatty()):
            undo.callback(setattr, handler, "stream", handler.stream)
            handler.stream = sys.stdout  # rich's, which prints above the bar
            undo.callback(handler.removeFilter, is_not_progress)
            handler.addFilter(is_not_progress)
        yield
