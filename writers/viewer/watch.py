"""The runs that the page is about, kept up to date."""

import logging
import os
import re
import time
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar, cast

from writers.read.find import Finder
from writers.read.stored_run import StoredRun
from writers.read.sweep import QueryError, Sweep
from writers.record.layout import record_folder
from writers.urls import as_typed

T = TypeVar("T")

_FRESH_S = 1
_SPARING = 10  # times as long as the answer took
_MAX_WARNINGS = 50
_LIVE_DOUBT_S = 60  # a live run's files always change


class _Doubt(NamedTuple):
    """The run that a warning is about, and how its files stood."""

    run: StoredRun
    files: list[tuple[str, int, int]]
    until: float


def run_named_in(text: str, runs: Sequence[StoredRun]) -> StoredRun | None:
    named = [r for r in runs if re.search(rf"{re.escape(as_typed(r.folder))}(?![\w-])", text)]
    return max(named, key=lambda run: (len(str(run.folder)), not run.is_earlier), default=None)


def _files_of(run: StoredRun) -> list[tuple[str, int, int]]:
    found = []
    for folder in (run.folder, record_folder(run.folder)):
        with suppress(OSError):
            found += [(e.path, e.stat().st_mtime_ns, e.stat().st_size) for e in os.scandir(folder)]
    return sorted(found)


class Watch(logging.Handler):
    """It never writes to a run's folder. As a handler, it keeps warnings until their cure."""

    def __init__(self, paths: Sequence[str]) -> None:
        super().__init__(logging.WARNING)
        self.title = ", ".join(paths)
        self.latest = self.with_earlier = Sweep([])
        self._finder = Finder(paths, earlier=True, may_write=False, patient=True, hidden=True)
        self._by_name: dict[str, StoredRun] = {}
        self._warnings: dict[str, _Doubt | None] = {}  # None: its run isn't known yet
        self._fresh_until = 0.0
        self._answers: dict[Hashable, tuple[float, Any]] = {}

    def emit(self, record: logging.LogRecord) -> None:
        self._warnings.setdefault(record.getMessage(), None)
        self._warnings = dict(list(self._warnings.items())[-_MAX_WARNINGS:])

    def look(self, at_once: bool = False) -> None:
        """Take in what is new, unless that was just done. A large folder is read less often."""
        if (start := time.monotonic()) < self._fresh_until and not at_once:
            return
        for text, doubt in list(self._warnings.items()):
            if doubt and start > doubt.until and _files_of(doubt.run) != doubt.files:
                del self._warnings[text]  # it comes again if it still holds
                self._finder.forget(doubt.run)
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

    def remarks(self) -> dict[str, list[str]]:
        """The warnings that name a run, by its name."""
        found: dict[str, list[str]] = {}
        for text, doubt in list(self._warnings.items()):
            if not doubt and (run := run_named_in(text, self.with_earlier.runs)):
                until = time.monotonic() + (_LIVE_DOUBT_S if run.status == "running" else 0)
                self._warnings[text] = doubt = _Doubt(run, _files_of(run), until)
            if doubt:
                found.setdefault(doubt.run.name, []).append(text)
        return found

    def runs(self, names: Sequence[str]) -> list[StoredRun]:
        """Those of the names that are still there."""
        return [self._by_name[name] for name in dict.fromkeys(names) if name in self._by_name]

    def run(self, name: str) -> StoredRun:
        if name not in self._by_name:
            raise QueryError(f"There is no run {name}.")
        return self._by_name[name]
