"""Kills, and signals with handlers of the user's own."""

import signal

import pytest

from tests.support.processes import run_code, start_code, wait_until
from tests.support.readers import read_json
from writers import EventStorage, RecordWriter, open_run, read_run
from writers.record.facts import read_facts


@pytest.mark.parametrize("way", ["step", "no step", "front end"])
def test_the_record_takes_what_was_put_with_no_write(tmp_path, way):
    code = """
        import sys, time, writers
        if sys.argv[2] == "front end":
            backends = ["record", "json"]
            writer = writers.frontends.ModeWriter("{name}", sys.argv[1], backends=backends)
            for epoch in range(15):
                writer.add_scalar("x", epoch, epoch)
            time.sleep(200)
        with writers.open_run(sys.argv[1], ["record"], period=1000) as storage:
            for epoch in range(15):
                storage.put_scalar("x", epoch)
                if sys.argv[2] == "step":
                    storage.step()
            time.sleep(200)
    """
    job = start_code(code, tmp_path, way)
    wait_until(lambda: (tmp_path / "record").exists() and len(read_run(tmp_path).scalars()) == 15)
    if way == "front end":
        wait_until(lambda: len(read_json(tmp_path).scalars) == 30)  # with its axis
    job.process.kill()
    job.finish(-signal.SIGKILL)
    assert list(read_run(tmp_path).scalars().value) == list(range(15))


@pytest.mark.parametrize("name", ["SIGUSR1", "SIGHUP"])
@pytest.mark.parametrize("is_set_early", [True, False])
def test_a_handler_that_exits_loses_nothing(tmp_path, name, is_set_early):
    code = f"""
        import os, signal, sys, writers
        def set_handler():
            signal.signal(signal.{name}, lambda *_: os._exit(3))
        {is_set_early} and set_handler()
        with writers.open_run(sys.argv[1], ["json", "record"], 20) as storage:
            storage.define("x", reduce="all")
            {is_set_early} or set_handler()
            for step in range(37):
                storage.put_scalar("x", step)
                storage.step()
            signal.raise_signal(signal.{name})
    """
    run_code(code, tmp_path, status=3)
    assert list(read_run(tmp_path).scalars().step) == read_json(tmp_path).steps("x") == [*range(37)]
    assert read_facts(tmp_path, 0)["signal"] == name


def test_a_hangup_with_no_handler_closes_the_run(tmp_path):
    code = """
        import signal, sys, writers
        signal.signal(signal.SIGHUP, signal.SIG_DFL)
        with writers.open_run(sys.argv[1], ["json", "record"]) as storage:
            storage.put_scalar("x", 1)
            signal.raise_signal(signal.SIGHUP)
    """
    run_code(code, tmp_path, status=-signal.SIGHUP)
    assert read_json(tmp_path).steps("x") == [0] and read_facts(tmp_path, 0)["status"] == "stopped"


def test_handlers_are_put_back_and_a_free_signal_stays_free(tmp_path):
    def handler(*_):
        pass

    previous = signal.signal(signal.SIGUSR2, handler)
    with open_run(tmp_path, ["json"]):
        assert signal.getsignal(signal.SIGUSR1) is signal.SIG_DFL  # Lightning looks at this
    assert signal.signal(signal.SIGUSR2, previous) is handler


@pytest.mark.parametrize("interrupted", ["start_copies", "Entries"])
def test_a_flush_in_a_handler_that_interrupts_a_write_succeeds(tmp_path, interrupted):
    code = f"""
        import signal, sys, writers
        from writers.events import buffer
        real = buffer.{interrupted}
        def interrupted(*arguments):
            buffer.{interrupted} = real
            signal.raise_signal(signal.SIGALRM)
            return real(*arguments)
        def handler(*_):
            print(storage.flush(200), len(writers.read_run(sys.argv[1]).scalars()))
        with writers.open_run(sys.argv[1], ["json", "record"], period=1) as storage:
            signal.signal(signal.SIGALRM, handler)
            buffer.{interrupted} = interrupted
            storage.put_scalar("x", 1)
            storage.step()
    """
    assert run_code(code, tmp_path) == "True 1\n"


def test_ctrl_c_interrupts_a_read_that_waits_for_a_device(tmp_path):
    code = """
        import signal, sys, threading, torch, writers
        answers = threading.Event()
        class Slow(torch.Tensor):
            def cpu(self):
                if threading.current_thread() is threading.main_thread() and not answers.is_set():
                    signal.raise_signal(signal.SIGINT)
                    print("held")
                return self.as_subclass(torch.Tensor)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with writers.open_run(sys.argv[1], ["json"]) as storage:
            storage.put_scalar("x", torch.ones(()).as_subclass(Slow))
            try:
                storage.latest()
            except KeyboardInterrupt:
                answers.set()
                print("raised", storage.latest())
    """
    assert run_code(code, tmp_path) == "raised {'x': (1.0, 0)}\n"
    assert read_json(tmp_path).scalars == [("x", 0, 1)]


@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT"])
def test_a_signal_during_the_close_loses_nothing(tmp_path, name):
    code = f"""
        import os, signal, sys, time, writers
        signal.signal(signal.SIGINT, signal.default_int_handler)
        class Slow(writers.Backend):
            def write(self, batch):
                time.sleep(0.2)
                if batch.rows[0].step == 1:
                    os.kill(os.getpid(), signal.{name})
                print("wrote", batch.rows[0].step, flush=True)
        with writers.open_run(sys.argv[1], [Slow()], period=1) as storage:
            for step in range(5):
                storage.put_scalar("x", step)
                storage.step()
    """
    assert run_code(code, tmp_path, status=-getattr(signal, name)).count("wrote") == 5


@pytest.mark.parametrize("is_warm_up", [False, True])
def test_a_record_made_before_its_storage_keeps_up_and_leaves_out_a_warm_up(
    tmp_path, monkeypatch, warnings, is_warm_up
):
    monkeypatch.setattr("writers.delivery.recorder.TICK_S", 0.01)
    with RecordWriter(tmp_path):
        with EventStorage() as storage:
            storage.put_scalar("first", 1)
            storage.put_text("text", "")
            wait_until(lambda: len(read_run(tmp_path).scalars()))
        if is_warm_up:
            with EventStorage() as storage:
                storage.put_scalar("second", 1)
    assert list(read_run(tmp_path).scalars().name) == ["second" if is_warm_up else "first"]
    assert len(list(tmp_path.glob("record/media/*"))) == (not is_warm_up) and not warnings
