"""With no launcher: a run's code, its machine, its hangs, its alerts and its messages."""

import math
import os
import subprocess
import time

import pytest

from tests.support.commands import writers
from tests.support.launching import LOOP, launch, notified, script
from tests.support.processes import run_code, wait_until
from writers import open_run, read_run
from writers.masking import mask_code, mask_text


def git(*words, **options):
    user = ["-c", "user.name=a", "-c", "user.email=a@example.com"]
    subprocess.run(["git", *user, *words], check=True, capture_output=True, **options)


def test_two_runs_code_is_compared_and_a_diff_applies(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    model = tmp_path / "model.py"
    model.write_text("rate = 1\n")
    for words in (["init"], ["add", "."], ["commit", "-m", "a"]):
        git(*words)
    for name in "23":
        model.write_text(f"rate = {name}\ntoken = read_token()\n")
        (tmp_path / "new.py").write_text("api_key = 'abc123'\n")
        (package := tmp_path / f"My_Lib-{name}.0.dist-info").mkdir()
        with open_run(name, ["record"]) as run:
            run.log({"loss": 1})
        package.rmdir()
    said = " ".join(writers("show", "2", "3").split())
    assert "package my-lib 2.0 3.0" in said and "model.py: -rate = 2 +rate = 3" in said
    assert "new.py" not in said and "package torch" not in said
    attempt = read_run("2").attempts.iloc[0]
    assert attempt.hardware["cores"] == os.cpu_count() and "torch" in attempt.packages
    git("stash", "--include-untracked", "--", "*.py")
    git("apply", input=writers("logs", "2", "--diff").encode())
    assert model.read_text() == "rate = 2\ntoken = read_token()\n"
    assert (tmp_path / "new.py").read_text() == "api_key = '***'\n"


def test_the_load_is_sampled_apart_from_the_scalars(tmp_path, monkeypatch):
    monkeypatch.setattr("writers.delivery.attendant.FIRST_SAMPLE_S", 0.05)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    (tool := tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho '0, 93, 800, [N/A]'\n")
    tool.chmod(0o755)
    with open_run(tmp_path / "a", ["record"]) as storage:
        storage.log({"loss": 1})
        wait_until(lambda: len(read_run(tmp_path / "a").system()))
    use = dict((run := read_run(tmp_path / "a")).system()[["name", "value"]].values)
    assert use["process_memory_mb"] > 20 and use["disk_free_gb"] > 0 and use["gpu0_percent"] == 93
    assert "gpu0_watts" not in use and run.scalars().name.tolist() == ["loss"]


def test_a_plain_loop_has_alerts_system_metrics_and_the_stacks_of_a_hang(tmp_path, warnings):
    monitors = {"ALERTS": True, "STALL_SECONDS": 1.0, "SYSTEM_PERIOD": 5}
    with open_run(tmp_path, ["record"], cfg={"WRITERS": {"MONITORS": monitors}}) as storage:
        for step in range(30):
            storage.log({"loss": math.nan if step == 7 else 1}, step=step)
            time.sleep(0.01)
        run = read_run(tmp_path)
        wait_until(lambda: run.attempts.stalled[0])
        assert "test_a_plain_loop_has_alerts" in writers("logs", tmp_path, "--stacks")
        storage.log({"loss": 1}, step=30)
        wait_until(lambda: not run.attempts.stalled[0])
    assert run.media().name.tolist() == ["alerts/non_finite", "alerts/stall"]
    assert len(warnings) == 2 and len(run.scalars("system/steps_per_sec"))


NOTIFYING = LOOP.replace("period=1", "cfg={'WRITERS': {'NOTIFY': [sys.argv[1]]}}")


@pytest.mark.parametrize(
    ("last", "code", "title", "words"),
    [
        ("", 0, "out finished", "The run is in"),
        ("raise OSError('no data')", 1, "out failed", "no data"),
        ("os.kill(os.getpid(), 9)", -9, "out killed", "vanished"),
    ],
)
def test_the_config_key_tells_of_each_ending(tmp_path, last, code, title, words):
    with notified() as (url, messages):
        run_code(NOTIFYING + last, url, cwd=tmp_path, status=code)
        (message,) = wait_until(lambda: messages)
    assert message["title"] == title and words in message["message"]
    assert b"s3cret" not in (tmp_path / "out/config.yaml").read_bytes()


def test_the_launcher_tells_of_a_nan_and_a_crash_once_each(tmp_path):
    rest = "run.log({'loss': float('nan')}, step=3); time.sleep(1); os.abort()"
    with notified() as (url, messages):
        launch(tmp_path, script(tmp_path, LOOP, rest), "--notify", url).finish(-6)
        wait_until(lambda: len(messages) == 2)
    texts = {each["title"]: each["message"] for each in messages}
    assert "loss is nan at iteration 3" in texts["out: alert"] and "Aborted" in texts["out failed"]
    files = [each for each in (tmp_path / "out").rglob("*") if each.is_file()]
    assert not any(b"s3cret" in each.read_bytes() for each in files)


def test_a_run_ends_while_its_notifier_hangs(tmp_path):
    with notified(hangs=True) as (url, messages):
        run_code(NOTIFYING, url, cwd=tmp_path)
        assert read_run(tmp_path / "out").status == "finished" and wait_until(lambda: messages)


def test_a_url_that_apprise_refuses_is_named_without_its_secret(tmp_path, warnings):
    with open_run(tmp_path, ["record"], cfg={"WRITERS": {"NOTIFY": "nothing://s3cret"}}) as run:
        run.log({"loss": 1})
        assert "nothing:// URL" in wait_until(lambda: warnings)[0] and "s3cret" not in warnings[0]


@pytest.mark.parametrize(
    ("mask", "line"),
    [
        (mask_code, 'os.environ["WANDB_API_KEY"] = "abc123"'),
        (mask_code, 'wandb.login(key="abc123")'),
        (mask_code, 'api_key: str = "abc123"'),
        (mask_text, "python train.py --lr 1 --api-key abc123"),
        (mask_text, "NOTIFY:\n  - slack://abc123/#a"),
    ],
)
def test_secrets_as_code_and_scripts_have_them(mask, line):
    assert "abc123" not in mask(line) and mask(line).startswith(line.partition("abc123")[0])
