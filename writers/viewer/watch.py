"""The runs that the page is about, kept up to date."""

import logging
import time
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar, cast

from writers.read.find import Finder
from writers.read.stored_run import StoredRun
from writers.read.sweep import QueryError, Sweep

T = TypeVar("T")

_FRESH_S = 1
_SPARING = 10  # times as long as the answer took
_MAX_WARNINGS = 50


class Watch(logging.Handler):
    """It never writes to a run's folder. As a handler, it keeps warnings for the page."""

    def __init__(self, paths: Sequence[str]) -> None:
        super().__init__(logging.WARNING)
        self.title = ", ".join(paths)
        self.latest = self.with_earlier = Sweep([])
        self._finder = Finder(paths, earlier=True, may_write=False, patient=True, hidden=True)
        self._by_name: dict[str, StoredRun] = {}
        self._warnings: list[str] = []
        self._fresh_until = 0.0
        self._answers: dict[Hashable, tuple[float, Any]] = {}

    def emit(self, record: logging.LogRecord) -> None:
        self._warnings = [*self._warnings, record.getMessage()][-_MAX_WARNINGS:]

    def look(self) -> None:
        """Take in what is new, unless that was just done. A large folder is read less often."""
        if (start := time.monotonic()) < self._fresh_until:
            return
        runs = self._finder.look()
        self.with_earlier, self._by_name = Sweep(runs), {run.name: run for run in runs}
        self.latest = Sweep(
            [run for run in runs if not (run.is_earlier or run.labels.hidden)] or runs
        )
        end = time.monotonic()
        self._fresh_until = end + max(_FRESH_S, 2 * (end - start))

    def sparingly(self, run: StoredRun, key: Hashable, make: Callable[[], T]) -> T:
        """For work on all of a run's values. While that goes on, an answer lasts for a while."""
        lasts_until, answer = self._answers.get((run.name, key), (0, None))
        if (start := time.monotonic()) >= lasts_until or run.status != "running":
            answer, end = make(), time.monotonic()
            self._answers = {k: each for k, each in self._answers.items() if each[0] > end}
            self._answers[run.name, key] = end + _SPARING * (end - start), answer
        return cast(T, answer)

    def problems(self) -> list[str]:
        left_out = [f"{name} is left out: {why}" for name, why in self._finder.problems.items()]
        return list(dict.fromkeys([*left_out[:_MAX_WARNINGS], *self._warnings]))

    def runs(self, names: Sequence[str]) -> list[StoredRun]:
        """Those of the names that are still there."""
        return [self._by_name[name] for name in dict.fromkeys(names) if name in self._by_name]

    def run(self, name: str) -> StoredRun:
        if name not in self._by_name:
            raise QueryError(f"There is no run {name}.")
        return self._by_name[name]
