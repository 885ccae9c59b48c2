"""What a fork shares with its parent, and how forks are compared."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.support.commands import lines_of, writers
from tests.support.processes import ROOT
from writers import open_run, read_run


def train(folder, steps, value, **options):
    with open_run(folder, ["record"], start_iter=steps[0], **options) as run:
        for step in steps:
            run.log({"val/loss": value(step), "note": f"at {step}"}, step)
        run.put_hparams({folder.name: 1})
        run.log({f"final_{folder.name}": 1}, steps[-1])


def values(folder):
    return list(read_run(folder).scalars("val/loss").value)


@pytest.mark.parametrize("can_link", [True, False])
def test_it_shares_its_parents_bytes_and_outlives_it(tmp_path, monkeypatch, can_link):
    def refuse(*_):
        raise OSError("another file system")

    train(tmp_path / "a", range(10), lambda _: 1)
    train(tmp_path / "a", range(4, 10), lambda _: 2)
    can_link or monkeypatch.setattr(os, "link", refuse)
    train(tmp_path / "b", range(6, 9), lambda _: 3, parent=tmp_path / "a")
    train(tmp_path / "c", range(5, 7), lambda _: 4, parent=tmp_path / "b")
    files = [tmp_path / name / "record/attempt-0000.arrows" for name in "ac"]
    assert os.path.samefile(*files) == can_link
    assert values(tmp_path / "a") == [1] * 4 + [2] * 6
    shutil.rmtree(tmp_path / "a")
    assert values(tmp_path / "b") == [1] * 4 + [2] * 2 + [3] * 3
    shutil.rmtree(tmp_path / "b")
    fork = read_run(tmp_path / "c")
    assert values(tmp_path / "c") == [1] * 4 + [2] + [4] * 2 and fork.config["c"] == 1
    texts = fork.media().query("kind == 'text'").path
    assert [Path(each).read_text() for each in texts] == [f"at {step}" for step in range(7)]
    assert list(fork.media().query("kind == 'hparams'").step) == [6] and len(fork.attempts) == 1
    assert "final_c" in (shown := writers("show", tmp_path / "c")) and "final_b" not in shown


def test_a_live_parent_goes_on_without_changing_its_fork(tmp_path):
    with open_run(tmp_path / "a", ["record"]) as parent:
        for step in range(5):
            parent.log({"val/loss": 1}, step)
        train(
            tmp_path / "b", range(3, 5), lambda _: 2, parent=tmp_path / "a"
        ) if parent.flush() else None
        parent.put_scalar("late", 1, cur_iter=0)
    assert (
        values(tmp_path / "b") == [1, 1, 1, 2, 2] and read_run(tmp_path / "b").scalars("late").empty
    )


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_fork_of_each_format(tmp_path, version):
    shutil.copytree(ROOT / f"tests/fixtures/run-v{version}", tmp_path / "a")
    with open_run(tmp_path / "b", ["record"], start_iter=25, parent=tmp_path / "a") as run:
        run.put_scalar("own", 1)
    theirs, ours = (read_run(tmp_path / name).scalars("attempt") for name in "ab")
    assert len(ours) > 20 and np.array_equal(
        ours[["step", "value"]], theirs[theirs.step < 25][["step", "value"]]
    )


def test_forks_are_ranked_by_their_own_steps_and_chosen_by_their_lineage(tmp_path):
    train(tmp_path / "base", range(10), lambda step: 1 + abs(step - 5))
    train(tmp_path / "a_bad", range(10, 15), lambda _: 5, parent=tmp_path / "base")
    train(tmp_path / "b_good", range(10, 15), lambda _: 1.2, parent=tmp_path / "base")
    train(tmp_path / "c", range(12, 15), lambda _: 3, parent=tmp_path / "a_bad")

    def rows(*words):
        found = json.loads(writers("runs", tmp_path, "--format", "json", *words))["rows"]
        return [(e["run"], e["parent"], e["forked_at"], e["val/loss:best"]) for e in found]

    assert rows("--where", "parent=base") == [("b_good", "base", 10, 1.2), ("a_bad", "base", 10, 5)]
    assert [each[0] for each in rows("--where", "ancestor=base")] == ["b_good", "c", "a_bad"]
    assert rows()[0] == ("base", None, None, 1)
    assert any(
        line.startswith("val/loss 5 ↓ 5 (10)") for line in lines_of("show", tmp_path / "a_bad")
    )
