"""`SummaryWriter` beside torch's: the same calls, read by TensorBoard's own loader."""

import inspect
import pickle

import matplotlib.figure
import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils import tensorboard

from tests.support.processes import Python, run_code, wait_until
from tests.support.readers import (
    accumulate,
    decode,
    event_contents,
    read_json,
    read_tensorboard,
    read_wandb,
    wandb_runs,
)
from tests.support.versions import needs
from writers import open_run, read_run
from writers.frontends import SummaryWriter

pytestmark = pytest.mark.libraries


def figure():
    made = matplotlib.figure.Figure((2, 1))
    made.subplots().plot([0, 1])
    return made


def scalars(w):
    for step in range(50):
        w.add_scalar("loss", torch.tensor(1 / (step + 1)), step)
        w.add_scalar("by/tokens", np.float64(step), 1000 * step, walltime=5.0 + step)
        w.add_scalars("both/acc", {"train": step, "val": -step}, step)
    for step, value in [(5, float("nan")), (5, float("inf")), (2, 3), (None, 4)]:
        w.add_scalar("iteration", value, step)
        w.flush()  # one write puts its values in the order of their steps


def hparams(w):
    for lr in (0.1, 0.2):
        given = {"lr": lr, "name": "a", "flag": True, "none": None}
        w.add_hparams(given, {"hparam/acc": lr}, {"lr": [0.1, 0.2]}, f"lr {lr}")
    w.add_hparams({"size": 1}, {"here": 1}, run_name=".")
    w.file_writer.add_summary(tensorboard.summary.scalar("own", 2), 3)


def images(w):
    w.add_image("float", torch.rand(3, 5, 7), 1)
    w.add_image("grey", torch.rand(1, 5, 7), 1)
    w.add_image("flat", torch.rand(5, 7).numpy(), 2, dataformats="HW")
    w.add_image("bytes", torch.randint(255, (5, 7, 4), dtype=torch.uint8), 3, 9.0, "HWC")
    w.add_images("batch", torch.rand(11, 3, 4, 5), 4)
    w.add_images("few", torch.rand(3, 4, 5, 1), 4, dataformats="NHWC")
    w.add_image("twice", torch.rand(3, 2, 2), 5)
    w.add_image("twice", torch.rand(3, 2, 2), 5)


def bright_images(w):
    w.add_image("bright", torch.rand(3, 5, 7) * 3 - 1, 1)


def boxes(w):
    w.add_image_with_boxes("a", torch.rand(3, 40, 40), torch.tensor([[5, 15, 30, 30]]), 1)


def figures(w):
    w.add_figure("one", figure(), 1)
    w.add_figure("two", [figure(), figure()], 2)


def histograms(w):
    w.add_histogram("default", torch.randn(1000), 1)
    w.add_histogram("auto", torch.randn(10, 10).numpy(), 1, "auto")
    w.add_histogram("merged", torch.randn(1000), 2, max_bins=10)
    w.add_histogram("edges", torch.rand(100), 2, [0, 0.5, 1])
    w.add_histogram("constant", torch.ones(3), 2)
    w.add_histogram_raw("raw", 0, 2, 5, 6, 9, [1, 2], [2, 3], 3)


def others(w):
    w.add_text("note", "**bold** é", 1)
    w.add_audio("sound", torch.rand(1, 100) * 2 - 1, 1, 8000)
    w.add_pr_curve("pr", torch.rand(50) > 0.5, torch.rand(50), 1, 11)
    w.add_pr_curve_raw("pr/raw", *torch.rand(6, 5).numpy(), 2, 5)
    w.add_mesh("mesh", torch.rand(1, 4, 3), torch.ones(1, 4, 3), global_step=3)
    w.add_custom_scalars({"all": {"losses": ["Multiline", ["a", "b"]]}})


def tensors(w):
    w.add_tensor("tensor", torch.rand(2, 3), 4)


def both(tmp_path, calls):
    for name, kind in [("torch", tensorboard.SummaryWriter), ("ours", SummaryWriter)]:
        torch.manual_seed(0)
        with kind(str(tmp_path / name)) as writer:
            calls(writer)
    return tmp_path / "torch", tmp_path / "ours"


@pytest.mark.parametrize(
    "calls",
    [
        *(scalars, hparams, images, boxes, figures, histograms, others),
        pytest.param(bright_images, marks=needs("torch", "2.1", "clipping of pixels")),
        pytest.param(tensors, marks=needs("torch", "2.1", "add_tensor")),
    ],
)
def test_tensorboard_has_what_torch_would_give_it(tmp_path, calls, warnings):
    theirs, ours = map(event_contents, both(tmp_path, calls))
    assert theirs and sorted(ours) == sorted(theirs)
    for key in theirs:
        assert ours[key] == theirs[key], key
    assert not warnings


def test_it_has_torchs_methods_and_arguments():
    def parameters(method):
        found = inspect.signature(method).parameters.values()
        return [(each.name, each.default) for each in found if each.kind != each.VAR_KEYWORD]

    assert issubclass(SummaryWriter, tensorboard.SummaryWriter)
    theirs = vars(tensorboard.SummaryWriter)
    for name in ["__init__", *(name for name in theirs if not name.startswith("_"))]:
        expected = parameters(theirs[name])
        assert parameters(getattr(SummaryWriter, name))[: len(expected)] == expected


def test_a_graph_gets_there_and_survives_a_resume(tmp_path):
    from tests.support.readers import accumulate

    theirs, ours = both(tmp_path, lambda w: w.add_graph(torch.nn.Linear(2, 1), torch.ones(2)))
    with SummaryWriter(ours) as writer:
        writer.add_scalar("x", 1, 0)
    operations = [[node.op for node in accumulate(each).Graph().node] for each in (theirs, ours)]
    assert operations[0] == operations[1] != []


def test_an_embedding_has_torchs_vectors_labels_and_sprite(tmp_path):
    from google.protobuf import text_format
    from tensorboard.plugins.projector.projector_config_pb2 import ProjectorConfig

    def calls(writer):
        labels = [[n, f"word {n}"] for n in range(5)]
        writer.add_embedding(torch.rand(5, 3), labels, torch.rand(5, 3, 4, 4), 7, "a", ["n", "w"])

    def read(folder):
        text = (folder / "projector_config.pbtxt").read_text()
        (entry,) = text_format.Parse(text, ProjectorConfig()).embeddings
        vectors = np.loadtxt(folder / entry.tensor_path, np.float32).tolist()
        sprite = decode((folder / entry.sprite.image_path).read_bytes()).tolist()
        labels = (folder / entry.metadata_path).read_text()
        return entry.tensor_name, vectors, labels, sprite, list(entry.sprite.single_image_dim)

    theirs, ours = map(read, both(tmp_path, calls))
    assert ours == theirs


@pytest.mark.parametrize("count", [1, 3, 8])
def test_a_video_has_torchs_frames(tmp_path, count):
    from torch.utils.tensorboard._utils import _prepare_video

    clips = (torch.rand(count, 4, 3, 6, 5) > 0.5).float()  # few colours, which a GIF keeps
    with SummaryWriter(tmp_path) as writer:
        writer.add_video("clip", clips, 2, fps=10)
    with Image.open(read_run(tmp_path).media().path[0]) as gif:
        for number, frame in enumerate(_prepare_video(clips.numpy())):
            gif.seek(number)
            np.testing.assert_array_equal(gif.convert("RGB"), frame * 255)
    assert list(read_tensorboard(tmp_path).images) == [("clip", 2)]


def test_every_call_reaches_other_back_ends(tmp_path, warnings):
    with SummaryWriter(tmp_path, backends=["json", "wandb", "record"]) as writer:
        for calls in (hparams, images, figures, histograms, others):
            calls(writer)
        writer.add_scalar("val_loss", 1, 3)
        writer.add_scalars("acc", {"train": 2}, 3)
    wandb = read_wandb(tmp_path)
    assert {"val_loss", "acc_train/acc"} <= wandb.names() & read_json(tmp_path).names()
    assert ("float", 1) in wandb.images and wandb.histograms["default", 1][0] == 1000
    assert wandb_runs(tmp_path)[0].config["lr"] == read_run(tmp_path).config["lr"] == 0.2
    assert not warnings


def test_a_kill_and_a_resume_leave_one_history(tmp_path):
    code = """
        import os, sys
        from writers.frontends import SummaryWriter
        attempt, start, stop = map(int, sys.argv[1:])
        writer = SummaryWriter("run")
        writer.add_text("arguments", "a")
        for step in range(start, stop):
            writer.add_scalar("loss", attempt, step)
            writer.add_scalars("both", {"a": attempt}, step)
            if step % 10 == 9:
                writer.add_scalar("val", attempt, step // 10)
                writer.add_histogram("weights", [attempt, 5], step)
        if not attempt:
            writer.flush()
            os.kill(os.getpid(), 9)
    """
    run_code(code, 0, 0, 33, cwd=tmp_path, status=-9)
    run_code(code, 1, 20, 40, cwd=tmp_path)
    shown, points = read_tensorboard(tmp_path / "run"), [(s, s >= 20) for s in range(40)]
    assert (
        shown.series("loss") == read_tensorboard(tmp_path / "run/both_a").series("both") == points
    )
    assert shown.series("val") == [(0, 0), (1, 0), (2, 1), (3, 1)]
    assert [low for _, low, _ in shown.histograms.values()] == [0, 0, 1, 1]
    assert len(event_contents(tmp_path / "run")[".", "arguments/text_summary"]) == 2
    assert list(read_run(tmp_path / "run").attempts.status) == ["killed", "finished"]


def test_two_on_one_folder_share_a_run_and_one_may_open_again(tmp_path):
    first, second = SummaryWriter(tmp_path), SummaryWriter(str(tmp_path))
    first.add_scalar("a", 1, 0)
    first.close()
    second.add_scalar("b", 2, 0)
    second.flush()
    assert read_tensorboard(tmp_path).names() == {"a", "b"}
    second.close()
    assert len(read_run(tmp_path).attempts) == 1
    with pickle.loads(pickle.dumps(first)) as copy:
        copy.add_scalar("a", 3, 1)
    assert read_tensorboard(tmp_path).series("a") == [(0, 1), (1, 3)]


def test_it_goes_on_in_a_folder_of_torchs(tmp_path):
    for attempt, kind in enumerate([tensorboard.SummaryWriter, SummaryWriter]):
        with kind(str(tmp_path)) as writer:
            for step in range(5 * attempt, 8 + attempt):
                writer.add_scalar("x", attempt, step)
    assert read_tensorboard(tmp_path).series("x") == [(step, step >= 5) for step in range(9)]


def test_the_default_folder_is_torchs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with SummaryWriter(comment="_a") as writer:
        writer.add_scalar("x", 1)
    assert writer.get_logdir().startswith("runs/") and writer.log_dir.endswith("_a")
    assert read_tensorboard(writer.log_dir).series("x") == [(0, 1)]


def test_it_joins_a_run_that_is_open_in_its_folder(tmp_path, warnings):
    run = open_run(tmp_path, ["json", "record"])
    run.log({"x": 1})
    with SummaryWriter(tmp_path) as writer:
        writer.add_scalar("y", 2, 500)
    run.log({"x": 1})
    run.close()
    writer.add_scalar("y", 3, 501)
    writer.close()
    assert read_json(tmp_path).steps("x") == [0, 1] and not warnings
    assert list(read_run(tmp_path).scalars("y").step) == [500, 501]
    with pytest.raises(TypeError, match="unexpected argument 'logdir'"):
        SummaryWriter(logdir=tmp_path)


def test_hyperparameters_through_the_file_writer_are_the_runs_config(tmp_path):
    from torch.utils.tensorboard.summary import hparams

    with SummaryWriter(tmp_path) as writer:
        for summary in hparams({"lr": 0.1, "model": "vit"}, {"acc": 0.9}):
            writer.file_writer.add_summary(summary)
    assert len(accumulate(tmp_path).PluginTagToContent("hparams")) == 3
    assert read_run(tmp_path).config.items() >= {"lr": 0.1, "model": "vit"}.items()


def test_an_evaluation_leaves_the_folder_to_a_training_that_starts_later(tmp_path):
    def train(value):
        with SummaryWriter(tmp_path / "run") as writer:
            for step in range(20):
                writer.add_scalar("loss", value, step)

    train(1)
    code = "from writers.frontends import SummaryWriter\nimport time\nw = SummaryWriter('run')\n"
    (tmp_path / "evaluate.py").write_text(code + "print('open', flush=True)\ntime.sleep(60)")
    job = Python("evaluate.py", cwd=tmp_path)
    try:
        wait_until(lambda: "open" in job.output)
        train(2)
    finally:
        job.process.kill()
    assert set(read_run(tmp_path / "run").scalars().value) == {2}
    assert set(read_run(tmp_path / "run/previous/1").scalars().value) == {1}
