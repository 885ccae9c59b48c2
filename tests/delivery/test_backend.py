"""A third party's back end is treated as a built-in one, and no loss goes unsaid."""

import threading
import time

import numpy as np
import pytest

from tests.support.plain_backends import AppendOnly, InMemory, Rewinding
from tests.support.readers import mlflow_store, read_json, read_mlflow, read_tensorboard, read_wandb
from tests.support.training import make_trainer
from tests.support.versions import needs_a_prompt_wandb
from tests.support.writers import Collector
from writers import (
    Backend,
    EventStorage,
    EventWriter,
    IsIn,
    JSONWriter,
    Prefix,
    build_writers,
    engine,
    get_event_storage,
    open_run,
    read_run,
)
from writers.backends import json
from writers.backends.mlflow import MLflowBackend
from writers.backends.tensorboard import backend as tensorboard
from writers.backends.wandb.backend import WandbBackend
from writers.cli.main import main
from writers.frontends import ModeWriter
from writers.registry import BACKEND_REGISTRY
from writers.run.run import Run
from writers.testing import check_backend


@pytest.mark.parametrize(
    ("make", "read", "count"),
    [
        (lambda folder: json.make(folder / "metrics.json"), read_json, 10),
        (tensorboard.make, read_tensorboard, 10),
        (Rewinding, Rewinding.read, 9),
        (AppendOnly, AppendOnly.read, 7),
    ],
)
def test_back_ends_pass_the_conformance_suite(make, read, count):
    assert len(check_backend(make, lambda folder: read(folder).scalars)) == count


def test_mlflow_passes_it_too():
    def make(folder):
        return MLflowBackend(mlflow_store(), "tests", dir=folder)

    assert len(check_backend(make, lambda folder: read_mlflow(folder).scalars)) == 8


@needs_a_prompt_wandb
def test_wandb_passes_it_too():
    passed = check_backend(lambda folder: WandbBackend(dir=folder), lambda f: read_wandb(f).scalars)
    assert len(passed) == 8


@pytest.mark.parametrize(
    ("fault", "check"),
    [
        ({"rewind": lambda self, points: None}, "a resume doubles nothing"),
        ({"held": lambda self: []}, "a resume goes on"),
        ({"write": lambda self, batch: None}, "each value is stored once"),
    ],
)
def test_the_suite_names_a_back_ends_fault(fault, check):
    faulty = type("Faulty", (Rewinding,), fault)
    with pytest.raises(AssertionError, match=check):
        check_backend(faulty, lambda folder: Rewinding.read(folder).scalars)


class Picky(InMemory):
    def write(self, batch):
        if any(name == "bad" for name, _, _ in batch.scalars) or any(
            e.step == 2 for e in batch.media
        ):
            raise PermissionError("413")
        super().write(batch)

    def is_refusal(self, error):
        return isinstance(error, PermissionError)


def test_a_refusal_costs_its_event_alone_and_is_told_by_one_flush(tmp_path, warnings):
    with open_run(tmp_path, [backend := Picky()]) as storage:
        for step in range(4):
            storage.put_text("text", "", cur_iter=step)
        storage.put_scalars(a=1, b=2, bad=3, c=4)
        assert not storage.flush()
        storage.put_scalar("d", 5)
        assert storage.flush()
    assert [name for name, _, _ in backend.scalars] == ["a", "b", "c", "d"]
    assert [event.step for event in backend.media] == [0, 1, 3]
    assert "Picky did not deliver 2 events, starting with 'bad' at step 0" in warnings[-1]
    assert not any("will try again" in line for line in warnings)


@pytest.mark.parametrize("error", [ValueError, KeyError, OSError, SystemExit])
def test_any_other_error_is_an_outage_that_is_waited_out(tmp_path, quick_retries, warnings, error):
    class Down(InMemory):
        is_down = True

        def write(self, batch):
            if self.is_down:
                raise error("down")
            super().write(batch)

    with open_run(tmp_path, [backend := Down()], period=1) as storage:
        for step in range(30):
            storage.put_scalar("x", step, smoothing_hint=False)
            storage.step()
        assert not storage.flush() and not storage.flush()
        backend.is_down = False
        assert storage.flush()
        assert backend.scalars == [("x", step, step) for step in range(30)]
    assert not any("did not deliver" in line for line in warnings)


@pytest.mark.parametrize("make", [InMemory, Collector])
@pytest.mark.parametrize("others", [[], ["record"]])
def test_a_flush_waits_for_a_back_end_that_no_record_could_refill(tmp_path, make, others):
    with open_run(tmp_path, [backend := make(), *others]) as storage:
        storage.put_scalar("x", 1)
        assert storage.flush() and backend.scalars == [("x", 0, 1)]


def test_a_flush_with_nowhere_to_keep_events_is_false():
    with EventStorage() as storage:
        assert storage.flush()
        storage.put_scalar("x", 1)
        assert not storage.flush()


def test_no_field_of_a_subclass_is_the_librarys(tmp_path):
    class Busy(Collector):
        def __init__(self):
            super().__init__()
            for name in ("_remote", "_delivery", "_worker", "_backend", "_binding", "_origin"):
                setattr(self, name, "mine")

    with open_run(tmp_path, [writer := Busy()]) as storage:
        storage.put_scalar("x", 1)
    assert writer.scalars == [("x", 0, 1)]


@pytest.fixture
def registered(monkeypatch):
    made = []

    class MemoBackend(InMemory):
        default_rules = ((IsIn("x"), Prefix("memo")),)

        def __init__(self, output_dir, colour=None):
            super().__init__()
            self.colour, self.threads = colour, set()
            made.append(self)

        def open(self, resuming):
            self.threads.add(threading.current_thread())

    monkeypatch.setitem(vars(BACKEND_REGISTRY)["_obj_map"], "MemoBackend", MemoBackend)
    return made


def test_a_registered_back_end_serves_every_way_in(tmp_path, registered):
    cfg = {"OUTPUT_DIR": tmp_path, "WRITERS": {"BACKENDS": ["memo"], "MEMO": {"COLOUR": "red"}}}
    with open_run(tmp_path, ["memo", "record"], cfg=cfg) as storage:
        storage.put_scalar("x", 1)
    main(["sync", str(tmp_path), "--to", "memo"])
    with EventStorage() as storage, build_writers(cfg)[0]:
        storage.put_scalar("x", 1)
    assert [(each.scalars, each.colour) for each in registered] == [([("memo/x", 0, 1)], "red")] * 3
    assert threading.current_thread() not in registered[0].threads


def test_it_is_built_on_rank_0_alone(tmp_path, registered, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "1")
    with open_run(tmp_path, ["memo"]) as storage:
        storage.put_scalar("x", 1)
        build_writers({"OUTPUT_DIR": tmp_path, "WRITERS": {"BACKENDS": ["memo"]}})[0].write()
        assert storage.flush()
    assert not registered


def test_a_hook_takes_a_back_end():
    trainer = make_trainer()
    trainer.register_hooks([engine.PeriodicWriter([backend := InMemory()], 2)])
    trainer.train(0, 5)
    assert [step for name, step, _ in backend.scalars if name == "total_loss"] == [1, 3, 4]


def test_an_object_that_only_looks_like_one_is_told_so(tmp_path):
    lookalike = type("Mine", (), {"write": Backend.write})()
    with pytest.raises(TypeError, match=r"must subclass writers\.Backend"):
        open_run(tmp_path, [lookalike])


def test_an_odd_wall_time_costs_nothing(tmp_path, warnings):
    with ModeWriter(log_dir=tmp_path, backends=["tensorboard", "record"]) as writer:
        writer.add_scalar("x", 1)
        writer.add_text("text", "a", 0, np.int64(5))
        with pytest.raises(ValueError, match="walltime"):
            writer.add_text("text", "b", 1, "noon")
    assert (
        len(read_run(tmp_path).scalars()) == len(read_run(tmp_path).media()) == 1 and not warnings
    )


def test_a_put_after_the_close_is_not_lost_in_silence(tmp_path, warnings):
    with open_run(tmp_path, ["json"]) as storage:
        storage.put_scalar("x", 1)
    for _ in range(2):
        storage.put_scalar("x", 2)
    assert warnings == ["The run is closed: later puts go nowhere."]


def test_a_name_that_cannot_be_made_legal_costs_no_other(tmp_path):
    class Ascii(InMemory):
        def legal_name(self, name, kind):
            return name.encode("ascii").decode()

    with open_run(tmp_path, [backend := Ascii()]) as storage:
        storage.put_scalars(loss=1, é=2)
    assert backend.scalars == [("loss", 0, 1), ("é", 0, 2)]


def test_an_idle_back_end_writes_early_rather_than_lose_a_long_periods_media(tmp_path, warnings):
    with open_run(
        tmp_path, [backend := InMemory()], 99, cfg={"WRITERS": {"MAX_BACKLOG_MB": 1}}
    ) as storage:
        for _ in range(20):
            storage.put_image("image", np.zeros((400, 400), np.uint8))
            Run.of(storage).flush_workers(time.monotonic() + 60)  # a step in which it keeps up
            storage.step()
    assert len(backend.media) == 20 and not warnings


def test_a_flush_after_a_close_that_lost_events_is_false(tmp_path):
    with open_run(tmp_path, [Picky()]) as storage:
        storage.put_scalar("bad", 1)
    assert not storage.flush()


def test_a_closed_writer_that_is_used_again_says_so(tmp_path, warnings):
    writer = JSONWriter(tmp_path / "metrics.json")
    for name in "ab":
        with open_run(tmp_path / name, [writer], 1) as storage:
            storage.put_scalar("x", 1)
            storage.step()
            assert storage.flush() == (name == "a")
    assert warnings == ["JSONWriter is closed, so it gets none of this run's events."]


def test_a_hand_written_writer_has_its_storage_to_the_end(tmp_path, warnings):
    class Last(EventWriter):
        def write(self):
            pass

        def close(self):
            self.latest = get_event_storage().latest()

    with open_run(tmp_path, [writer := Last()], 1) as storage:
        storage.put_scalar("x", 1)
        assert not storage.flush()
        storage.step()
        assert storage.flush()
    assert writer.latest == {"x": (1, 0)} and not warnings
