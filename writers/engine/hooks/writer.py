"""The hook that drives writers."""

from collections.abc import Iterable

from writers.checks import whole_number
from writers.delivery.backend import Backend
from writers.detectron2.shell import check_writers, schedule_writers
from writers.detectron2.writer import EventWriter
from writers.engine.hooks.base import HookBase
from writers.events.storage import EventStorage
from writers.run.run import Output, Run


class PeriodicWriter(HookBase):
    """Makes writers write every `period` iterations and at the last, then closes them::

        trainer.register_hooks([PeriodicWriter(build_writers(cfg))])

    Register it after the hooks that put events, so that a write includes those of its own step.

    Args:
        writers: writers, or plain `Backend` objects.
        period: one period for all the writers. Without it, a writer from `build_writers` keeps its
            configured period, and other writers take the first such period in the list, or 20.
    """

    def __init__(self, writers: Iterable[EventWriter | Backend], period: int | None = None) -> None:
        self._writers = check_writers(writers)
        self._period = None if period is None else whole_number("period", period)
        self._usual_period: int | None = None
        self._run: Run | None = None
        self._outputs: list[Output] = []

    def before_train(self) -> None:
        """Attach the writers to the trainer's storage, each with its period."""
        self._schedule()

    def after_step(self) -> None:
        """Write with the writers whose period ends here or, at the last step, with all of them."""
        if self.trainer.iter == self.trainer.max_iter - 1:
            self._schedule().write(self._outputs)
        else:
            self._schedule().write_due(self.trainer.iter, self._outputs)

    def after_train(self) -> None:
        """Write what is left and close the writers, waiting for their background work."""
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
