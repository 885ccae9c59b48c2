"""Back ends in the helper process get what they would get on threads."""

import errno
import json
import os
import time

import psutil
import pytest

from tests.support.processes import run_code, wait_until
from tests.support.readers import wandb_runs
from writers import open_run, read_run
from writers.delivery import hosted
from writers.record.append import AttemptFile

OPEN = hosted.Hosted.open


@pytest.fixture(autouse=True)
def _in_the_helper(_on_threads, monkeypatch):
    monkeypatch.setattr(hosted.Hosted, "open", OPEN)
    monkeypatch.setattr(hosted, "LATER_S", 0)


def helpers():
    children = [e for e in psutil.Process().children() if e.status() != psutil.STATUS_ZOMBIE]
    return [each for each in children if "delivery.helper" in " ".join(each.cmdline())]


def rows(folder):
    return [json.loads(line) for line in (folder / "metrics.json").read_text().splitlines()]


def boards(folder):
    files = sorted(folder.glob("*tfevents*"))
    tables = [read_run(file).scalars()[["name", "step", "value"]].values.tolist() for file in files]
    return sorted(row for table in tables for row in table)


def train(run, stop, offset=0):
    while run.iter < stop:
        run.put_scalar("loss", offset + run.iter * 7 % 11)
        run.step()


def start(folder, has_a_helper=True, **options):
    own = {"HELPER": has_a_helper, "PERIOD": 5, "TENSORBOARD": {"PERIOD": 7}}
    return open_run(folder, ["json", "tensorboard", "record"], cfg={"WRITERS": own}, **options)


def wait_for_step(folder, step):
    wait_until(
        lambda: (
            (folder / "metrics.json").exists() and any(e["iteration"] == step for e in rows(folder))
        )
    )


def same_as_on_threads(tmp_path, job):
    for name in ("threads", "helper"):
        job(tmp_path / name, name == "helper")
    assert rows(tmp_path / "helper") == rows(tmp_path / "threads")
    assert boards(tmp_path / "helper") == boards(tmp_path / "threads") != []
    wait_until(lambda: not helpers())


def test_a_run_its_resume_and_a_new_start(tmp_path, warnings):
    def job(folder, has_a_helper):
        for options, stop in [({}, 33), ({"start_iter": 20}, 48), ({"resume": True}, 63)]:
            with start(folder, has_a_helper, **options) as run:
                train(run, stop, stop)
                wait_for_step(folder, stop - 4)
                assert bool(helpers()) == has_a_helper
                run.put_scalar("val/acc", stop, smoothing_hint=False)

    same_as_on_threads(tmp_path, job)
    assert not warnings


@pytest.mark.parametrize("fault", ["its death", "a full disk"])
def test_threads_take_over(tmp_path, monkeypatch, warnings, quick_retries, fault):
    def fail(*arguments):
        if AttemptFile.note is fail:
            raise OSError(errno.ENOSPC, "full")
        note(*arguments)

    note = AttemptFile.note

    def job(folder, has_a_helper):
        with start(folder, has_a_helper) as run, monkeypatch.context() as patch:
            train(run, 23)
            wait_for_step(folder, 19)
            if has_a_helper and fault == "its death":
                helpers()[0].kill()
            elif has_a_helper:
                patch.setattr(AttemptFile, "note", fail)
            train(run, 48)
            wait_for_step(folder, 44)

    same_as_on_threads(tmp_path, job)
    assert any(("without the helper" if fault == "its death" else "full") in e for e in warnings)


def test_a_folder_that_is_out_of_reach_for_a_while(tmp_path):
    with start(tmp_path / "a") as run:
        train(run, 8)
        wait_for_step(tmp_path / "a", 4)
        (tmp_path / "a").rename(tmp_path / "b")
        time.sleep(1.5)
        (tmp_path / "b").rename(tmp_path / "a")
        train(run, 30)
    assert [row["iteration"] for row in rows(tmp_path / "a")] == [*range(4, 30, 5)]


def test_the_helper_of_a_killed_run_takes_nothing_of_the_next(tmp_path):
    code = """
        import glob, os, time, psutil, writers
        writers.open_run(".", ["wandb", "record"]).log({"old": 1})
        while not glob.glob("record/cache/*/owner"):
            time.sleep(0.01)
        time.sleep(0.2)
        helper = psutil.Process().children()[-1]
        helper.suspend()
        print(helper.pid, flush=True)
        os.kill(os.getpid(), 9)
    """
    helper = psutil.Process(int(run_code(code, cwd=tmp_path, status=-9).split()[0]))
    with open_run(tmp_path, ["record"]) as run:
        run.log({"new": 1})
    helper.resume()
    wait_until(lambda: not helper.is_running() or helper.status() == psutil.STATUS_ZOMBIE)
    assert not [*tmp_path.glob("wandb/*run-*"), *tmp_path.glob("record/cache/*rescued*")]


def test_a_back_end_that_fails_there_is_reported_here(tmp_path, warnings):
    run = start(tmp_path)
    train(run, 8)
    wait_for_step(tmp_path, 4)
    helpers()[0].rlimit(psutil.RLIMIT_FSIZE, (os.path.getsize(tmp_path / "metrics.json"),) * 2)
    train(run, 30)
    assert not run.close()
    assert any("JSONWriter did not deliver" in e and "writers sync" in e for e in warnings)


def test_it_outlives_a_kill_and_tells_wandb(tmp_path):
    code = """
        import os, time, writers
        run = writers.open_run(".", ["json", "wandb", "record"], period=10)
        for step in range(25):
            run.log({"acc": step})
            while step == 9 and not (os.path.getsize("metrics.json") and os.path.exists("wandb")):
                time.sleep(0.02)
        assert __import__("wandb").run is None
        run.flush()
        os.kill(os.getpid(), 9)
    """
    run_code(code, cwd=tmp_path, status=-9)
    wait_until(lambda: len([*tmp_path.glob("record/cache/*rescued*")]) == 2)
    (run,) = wandb_runs(tmp_path)
    assert (
        [row["acc"] for row in run.rows] == [row["acc"] for row in rows(tmp_path)] == [*range(25)]
    )
    assert run.exit_code == 1
