"""Which runs a folder holds, and which of its logs is read."""

import pickle
import shutil
import tempfile

import numpy as np
import pytest
from torch.utils.tensorboard import SummaryWriter

from tests.support.commands import drawn, lines_of, metrics_json, record, writers
from tests.support.readers import wandb_runs
from writers import open_run, read_run, read_runs

pytestmark = pytest.mark.libraries

PIXELS = np.zeros((3, 4, 4), np.uint8)


def board(folder, tag="loss"):
    with SummaryWriter(folder) as writer:
        writer.add_scalar(tag, 1, 0)


@pytest.mark.parametrize(
    ("folders", "runs"),
    [
        (["a", "b", "test"], ["a", "b", "test"]),
        (["train", "validation"], ["top"]),
        (["", "fold_0", "fold_1"], ["top", "top/fold_0", "top/fold_1"]),
        (["", "val"], ["top"]),
        (["run-1_2-a", "run-b", "my-run"], ["my-run", "run-1_2-a", "run-b"]),
    ],
)
def test_a_sub_folder_of_events_is_a_run_unless_it_is_a_phase(tmp_path, folders, runs):
    for name in folders:
        board(tmp_path / "top" / name)
    assert list(read_runs(tmp_path / "top")) == runs


def test_add_scalars_gives_the_losses_and_one_chart(tmp_path):
    with SummaryWriter(tmp_path) as writer:
        for step in range(3):
            writer.add_scalars("Loss", {"train": 3 - step, "val": 4 - step}, step)
    assert lines_of("runs", tmp_path)[0] == "Loss_val/Loss Loss_train/Loss"
    (chart,) = drawn(tmp_path).axes
    assert [line.get_linestyle() for line in chart.lines] == ["-", "--"]


def test_other_files_beside_a_log_do_not_hide_it(tmp_path):
    metrics_json(tmp_path, [{"iteration": 1, "loss": 2}])
    (tmp_path / "checkpoint-1").mkdir()
    (tmp_path / "checkpoint-1/trainer_state.json").write_text('{"log_history": []}')
    (tmp_path / "metrics.csv").write_text("step,other\n1,5\n")
    assert list(read_run(tmp_path).scalars().value) == [2]
    board(tmp_path / "b")
    writers("export", tmp_path / "b", "-o", tmp_path / "b/metrics.csv")
    assert list(read_run(tmp_path / "b").scalars().name) == ["loss"]


def test_wandb_runs_have_their_names_and_endings_and_a_resumed_one_is_one(tmp_path):
    import wandb

    starts = [("a", "wide", 0, 1), ("b", "deep", 0, 1), ("a", "wide", 3, 0)]
    for number, (key, name, first, code) in enumerate(starts):
        (folder := tmp_path / str(number)).mkdir()
        run = wandb.init(dir=folder, id=key, name=name, resume="allow")
        for step in range(first, first + 3):
            run.log({"loss": step}, step=step)
        run.finish(code)
        wandb_runs(folder)
        (made,) = folder.glob("wandb/offline-run-*")
        shutil.move(made, tmp_path / f"all/wandb/offline-run-20260101_00000{number}-{key}")
    runs = read_runs(tmp_path / "all")
    assert {name: run.status for name, run in runs.items()} == {
        "wandb/deep": "failed",
        "wandb/wide": "finished",
    }
    assert list(runs["wandb/wide"].scalars().value) == [0, 1, 2, 3, 4, 5]


@pytest.mark.parametrize("backend", ["json", "tensorboard"])
def test_a_records_own_dashboard_is_not_taken_for_an_older_history(tmp_path, backend):
    with open_run(tmp_path, ["record", backend], start_iter=100) as run:
        for epoch in range(3):
            run.put_scalar("val/accuracy", epoch, cur_iter=epoch)
            run.step()
    assert list(read_run(tmp_path).scalars(superseded=True).attempt) == [0, 0, 0]


def test_an_old_folder_that_is_resumed_keeps_its_media_once(tmp_path):
    metrics_json(tmp_path, [{"iteration": i, "loss": i} for i in (19, 39, 59)])
    with SummaryWriter(tmp_path) as writer:
        for step in (19, 59):
            writer.add_image("picture", PIXELS, step)
    with open_run(tmp_path, ["record", "json", "tensorboard"], start_iter=40) as run:
        run.put_scalar("loss", 1)
        run.put_image("picture", PIXELS)
    assert list(read_run(tmp_path).media().step) == [19, 40]


def test_runs_can_be_sent_to_another_process(tmp_path):
    runs = read_runs(record(tmp_path / "a", {"loss": [3, 2]}).parent)
    for each in (runs, runs["a"]):
        assert list(pickle.loads(pickle.dumps(each)).curves().value) == [3, 2]


def test_reading_needs_no_room_on_any_disk(tmp_path, monkeypatch):
    monkeypatch.setattr("writers.record.index.SEGMENT_VALUES", 10)
    shutil.rmtree(record(tmp_path, {"loss": range(500)}) / "record/cache")

    def refuse(*_, **__):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("writers.record.index.Stretch.write", refuse)
    monkeypatch.setattr(tempfile, "mkdtemp", refuse)
    assert list(read_run(tmp_path).curves().value) == list(range(500))
