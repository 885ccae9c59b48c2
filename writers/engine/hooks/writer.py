"""The hook that drives writers."""

from collections.abc import Iterable

from writers.checks import whole_number
from writers.compat.shell import check_writers, schedule_writers
from writers.compat.writer import EventWriter
from writers.engine.hooks.base import HookBase
from writers.events.storage import EventStorage
from writers.pipeline.backend import Backend
from writers.run.run import Output, Run


class PeriodicWriter(HookBase):
    """Writes every `period` iterations and at the last one, and closes the writers at the end.

    Without a `period`, each writer of `build_writers` goes by its own, and otherwise it is 20.
    """

    def __init__(self, writers: Iterable[EventWriter | Backend], period: int | None = None) -> None:
        self._writers = check_writers(writers)
        self._period = None if period is None else whole_number("period", period)
        self._usual_period: int | None = None
        self._run: Run | None = None
        self._outputs: list[Output] = []

    def before_train(self) -> None:
        self._schedule()

    def after_step(self) -> None:
        if self.trainer.iter == self.trainer.max_iter - 1:
            self._schedule().write(self._outputs)
        else:
            self._schedule().write_due(self.trainer.iter, self._outputs)

    def after_train(self) -> None:
        self._schedule().close_outputs(self._outputs)
        self._run = None

    def _schedule(self) -> Run:
        """Put the writers on the run's schedule, unless they are on it."""
        if self._run is None:
            self._run = run = Run.of(self._storage())
            self._outputs = schedule_writers(run, self._writers, self._period, self._usual_period)
        return self._run

    def _storage(self) -> EventStorage:
        return self.trainer.storage
