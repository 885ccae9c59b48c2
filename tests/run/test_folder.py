"""A file that this library didn't write is never overwritten or moved."""

import json

import pytest
import torch
from fvcore.common.checkpoint import Checkpointer
from torch.utils.tensorboard import SummaryWriter

from tests.support.loops import train
from tests.support.readers import json_rows, read_json, read_tensorboard
from tests.support.servers import TensorBoard
from tests.support.training import make_trainer
from writers import engine, open_run, read_run

USERS_FILES = {
    "config.yaml": "model: mine\n",
    "log.txt": "my log\n",
    "metrics.json": '{\n  "accuracy": 0.9\n}\n',
    "wandb/run-20260101_000000-mine/files/notes": "mine",
    "projector_config.pbtxt": 'embeddings {\n  tensor_path: "mine.tsv"\n}\n',
    "record/episode-1.mp4": "video",
    "model.pth": "weights",
    "model.json": '{"layers": 3}',
}


def test_the_users_own_files_stay_through_starts_and_resumes(tmp_path):
    for name, text in USERS_FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    with SummaryWriter(tmp_path) as board:
        board.add_scalar("mine", 1, 7)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    for number, start in enumerate([0, 5, 0]):
        with open_run(tmp_path, start_iter=start, cfg={"number": number}) as storage:
            storage.put_scalar("x", number)
    assert {path: path.read_bytes() for path in before} == before
    assert [read_run(run).config["number"] for run in (tmp_path, tmp_path / "previous/1")] == [2, 1]
    assert json_rows(tmp_path / "metrics.events.json") == [{"iteration": 0, "x": 2}]


def test_our_own_config_yaml_is_kept_up_to_date_and_moves_with_its_run(tmp_path):
    for number, start in enumerate([0, 5, 0]):
        with open_run(tmp_path, ["json"], start_iter=start, cfg={"number": number}) as storage:
            storage.put_scalar("x", 1)
        assert (tmp_path / "config.yaml").read_text().startswith(f"number: {number}")
    assert (tmp_path / "previous/1/config.yaml").read_text().startswith("number: 1")


@pytest.mark.parametrize("reader", ["rust", "python", "accumulator"])
def test_a_resume_hides_another_writers_tail_without_changing_its_file(tmp_path, reader):
    with SummaryWriter(tmp_path) as board:
        for step in range(4, 35, 5):
            board.add_scalar("attempt", 0, step)
    (file,) = tmp_path.iterdir()
    before = file.read_bytes()
    train(tmp_path, 20, 30, attempt=1)
    train(tmp_path, 25, 40, attempt=2)
    if reader == "accumulator":
        shown = read_tensorboard(tmp_path)
    else:
        with TensorBoard(tmp_path, reader == "rust") as server:
            shown = server.read(lambda shown: 39 in shown.steps("attempt"))
    assert [value for _, value in shown.series("attempt")] == [0, 0, 0, 0, 1, 2, 2, 2]
    assert file.read_bytes() == before


@pytest.mark.parametrize("owns_the_folder", [True, False])
def test_the_best_model_stays_with_its_run_at_a_new_start(tmp_path, owns_the_folder):
    def fit(score):
        trainer = make_trainer()
        best = engine.BestCheckpointer(0, Checkpointer(trainer.model, str(tmp_path)), "AP")
        trainer.register_hooks([engine.EvalHook(0, lambda: {"AP": score}), best])
        trainer.train(0, score)

    for score in (9, 2):
        if owns_the_folder:
            with open_run(tmp_path, ["json"]) as storage:
                storage.put_scalar("score", score)
        fit(score)
    for folder, score in [(tmp_path / "previous/1", 9), (tmp_path, 2)]:
        assert torch.load(folder / "model_best.pth")["iteration"] == score
        assert json.loads((folder / "model_best.json").read_text())["value"] == score
        assert not owns_the_folder or read_json(folder).scalars == [("score", 0, score)]


def test_rows_that_went_beside_the_users_file_are_read_from_there(tmp_path):
    (tmp_path / "metrics.json").write_text(USERS_FILES["metrics.json"])
    train(tmp_path, 0, 10, backends=["json"])
    assert list(read_run(tmp_path).scalars("x").step) == [4, 9]
