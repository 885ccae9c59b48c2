"""Each file operation and back-end call of a run fails in turn: once, and for good.

Each gets one kind of error, in rotation, and only every fourth fails for good, which is slow.
``FAULTS=all`` gives each of them every kind.
"""

import errno
import os
import re
import shutil
from collections import Counter

import numpy as np
import pytest

from tests.support.faults import Faults
from tests.support.readers import read_tensorboard
from writers import Backend, open_run, read_run
from writers.read.sources.metrics_file import parse_row

pytestmark = pytest.mark.faults

ERRORS = [
    lambda: OSError(errno.ENOSPC, "injected"),
    lambda: RuntimeError("injected"),
    lambda: OSError(errno.ESTALE, "injected"),
    lambda: MemoryError("injected"),
    lambda: ValueError("injected"),
]
THREADS = {
    "MainThread": None,
    "writers-RecordWriter": "RecordWriter",
    "writers-JSONWriter": "JSONWriter",
    "writers-TensorboardWriter": "TensorboardWriter",
    "writers-Service": "Service",
}
NOISE = np.random.default_rng(0).integers(0, 256, (270, 270), np.uint8)  # too large for the pack


class Service(Backend):
    takes_media = False

    def __init__(self, points, faults=None):
        self.points, self.strike = points, faults.strike if faults else lambda: None

    def write(self, batch):
        self.strike()
        for row in batch.rows:
            pairs = zip(row.names, row.values, strict=True)
            self.points += [(name, row.step, row.iteration, value) for name, value in pairs]

    def held(self):
        self.strike()
        return [point[:3] for point in self.points]

    def rewind(self, points):
        self.strike()
        self.points[:] = [point for point in self.points if point[:3] not in points]

    def open(self, resuming):
        self.strike()

    def flush(self):
        self.strike()

    def close(self, failed):
        self.strike()


def scalars(start, stop, attempt):
    by_iteration = [("x", i, attempt) for i in range(start, stop)]
    return by_iteration + [("epoch", i // 2, attempt) for i in range(start, stop) if i % 2]


def train(folder, service, start, stop, attempt, names=None, on_flush=lambda *_: None):
    names = ["json", "tensorboard", "record"] if names is None else names
    with open_run(folder, [*names, *[service] * bool(service)], 2, start) as storage:
        storage.define("*", reduce="all")
        for iteration in range(start, stop):
            for name, step, value in scalars(iteration, iteration + 1, attempt):
                storage.put_scalar(name, value, cur_iter=step)
            if iteration % 4 == 1:
                storage.put_image("image", NOISE if iteration == 5 else np.eye(2))
            if iteration % 4 == 3:
                on_flush(storage.flush(), iteration + 1)
            storage.step()


def contents(folder, points):
    table = read_run(folder).scalars()
    lines = (folder / "metrics.json").read_bytes().splitlines()
    rows = [row for row in map(parse_row, lines) if row]  # a fault for good may leave a torn line
    board = read_tensorboard(folder)
    return {
        "RecordWriter": [*zip(table.name, table.step, table.value, strict=True)]
        + [("image", step, 0) for step in read_run(folder).media().step],
        "JSONWriter": [
            (k, r["iteration"], v) for r in rows for k, v in r.items() if k != "iteration"
        ],
        "TensorboardWriter": board.scalars + [(name, step, 0) for name, step in board.images],
        "Service": [(name, step, value) for name, step, _, value in points],
    }


def expected(label, *stretches):
    found = [point for stretch in stretches for point in scalars(*stretch)]
    if label in ("RecordWriter", "TensorboardWriter"):
        found += [("image", i, 0) for a, b, _ in stretches for i in range(a, b) if i % 4 == 1]
    return Counter(found)


@pytest.fixture(scope="module")
def before(tmp_path_factory):
    """A run to 8, whose back ends have missed a resume at 4."""
    folder, points = tmp_path_factory.mktemp("before"), []
    train(folder, Service(points), 0, 8, 1)
    train(folder, None, 4, 8, 2, ["record"])
    return folder, points


def trial(before, folder, start, monkeypatch, warnings, *fault, more_calls=()):
    """Returns the faults, whether the run opened, and the service's points."""
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(before[0], folder)
    points, faults = list(before[1]) if start else [], Faults(folder, *fault)
    warnings.clear()

    def on_flush(is_safe, stop):
        if is_safe:
            with faults.paused():
                table = read_run(folder).scalars()
            stored = set(zip(table.name, table.step, table.value, strict=True))
            assert stored >= set(scalars(start, stop, 3)), f"flush() lied at {fault}"

    with monkeypatch.context() as patches:
        faults.install(patches, more_calls)
        try:
            train(folder, Service(points, faults), start, 12, 3, on_flush=on_flush)
        except Exception as error:
            if "injected" not in str(error) or fault[0] != "MainThread":
                raise
            return faults, False, points
    return faults, True, points


@pytest.mark.parametrize("for_good", [False, True], ids=["once", "for good"])
@pytest.mark.parametrize("thread", THREADS)
@pytest.mark.parametrize("start", [6, 0], ids=["resume", "new run"])
def test_every_event_is_delivered_once_or_reported(
    before, tmp_path, monkeypatch, warnings, start, thread, for_good
):
    monkeypatch.setattr("writers.delivery.retry._FIRST_DELAY_S", 0.0002)
    if for_good:
        monkeypatch.setattr("writers.files._PATIENCE_S", 0.02)
    folder = tmp_path / "run"
    history = [(0, 4, 1), (4, 6, 2), (6, 12, 3)] if start else [(0, 12, 3)]
    count = trial(before, folder, start, monkeypatch, warnings)[0].counts[thread]
    assert count > 5 and not [line for line in warnings if "previous" not in line]
    every_kind, struck = os.environ.get("FAULTS") == "all", 0
    numbers = range(1, count + 1, 4 if for_good and not every_kind else 1)
    for number in numbers:
        for make_error in ERRORS if every_kind else [ERRORS[(number + for_good) % len(ERRORS)]]:
            fault = thread, number, for_good, make_error
            faults, has_opened, points = trial(before, folder, start, monkeypatch, warnings, *fault)
            struck += faults.has_struck
            said, case = list(warnings), (number, make_error(), list(warnings))
            if not has_opened:  # it was refused with the cause; the next start must find all
                train(folder, Service(points), start, 12, 3)
            for label, found in contents(folder, points).items():
                wanted = expected(label, *history)
                if for_good and label == THREADS[thread]:
                    check_a_broken_one(label, Counter(found), wanted, said, case)
                else:
                    assert Counter(found) == wanted, (label, case)
            if not start:
                assert len(read_run(folder / "previous/1").scalars("x", superseded=True)) == 12, (
                    case
                )
            if for_good and THREADS[thread] not in (None, "RecordWriter"):
                train(folder, Service(points), 12, 12, 4)  # the record mends it
                label = THREADS[thread]
                assert Counter(contents(folder, points)[label]) == expected(label, *history), case
    assert struck >= len(numbers) / 2


@pytest.mark.parametrize(("start", "code"), [(6, errno.ESTALE), (0, errno.EIO)])
def test_no_passing_fault_stops_a_start(before, tmp_path, monkeypatch, warnings, start, code):
    arguments = before, (folder := tmp_path / "run"), start, monkeypatch, warnings
    history = [(0, 4, 1), (4, 6, 2), (6, 12, 3)] if start else [(0, 12, 3)]
    calls = {"more_calls": ("stat", "lstat", "open")}
    for number in range(1, trial(*arguments, **calls)[0].counts["MainThread"] + 1):
        fault = "MainThread", number, False, lambda: OSError(code, "injected")
        _, has_opened, points = trial(*arguments, *fault, **calls)
        assert has_opened, number
        for label, found in contents(folder, points).items():
            assert Counter(found) == expected(label, *history), (label, number)
        assert start or len(read_run(folder / "previous/1").scalars("x", superseded=True)) == 12


def check_a_broken_one(label, found, wanted, said, case):
    assert max(found.values(), default=1) == 1, case
    if missing := wanted - found:
        (report,) = [line for line in said if line.startswith(f"{label} did not deliver")]
        counted = sum(int(number) for number in re.findall(r"(\d+) events?\b", report))
        new = [point for point in missing if point[2] == 3]
        assert counted >= len(new), case
