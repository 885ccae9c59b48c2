"""A follower is a position in the record."""

import threading
import tracemalloc

import pytest

from tests.support.loops import train
from tests.support.plain_backends import InMemory
from tests.support.processes import wait_until
from tests.support.readers import read_json, read_tensorboard
from writers import open_run, read_run
from writers.backends.json import JSONBackend
from writers.backends.tensorboard.backend import TensorboardBackend
from writers.delivery.position import Position
from writers.record.append import AttemptFile


@pytest.fixture
def work(monkeypatch):
    """How many points the back ends have listed, and how many values have been looked through."""
    counts, take = {"held": 0, "values": 0}, Position.take
    monkeypatch.setattr("writers.delivery.position.BOOKMARK_VALUES", 100)

    def counting(held):
        def counted(self):
            counts["held"] += len(points := list(held(self)))
            return points

        return counted

    def taking(self, chunk, *arguments):
        counts["values"] += chunk.scalars().size
        return take(self, chunk, *arguments)

    for kind in (JSONBackend, TensorboardBackend):
        monkeypatch.setattr(kind, "held", counting(kind.held))
    monkeypatch.setattr(Position, "take", taking)
    return counts


def assert_unbroken(folder, whole):
    for read in (read_json, read_tensorboard):
        assert sorted(read(folder).scalars) == sorted(read(whole).scalars)


def test_a_resume_looks_only_at_the_end(tmp_path, work):
    train(tmp_path / "a", 0, 2013)
    train(tmp_path / "a", 2000, 2040)
    assert 0 < work["held"] < 200 and 0 < work["values"] < 600
    train(tmp_path / "whole", 0, 2040)
    assert_unbroken(tmp_path / "a", tmp_path / "whole")


@pytest.mark.parametrize(
    "harm", ["metrics.json", "events.*", "record/cache/*/bookmarks", "record/seen-*"]
)
def test_no_bookmark_is_trusted_over_the_back_end(tmp_path, work, harm):
    train(tmp_path / "a", 0, 413)
    paths = list(tmp_path.glob(f"a/{harm}"))
    assert paths
    for path in paths:
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    train(tmp_path / "a", 400, 440)
    train(tmp_path / "whole", 0, 440)
    assert_unbroken(tmp_path / "a", tmp_path / "whole")


def test_a_hole_is_filled(tmp_path):
    with open_run(tmp_path, ["json", "record"]) as run:
        for step in range(10):
            run.log({"x": step}, step)
    lines = (tmp_path / "metrics.json").read_text().splitlines(True)
    (tmp_path / "metrics.json").write_text("".join(lines[:3] + lines[6:]))
    with open_run(tmp_path, ["json", "record"], resume=True) as run:
        run.log({"x": 10})
    assert sorted(read_json(tmp_path).steps("x")) == list(range(11))


def test_a_stalled_back_end_costs_no_memory_and_then_gets_everything(tmp_path, monkeypatch):
    class Stalled(InMemory):
        def write(self, batch):
            gate.wait()
            super().write(batch)

        def held(self):
            return []

    monkeypatch.setattr("writers.delivery.worker._MAX_WRITES", 10)
    monkeypatch.setattr("writers.events.tail._KEPT_THOUGH_FILED", 10_000)
    monkeypatch.setattr("writers.record.index.SEGMENT_VALUES", 1000)
    gate, sizes = threading.Event(), []
    with open_run(tmp_path, [backend := Stalled(), "record"], 2) as run:
        tracemalloc.start()
        for step in range(36_000):
            run.put_scalar("x", step, smoothing_hint=False)
            run.step()
            if step % 6000 == 5999 and run.flush() and run.latest():
                sizes.append(tracemalloc.get_traced_memory()[0])
        tracemalloc.stop()
        gate.set()
    assert sizes[-1] - sizes[1] < 12_000 * 16  # bytes, for that many writes
    assert backend.scalars == [("x", step, step) for step in range(1, 36_000, 2)]


@pytest.mark.parametrize("fails", [False, True], ids=["slow", "failing"])
def test_a_back_end_gets_ahead_only_of_a_failing_record(
    tmp_path, monkeypatch, quick_retries, fails
):
    gate, note, tries = threading.Event(), AttemptFile.note, []

    def held_up(*arguments):
        tries.append(1)
        if fails and not gate.is_set():
            raise OSError("the disk is full")
        return gate.wait() and note(*arguments)

    monkeypatch.setattr(AttemptFile, "note", held_up)
    with open_run(tmp_path, ["json", "record"], 1) as run:
        run.log({"x": 1})
        wait_until(lambda: read_json(tmp_path).scalars if fails else tries)
        assert bool(read_json(tmp_path).scalars) == fails and read_run(tmp_path).scalars().empty
        gate.set()
    assert len(read_json(tmp_path).scalars) == len(read_run(tmp_path).scalars()) == 1
