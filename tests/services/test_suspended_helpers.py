"""A job that is suspended together with its helper process, while another node goes on."""

import os
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from tests.support.processes import ROOT, run_python, start_code, wait_until
from tests.support.readers import read_json, read_tensorboard
from writers.delivery.follower import POLL_S

pytestmark = pytest.mark.services

SITE = """
import fcntl, os, socket, writers.record.lock as lock, writers.record.facts as facts
socket.gethostname, fcntl.flock = lambda: os.environ["NODE"], lambda *_: None
lock._SIGN_EVERY_S, lock._WATCH_S = 0.1, 3
if "IS_LONG_AFTER" in os.environ:
    facts.SILENT_S = lock._LONG_DEAD_S = 0
"""
JOB = """
import os, sys, time, writers
start, cfg = int(sys.argv[1]), {"WRITERS": {"HELPER": "IS_LONG_AFTER" not in os.environ}}
with writers.open_run("run", ["json", "tensorboard", "record"], 5, start, cfg=cfg) as storage:
    for step in range(start, start + 40):
        while step == start + 20 and not os.path.exists("wake-" + os.environ["NODE"]):
            time.sleep(0.02)
        storage.put_scalar("x", start, smoothing_hint=False)
        storage.step()
"""
RESUMED = [(step, 10 * (step > 10)) for step in range(4, 50, 5)]


@pytest.fixture(autouse=True)
def _nodes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("sitecustomize.py").write_text(SITE)
    yield
    for node in ("node1", "node2"):  # or a job would outlive a test that fails
        (tmp_path / f"wake-{node}").touch()


def on(node, is_long_after=False):
    paths = f"{ROOT}{os.pathsep}{Path.cwd()}"
    return {"NODE": node, "PYTHONPATH": paths, "IS_LONG_AFTER": is_long_after or None}


def shown():
    return read_json(Path("run")).series("x"), read_tensorboard(Path("run")).series("x")


def half_way(node, start, is_long_after=False):
    job = start_code(JOB, start, env=on(node, is_long_after))
    wait_until(Path("run/metrics.json").exists)
    wait_until(lambda: all(each[-1:] == [(start + 19, start)] for each in shown()))
    return job


def finish(job, node):
    Path(f"wake-{node}").touch()
    return job.finish()


@contextmanager
def suspended(job):
    process = psutil.Process(job.process.pid)
    (helper,) = [e for e in process.children() if "delivery.helper" in " ".join(e.cmdline())]
    process.suspend()
    helper.suspend()
    try:
        time.sleep(3.5)  # longer than a taker would watch
        yield
    finally:
        helper.resume()
        process.resume()


def test_it_does_not_stop_the_dashboards_of_the_job_that_has_taken_over():
    with suspended(first := half_way("node1", 0)):
        second = half_way("node2", 10)
    assert "has been taken by" in finish(first, "node1")
    time.sleep(2 * POLL_S)  # for the second's helper to see what the first has left
    assert "did not deliver" not in finish(second, "node2")
    assert shown() == (RESUMED, RESUMED)


@pytest.mark.parametrize("is_long_after", [False, True])
def test_nor_does_it_write_to_them_once_that_has_ended(is_long_after):
    """One that comes long after needs no lock of a helper's, since it has none itself."""

    def files():
        return {path: path.read_bytes() for path in Path("run").iterdir() if path.is_file()}

    with suspended(first := half_way("node1", 0)):
        finish(half_way("node2", 10, is_long_after), "node2")
        before = files()
    wait_until(lambda: first.output.count("has been taken by") == 3 or files() != before)
    finish(first, "node1")
    assert files() == before and shown() == (RESUMED, RESUMED)


def test_it_goes_on_after_a_sync_from_another_node():
    with suspended(first := half_way("node1", 0)):
        run_python("-m", "writers.cli", "sync", "run", "--to", "json", env=on("node2", True))
    assert "did not deliver" not in finish(first, "node1")
    assert shown() == ([(step, 0) for step in range(4, 40, 5)],) * 2
