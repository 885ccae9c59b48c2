"""The hook that drives writers."""

from collections.abc import Iterable

from writers.backends.group import WriterGroup
from writers.engine.hooks.base import HookBase
from writers.events.feed import Feed
from writers.events.writer import EventWriter


class PeriodicWriter(HookBase):
    """Writes every `period` iterations and at the last one, and closes the writers at the end.

    Without a `period`, each writer of `build_writers` goes by its own, and otherwise it is 20.
    """

    def __init__(self, writers: Iterable[EventWriter], period: int | None = None) -> None:
        self._group = WriterGroup(writers, period)

    def before_train(self) -> None:
        self._group.adopt(self._feed())

    def after_step(self) -> None:
        if self.trainer.iter == self.trainer.max_iter - 1:
            self._group.write_all()
        else:
            self._group.write_due(self.trainer.iter)

    def after_train(self) -> None:
        self._group.close()

    def _feed(self) -> Feed:
        return self.trainer.storage._feed
