"""``from writers.frontends import wandb``."""

import json
import pickle
from argparse import Namespace
from pathlib import Path
from threading import Event, get_ident

import matplotlib.figure
import numpy as np
import PIL.Image
import pytest
import torch
import wandb as client

from tests.support.devices import on_device
from tests.support.processes import run_code, run_python
from tests.support.readers import decode, read_hparams, read_tensorboard, read_wandb, wandb_runs
from tests.support.versions import needs
from tests.support.wandb_calls import spare_the_server
from writers import open_run, read_run, read_runs
from writers.events.media.overlays import mask_numbers
from writers.events.media.table import cell_image
from writers.events.names import flatten
from writers.frontends import wandb
from writers.read.sources import open_source

pytestmark = pytest.mark.libraries


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    client.teardown()  # it keeps the working folder of its first start
    monkeypatch.chdir(tmp_path)
    yield
    wandb.teardown()


def rows_in_wandb(folder="."):
    rows = [row for run in wandb_runs(folder) for row in run.rows]
    return [{k: v for k, v in row.items() if k == "_step" or k[0] != "_"} for row in rows]


def in_wandb(name, folder="."):
    return [(row["_step"], row[name]) for row in rows_in_wandb(folder) if name in row]


def test_the_other_back_ends_keep_what_wandb_drops():
    with wandb.init(id="a"):
        wandb.log({"x": 1, "y": {"z": 2}})
        wandb.log({"x": 3}, step=10)
        wandb.log({"x": 4}, step=10)
        wandb.log({"late": 5}, step=2, commit=True)
        wandb.log({"iteration": 6})
    assert rows_in_wandb() == [
        {"x": 1, "y": {"z": 2}, "_step": 0},
        {"x": 4, "iteration": 6, "_step": 10},
    ]
    kept = [("x", 0, 1), ("y.z", 0, 2), ("x", 10, 3), ("x", 10, 4), ("late", 2, 5)]
    assert sorted(read_tensorboard("runs/a").scalars) == sorted([*kept, ("iteration", 10, 6)])
    assert read_runs(".").table().index.size == 1  # and not W&B's folder too


def test_the_client_and_the_encoding_work_on_another_thread(monkeypatch):
    threads, save = set(), PIL.Image.Image.save
    monkeypatch.setattr(
        PIL.Image.Image, "save", lambda *a, **k: (threads.add(get_ident()), save(*a, **k))[1]
    )
    with wandb.init(id="a"):
        wandb.log({"x": on_device(2.0), "image": wandb.Image(on_device(np.ones((3, 4, 4))))})
    assert threads and get_ident() not in threads
    assert in_wandb("x") == [(0, 2)] and len(in_wandb("image")) == 1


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
    (real,) = wandb_runs(".")
    assert real.config == read_hparams("runs/a") == config
    assert config.items() <= read_run("runs/a").config.items()
    assert rows_in_wandb() == [{"loss": 0.5, "_step": 0}]
    assert "best" in [item.key for each in real.all("summary") for item in each.update]
    assert read_tensorboard("runs/a").names() == {"loss", "summary/best"}


def test_define_metric_sets_the_axis_in_tensorboard_too():
    with wandb.init(id="a"):
        wandb.define_metric("epoch")
        wandb.define_metric("val/*", step_metric="epoch", summary="max")
        for step in range(6):
            wandb.log({"loss": step} | ({"val/acc": step, "epoch": step // 3} if step % 3 else {}))
    assert read_tensorboard("runs/a").series("val/acc") == [(0, 1), (0, 2), (1, 4), (1, 5)]
    assert wandb_runs(".")[0].axes["val/*"] == "epoch"


def test_a_value_has_the_x_of_its_row_even_if_that_comes_later():
    with wandb.init(id="a") as run:
        wandb.define_metric("acc", step_metric="epoch")
        for epoch in (1, 2, 3):
            wandb.log({"acc": epoch}, step=10 * epoch)
            wandb.log({"epoch": epoch}, step=10 * epoch)
        wandb.log({"acc": 4}, step=40)
        assert run.flush() and read_run("runs/a").curves("acc").x.tolist() == [1, 2, 3, 3]


@pytest.mark.parametrize(
    ("again", "values"),
    [(range(5, 12), [1] * 5 + [2] * 7), (range(10, 12), [1] * 10 + [2] * 2)],
)
def test_a_resume_with_no_steps_goes_back_with_its_own_axis(again, values):
    for value, steps in enumerate([range(10), again], 1):
        with wandb.init(id="a", resume="allow"):
            wandb.define_metric("loss", step_metric="samples")
            for step in steps:
                wandb.log({"loss": value, "samples": 32 * step})
    curve, expected = (
        read_run("runs/a").curves("loss"),
        [*zip(range(0, 384, 32), values, strict=True)],
    )
    assert [*zip(curve.x, curve.value, strict=True)] == expected
    assert read_tensorboard("runs/a").series("loss") == expected


def test_a_sweeps_value_is_the_one_recorded(monkeypatch):
    Path("sweep.yaml").write_text("wandb_version: 1\nlr:\n  value: 0.5\n")
    code = """
        from writers.frontends import wandb
        wandb.init(config={"lr": 0.1})
        wandb.config.update({"lr": 0.1, "seed": 1})
        wandb.log({"x": wandb.config.lr})
    """
    run_code(code, env={"WANDB_SWEEP_ID": "s", "WANDB_SWEEP_PARAM_PATH": "sweep.yaml"})
    assert {"lr": 0.5, "seed": 1}.items() <= read_run("runs").config.items()
    assert in_wandb("x") == [(0, 0.5)]


@pytest.mark.parametrize("config", [{"WANDB": {"MODE": "disabled"}}, {"WRITERS": 4}, {"wandb": 0}])
def test_a_config_is_only_data(config):
    with wandb.init(id="a", config=config):
        wandb.log({"x": 1})
    assert wandb_runs(".")[0].config == config and in_wandb("x") == [(0, 1)]
    stored = flatten(read_run("runs/a").config, ".")
    assert {key: stored[key] for key in flatten(config, ".")} == flatten(config, ".")


@pytest.mark.parametrize("config", [{"hub": {"token": "sesame1"}, "lr": 1}, "c.yaml"])
def test_secrets_stay_in_the_script(config):
    Path("c.yaml").write_text("hub:\n  value: {token: sesame1}\nlr:\n  value: 1\n")
    with wandb.init(id="a", config=config):
        wandb.config.api_key = "sesame2"
        wandb.config.update({"password": "sesame3"})
        assert [wandb.config.hub["token"], wandb.config.password] == ["sesame1", "sesame3"]
    files = [*Path().glob("wandb/*run-*/*.wandb"), *Path("runs").rglob("*")]
    assert not [each for each in files if each.is_file() and b"sesame" in each.read_bytes()]


@pytest.mark.parametrize("how", ["fork", "spawn"])
def test_a_run_that_is_handed_to_a_worker(tmp_path, how):
    Path("job.py").write_text(f"""
import multiprocessing
from writers.frontends import wandb
def work(run):
    run.log({{"worker": 2}})
    run.summary["found"] = 3
if __name__ == "__main__":
    with wandb.init(id="a") as run:
        run.log({{"parent": 1}})
        worker = multiprocessing.get_context("{how}").Process(target=work, args=(run,))
        worker.start()
        worker.join()
""")
    run_python("job.py")
    assert [len(in_wandb(name)) for name in ("parent", "worker", "summary/found")] == [1, 1, 0]
    assert read_tensorboard("runs/a").names() == {"parent", "worker", "summary/found"}


def test_what_joiners_add_reaches_wandb_at_the_end_and_by_sync():
    with wandb.init(id="a"):
        for step in range(5):
            wandb.log({"loss": step})
        with open_run("runs/a", join="eval") as joined:
            joined.log({"score": 1}, step=2)
        wandb.log({"loss": 5})
    with open_run("runs/a", join="eval") as joined:
        joined.log({"score": 2}, step=4)
    run_python("-m", "writers.cli", "sync", "runs/a", "--to", "wandb")
    rows = rows_in_wandb("runs/a")
    assert in_wandb("loss", "runs/a") == [(step, step) for step in range(6)]
    assert [(row["iteration"], row["score"]) for row in rows if "score" in row] == [(2, 1), (4, 2)]
    assert not any("*" in run.axes for run in wandb_runs("runs/a"))


@needs("wandb", "0.32", "offline rewind")
def test_a_rewind_and_a_fork():
    for value, options in enumerate(
        [{"id": "a"}, {"resume_from": "a?_step=4"}, {"id": "b", "fork_from": "a?_step=5"}]
    ):
        with wandb.init(**options):
            for _ in range(8 - 3 * value):
                wandb.log({"x": value})
    assert read_run("runs/a").curves("x").value.tolist() == [0] * 5 + [1] * 5
    assert read_run("runs/b").curves("x").value.tolist() == [0] * 5 + [1, 2, 2]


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
    shown = read_tensorboard("runs/a")
    np.testing.assert_array_equal(shown.images["image", 3], expected)
    counts = {name: count for (name, _), (count, _, _) in shown.histograms.items()}
    assert counts == {"histogram": 100, "binned": 3, "array": 50}
    (real,) = wandb_runs(".")
    assert values.keys() <= real.rows[0].keys() and real.all("alert")[0].title == "title"
    assert not warnings


def test_the_record_has_masks_boxes_files_and_whole_tables(monkeypatch):
    spare_the_server(monkeypatch)
    picture, names = np.full((4, 8, 3), 7, np.uint8), {0: "sky", 2: "cat"}
    box = {"position": {"middle": [0.5, 0.5], "width": 0.5, "height": 1}, "class_id": 2}
    masks = {"truth": {"mask_data": np.eye(4, 8) * 2, "class_labels": names}}
    boxes = {"truth": {"box_data": [box | {"scores": {"p": 0.5}}], "class_labels": names}}
    with wandb.init(id="a"):
        Path("a.mp4").write_bytes(b"a film")
        wandb.log({"image": wandb.Image(picture, masks=masks, boxes=boxes)})
        wandb.log({"film": wandb.Video("a.mp4", "take 1")})
        Path("a.mp4").unlink()
        wandb.log({"gallery": wandb.Table(["n", "photo"], [[1, wandb.Image(picture)]])})
        wandb.log({"long": wandb.Table(["n"], [[n] for n in range(12_000)])})
    found = {each.name: each for each in open_source(Path("runs/a")).media()}
    layer = found["image"].info["layers"]["truth"]
    shown = [dict(layer["mask_labels"])[each] for each in mask_numbers(layer)[0, :2]]
    (box,) = layer["boxes"]
    assert shown == ["cat", "sky"]
    assert (box["corners"], box["label"], box["score"]) == ([2, 0, 6, 4], "cat", 0.5)
    assert (found["film"].data, found["film"].suffix) == (b"a film", ".mp4")
    ((_, photo),) = json.loads(found["gallery"].data)["rows"]
    np.testing.assert_array_equal(decode(cell_image(photo)[0]), picture)
    assert len(json.loads(found["long"].data)["rows"]) == 12_000


def test_a_broken_client_stops_nothing_and_its_loss_is_told(monkeypatch, warnings):
    from wandb.sdk.interface.interface import InterfaceBase

    def fail(*arguments, **options):
        raise BrokenPipeError("the service has died")

    with monkeypatch.context() as patch:
        patch.setattr(InterfaceBase, "publish_partial_history", fail)
        with wandb.init(id="a"):
            wandb.log({"x": 1, "y": 2})
            wandb.log({"page": wandb.Html("<b>")})
    assert "did not deliver 3 events" in warnings[-1] and "the service has died" in warnings[-1]
    assert read_tensorboard("runs/a").names() == {"x", "y"}
    assert read_run("runs/a").media().name.tolist() == ["page"]


def test_a_client_that_hangs_stops_nothing(monkeypatch):
    from wandb.sdk.interface.interface import InterfaceBase

    monkeypatch.setattr("writers.adapters.wandb.relay.HUNG_AFTER_S", 0.2)
    send, is_free = InterfaceBase.publish_partial_history, Event()
    monkeypatch.setattr(
        InterfaceBase, "publish_partial_history", lambda *a, **k: (is_free.wait(), send(*a, **k))
    )
    with wandb.init(id="a"):
        for _ in range(3):
            wandb.log({"page": wandb.Html("<b>")})
        is_free.set()
    assert len(in_wandb("page")) == len(read_run("runs/a").media()) == 3


def test_a_value_that_the_client_refuses_costs_only_itself(warnings):
    with wandb.init(id="a"):
        wandb.log({"gradient": np.append(np.ones(40), np.inf), "x": 1})
        wandb.log({"x": 2})
    assert in_wandb("x") == [(0, 1), (1, 2)] and "'gradient'" in warnings[-1]


def test_our_classes_pass_for_the_real_ones(monkeypatch):
    class Own(wandb.Image):
        pass

    assert isinstance(Own(np.eye(2)), client.Image) and isinstance(
        client.Image(np.eye(2)), wandb.Image
    )
    monkeypatch.setattr(client.Image, "MAX_ITEMS", 1)
    wandb.Image.MAX_ITEMS = 500
    assert client.Image.MAX_ITEMS == 500


def test_a_second_process_with_the_same_id_joins():
    code = """
        from writers.frontends import wandb
        with wandb.init(id="a", resume="allow"):
            wandb.log({"score": 1}, step=1)
    """
    with wandb.init(id="a"):
        wandb.log({"loss": 1})
        run_code(code)
    assert read_run("runs/a").status == "finished" and in_wandb("score") == [(1, 1)]
    assert read_tensorboard("runs/a").names() == {"loss", "score"}


def test_a_worker_does_not_overtake_its_parent():
    code = """
        import multiprocessing
        from writers.frontends import wandb
        with wandb.init(id="a") as run:
            turns = multiprocessing.Barrier(2)
            def work():
                for step in range(3):
                    turns.wait(), run.log({"worker": step}), turns.wait()
            (worker := multiprocessing.get_context("fork").Process(target=work)).start()
            for step in range(3):
                run.log({"parent": step}), turns.wait(), turns.wait()
            worker.join()
    """
    run_code(code)
    assert [value for _, value in in_wandb("parent")] == [0, 1, 2] and in_wandb("parent")[0][0] == 0


def test_a_stock_writers_header_is_no_step():
    code = """
        from writers.frontends import wandb
        wandb.init(id="a", resume="allow", sync_tensorboard=True)
        from torch.utils.tensorboard import SummaryWriter
        SummaryWriter("board")
        for _ in range(5):
            wandb.log({"loss": 1})
    """
    run_code(code), run_code(code)
    assert read_run("runs/a").scalars().step.tolist() == [*range(10)]


def test_the_config_can_be_saved_and_an_exit_code_has_the_last_word():
    wandb.init(id="a", config={"lr": 1})
    if client.__version__ >= "0.32":  # an older one refuses
        torch.save({"config": wandb.config}, "checkpoint.pt")
    try:
        raise MemoryError
    except MemoryError:
        wandb.finish(exit_code=0)
    assert read_run("runs/a").status == "finished"


def test_anything_else_goes_to_the_real_client(warnings):
    assert wandb.Artifact is client.Artifact and wandb.Settings is client.Settings
    with pytest.raises(client.Error, match=r"call wandb.init\(\) before wandb.log"):
        wandb.log({"x": 1})
    with wandb.init(id="a"):
        wandb.watch(torch.nn.Linear(1, 1))
        wandb.log({"x": 1, "cloud": wandb.Object3D(np.ones((2, 3)))})
    assert {"x", "cloud"} <= {key for row in wandb_runs(".")[0].rows for key in row}
    assert read_run("runs/a").media().name.tolist() == ["cloud"] and not warnings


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


def test_each_trial_of_a_sweep_is_a_run():
    rates = iter((1, 2))

    def trial():
        wandb.init(id=f"lr{(lr := next(rates))}", config={"lr": lr})
        wandb.log({"x": wandb.config.lr})

    for _ in range(2):  # as the agent does, which needs a server
        trial()
        client.finish()
    for lr in (1, 2):
        assert list(read_run(f"runs/lr{lr}").scalars().value) == [lr]
        assert in_wandb("x", f"runs/lr{lr}") == [(0, lr)]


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

    ids = [started("allow", 1), started("auto", 1), started("auto"), started(True)]
    assert ids[1] == ids[2] and len(set(ids)) == 3


def test_watch_logs_at_the_steps_of_the_real_client():
    def script(module, **options):
        model = torch.nn.Linear(2, 2)
        with module.init(id="a", **options):
            module.watch(model, log="all", log_freq=10, idx=0)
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
    assert set(read_tensorboard("runs/a").histograms) == theirs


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
    assert sorted({step for step, _ in in_wandb("loss")}) == list(range(40))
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


def test_so_does_the_record_with_torchs_own_writer():
    code = """
        from writers.frontends import wandb
        wandb.init(id="a", sync_tensorboard=True)
        from torch.utils.tensorboard import SummaryWriter
        with SummaryWriter("board") as writer:
            for step in range(3):
                writer.add_scalar("loss", step, 100 * step)
            writer.add_text("note", "text")
    """
    run_code(code)
    assert read_tensorboard("runs/a").series("loss") == [(100 * step, step) for step in range(3)]
    assert read_run("runs/a").media().name.tolist() == ["note"]


@pytest.mark.parametrize("options", [{}, {"id": "same"}])
def test_another_rank_has_a_run_of_its_own(tmp_path, monkeypatch, options):
    monkeypatch.setenv("WORLD_SIZE", "2")
    for rank in range(2):
        monkeypatch.setenv("RANK", str(rank))
        with wandb.init(dir=tmp_path, group="job", **options) as run:
            run.log({"loss": rank})
    assert sorted(in_wandb("loss")) == [(0, 0), (0, 1)]
    assert sorted(read_runs(tmp_path / "runs").scalars("loss").value) == [0, 1]
