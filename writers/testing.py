"""The conformance suite for back ends. It needs no test framework."""

import math
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from writers.delivery.backend import Backend
from writers.events.storage import EventStorage
from writers.run.open_run import open_run

__all__ = ["check_backend"]

Scalar = tuple[str, int, float]

_PERIOD = 5


def check_backend(
    make: Callable[[Path], Backend], read: Callable[[Path], Iterable[Scalar]]
) -> list[str]:
    """Drive a back end through real runs, and raise an `AssertionError` that lists its faults::

        def test_my_backend():
            passed = writers.testing.check_backend(MyBackend, read_my_store)
            assert "a resume replaces what it repeats" in passed

    Args:
        make: makes the back end for a run's folder. It is called once for each attempt.
        read: gives ``(name, step, value)`` for each scalar that is stored for a folder, also
            while the run is open. Values are compared to six digits.

    Returns:
        The checks that it has passed. Those that need `Backend.held`, `Backend.rewind` or
        `Backend.files` are left out for a back end that doesn't have them.
    """
    passed, faults = [], []
    for title, check in _CHECKS.items():
        with tempfile.TemporaryDirectory(prefix="writers-") as folder:
            try:
                check(_Trial(Path(folder), make, read))
            except _NotApplicable:
                continue
            except AssertionError as error:
                faults.append(f"It is not so that {title}: {error}")
            else:
                passed.append(title)
    if faults:
        raise AssertionError("\n".join(faults))
    return passed


class _NotApplicable(Exception):
    pass


@dataclass
class _Trial:
    folder: Path
    make: Callable[[Path], Backend]
    read: Callable[[Path], Iterable[Scalar]]

    @contextmanager
    def run(self, start: int = 0, *, alone: bool = False, absent: bool = False) -> Iterator[Any]:
        """One attempt: with the record, or `alone`, or with the back end `absent`."""
        listed: list[Any] = [] if alone else ["record"]
        listed += [] if absent else [self.make(self.folder)]
        cfg: Any = {"WRITERS": {"RULES": [], "WINDOW": 1}}
        with open_run(self.folder, listed, _PERIOD, start, cfg=cfg) as storage:
            yield storage

    def train(self, start: int, stop: int, attempt: int, **options: bool) -> None:
        with self.run(start, **options) as storage:
            storage.define("tokens", reduce="all")
            for iteration in range(start, stop):
                _put_on_three_clocks(storage, iteration, attempt)
                storage.step()

    def needs(self, *methods: str) -> None:
        backend = self.make(self.folder)
        for name in methods:
            own, inherited = getattr(type(backend), name), getattr(Backend, name)
            if getattr(own, "__func__", own) is getattr(inherited, "__func__", inherited):
                raise _NotApplicable

    def expect(self, scalars: Iterable[Scalar]) -> None:
        found, wanted = (Counter(map(_rounded, each)) for each in (self.read(self.folder), scalars))
        if found != wanted:
            lacks, extra = sorted((wanted - found).elements()), sorted((found - wanted).elements())
            raise AssertionError(f"it lacks {lacks[:5]}, and should not have {extra[:5]}")


def _rounded(scalar: Scalar) -> tuple[str, int, str]:
    name, step, value = scalar
    return name, int(step), f"{math.nan if value is None else value:.6g}"


def _put_on_three_clocks(storage: EventStorage, iteration: int, attempt: int) -> None:
    storage.put_scalar("loss", attempt)
    storage.put_scalar("tokens", attempt, cur_iter=1000 * (iteration + 1))
    if iteration % 10 == 9:
        storage.put_scalar("accuracy", attempt, cur_iter=iteration // 10)


def _history(start: int, stop: int, attempt: int) -> list[Scalar]:
    """What `train` shows, if `stop` ends a period."""
    iterations = range(start, stop)
    return [
        *[("loss", i, attempt) for i in iterations if i % _PERIOD == _PERIOD - 1],
        *[("tokens", 1000 * (i + 1), attempt) for i in iterations],
        *[("accuracy", i // 10, attempt) for i in iterations if i % 10 == 9],
    ]


def _once(trial: _Trial) -> None:
    trial.train(0, 30, 1)
    trial.expect(_history(0, 30, 1))


def _flush(trial: _Trial) -> None:
    with trial.run(alone=True) as storage:
        storage.put_scalar("loss", 0.25)
        if not storage.flush():
            raise AssertionError("flush() returned False")
        trial.expect([("loss", 0, 0.25)])


def _crash(trial: _Trial) -> None:
    try:
        with trial.run() as storage:
            storage.put_scalar("loss", 2)
            raise ZeroDivisionError
    except ZeroDivisionError:
        trial.expect([("loss", 0, 2)])


def _odd_values(trial: _Trial) -> None:
    names = ["a/b c", "é", 'it\'s "quoted"; --']
    with trial.run() as storage:
        storage.put_scalars(**dict.fromkeys(names, -1.5), nan=math.nan)
        storage.put_text("text", "media cost no scalar")
    legal = trial.make(trial.folder).legal_name
    trial.expect([*[(legal(name, "scalar"), 0, -1.5) for name in names], ("nan", 0, math.nan)])


def _goes_on(trial: _Trial) -> None:
    trial.train(0, 20, 1)
    trial.train(20, 30, 2)
    trial.expect(_history(0, 20, 1) + _history(20, 30, 2))


def _refilled(trial: _Trial) -> None:
    trial.needs("held")
    trial.train(0, 10, 1)
    trial.train(10, 30, 2, absent=True)
    trial.train(30, 40, 3)
    trial.expect(_history(0, 10, 1) + _history(10, 30, 2) + _history(30, 40, 3))


def _not_doubled(trial: _Trial) -> None:
    trial.needs("held")
    trial.train(0, 35, 1)
    trial.train(20, 40, 1)
    trial.expect(_history(0, 40, 1))


def _replaced(trial: _Trial, alone: bool = False) -> None:
    trial.needs("held", "rewind")
    trial.train(0, 55, 1, alone=alone)
    trial.train(30, 50, 2, alone=alone)
    trial.expect(_history(0, 30, 1) + _history(30, 50, 2))


def _starts_anew(trial: _Trial) -> None:
    trial.needs("files")
    trial.train(0, 20, 1)
    trial.train(0, 10, 2)
    trial.expect(_history(0, 10, 2))


_CHECKS: dict[str, Callable[[_Trial], None]] = {
    "each value is stored once, at its step": _once,
    "a flush stores all that was written": _flush,
    "an exception loses nothing": _crash,
    "odd names, NaN and media do no harm": _odd_values,
    "a resume goes on where the run ended": _goes_on,
    "a resume refills what it has missed": _refilled,
    "a resume doubles nothing": _not_doubled,
    "a resume replaces what it repeats": _replaced,
    "it does so with no record too": lambda trial: _replaced(trial, alone=True),
    "a new run starts empty": _starts_anew,
}
