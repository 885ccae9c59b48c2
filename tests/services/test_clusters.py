"""File systems that lack locks, fsync or rename, and jobs that move from node to node."""

import errno
import os
import shutil
import signal
import subprocess
import sys
import time

import psutil
import pytest

from tests.support.processes import ROOT, run_code, start_code, wait_until
from tests.support.readers import read_json, read_mlflow, read_tensorboard, read_wandb
from writers import files, open_run, read_run

pytestmark = pytest.mark.services

NODE = """
import errno, fcntl, os, socket, sys, time, writers, writers.record.lock as lock
folder, host, start, lacks, then = sys.argv[1:]
socket.gethostname = lambda: host
lock._SIGN_EVERY_S, lock._WATCH_S = 0.1, 3
def failing(code):
    def fail(*arguments, **options):
        raise OSError(getattr(errno, code), code)
    return fail
if lacks == "local":  # as Lustre's localflock, or NFS's nolock
    fcntl.flock = lambda *_: None
elif lacks:
    fcntl.flock = os.fsync = os.replace = os.rename = failing(lacks)
    os.fsync = os.replace = os.rename = failing("EINVAL" if lacks == "ENOLCK" else lacks)
with writers.open_run(folder, ["json", "tensorboard", "record"], 5, int(start)) as storage:
    for step in range(int(start), int(start) + 20):
        storage.put_scalar("x", int(start), smoothing_hint=False)
        storage.step()
    assert storage.flush()
    print("running", flush=True)
    time.sleep(200 * (then == "hold"))
"""


def on_node(folder, host, start, lacks, then="end", before="", **options):
    return start_code(before + NODE, folder, host, start, lacks, then, **options)


def holding(*arguments, **options):
    job = on_node(*arguments, "hold", **options)
    assert wait_until(lambda: "running" in job.output or job.process.poll()) is True, job.output
    return job


@pytest.mark.parametrize("lacks", ["", "local", "ENOSYS", "ENOLCK", "ENOTSUP", "EINVAL"])
@pytest.mark.parametrize("second", ["node1", "node2"])
def test_a_live_job_is_named_and_a_killed_one_is_resumed(tmp_path, lacks, second):
    first = holding(tmp_path, "node1", 0, lacks, env={"SLURM_JOB_ID": "77"})
    refusal = on_node(tmp_path, second, 10, lacks).finish(1)
    first.process.kill()
    first.process.wait()
    assert f"is writing to {tmp_path}: process {first.process.pid} on node1 (job 77, " in refusal

    on_node(tmp_path, second, 10, lacks).finish()
    history = [(step, 10 * (step > 10)) for step in range(4, 30, 5)]
    assert read_json(tmp_path).series("x") == read_tensorboard(tmp_path).series("x") == history

    assert "Waiting" not in on_node(tmp_path, "node3", 0, lacks).finish()
    assert read_json(tmp_path / "previous/1").series("x") == history
    assert len(read_run(tmp_path / "previous/1").scalars()) == 30
    assert len(read_run(tmp_path).scalars()) == 20


def test_of_jobs_that_start_together_one_gets_the_folder(tmp_path):
    jobs = [on_node(tmp_path, f"node{number}", 0, "ENOSYS", "hold") for number in range(3)]
    wait_until(lambda: all("running" in job.output or job.process.poll() for job in jobs))
    assert sorted("running" in job.output for job in jobs) == [False, False, True]
    for job in jobs:
        job.process.kill()


def test_a_job_that_was_suspended_learns_that_it_has_lost_the_folder(tmp_path):
    first = holding(tmp_path, "node1", 0, "ENOSYS")
    first.process.send_signal(signal.SIGSTOP)
    second = holding(tmp_path, "node2", 20, "ENOSYS")
    first.process.send_signal(signal.SIGCONT)
    assert wait_until(lambda: f"taken by process {second.process.pid} on node2" in first.output)
    first.process.kill()
    second.process.kill()


SUSPENDED_AFTER_A_LOOK = """
import os, signal, threading, writers.record.lock as lock
def read(claim, real=lock._Claim.read):
    holder = real(claim)
    if threading.current_thread().name == "writers-lock" and os.path.exists(folder + "/suspend"):
        lock._Claim.read = real
        os.kill(os.getpid(), signal.SIGSTOP)
        time.sleep(0.1)  # the signal may go to another thread first
    return holder
lock._Claim.read = read
"""


@pytest.mark.parametrize("then", ["hold", "end"])
def test_a_job_that_was_suspended_as_it_signed_does_not_take_the_folder_back(tmp_path, then):
    first = holding(tmp_path, "node1", 0, "ENOSYS", before=SUSPENDED_AFTER_A_LOOK)
    (tmp_path / "suspend").touch()
    wait_until(lambda: psutil.Process(first.process.pid).status() == psutil.STATUS_STOPPED)
    (tmp_path / ".holder").write_text("")  # as in mid-signature
    if then == "hold":
        second = holding(tmp_path, "node2", 20, "ENOSYS")
    else:
        second = on_node(tmp_path, "node2", 20, "ENOSYS")
        second.finish()
    first.process.send_signal(signal.SIGCONT)
    wait_until(lambda: "has been taken by" in first.output + second.output)
    assert "has been taken by" not in second.output
    first.process.kill()
    second.process.kill()


def test_nor_does_it_sign_a_file_that_its_taker_has_only_just_made(tmp_path):
    first = holding(tmp_path, "node1", 0, "ENOSYS")
    first.process.send_signal(signal.SIGSTOP)
    wait_until(lambda: psutil.Process(first.process.pid).status() == psutil.STATUS_STOPPED)
    time.sleep(3.5)  # longer than a taker would watch
    (tmp_path / ".holder").unlink()
    (tmp_path / ".holder").touch()
    first.process.send_signal(signal.SIGCONT)
    wait_until(lambda: "has been taken by" in first.output or (tmp_path / ".holder").read_text())
    first.process.kill()
    assert not (tmp_path / ".holder").read_text()


def test_a_copy_of_a_live_run_can_be_resumed(tmp_path):
    job = holding(tmp_path / "run", "node1", 0, "ENOSYS")
    shutil.copytree(tmp_path / "run", tmp_path / "copy")
    on_node(tmp_path / "copy", "node1", 20, "ENOSYS").finish()
    job.process.kill()
    assert len(read_run(tmp_path / "copy").scalars()) == 40


def test_a_moved_folder_resumes_with_nothing_at_the_old_place(tmp_path):
    code = """
        import sys, numpy, writers
        start, backends = int(sys.argv[2]), ["json", "tensorboard", "wandb", "mlflow", "record"]
        with writers.open_run(sys.argv[1], backends, 5, start) as storage:
            for step in range(start, start + 20):
                storage.put_scalar("x", step)
                storage.put_image("image", numpy.eye(2)) if step % 10 == 0 else None
                storage.step()
    """
    old, new = tmp_path / "old", tmp_path / "new"
    run_code(code, old, 0)
    shutil.move(old, new)
    run_code(code, new, 20)
    assert not old.exists()
    in_mlflow = read_mlflow(new, f"sqlite:///{new}/mlflow.db")
    for shown in (read_tensorboard(new), read_wandb(new), in_mlflow):
        assert shown.steps("x") == read_json(new).steps("x") == list(range(4, 40, 5))
        assert len(shown.images) == 4


@pytest.mark.parametrize("in_one_process", [False, True])
def test_a_copied_folder_resumes_with_mlflow_and_leaves_the_original_alone(
    tmp_path, in_one_process
):
    code = """
        import shutil, sys, numpy, writers
        for folder, start in [("old", 0), ("new", 1)][int(sys.argv[1]) : int(sys.argv[2])]:
            start and shutil.copytree("old", "new")
            with writers.open_run(folder, ["mlflow", "record"], start_iter=start) as storage:
                storage.put_image("image", numpy.eye(2))
    """
    for span in [(0, 2)] if in_one_process else [(0, 1), (1, 2)]:
        run_code(code, *span, cwd=tmp_path)
    assert [len(list(tmp_path.glob(f"{name}/mlflow-*/**/*.png"))) for name in ("old", "new")] == [
        1,
        2,
    ]


def test_a_job_that_has_been_replaced_writes_no_more(tmp_path):
    go_on = """
    while not os.path.exists(folder + "/wake"):
        time.sleep(0.02)
    for step in range(20, 40):
        storage.put_scalar("x", -1, smoothing_hint=False)
        storage.step()
    assert not storage.flush()
"""
    first = start_code(NODE + go_on, tmp_path, "node1", 0, "local", "end")
    wait_until(lambda: "running" in first.output and len(read_json(tmp_path).scalars) == 4)
    first.process.send_signal(signal.SIGSTOP)
    on_node(tmp_path, "node2", 20, "local").finish()
    (tmp_path / "wake").touch()
    first.process.send_signal(signal.SIGCONT)
    assert "did not deliver its last 20 events" in first.finish()
    assert list(read_run(tmp_path).scalars().value) == [0] * 20 + [20] * 20
    for shown in (read_json(tmp_path), read_tensorboard(tmp_path)):
        assert shown.series("x") == [(step, 20 * (step > 20)) for step in range(4, 40, 5)]
    assert read_run(tmp_path).status == "finished"


def test_the_slurm_example_is_signalled_checkpoints_and_requeues(tmp_path):
    (scontrol := tmp_path / "scontrol").write_text('#!/bin/sh\necho "$@" >> asked\n')
    scontrol.chmod(0o755)
    shutil.copy(ROOT / "examples/slurm/train.py", tmp_path)
    path = os.pathsep.join([str(tmp_path), os.path.dirname(sys.executable), os.environ["PATH"]])
    env = os.environ | {"PATH": path, "SLURM_JOB_ID": "77", "PYTHONPATH": str(ROOT)}
    folder = tmp_path / "output/77"

    def progress():
        return len(read_run(folder).scalars("loss")) if (folder / "checkpoint.pt").exists() else 0

    for ending in [signal.SIGUSR1, signal.SIGKILL, None]:
        before = progress()
        script = ["bash", ROOT / "examples/slurm/job.sbatch", "--steps=3000"]
        job = subprocess.Popen(script, cwd=tmp_path, env=env)
        if ending:
            wait_until(lambda: progress() > before)  # noqa: B023
            time.sleep(0.05)
            job.send_signal(ending)
        assert job.wait(200) == (-ending if ending == signal.SIGKILL else 0)
        assert (progress() < 3000) == bool(ending)
    assert (tmp_path / "asked").read_text() == "requeue 77\n"
    assert list(read_run(folder).scalars("loss").step) == list(range(3000))
    steps = read_json(folder).steps("loss")  # and one more point, where the signal came
    assert len(set(steps)) == len(steps) and set(steps) >= set(range(19, 3000, 20))


def test_a_resume_on_a_full_disk_starts_and_catches_up(tmp_path):
    code = """
        import builtins, errno, io, os, sys, time, writers
        real_open, backends = io.open, ["json", "tensorboard", "record"]
        def open_file(path, mode="r", *arguments, **options):
            if is_full and mode[0] != "r" and str(path).startswith(sys.argv[1]):
                raise OSError(errno.ENOSPC, "No space left on device")
            return real_open(path, mode, *arguments, **options)
        io.open = builtins.open = open_file
        for start, period in [(0, 1), (10, 5)]:
            is_full = bool(start)
            with writers.open_run(sys.argv[1], backends, period, start) as storage:
                for step in range(start, start + 20):
                    storage.put_scalar("x", start, smoothing_hint=False)
                    storage.step()
                assert storage.flush() != is_full
                is_full = False
    """
    output = run_code(code, tmp_path)
    assert "without a copy of its config" in output and "did not deliver" not in output
    history = [(step, 0) for step in range(10)] + [(step, 10) for step in range(14, 30, 5)]
    assert read_json(tmp_path).series("x") == read_tensorboard(tmp_path).series("x") == history
    assert len(read_run(tmp_path).scalars()) == 30


@pytest.mark.parametrize("backend", ["json", "tensorboard"])
def test_with_no_rename_a_copy_that_fails_is_finished(tmp_path, monkeypatch, backend):
    def attempt(start, stop):
        with open_run(tmp_path, [backend], 1, start) as storage:
            for step in range(start, stop):
                storage.put_scalar("x", step)
                storage.step()

    def copy(source, target):
        if not failures and ("metrics" in target.name or "tfevents" in target.name):
            failures.append(target.write_bytes(b""))
            raise OSError(errno.EIO, "for a moment")
        real(source, target)

    def refuse(*paths):
        raise OSError(errno.ENOTSUP, "no rename")

    attempt(0, 30)
    failures, real = [], files._copy  # noqa: SLF001
    monkeypatch.setattr(os, "replace", refuse)
    monkeypatch.setattr(files, "_copy", copy)
    attempt(20, 25)
    read = read_json if backend == "json" else read_tensorboard
    assert failures and read(tmp_path).steps("x") == list(range(25))
    assert not list(tmp_path.glob(".*.draft"))


def test_a_signature_that_is_left_over_does_not_lock_out_its_own_process(tmp_path):
    with open_run(tmp_path, ["record"]):
        signature = (tmp_path / ".holder").read_bytes()
    (tmp_path / ".holder").write_bytes(signature)
    with open_run(tmp_path, ["record"], start_iter=1) as storage:
        storage.put_scalar("x", 1)
    assert len(read_run(tmp_path).scalars()) == 1


def test_a_suspended_job_also_learns_of_a_taker_that_has_come_and_gone(tmp_path):
    first = holding(tmp_path, "node1", 0, "ENOSYS")
    first.process.send_signal(signal.SIGSTOP)
    on_node(tmp_path, "node2", 20, "ENOSYS").finish()
    first.process.send_signal(signal.SIGCONT)
    assert wait_until(lambda: "taken by another process, which has ended since" in first.output)
    first.process.kill()
