import argparse

import numpy as np
import pytest
import wandb

from tests.support.processes import run_code
from tests.support.readers import read_wandb, wandb_runs
from tests.support.versions import needs, needs_several_wandb_runs
from writers import EventStorage, WandbWriter, get_cfg, open_run, setup_wandb
from writers.backends.wandb import ledger, session
from writers.backends.wandb.backend import WandbBackend

pytestmark = pytest.mark.libraries


def test_the_default_rules_group_losses(tmp_path):
    with EventStorage() as storage, WandbWriter(dir=tmp_path):
        storage.put_scalars(**{"total_loss": 1, "val/loss": 2, "lr": 3})
    assert read_wandb(tmp_path).names() == {"train/total_loss", "val/loss", "lr"}
    (run,) = wandb_runs(tmp_path)
    assert (run.axes["*"], run.exit_code) == ("iteration", 0)


def test_a_users_run_is_joined_and_left_open(tmp_path):
    own = wandb.init(dir=tmp_path)
    with EventStorage(19) as storage, WandbWriter():
        for count in range(30):
            wandb.log({"mine": count})
        storage.put_scalar("x", 1)
    assert wandb.run is own
    own.finish()
    (run,) = wandb_runs(tmp_path)
    assert [row["mine"] for row in run.rows if "mine" in row] == list(range(30))
    assert read_wandb(tmp_path).series("x") == [(19, 1)]
    assert run.axes["x"] == "iteration" and "*" not in run.axes


def test_an_axis_is_defined_by_exact_name(tmp_path):
    with EventStorage(7) as storage, WandbWriter(dir=tmp_path):
        storage.define("val/*", axis="epoch")
        storage.put_scalars(**{"epoch": 2, "val/x": 1})
        storage.put_image("val/image", np.zeros((2, 2)))
    (run,) = wandb_runs(tmp_path)
    assert run.axes["val/x"] == run.axes["val/image"] == "epoch"
    assert [(row["iteration"], row["epoch"]) for row in run.rows] == [(7, 2)]


def test_a_gallery_gathers_a_steps_images(tmp_path):
    with EventStorage() as storage, WandbWriter(dir=tmp_path, image_key="image"):
        storage.put_image("a", np.zeros((2, 2)))
        storage.put_image("b", np.ones((2, 2)), caption="white")
    (row,) = wandb_runs(tmp_path)[0].rows
    assert row["image"]["captions"] == ["a", "b: white"]


def test_awkward_media_names_are_kept(tmp_path, warnings):
    with EventStorage() as storage, WandbWriter(dir=tmp_path):
        for name in ("é" * 300 + "1", "é" * 300 + "2", "x/../../up", "a*b\0"):
            storage.put_image(name, np.zeros((2, 2)))
    assert len(read_wandb(tmp_path).images) == 4 and not warnings


@pytest.mark.parametrize("closer", ["with writer:", "if True:"])
def test_a_crash_ends_the_run_as_failed(tmp_path, closer):
    code = f"""
        import sys, writers
        writer = writers.WandbWriter(dir=sys.argv[1])
        {closer}
            with writers.EventStorage() as storage:
                storage.put_scalar("x", 1)
                1 / 0
    """
    run_code(code, tmp_path, status=1)
    assert wandb_runs(tmp_path)[0].exit_code == 1
    assert read_wandb(tmp_path).scalars == [("x", 0, 1)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"projet": "a"}, "Did you mean project"),
        ({"mode": "ofline"}, "offline"),
        pytest.param({"id": "a/b"}, "ID", marks=needs("wandb", "0.32", "check of the id")),
    ],
)
def test_a_bad_argument_fails_at_construction(arguments, message):
    with pytest.raises(ValueError, match=message):
        WandbWriter(**arguments)


@pytest.mark.parametrize(
    ("options", "name", "keys"),
    [
        ([], "a.yaml", {"model", "solver"}),
        (["WANDB.NAME", "10", "WANDB.CONFIG_SECTIONS", "test"], "10_a.yaml", {"test"}),
        (
            ["WANDB.CONFIG_EXCLUDE_KEYS", "[MODEL,WRITERS,WANDB,SEED]"],
            "a.yaml",
            {"OUTPUT_DIR", "SOLVER", "TEST"},
        ),
    ],
)
def test_setup_wandb(tmp_path, options, name, keys):
    cfg = get_cfg()
    cfg.merge_from_list(["OUTPUT_DIR", tmp_path, "WANDB.PROJECT", "p", *options])
    cfg.freeze()
    before = cfg.dump()
    setup_wandb(cfg, argparse.Namespace(config_file="configs/a.yaml"))
    WandbWriter().close()
    (run,) = wandb_runs(tmp_path)
    assert (run.info.display_name, run.info.project, run.exit_code) == (name, "p", 0)
    assert set(run.config) == keys | {"cfg_file"}
    assert cfg.dump() == before


def test_a_row_that_wandb_refuses_costs_no_other(tmp_path, monkeypatch, warnings):
    def log(run, row, **options):
        if "refused" in row:
            raise ValueError("no")
        real(run, row, **options)

    real = wandb.sdk.wandb_run.Run.log
    monkeypatch.setattr(wandb.sdk.wandb_run.Run, "log", log)
    with EventStorage() as storage, WandbWriter(dir=tmp_path):
        storage.put_scalar("before", 1)
        storage.put_text("refused", "text")
        storage.put_table("Q:A", [{"a": 1}])
        storage.put_scalar("after", 1, cur_iter=1)
    assert read_wandb(tmp_path).scalars == [("before", 0, 1), ("after", 1, 1)]
    assert "Q_A" in wandb_runs(tmp_path)[0].rows[0]
    assert len(warnings) == 2 and "did not deliver 1 event: 'refused' at step 0" in warnings[1]


@pytest.mark.parametrize("is_ours", [True, False])
def test_a_step_is_one_row_and_in_our_run_its_step_is_the_iteration(tmp_path, is_ours):
    own = None if is_ours else wandb.init(dir=tmp_path)
    with open_run(tmp_path, ["wandb"]) as storage:
        for step in range(60):
            storage.put_scalar("x", step)
            if step == 39:
                storage.put_image("truth", np.zeros((2, 2)))
                storage.put_image("prediction", np.ones((2, 2)))
                storage.put_scalar("by_tokens", 1, cur_iter=10**9)
            storage.step()
    own and own.finish()
    rows = wandb_runs(tmp_path)[0].rows
    assert [row["iteration"] for row in rows] == [19, 39, 10**9, 59]
    assert {"x", "truth", "prediction"} < rows[1].keys()
    assert [row["_step"] for row in rows] == ([19, 39, 40, 59] if is_ours else [0, 1, 2, 3])


def test_many_histograms_of_a_step_stay_under_the_limit_of_a_row(tmp_path):
    with EventStorage() as storage, WandbWriter(dir=tmp_path):
        for layer in range(250):
            storage.put_histogram(str(layer), [0, 1], bins=2)
    assert len(wandb_runs(tmp_path)[0].rows) == 2 and len(read_wandb(tmp_path).histograms) == 250


@pytest.mark.parametrize("backends", [["tensorboard"], ["tensorboard", "wandb"]])
def test_sync_tensorboard_gets_a_warning_unless_we_log_to_wandb(tmp_path, backends):
    code = f"""
        import sys, wandb, writers
        with wandb.init(dir=sys.argv[1], sync_tensorboard=True):
            with writers.open_run(sys.argv[1], {backends}, 1) as storage:
                for step in range(3):
                    storage.put_scalar("x", 1)
                    storage.step()
            if "wandb" in {backends}:  # as when its back end is the first to close
                with writers.open_run(sys.argv[1] + "/late", ["tensorboard"]) as storage:
                    storage.put_scalar("y", 1)
    """
    assert run_code(code, tmp_path).count("add 'wandb' to") == ("wandb" not in backends)
    assert read_wandb(tmp_path).steps("x") == [0, 1, 2] * ("wandb" in backends)


def test_a_settings_object_is_taken(tmp_path):
    WandbWriter(dir=tmp_path, settings=wandb.Settings(run_notes="mine")).close()
    assert wandb_runs(tmp_path)[0].info.notes == "mine"


@pytest.mark.parametrize("is_ours", [True, False])
def test_our_rows_cost_the_user_no_row_and_split_no_step(tmp_path, is_ours):
    own = None if is_ours else wandb.init(dir=tmp_path)
    with EventStorage() as storage, WandbWriter(dir=tmp_path) as writer:
        storage.define("x", reduce="all")
        for step in range(12):
            wandb.log({"a": step}, step=step)
            wandb.log({"b": step}, step=step)
            for value in range(3 if step == 2 else 0):
                storage.put_scalar("x", value)
                writer.write()
                writer.flush(0.5)
            storage.step()
        wandb.log({"c": 1}, step=20)
    own and own.finish()
    rows = wandb_runs(tmp_path)[0].rows
    assert [(row["a"], row["b"]) for row in rows if "a" in row] == [(n, n) for n in range(12)]
    assert [row["x"] for row in rows if "x" in row] == [0, 1, 2] and rows[-1]["_step"] == 20


@needs_several_wandb_runs
def test_a_run_that_is_finishing_is_not_joined(tmp_path, monkeypatch):
    first, second = (WandbBackend(dir=tmp_path / name) for name in "ab")
    first.open(False)
    finish = first.run.finish
    monkeypatch.setattr(first.run, "finish", lambda **how: (second.open(False), finish(**how)))
    first.close(False)
    assert second.run.id != first.run.id
    second.close(False)


def test_a_kill_as_the_run_starts_leaves_no_second_run(tmp_path):
    code = """
        import os, sys, writers
        from writers.backends.wandb import session
        if sys.argv[2] == "kill":
            session.Session = lambda *_: os.kill(os.getpid(), 9)
        cfg = {"WRITERS": {"HELPER": False}}
        with writers.open_run(sys.argv[1], ["wandb", "record"], cfg=cfg, resume=True) as run:
            run.log({"x": 1}, 0)
    """
    run_code(code, tmp_path, "kill", status=-9), run_code(code, tmp_path, "live")
    first, second = (each.name.split("-")[3] for each in tmp_path.rglob("offline-run-*"))
    assert first == second


@pytest.mark.parametrize("error", [KeyboardInterrupt, ConnectionError])
def test_a_run_that_never_started_is_not_the_one_to_resume(tmp_path, monkeypatch, error):
    def fail(*_):
        raise error

    (first := session.begin({"dir": tmp_path}, False, tmp_path).run).finish()
    with monkeypatch.context() as patch, pytest.raises(error):
        patch.setattr(session, "start", fail)
        session.begin({"dir": tmp_path}, False, tmp_path)
    (resumed := session.begin({"dir": tmp_path}, True, tmp_path).run).finish()
    assert resumed.id == first.id
    assert error is KeyboardInterrupt or ledger.run_ids(tmp_path) == [first.id]


def test_a_run_that_is_slow_to_start_is_not_taken_for_an_earlier_one(tmp_path, monkeypatch):
    def open_a_run_first(*arguments):
        with open_run(tmp_path, ["record"]) as run:
            run.log({"x": 1}, 0)
        return start(*arguments)

    start = session.start
    monkeypatch.setattr(session, "start", open_a_run_first)
    session.begin({"dir": tmp_path}, False, tmp_path).run.finish()
    assert not (tmp_path / "previous").exists()
