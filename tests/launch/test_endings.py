"""Why a run has ended, as the launcher sees it."""

import json
import os
import signal
import sys

import pytest

from tests.support.commands import writers
from tests.support.launching import LOOP, launch, script
from tests.support.processes import wait_until
from tests.support.readers import wandb_runs
from writers import read_run
from writers.launch import ending
from writers.launch.stand_in import Command
from writers.record import facts, launched

pytestmark = pytest.mark.commands

ENDINGS = {
    "finish": ("", 0, "finished", None),
    "exception": ("1 / 0", 1, "failed", "raised ZeroDivisionError at train.py:8: division by zero"),
    "exit": ("sys.exit(3)", 3, "failed", "called sys.exit(3) at train.py:8"),
    "late": ("run.close(); {}['a']", 1, "failed", "raised KeyError at train.py:8: 'a'"),
    "abrupt": ("os._exit(4)", 4, "failed", "exited with the code 4"),
    "segfault": ("import ctypes; ctypes.string_at(0)", -11, "failed", "train.py:8: Segmentation"),
    "after a probe": (
        "os.system(sys.executable + ' -c \"import nothing\"'); os.kill(os.getpid(), 9)",
        *(-9, "killed", "killed by SIGKILL"),
    ),
    "a worker's crash": ("os.fork() or os.abort(); os.wait()", 0, "finished", None),
    "kill": ("os.kill(os.getpid(), 9)", -9, "killed", "killed by SIGKILL"),
    "scheduler": ("os.kill(os.getpid(), 15); time.sleep(60)", -15, "stopped", "by SIGTERM"),
}


def shown(*words):
    return " ".join(writers(*words).split())


@pytest.mark.parametrize("kind", ENDINGS)
def test_an_ending_has_its_sentence_its_code_and_its_output(tmp_path, kind):
    last, code, status, words = ENDINGS[kind]
    launch(tmp_path, script(tmp_path, LOOP, last)).finish(code)
    run = read_run(tmp_path / "out")
    (attempt,) = run.attempts.to_dict("records")
    assert (run.status, attempt["exit_code"]) == (status, code)
    assert run.output().startswith("step 0\nstep 1\nstep 2\n") and not (tmp_path / "runs").exists()
    lines = (tmp_path / "out/metrics.json").read_text().splitlines()
    assert [json.loads(line)["loss"] for line in lines] == [3, 2, 1]
    if words:
        said = shown("show", tmp_path / "out")
        assert words in attempt["cause"] and words in said and "Its last output: |" in said
        assert kind != "segfault" or 'train.py", line 8' in said
    else:
        assert attempt["cause"] is None


def test_a_crash_in_a_shell_script_reaches_a_wandb_that_only_the_launcher_asked_for(tmp_path):
    script(tmp_path, LOOP, "os.abort()")
    launch(tmp_path, ["sh", "-c", f"{sys.executable} train.py; exit $?"], "--to", "wandb").finish(
        134
    )
    assert "crashed at train.py:8: Aborted" in shown("show", tmp_path / "out")
    runs = wandb_runs(tmp_path / "out")
    assert [row["train/loss"] for each in runs for row in each.rows] == [3, 2, 1]
    assert runs[-1].exit_code == 1


def test_a_command_with_no_logger_gets_a_run_and_its_own_log_is_read(tmp_path):
    code = "open('out/log.csv', 'w').write('step,acc\\n1,0.5\\n'); import nothing"
    command = script(tmp_path, "import os, time; time.sleep(0.5); os.makedirs('out'); ", code)
    launch(tmp_path, command, "--dir", "out").finish(1)
    run = read_run(tmp_path / "out")
    assert run.status == "failed" and run.scalars().value.tolist() == [0.5]
    assert "No module named 'nothing'" in writers("logs", tmp_path / "out")
    launch(tmp_path, ["sh", "-c", "echo hello; exit 7"]).finish(7)
    assert "exited with the code 7" in shown("show", *(tmp_path / "runs").iterdir())


def test_the_stand_in_makes_way_for_the_commands_run(tmp_path):
    wait = "import os, time\nwhile not os.path.exists('out/record'): time.sleep(0.01)\nprint('a')"
    script(tmp_path, wait, LOOP, name="unseen.py")
    output = launch(tmp_path, [sys.executable, "-m", "unseen"], "--dir", "out").finish()
    run = read_run(tmp_path / "out")
    assert len(run.attempts) == 1 and run.output() == output == "a\nstep 0\nstep 1\nstep 2\n"


def test_the_folder_of_dir_stays_when_the_run_is_elsewhere(tmp_path):
    wait = "import os, time\nwhile not os.path.exists('mine/record'): time.sleep(0.01)"
    script(tmp_path, wait, LOOP, "open('mine/a', 'w')", name="unseen.py")
    output = launch(tmp_path, [sys.executable, "-m", "unseen"], "--dir", "mine").finish()
    assert os.listdir(tmp_path / "mine") == ["a"] and "not in --dir" in output


def test_each_run_of_a_sweep_has_its_own_output_and_ending(tmp_path):
    code = """
        import time, writers
        for name in "ab":
            with writers.open_run(name, ["record"]) as run:
                run.log({"loss": 1}); print(name); time.sleep(0.1)
                assert name == "a"
    """
    launch(tmp_path, script(tmp_path, code)).finish(1)
    first, second = (read_run(tmp_path / name) for name in "ab")
    assert (first.status, second.status) == ("finished", "failed")
    assert first.output() in ("a\n", "a\nb\n") and second.output().startswith("b\nTraceback")


@pytest.mark.parametrize(
    ("line", "file"),
    [("0::/job", "job/memory.events"), ("4:memory:/job", "memory/job/memory.oom_control")],
)
def test_the_kernels_count_of_kills_names_the_cause(tmp_path, line, file):
    for name, text in {"self/cgroup": line, file: "oom_kill_disable 1\noom_kill 2\n"}.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text)
    assert ending.memory_kills(tmp_path, tmp_path) == 2
    own = facts.Facts(tmp_path / "out", 0, None, None, {"pid": 2**22 + 1})
    begun = launched.Begun(tmp_path / "out", own.claim(), 2**22 + 1, own.started)
    (tmp_path / "attempts").write_text(begun.line())
    ending.record(Command(str(tmp_path), ["sh"], 1, 0, None), 137, True)
    assert "killed it, or one of its processes, for lack of memory" in shown("show", begun.run)


def test_a_hang_that_holds_the_interpreter_lock_has_its_stacks(tmp_path):
    hang = "import ctypes; print('hanging'); ctypes.PyDLL(None).read(os.pipe()[0], b' ', 1)"
    job = launch(tmp_path, script(tmp_path, LOOP, hang))
    wait_until(lambda: "hanging" in job.output)

    def has_stacks():
        facts.amend(tmp_path / "out", 0, {"alive": 1.0})  # as it is after two minutes
        return wait_until(lambda: facts.read_facts(tmp_path / "out", 0).get("stalled"), 20)

    try:
        assert has_stacks() and "To see where it hangs" in shown("show", tmp_path / "out")
        assert 'train.py", line 8' in writers("logs", tmp_path / "out", "--stacks")
    finally:
        os.kill(facts.read_facts(tmp_path / "out", 0)["pid"], signal.SIGKILL)
        job.finish(-9)
