"""Signals, a full disk, an outage and a hang."""

import signal
import threading

import numpy as np
import pytest

from tests.support.processes import run_code, start_code, wait_until
from tests.support.readers import read_json, read_tensorboard, read_wandb, wandb_runs
from tests.support.writers import Collector
from writers import open_run, read_run
from writers.events.storage import buffer_of
from writers.record.append import AttemptFile

BUSY_LOOP = """
    import itertools, os, signal, sys, time, writers
    stop = []
    {handler}
    with writers.open_run(sys.argv[1], {backends}, period=3) as storage:
        storage.define("x", reduce="all")
        for step in itertools.takewhile(lambda _: len(stop) < 9, itertools.count()):
            storage.put_scalar("x", step)
            os.write(1, b"put %d\\n" % step)
            storage.step()
            stop += stop[:1]
            time.sleep(0.0002 * (step > 300))
"""


@pytest.mark.parametrize(
    ("number", "handler", "status"),
    [
        (signal.SIGTERM, "pass", -signal.SIGTERM),
        (signal.SIGINT, "signal.signal(2, signal.default_int_handler)", -signal.SIGINT),
        (signal.SIGTERM, "signal.signal(15, lambda *_: os._exit(7))", 7),
        (signal.SIGTERM, "signal.signal(15, lambda *_: stop.append(1))", 0),
    ],
)
def test_a_signal_loses_nothing_and_ends_the_process_as_expected(tmp_path, number, handler, status):
    backends = ["json", "tensorboard", "record", *["wandb"] * (status < 0)]
    job = start_code(BUSY_LOOP.format(handler=handler, backends=backends), tmp_path)
    wait_until(lambda: "put 50\n" in job.output)
    job.process.send_signal(number)
    count = sum(line.startswith("put ") for line in job.finish(status).splitlines())
    steps = list(read_run(tmp_path).scalars("x").step)
    assert steps in (list(range(count)), list(range(count + 1)))
    assert read_json(tmp_path).steps("x") == read_tensorboard(tmp_path).steps("x") == steps
    if status < 0:
        assert read_wandb(tmp_path).steps("x") == steps
        assert wandb_runs(tmp_path)[0].exit_code == 1


def test_a_signal_in_the_middle_of_a_write_waits_for_its_end(tmp_path):
    code = """
        import signal, sys, writers
        from writers.events import buffer
        with writers.open_run(sys.argv[1], ["json"], period=1) as storage:
            buffer.start_copies = lambda snapshots: signal.raise_signal(signal.SIGTERM)
            storage.put_scalar("x", 1)
            storage.step()
    """
    run_code(code, tmp_path, status=-signal.SIGTERM)
    assert read_json(tmp_path).scalars == [("x", 0, 1)]


FULL_DISK = """
    import random, resource, sys, writers
    _, most = resource.getrlimit(resource.RLIMIT_FSIZE)
    with writers.open_run(sys.argv[1], ["json", "tensorboard", "record"], period=1) as storage:
        for step in range(200):
            if step == 10:
                storage.flush()
                resource.setrlimit(resource.RLIMIT_FSIZE, (4000, most))  # writes fail half-way
            if step == 190:
                assert not storage.flush()
                if sys.argv[2] == "ends":
                    resource.setrlimit(resource.RLIMIT_FSIZE, (most, most))
            storage.put_scalars(x=step, smoothing_hint=False)
            storage.put_scalars(a=random.random(), b=random.random())  # these don't compress
            storage.step()
"""


def test_a_full_disk_that_is_freed_costs_nothing(tmp_path):
    output = run_code(FULL_DISK, tmp_path, "ends")
    assert output.count("RecordWriter failed") == 1 and "did not deliver" not in output
    expected = [(step, step) for step in range(200)]
    assert read_json(tmp_path).series("x") == read_tensorboard(tmp_path).series("x") == expected
    assert list(read_run(tmp_path).scalars("x").value) == list(range(200))


def test_a_disk_that_stays_full_leaves_whole_files_and_says_what_is_missing(tmp_path, warnings):
    output = run_code(FULL_DISK, tmp_path, "stays")
    assert (
        "RecordWriter did not deliver its last 570 events, up to iteration 200 (OSError" in output
    )
    steps = read_json(tmp_path).steps("x")
    assert steps == list(range(len(steps))) and len(steps) > 10
    assert list(read_run(tmp_path).scalars("x").step) == list(range(10))
    (warning,) = warnings
    assert "Attempt 0 lost its last 570 events, up to iteration 200" in warning


def put_pictures(storage, count):
    for _ in range(count):
        storage.put_image("image", np.full((300, 300), storage.iter, np.uint8))
        storage.put_scalar("x", storage.iter, smoothing_hint=False)
        storage.step()


def test_a_hung_writer_catches_up_from_the_record(tmp_path, warnings):
    writer = Collector()
    writer.gate.clear()
    with open_run(tmp_path, ["record", writer], 2) as storage:
        buffer_of(storage).limit_backlog(1)
        for _ in range(100):
            put_pictures(storage, 1)
            assert buffer_of(storage).tail.nbytes < 3 * 2**20
        writer.gate.set()
    assert [event.step for event in writer.media if event.data] == list(range(100))
    assert writer.scalars == [("x", step, step) for step in range(1, 100, 2)] and not warnings


@pytest.fixture
def record_gate(monkeypatch):
    gate, append = threading.Event(), AttemptFile.append
    monkeypatch.setattr(AttemptFile, "append", lambda *a: gate.wait() and append(*a))
    yield gate
    gate.set()


def test_training_waits_for_a_healthy_record_that_is_far_behind(tmp_path, record_gate):
    with open_run(tmp_path, ["record"], 2, cfg={"WRITERS": {"MAX_BACKLOG_MB": 1}}) as storage:
        training = threading.Thread(target=put_pictures, args=(storage, 50))
        training.start()
        wait_until(lambda: buffer_of(storage).tail.nbytes > 2**20)
        assert storage.iter < 20
        record_gate.set()
        training.join()
    assert list(read_run(tmp_path).media().step) == list(range(50))


def test_a_hung_record_stops_neither_training_nor_a_checkpoint(
    tmp_path, record_gate, monkeypatch, warnings
):
    monkeypatch.setattr("writers.delivery.recording.HUNG_AFTER_S", 0.05)
    with open_run(tmp_path, ["record"], 2, cfg={"WRITERS": {"MAX_BACKLOG_MB": 1}}) as storage:
        put_pictures(storage, 50)
        assert not storage.flush(timeout=0.05)
        assert "without the record" in warnings[-1]
        record_gate.set()
    assert list(read_run(tmp_path).scalars().step) == list(range(50))


def test_a_later_handler_that_calls_ours_may_go_on_to_its_checkpoint(tmp_path):
    code = """
        import os, signal, sys, writers
        with writers.open_run(sys.argv[1], ["json"]) as storage:
            old = signal.signal(signal.SIGTERM, lambda *a: callable(old) and old(*a))
            storage.put_scalar("x", 1)
            signal.raise_signal(signal.SIGTERM)
            os._exit(7)
    """
    run_code(code, tmp_path, status=7)
    assert read_json(tmp_path).scalars == [("x", 0, 1)]
