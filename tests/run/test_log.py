"""`open_run` as a script or a notebook uses it: `log`, `close`, `resume=True` and forks."""

import shutil

import numpy as np
import pandas as pd
import PIL.Image
import pytest
import torch

from tests.support.processes import run_code, run_ranks, wait_until
from tests.support.readers import (
    mlflow_run,
    mlflow_store,
    read_json,
    read_mlflow,
    read_tensorboard,
    read_wandb,
    wandb_runs,
)
from writers import EventStorage, get_event_storage, has_event_storage, open_run, read_run

FILES = ["json", "tensorboard", "record"]


def recorded(folder, name):
    return [(step, value) for _, step, value, *_ in read_run(folder).scalars(name).values]


def assert_everywhere(folder, name, points):
    assert recorded(folder, name) == points
    assert read_json(folder).series(name) == read_tensorboard(folder).series(name) == points


def test_every_value_is_shown_as_it_is(tmp_path):
    run = open_run(tmp_path, FILES)
    assert not list(tmp_path.iterdir())
    for epoch in range(30):
        run.log({"train/loss": torch.tensor(30.0 - epoch), "val": {"acc": epoch}}, step=epoch)
    assert run.close() and not has_event_storage()
    assert_everywhere(tmp_path, "val/acc", [(epoch, epoch) for epoch in range(30)])
    assert_everywhere(tmp_path, "train/loss", [(epoch, 30 - epoch) for epoch in range(30)])


def test_with_no_step_it_moves_on(tmp_path):
    with open_run(tmp_path, FILES) as run:
        run.log({"x": 1})
        run.log({"x": 2, "absent": None})
        run.log({"x": 3}, step=10)
        run.log({"y": 4})
        run.log({"y": 5})
    assert_everywhere(tmp_path, "x", [(0, 1), (1, 2), (10, 3)])
    assert_everywhere(tmp_path, "y", [(10, 4), (11, 5)])
    assert read_json(tmp_path).names() == {"x", "y"}


def test_define_has_the_last_word(tmp_path):
    with open_run(tmp_path, ["json"], 5) as run:
        run.define("count", reduce="sum")
        for step in range(10):
            run.log({"count": 1}, step=step)
    assert read_json(tmp_path).series("count") == [(4, 5), (9, 5)]


def test_in_a_loop_that_steps_the_storage_log_does_not_step_it(tmp_path):
    with open_run(tmp_path, FILES, 5) as run:
        for step in range(10):
            run.put_scalar("loss", 1)
            if step % 5 == 4:
                run.log({"val": step})
                run.log({"by_tokens": step}, step=1000 * step)
            run.step()
    assert_everywhere(tmp_path, "val", [(4, 4), (9, 9)])
    assert_everywhere(tmp_path, "by_tokens", [(4000, 4), (9000, 9)])
    assert read_json(tmp_path).steps("loss") == [4, 9]


def test_it_takes_text_pictures_and_tables(tmp_path):
    with open_run(tmp_path, ["record"]) as run:
        picture, table = PIL.Image.new("RGB", (2, 2)), pd.DataFrame({"a": [1]})
        run.log({"words": "hello", "picture": picture, "table": table}, step=3)
        with pytest.raises(ValueError, match="'weights': needs one number"):
            run.log({"weights": np.ones(3)})
        with pytest.raises(TypeError, match="log needs a dict"):
            run.log(0.5)
    kinds = [("words", 3, "text"), ("picture", 3, "image"), ("table", 3, "table")]
    assert [tuple(row[:3]) for row in read_run(tmp_path).media().values] == kinds


def test_a_slow_loop_is_written_by_time(tmp_path, monkeypatch):
    monkeypatch.setattr("writers.run.run.WRITE_EVERY_S", 0.05)
    run = open_run(tmp_path, ["json"], 1000)
    run.log({"x": 1}, step=0)
    assert get_event_storage() is run
    assert wait_until(lambda: (tmp_path / "metrics.json").read_text()).count("\n") == 1
    run.close()


def test_without_with_or_close_everything_is_written(tmp_path):
    code = f"""
        import writers
        run = writers.open_run({str(tmp_path)!r}, {FILES})
        for step in range(7):
            run.put_scalar("x", step, smoothing_hint=False)
            run.step()
    """
    run_code(code)
    assert read_json(tmp_path).series("x") == [(6, 6)] and len(recorded(tmp_path, "x")) == 7
    assert read_run(tmp_path).status == "finished"


@pytest.mark.parametrize("scale", [1, 1024], ids=["steps", "tokens"])
def test_resume_needs_no_start_iter(tmp_path, scale, warnings):
    for attempt, (start, stop) in enumerate([(0, 33), (20, 45), (40, 50), (50, 55)]):
        run = open_run(tmp_path, [*FILES, "wandb"], resume=True)
        for step in range(start, stop):
            run.log({"x": attempt}, step=step * scale)
            if step % 10 == 9:
                run.log({"val": attempt}, step=step // 10)
        run.close()
    attempts = [0] * 20 + [1] * 20 + [2] * 10 + [3] * 5
    assert_everywhere(tmp_path, "x", [(step * scale, each) for step, each in enumerate(attempts)])
    assert_everywhere(tmp_path, "val", list(enumerate([0, 0, 1, 1, 2])))
    assert read_wandb(tmp_path).steps("x") == [step * scale for step in range(55)]
    assert len({run.info.run_id for run in wandb_runs(tmp_path)}) == 1
    assert not (tmp_path / "previous").exists() and not warnings


@pytest.mark.parametrize("backends", [FILES, ["json", "tensorboard"]])
def test_a_resume_with_no_steps_goes_on_after_the_last(tmp_path, backends):
    for attempt in range(3):
        with open_run(tmp_path, backends, resume=True) as run:
            for _ in range(3):
                run.log({"x": attempt})
    assert_everywhere(tmp_path, "x", [(step, step // 3) for step in range(9)])


def test_a_notebooks_cell_is_run_again(tmp_path, warnings):
    for value in (1, 2):
        run = open_run(tmp_path, FILES)
        run.log({"x": value})
    run.close()
    assert_everywhere(tmp_path, "x", [(0, 2)])
    assert_everywhere(tmp_path / "previous/1", "x", [(0, 1)])
    assert "was still open in this process" in warnings[0] and not has_event_storage()


def test_a_folder_in_a_with_block_is_not_taken_over(tmp_path):
    with open_run(tmp_path, FILES) as run:
        with pytest.raises(Exception, match=r"(?i)another run|already"):
            open_run(tmp_path, FILES).log({"x": 1})
        run.log({"x": 2})
    assert_everywhere(tmp_path, "x", [(0, 2)])


def test_a_put_after_the_close_warns(tmp_path, warnings):
    run = open_run(tmp_path, ["json"])
    run.log({"x": 1})
    assert run.close() and run.close()
    run.log({"x": 2})
    assert warnings == ["The run is closed: later puts go nowhere."]


def test_a_fork_has_its_parents_history_and_is_a_new_run(tmp_path):
    parent, child = tmp_path / "a", tmp_path / "b"
    cfg = {"WRITERS": {"MLFLOW": {"TRACKING_URI": mlflow_store(), "EXPERIMENT_NAME": "tests"}}}

    def train(folder, value, steps, **options):
        backends = [*FILES, "wandb", "mlflow"]
        with open_run(folder, backends, cfg=cfg | {"lr": value}, **options) as run:
            for step in steps:
                run.log({"x": value}, step=step)
                if step % 10 == 5:
                    run.put_image("image", np.full((2, 2), value, np.uint8), cur_iter=step)

    train(parent, 1, range(30))
    train(child, 2, range(20, 33), parent=parent, start_iter=20, resume=True)
    assert_everywhere(parent, "x", [(step, 1) for step in range(30)])
    assert wandb_runs(parent)[0].info.run_id != wandb_runs(child)[0].info.run_id
    assert mlflow_run(parent)[1].info.run_id != mlflow_run(child)[1].info.run_id
    shutil.rmtree(parent)
    train(child, 2, range(33, 40), parent=parent, start_iter=20, resume=True)

    points = [(step, 1 + (step >= 20)) for step in range(40)]
    assert_everywhere(child, "x", points)
    for shown in (read_wandb(child), read_mlflow(child), read_tensorboard(child)):
        assert shown.series("x") == points
        assert {step: int(each.max()) for (_, step), each in shown.images.items()} == {
            5: 1,
            15: 1,
            25: 2,
            35: 2,
        }
    run = read_run(child)
    assert run.config["lr"] == 2
    assert list(run.attempts.parent) == [{"path": str(parent), "step": 20}] * 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"parent": "a"}, "needs start_iter"),
        ({"parent": "nowhere", "start_iter": 1}, "is not a run"),
        ({"parent": "b", "start_iter": 1}, "its own parent"),
        ({"parent": "a", "start_iter": 1, "backends": ["json"]}, "needs the back end 'record'"),
    ],
)
def test_a_wrong_fork_is_refused(tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    with open_run("a", ["record"]) as run:
        run.log({"x": 1})
    with pytest.raises(Exception, match=message):
        open_run("b", **options)
    assert not (tmp_path / "b").exists()


def test_put_scalars_takes_a_mapping_and_warns_of_step(warnings):
    with EventStorage() as storage:
        for _ in range(2):
            storage.put_scalars({"val/loss": 1, "cur_iter": 2}, cur_iter=7)
            storage.put_scalars(loss=3, step=50, mapping=4)
    expected = {"val/loss": (1, 7), "cur_iter": (2, 7), "loss": (3, 0), "step": (50, 0)}
    assert storage.latest() == expected | {"mapping": (4, 0)}
    assert len(warnings) == 1 and "log(values, step=...)" in warnings[0]


def test_rank_0_alone_opens_a_run_and_waits_for_nobody(tmp_path):
    code = """
        from writers.ranks import gatherer
        gatherer._PATIENCE_S["checkpoint"] = gatherer._USUAL_PATIENCE_S = 1000
        if rank == 0:
            run = writers.open_run(folder, ["json", "record"])
            for step in range(30):
                run.log({"x": step}, step=step)
            assert run.flush(20) and run.close()
        dist.barrier()
    """
    assert "did not" not in run_ranks(code, tmp_path, 2)[0]
    assert read_json(tmp_path).steps("x") == list(range(30))


def test_every_rank_logs_and_the_mean_is_shown(tmp_path):
    code = """
        run = writers.open_run(folder, ["json", "record"], resume=True)
        for step in range(30):
            run.log({"x": rank}, step=step * 100)
        run.close()
    """
    run_ranks(code, tmp_path, 2)
    assert read_json(tmp_path).series("x") == [(step * 100, 0.5) for step in range(30)]


def test_a_resume_with_no_steps_goes_on_after_every_attempt(tmp_path):
    for name, steps in [("x", range(5)), ("test", [0]), ("x", [None])]:
        with open_run(tmp_path, FILES, resume=True) as run:
            for step in steps:
                run.log({name: 1}, step)
    assert_everywhere(tmp_path, "x", [(step, 1) for step in range(6)])


def test_the_run_stays_in_its_folder_after_a_chdir(tmp_path, monkeypatch):
    (tmp_path / "sub").mkdir()
    monkeypatch.chdir(tmp_path)
    run = open_run("run", FILES)
    monkeypatch.chdir("sub")
    run.log({"x": 1})
    run.close()
    assert_everywhere(tmp_path / "run", "x", [(0, 1)])
