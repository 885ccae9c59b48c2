"""A command behaves as it does without the launcher."""

import fcntl
import os
import signal
import struct
import subprocess
import sys
import termios
import threading
from contextlib import suppress

import psutil
import pytest

from tests.support.commands import writers
from tests.support.launching import LOOP, RUN, launch, script
from tests.support.processes import ROOT, Python, wait_until
from writers import read_run

pytestmark = pytest.mark.commands

VARIABLES = {"PYTHONPATH": str(ROOT)}


def start(folder, command, **options):
    words = [sys.executable, *RUN, "--dir", "out", "--", *command]
    return subprocess.Popen(words, cwd=folder, env=os.environ | VARIABLES, **options)


def test_on_a_terminal_with_a_bar_a_debugger_and_ctrl_c(tmp_path):
    code = r"""
        import os, pdb, sys, time
        print(sys.stdout.isatty(), sys.stderr.isatty(), os.get_terminal_size().columns)
        for n in range(3):
            print(f"\r\x1b[32m{n}/3\x1b[0m", end="", file=sys.stderr, flush=True)
        print()
        pdb.Pdb(nosigint=True).set_trace()
        print("sleeping")
        time.sleep(60)
    """
    ours, theirs = os.openpty()
    fcntl.ioctl(ours, termios.TIOCSWINSZ, struct.pack("4H", 30, 77, 0, 0))
    files = dict.fromkeys(["stdin", "stdout", "stderr"], theirs)

    def as_a_shell_would():
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    own = {"start_new_session": True, "preexec_fn": as_a_shell_would}
    job, seen = start(tmp_path, script(tmp_path, code), **files, **own), bytearray()
    os.close(theirs)

    def read():
        with suppress(OSError):
            while data := os.read(ours, 4096):
                seen.extend(data)

    threading.Thread(target=read, daemon=True).start()
    for awaited, typed in [(b"(Pdb) ", b"p n * 21\n"), (b"42\r\n", b"c\n"), (b"\nsleep", b"\x03")]:
        wait_until(lambda awaited=awaited: awaited in seen)
        os.write(ours, typed)
    assert job.wait(60) == -signal.SIGINT
    assert seen.startswith(b"True True 77\r\n\r\x1b[32m0/3") and b"\r\r\n" not in seen[:60]
    run = read_run(tmp_path / "out")
    assert run.output().startswith("True True 77\n2/3\n") and run.status == "stopped"
    assert run.output().count("KeyboardInterrupt") == 1


def test_input_and_the_two_outputs_stay_apart_to_the_byte(tmp_path):
    pipes, data = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE), os.urandom(300_000)
    job = start(tmp_path, ["sh", "-c", "cat; echo wrong >&2"], **pipes)
    assert job.communicate(data, 60) == (data, b"wrong\n") and job.returncode == 0


def test_a_reader_that_leaves_ends_the_command(tmp_path):
    job = start(tmp_path, ["yes"], stdout=subprocess.PIPE)
    job.stdout.close()
    assert job.wait(60) == -signal.SIGPIPE


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_schedulers_signal_comes_once(tmp_path, send):
    code = """
        import os, signal, sys, time
        got = []
        signal.signal(signal.SIGUSR1, lambda *_: got.append(1))
        print("ready")
        while not got: time.sleep(0.01)
        time.sleep(0.7)
        sys.exit(10 + len(got))
    """
    job = start(tmp_path, script(tmp_path, code), stdout=subprocess.PIPE, start_new_session=True)
    assert job.stdout.readline() == b"ready\n"
    send(job.pid, signal.SIGUSR1)
    assert job.wait(60) == 11


@pytest.mark.parametrize("victim", ["launcher", "relay"])
def test_training_outlives_what_stands_around_it(tmp_path, victim):
    rest = """
        while not os.path.exists("go"): time.sleep(0.01)
        print("more\\n" * 30_000, end="")
        run.log({"loss": 0}, step=3)
        run.close()
    """
    job = launch(tmp_path, script(tmp_path, LOOP, rest))
    wait_until(lambda: "step 2" in job.output and "step 2" in read_run(tmp_path / "out").output())
    launcher = psutil.Process(job.process.pid)
    (relay,) = [each for each in launcher.children() if "relay" in each.cmdline()[-1]]
    (launcher if victim == "launcher" else relay).kill()
    (tmp_path / "go").touch()
    job.finish(-9 if victim == "launcher" else 0)
    run = read_run(tmp_path / "out")
    wait_until(lambda: run.status == "finished" and run.output().count("more\n") == 30_000)
    assert run.scalars().value.tolist() == [3, 2, 1, 0] and run.output().startswith("step 0\n")
    assert job.output.count("more\n") == 30_000


def test_logs_follows_a_run_to_its_end(tmp_path):
    rest = "while not os.path.exists('go'): time.sleep(0.01)\nprint('the end', end='')"
    job = launch(tmp_path, script(tmp_path, LOOP, rest))
    wait_until(lambda: "step 2" in job.output and read_run(tmp_path / "out").output())
    follower = Python("-m", "writers.cli", "logs", "out", "--follow", cwd=tmp_path)
    wait_until(lambda: "step 2" in follower.output)
    (tmp_path / "go").touch()
    assert follower.finish() == job.finish() + "\n" == writers("logs", tmp_path / "out")


def test_the_users_own_sitecustomize_still_runs(tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text("MINE = 1")
    command = [sys.executable, "-c", "import sitecustomize; print(sitecustomize.MINE)"]
    assert launch(tmp_path, command, env={"PYTHONPATH": f"{ROOT}:site"}).finish() == "1\n"


@pytest.mark.parametrize(
    ("words", "code", "said"),
    [
        (["train.py"], 127, "python train.py"),
        (["--to", "wanb", "true"], 2, "wandb"),
        (["--notify", "me@example.com", "true"], 2, "Apprise's URLs"),
        ([], 2, "name the command"),
    ],
)
def test_a_mistake_is_named_before_anything_runs(tmp_path, words, code, said):
    assert said in Python(*RUN, *words, cwd=tmp_path).finish(code) and not [*tmp_path.iterdir()]
