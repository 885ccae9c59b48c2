import errno
import subprocess
import sys
import time
from pathlib import Path

import yaml

from tests.support.processes import run_python, wait_until
from writers import open_run
from writers.record.facts import read_facts

SCRIPT = """
import writers
with writers.open_run("run", ["record"], cfg={"lr": 0.1}) as storage:
    storage.put_scalar("x", 1)
    1 / 0
"""


def test_an_attempt_says_what_made_it_and_how_it_ended(tmp_path):
    def git(*words):
        options = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        return subprocess.check_output(["git", *options, *words], cwd=tmp_path, text=True).strip()

    (tmp_path / "train.py").write_text("")
    for words in (["init", "-q"], ["add", "train.py"], ["commit", "-qm", "Start"]):
        git(*words)
    (tmp_path / "train.py").write_text(SCRIPT)
    started = time.time()
    run_python("train.py", "--token", "abc", cwd=tmp_path, env={"MY_SECRET": "hunter2"}, status=1)
    facts = read_facts(tmp_path / "run", 0)
    assert facts["command"] == [sys.executable, "train.py", "--token", "***"]
    assert facts["git"] == {"commit": git("rev-parse", "HEAD"), "dirty": True}
    assert (facts["folder"], yaml.safe_load(facts["config"])["lr"]) == (str(tmp_path), 0.1)
    assert facts["status"] == "failed" and "ZeroDivisionError" in facts["traceback"]
    assert started <= facts["started"] <= facts["alive"] and "writers" in facts["versions"]
    assert "hunter2" not in str(facts)


def test_facts_whose_read_fails_for_a_moment_are_not_taken_for_missing(tmp_path, monkeypatch):
    with open_run(tmp_path, ["record"]) as storage:
        storage.put_scalar("x", 1)
    errors, read_bytes = [OSError(errno.ESTALE, "injected")], Path.read_bytes

    def faulty(path):
        if errors:
            raise errors.pop()
        return read_bytes(path)

    monkeypatch.setattr(Path, "read_bytes", faulty)
    assert read_facts(tmp_path, 0).get("status") == "finished" and not errors


def test_a_live_attempt_gives_signs_of_life(tmp_path, monkeypatch):
    monkeypatch.setattr("writers.delivery.recorder.SIGN_OF_LIFE_S", 0)
    with open_run(tmp_path, ["record"]):
        first = wait_until(lambda: read_facts(tmp_path, 0))
        wait_until(lambda: read_facts(tmp_path, 0)["alive"] > first["alive"])
    assert (first["status"], read_facts(tmp_path, 0)["status"]) == ("running", "finished")
