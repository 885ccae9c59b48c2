import asyncio
import threading
import tracemalloc

import numpy as np
import pytest

from tests.support.processes import run_code, wait_until
from tests.support.readers import read_json
from tests.support.writers import Collector
from writers import EventStorage, EventWriter, IsIn, JSONWriter, open_run
from writers.events.media.image import Image
from writers.events.storage import buffer_of

pytestmark = pytest.mark.libraries


def put_and_write(storage, writers, steps):
    for storage.iter in steps:
        storage.put_scalar("x", storage.iter, smoothing_hint=False)
        for writer in writers:
            writer.write()


def points(steps):
    return [("x", step, step) for step in steps]


class Failing(Collector):
    def __init__(self, fails):
        self.fails, self.offers = fails, []
        super().__init__()

    def take(self, batch):
        self.offers.append(batch.scalars[0][1])
        if self.fails(self):
            raise OSError("the disk is on fire")
        super().take(batch)


def test_a_failing_writer_warns_once_and_disturbs_nothing(warnings, quick_retries):
    with EventStorage() as storage, Failing(lambda _: True) as bad, Collector() as good:
        put_and_write(storage, [bad, good], range(5))
        assert not bad.flush()
        assert len(warnings) == 1 and "OSError: the disk is on fire" in warnings[0]
    assert good.scalars == points(range(5))
    assert "did not deliver its last 5 events" in warnings[1]


def test_a_passing_fault_costs_nothing(quick_retries):
    with EventStorage() as storage, Failing(lambda self: len(self.offers) < 4) as writer:
        put_and_write(storage, [writer], range(3))
    assert writer.scalars == points(range(3))


def test_an_error_that_is_no_exception_is_retried_too(quick_retries):
    def cancel_once(writer):
        if len(writer.offers) == 1:
            raise asyncio.CancelledError

    with EventStorage() as storage, Failing(cancel_once) as writer:
        put_and_write(storage, [writer], range(3))
    assert writer.scalars == points(range(3))


def test_a_long_fault_costs_nothing(quick_retries):
    with EventStorage() as storage, Failing(lambda self: len(self.offers) < 12) as writer:
        put_and_write(storage, [writer], range(10))
        wait_until(writer.flush)
    assert writer.scalars == points(range(10))


def test_a_hand_written_writer_that_raises_stops_nothing(tmp_path, warnings):
    class Broken(EventWriter):
        def write(self):
            raise OSError("no")

    with open_run(tmp_path, [Broken(), "json"], period=1) as storage:
        for _ in range(3):
            storage.put_scalar("x", 1)
            storage.step()
    assert read_json(tmp_path).steps("x") == [0, 1, 2]
    assert len(warnings) == 1


def test_a_rule_that_raises_keeps_the_name(warnings):
    with EventStorage() as storage, Collector(rules=[(IsIn("x"), lambda name: 1 / 0)]) as writer:
        put_and_write(storage, [writer], range(2))
    assert writer.scalars == points(range(2))
    assert len(warnings) == 1


def test_a_hung_writer_drops_old_media_first_and_closes_on_time(warnings):
    with EventStorage() as storage:
        buffer_of(storage).limit_backlog(1)
        writer = Collector(window_size=1)
        writer.gate.clear()
        for step in range(50):
            storage.put_image("image", np.zeros((300, 300), np.uint8), cur_iter=step)
            put_and_write(storage, [writer], [step])
            assert buffer_of(storage).tail.nbytes <= 2**20
        assert not writer.flush(timeout=0.01)
        writer.gate.set()
        writer.close()
    assert writer.scalars == points(range(50))
    assert [event.step for event in writer.media][-5:] == list(range(45, 50))
    assert f"{50 - len(writer.media)} events, starting with its oldest media" in warnings[1]


def test_close_gives_up_on_a_hung_writer_and_says_what_is_missing(warnings):
    with EventStorage() as storage:
        writer = Collector()
        put_and_write(storage, [writer], range(3))
        writer.flush()
        writer.gate.clear()
        put_and_write(storage, [writer], range(3, 9))
        writer.close(timeout=0.05)
        writer.close()
        writer.gate.set()
    assert len(warnings) == 1
    assert "its last 6 events, up to iteration 8 (it timed out)" in warnings[0]


def test_memory_is_flat_with_only_json_and_an_image_every_step(tmp_path):
    image = np.zeros((3, 200, 200), np.uint8)
    with open_run(tmp_path, ["json"], cfg={"WRITERS": {"MAX_BACKLOG_MB": 4}}) as storage:
        tracemalloc.start()
        for _ in range(1000):
            storage.put_image("image", image)
            storage.step()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 12e6  # of the 120 MB that were put


def test_an_image_is_encoded_once_and_off_the_training_thread(monkeypatch):
    threads, encode = [], Image.encode
    monkeypatch.setattr(
        Image, "encode", lambda s: threads.append(threading.get_ident()) or encode(s)
    )
    with EventStorage() as storage, Collector() as first, Collector() as second:
        storage.put_image("image", np.zeros((4, 4)))
    assert first.media[0].data is second.media[0].data
    assert len(threads) == 1 and threads[0] != threading.get_ident()


def test_a_writer_gets_what_was_put_before_it_was_made():
    with EventStorage() as storage:
        buffer_of(storage).cut_at_bytes = 1
        put_and_write(storage, [], [0])
        first, second = Collector(), Collector()
        first.close()
        second.close()
    assert first.scalars == second.scalars == points([0])


def test_a_writer_is_told_if_the_unclaimed_events_were_cut(warnings):
    with EventStorage() as storage:
        buffer_of(storage).limit_backlog(1)
        for _ in range(9):
            storage.put_image("image", np.zeros((600, 600), np.uint8))
        Collector().close()
    assert len(warnings) == 1 and "before any writer" in warnings[0]


def test_warm_up_and_nested_storages_are_not_a_writers_own():
    writer = Collector()
    with EventStorage() as warm_up:
        warm_up.put_scalar("warm_up", 1)
    with EventStorage() as storage:
        put_and_write(storage, [], [0])
        with EventStorage() as nested:
            nested.put_scalar("nested", 1)
            writer.write()
        put_and_write(storage, [], [1])
    with EventStorage() as later:
        put_and_write(later, [writer], [2])
    writer.close()
    assert writer.scalars == points(range(3))


def test_a_write_with_no_storage_says_so():
    with pytest.raises(AssertionError, match="with EventStorage"):
        Collector().write()


def test_puts_from_many_threads_arrive_once():
    def put(thread):
        with storage.name_scope(f"t{thread}"):
            for step in range(2000):
                storage.put_scalars(x=float(step), cur_iter=step)

    with EventStorage() as storage, Collector() as writer:
        storage.define("*", reduce="all")
        threads = [threading.Thread(target=put, args=(n,)) for n in range(4)]
        for thread in threads:
            thread.start()
        wait_until(
            lambda: writer.write() or (storage.latest() and not any(t.is_alive() for t in threads))
        )
    assert sorted(writer.scalars) == [(f"t{n}/x", s, s) for n in range(4) for s in range(2000)]
    assert len(storage.history("t3/x").values()) == 2000


def test_a_forked_child_writes_and_closes_nothing(tmp_path):
    code = """
        import os, sys, writers
        with writers.open_run(sys.argv[1], ["json"]) as storage:
            storage.put_scalar("parent", 1)
            if os.fork() == 0:
                storage.put_scalar("child", storage.history("parent").latest())
                for _ in range(30):
                    storage.step()
                sys.exit()
            assert os.wait()[1] == 0
            storage.put_scalar("after", 2)
    """
    run_code(code, tmp_path)
    assert read_json(tmp_path).scalars == [("after", 0, 2), ("parent", 0, 1)]


def test_exit_closes_a_forgotten_writer(tmp_path):
    code = """
        import sys, writers
        with writers.EventStorage() as storage:
            writers.JSONWriter(sys.argv[1] + "/metrics.json")
            storage.put_scalar("x", 1)
    """
    run_code(code, tmp_path)
    assert read_json(tmp_path).scalars == [("x", 0, 1)]


def test_only_rank_0_writes(tmp_path, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "4")
    monkeypatch.setenv("RANK", "3")
    with open_run(tmp_path / "run") as storage:
        storage.put_scalar("x", 1)
    assert not list(tmp_path.iterdir())


def test_bad_settings_fail_at_construction(tmp_path):
    with pytest.raises(ValueError, match="window_size"):
        JSONWriter(tmp_path / "a.json", window_size=0)
    with pytest.raises(TypeError, match="pair"):
        JSONWriter(tmp_path / "a.json", rules=[IsIn("a")])
    with pytest.raises(IsADirectoryError):
        JSONWriter(tmp_path)
