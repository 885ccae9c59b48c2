"""``from writers.frontends import wandb``."""

import pickle
from argparse import Namespace
from pathlib import Path

import matplotlib.figure
import numpy as np
import pytest
import torch
import wandb as client

from tests.support.processes import run_code
from tests.support.readers import decode, read_hparams, read_tensorboard, read_wandb, wandb_runs
from writers import read_run
from writers.frontends import wandb


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    wandb.finish()


def test_steps_and_commits_count_as_in_the_real_client(tmp_path):
    def script(module, **options):
        run, steps = module.init(id="a", **options), []
        for values, step, commit in [
            ({"x": 1}, None, None),
            ({"x": 2}, None, False),
            ({"y": {"z": 3}}, None, None),
            ({"x": 4}, 10, None),
            ({"w": torch.tensor(5)}, 10, None),
            ({"v": 6}, None, None),
            ({"x": 7}, 20, True),
            ({"x": 8}, None, None),
        ]:
            module.log(values, step=step, commit=commit)
            steps.append(run.step)
        module.finish()
        return steps

    (tmp_path / "real").mkdir()
    assert script(client, dir=tmp_path / "real") == script(wandb)
    expected = [
        (name + ".z" * (name == "y"), row["_step"], value["z"] if name == "y" else value)
        for row in wandb_runs("real")[0].rows
        for name, value in row.items()
        if name[0] != "_"
    ]
    assert len(expected) == 8 and wandb.run is None
    for shown in (read_wandb("runs/a"), read_tensorboard("runs/a")):
        assert sorted(shown.scalars) == sorted(expected)
    assert all(row["_step"] == row["iteration"] for row in wandb_runs("runs/a")[0].rows)


def test_the_config_and_the_summary():
    run = wandb.init(project="p", name="n", tags=["t"], config=Namespace(lr=0.1), id="a")
    wandb.config.update({"size": 2})
    wandb.config.seed = 3
    wandb.log({"loss": 0.5})
    wandb.summary["best"] = 0.25
    assert wandb.run is run and (run.name, run.project, run.id) == ("n", "p", "a")
    assert (wandb.config.lr, run.config["size"], run.summary["loss"]) == (0.1, 2, 0.5)
    assert dict(wandb.config) == (config := {"lr": 0.1, "size": 2, "seed": 3})
    assert run.summary["best"] == 0.25 and run.summary.get("absent") is None
    wandb.finish()
    (real,) = wandb_runs("runs/a")
    assert real.config == read_hparams("runs/a") == config
    assert config.items() <= read_run("runs/a").config.items()
    assert read_wandb("runs/a").names() == {"loss"}
    assert "best" in [item.key for each in real.all("summary") for item in each.update]
    assert read_tensorboard("runs/a").names() == {"loss", "summary/best"}


def test_define_metric_sets_the_axis_in_tensorboard_too():
    with wandb.init(id="a"):
        wandb.define_metric("epoch")
        wandb.define_metric("val/*", step_metric="epoch", summary="max")
        for step in range(6):
            wandb.log({"loss": step} | ({"val/acc": step, "epoch": step // 3} if step % 3 else {}))
    assert read_tensorboard("runs/a").series("val/acc") == [(0, 1), (0, 2), (1, 4), (1, 5)]
    assert wandb_runs("runs/a")[0].axes["val/acc"] == "epoch"


def test_media_reach_every_back_end(warnings):
    picture = np.arange(48, dtype=np.uint8).reshape(4, 4, 3)
    table = wandb.Table(columns=["a", "b"], data=[[1, "x"]])
    table.add_data(2, "y")
    with wandb.init(id="a"):
        values = {
            "image": wandb.Image(picture, caption="c"),
            "images": [wandb.Image(torch.rand(3, 4, 4)) for _ in range(2)],
            "histogram": wandb.Histogram(np.arange(100)),
            "binned": wandb.Histogram(np_histogram=np.histogram([1, 2, 2], 2)),
            "array": torch.arange(50.0),
            "table": table,
            "audio": wandb.Audio(np.zeros(80), sample_rate=8000),
            "video": wandb.Video(np.zeros((2, 3, 4, 4), np.uint8), fps=2),
            "html": wandb.Html("<b>a</b>"),
        }
        expected, picture[:] = picture.copy(), 0
        wandb.log(values, step=3)
        wandb.alert("title", "text")
    assert set(read_run("runs/a").media().name) == {*values, "alerts/title"}
    for shown in (read_wandb("runs/a"), read_tensorboard("runs/a")):
        np.testing.assert_array_equal(shown.images["image", 3], expected)
        counts = {name: count for (name, _), (count, _, _) in shown.histograms.items()}
        assert counts == {"histogram": 100, "binned": 3, "array": 50}
    (real,) = wandb_runs("runs/a")
    assert values.keys() <= real.rows[0].keys() and real.all("alert")[0].title == "title"
    assert not warnings


def test_anything_else_goes_to_the_real_client(warnings):
    assert wandb.Artifact is client.Artifact and wandb.Settings is client.Settings
    with pytest.raises(client.Error, match=r"call wandb.init\(\) before wandb.log"):
        wandb.log({"x": 1})
    with wandb.init(id="a"):
        wandb.watch(torch.nn.Linear(1, 1))
        wandb.log({"x": 1, "cloud": wandb.Object3D(np.ones((2, 3)))})
    assert {"x", "cloud"} <= {key for row in wandb_runs("runs/a")[0].rows for key in row}
    assert len(warnings) == 1 and "'cloud' is logged to W&B alone" in warnings[0]


def test_a_disabled_run_and_an_exit_code():
    with wandb.init(mode="disabled", config={"lr": 1}):
        wandb.log({"x": wandb.config.lr, "image": wandb.Image(np.eye(2))})
    assert not Path("runs").exists()
    wandb.init(id="a", mode="disabled", config={"lr": 1}, backends=["tensorboard", "record"])
    wandb.log({"x": wandb.config.lr})
    wandb.finish(exit_code=1)
    assert read_tensorboard("runs/a").series("x") == [(0, 1)] and not wandb_runs("runs/a")
    assert read_run("runs/a").status == "failed"
    with wandb.init(id="b"):
        wandb.log({"x": 1})
    assert wandb_runs("runs/b")[0].exit_code == 0


@pytest.mark.parametrize("ender", ["agent", "the real client"])
def test_each_trial_of_a_sweep_is_a_run(ender, monkeypatch):
    rates = iter((1, 2))

    def trial():
        wandb.init(id=f"lr{(lr := next(rates))}", config={"lr": lr})
        wandb.log({"x": wandb.config.lr})

    def agent(sweep_id, function):  # as the real one, which needs a server
        for _ in range(2):
            function()
            client.finish()

    monkeypatch.setattr(client, "agent", agent)
    (wandb.agent if ender == "agent" else agent)("sweep", trial)
    wandb.finish()
    for lr in (1, 2):
        assert list(read_run(f"runs/lr{lr}").scalars().value) == [lr]
        assert read_wandb(f"runs/lr{lr}").series("x") == [(0, lr)]


def test_our_types_work_in_the_real_client_and_keep_their_captions():
    with wandb.init(id="a", config={"api_key": "sesame"}):
        artifact = wandb.Artifact("a", "dataset")
        artifact.add(pickle.loads(pickle.dumps(wandb.Image(np.eye(2)))), "image")
        assert "image.image-file.json" in artifact.manifest.entries
        assert wandb.config.api_key == "sesame"
        frames = np.zeros((2, 3, 4, 4), np.uint8)
        wandb.log({"a": wandb.Audio(np.zeros(8), 8000, "hush"), "v": wandb.Video(frames, "dark")})
    assert "hush" in str(wandb_runs("runs/a")[0].rows) and "dark" in str(
        wandb_runs("runs/a")[0].rows
    )


def test_with_no_id_only_auto_resumes_and_only_an_unfinished_run():
    def started(resume, exit_code=0):
        run = wandb.init(resume=resume)
        wandb.log({"x": 1})
        wandb.finish(exit_code)
        return run.id

    ids = [started("allow", 1), started("allow", 1), started("auto"), started(True)]
    assert ids[1] == ids[2] and len(set(ids)) == 3


def test_watch_logs_at_the_steps_of_the_real_client():
    def script(module, **options):
        model = torch.nn.Linear(2, 2)
        with module.init(id="a", **options):
            module.watch(model, log="all", log_freq=10)
            for _ in range(30):
                model(torch.rand(2)).sum().backward()
                module.log({"x": 1})

    script(wandb)
    Path("real").mkdir()
    script(client, dir=Path("real").absolute())
    rows = wandb_runs("real")[0].rows
    theirs = {
        (n.split(".")[0], r["_step"]) for r in rows for n in r if n.startswith(("grad", "par"))
    }
    assert len(theirs) == 12
    assert (
        set(read_wandb("runs/a").histograms) == set(read_tensorboard("runs/a").histograms) == theirs
    )


def test_strings_lists_figures_and_a_summary_mean_what_they_do_in_the_real_client():
    figure, pictures = matplotlib.figure.Figure((1, 1)), []
    with wandb.init(id="a"):
        for colour in ("red", "blue"):
            figure.set_facecolor(colour)
            pictures.append(wandb.Image(figure))
        wandb.log(
            {"best": 1, "phase": "warm", "lrs": [0.1, 0.2], "few": np.arange(2), "f": pictures}
        )
        wandb.summary["best"] = 5
        assert wandb.summary["phase"] == "warm"
    (run,) = wandb_runs("runs/a")
    (row,) = run.rows
    assert (row["phase"], row["lrs"], row["few"]) == ("warm", [0.1, 0.2], [0, 1])
    kinds = [each.WhichOneof("record_type") for each in run.records]
    sets = [i for i, each in enumerate(run.records) if "best" in str(each.summary)]
    assert kinds.index("history") < sets[-1]
    files = read_run("runs/a").media().query("name == 'f'").path
    assert [decode(Path(each).read_bytes())[0, 0, 0] for each in files] == [255, 0]


def test_a_kill_and_a_resume_leave_one_history(tmp_path):
    code = """
        import os, sys, time
        from writers.frontends import wandb
        import writers
        attempt, start, stop = map(int, sys.argv[1:])
        wandb.init(id="a", resume="allow", config={"lr": 1})
        for step in range(start, stop):
            wandb.log({"loss": attempt}, step=step)
        if not attempt:
            while len(writers.read_run("runs/a").scalars()) < stop:
                time.sleep(0.1)
            os.kill(os.getpid(), 9)
    """
    run_code(code, 0, 0, 33, cwd=tmp_path, status=-9)
    run_code(code, 1, 20, 40, cwd=tmp_path)
    assert read_tensorboard("runs/a").series("loss") == [(step, step >= 20) for step in range(40)]
    assert read_wandb("runs/a").steps("loss") == list(range(40))
    assert wandb_runs("runs/a")[-1].exit_code == 0


@pytest.mark.parametrize("module", ["import wandb", "from writers.frontends import wandb"])
def test_a_summary_writer_honours_sync_tensorboard(tmp_path, module):
    code = f"""
        {module}
        from writers.frontends import SummaryWriter
        wandb.init(id="a", dir=".", sync_tensorboard=True)
        writer = SummaryWriter("board")
        for step in range(3):
            writer.add_scalar("loss", step, 100 * step)
        writer.close()
        wandb.finish()
    """
    run_code(code, cwd=tmp_path)
    points = [(100 * step, step) for step in range(3)]
    assert read_wandb(".").series("loss") == points
    assert read_tensorboard("board").series("loss") == points
