"""Every kind of event, live and replayed, as TensorBoard's server and W&B's files show it."""

import html
import io
import json
import threading
import urllib.parse
import wave

import numpy as np
import pandas as pd
import PIL.Image
import pytest
import torch
from matplotlib.figure import Figure

from tests.support.processes import ROOT, run_python, wait_until
from tests.support.readers import decode, wandb_runs
from tests.support.servers import TensorBoard
from tests.support.writers import Collector
from writers import EventStorage, WandbWriter, open_run, read_run
from writers.cli.main import main

pytestmark = pytest.mark.libraries

TEXT = "<script>x</script> __init__\n```\n*é*"
SAMPLES = np.linspace(-1, 1, 50)
RULES = {"WRITERS": {"RULES": [{"when": {"IsIn": "scope/"}, "then": {"Replace": ["scope", "a"]}}]}}


def put_every_kind(storage):
    """Each input is changed after its put."""
    batch, samples = torch.ones(3, 1, 4, 4), np.stack([SAMPLES, -SAMPLES])
    rows, vectors = [{"a": "__x__ | <b>", "b": torch.tensor(2)}, {"b": 0.5}], np.eye(2, 3)
    masks, figure = np.zeros((1, 40, 40), bool), Figure((2, 1), facecolor="red")
    masks[0, 30:, 30:] = True
    boxes = {"boxes": torch.tensor([[2, 2, 20, 25]]), "labels": ["cat"], "scores": [0.5]}
    storage.put_hparams({"lr": 0.1, "net": {"depth": 3, "norm": None}})
    with storage.name_scope("scope"):
        storage.put_images("batch", batch, ["x", "y", "z"])
        storage.put_image(
            "overlays", np.zeros((40, 40)), boxes=boxes, masks={"masks": masks, "labels": ["dog"]}
        )
        storage.put_figure("figure", figure)
        storage.put_video("video", batch * torch.tensor([0, 0.6, 1]).view(3, 1, 1, 1), 10)
        storage.put_audio("audio", samples, 8000)
        storage.put_text("text", TEXT)
        storage.put_text("markdown", "**b**", format="markdown")
        storage.put_table("table", rows)
        storage.put_pr_curve("pr", [0, 1, 1, 0], torch.tensor([0.1, 0.9, 0.4, 0.6]), 3)
        storage.put_embedding("embedding", vectors, ["a\tb", ""])
    for changed in (batch, samples, vectors, masks, rows[0]["b"], boxes["boxes"]):
        changed[...] = 0
    figure.set_facecolor("blue")


@pytest.fixture(scope="module", params=["live", "synced"])
def folder(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    dashboards = ["tensorboard", "wandb"]
    with open_run(
        folder, ["record", *dashboards * (request.param == "live")], cfg=RULES
    ) as storage:
        storage.iter = 7
        put_every_kind(storage)
    for backend in dashboards:  # after a live run, this must add nothing
        main(["sync", str(folder), "--to", backend])
    return folder


def assert_is_the_audio(data):
    with wave.open(io.BytesIO(data)) as file:
        assert (file.getnchannels(), file.getframerate()) == (2, 8000)
        samples = np.frombuffer(file.readframes(99), np.int16).reshape(-1, 2) / 32767
    np.testing.assert_allclose(samples, np.stack([SAMPLES, -SAMPLES], 1), atol=1e-4)


def assert_is_the_video(data):
    video = PIL.Image.open(io.BytesIO(data))
    assert (video.format, video.n_frames, video.info["duration"]) == ("GIF", 3, 100)


def test_the_record_has_every_kind(folder):
    kinds = {"image", "video", "audio", "text", "table", "pr_curve", "embedding", "hparams"}
    media = read_run(folder).media()
    assert (set(media.kind), set(media.step)) == (kinds, {7})


@pytest.mark.parametrize("fast", [True, False])
def test_tensorboard_shows_every_kind(folder, fast):
    def only(route, tag):
        (event,) = server.get(f"plugin/{route}", run=".", tag=f"a/{tag}")
        assert event["step"] == 7
        return event

    def blob(plugin, route, tag):
        query = dict(urllib.parse.parse_qsl(only(f"{plugin}/{plugin}", tag)["query"]))
        return server.fetch(f"plugin/{plugin}/{route}", **query)

    with TensorBoard(folder, fast) as server:
        wait_until(lambda: server.tags("pr_curves"))
        images = server.read(lambda shown: len(shown.images) == 4).images
        assert images["a/batch", 7].shape == (4, 12, 3) and images["a/batch", 7].all()
        drawn = images["a/overlays", 7]
        assert drawn[25, 10].any() and drawn[35, 35].any() and not drawn[35, 10].any()
        assert images["a/figure", 7][0, 0].tolist() == [255, 0, 0, 255]
        assert_is_the_video(blob("images", "individualImage", "video"))
        assert_is_the_audio(blob("audio", "individualAudio", "audio"))
        shown = only("text/text", "text")["text"]
        assert "<script>" not in shown and TEXT in html.unescape(shown)
        assert "<strong>b</strong>" in only("text/text", "markdown")["text"]
        table = only("text/text", "table")["text"]
        assert "<b>" not in table and "<p>__x__ | <b></p>" in html.unescape(table)
        assert "<p>2</p>" in table
        (curve,) = server.get("plugin/pr_curves/pr_curves", run=".", tag="a/pr")["."]
        assert (curve["step"], curve["precision"], curve["recall"]) == (7, [0.5, 0.5], [1, 0.5])
        query = {"run": ".", "name": "a/embedding:00007"}
        wait_until(lambda: server.get("plugin/projector/runs"))
        vectors = np.frombuffer(server.fetch("plugin/projector/tensor", **query), np.float32)
        assert vectors.tolist() == [1, 0, 0, 0, 1, 0]
        assert server.fetch("plugin/projector/metadata", **query) == b"a b\n-\n"
        experiment = server.get("plugin/hparams/experiment", request='{"experimentName": ""}')
        assert {each["name"] for each in experiment["hparamInfos"]} == {
            "lr",
            "net.depth",
            "net.norm",
        }


def test_wandb_shows_every_kind(folder):
    logged = {}
    for run in wandb_runs(folder):
        for row in run.rows:
            for key in [key for key in row if key.startswith("a/")]:
                assert row["iteration"] == 7 and key[2:] not in logged
                logged[key[2:]] = row[key]

    def read(entry):
        return (wandb_runs(folder)[0].files / entry["path"]).read_bytes()

    assert {key: value["_type"] for key, value in logged.items()} == {
        "batch": "images/separated",
        "video": "video-file",
        "audio": "audio-file",
        **dict.fromkeys(["overlays", "figure"], "image-file"),
        **dict.fromkeys(["text", "markdown"], "html-file"),
        **dict.fromkeys(["table", "pr_table", "embedding"], "table-file"),
    }
    assert logged["batch"]["captions"] == ["x", "y", "z"]
    assert not decode(read(logged["overlays"])).any()
    (box,) = json.loads(read(logged["overlays"]["boxes"]["boxes"]))["box_data"]
    assert (box["position"]["maxY"], box["box_caption"]) == (25, "cat 0.50")
    assert decode(read(logged["overlays"]["masks"]["masks"])).sum() == 100
    assert_is_the_video(read(logged["video"]))
    assert_is_the_audio(read(logged["audio"]))
    assert b"<script>" not in read(logged["text"])
    assert TEXT in html.unescape(read(logged["text"]).decode())
    assert b"<strong>b</strong>" in read(logged["markdown"])
    assert json.loads(read(logged["table"]))["data"] == [["__x__ | <b>", 2], [None, 0.5]]
    assert json.loads(read(logged["pr_table"]))["data"] == [[1, 0.5], [0.5, 0.5]]
    assert json.loads(read(logged["embedding"]))["data"][0] == ["a\tb", [1, 0, 0]]
    assert wandb_runs(folder)[0].config == {"lr": 0.1, "net.depth": 3, "net.norm": None}


def test_past_wandbs_limits_there_is_one_warning(tmp_path, warnings):
    with EventStorage() as storage, WandbWriter(dir=tmp_path):
        for _ in range(2):
            storage.put_images("images", np.zeros((109, 2, 2)))
            storage.put_table("table", pd.DataFrame({"a": range(10_001)}))
            storage.step()
    rows = wandb_runs(tmp_path)[0].rows
    assert (rows[0]["images"]["count"], rows[1]["table"]["nrows"]) == (108, 10_000)
    assert len(warnings) == 2


def test_a_resume_unlists_superseded_embeddings(tmp_path):
    for start in (0, 2):
        with open_run(tmp_path, ["tensorboard", "record"], start_iter=start) as storage:
            for storage.iter in range(start, 4 - start // 2):
                storage.put_embedding("e", np.eye(2))
    assert (tmp_path / "projector_config.pbtxt").read_text().count("tensor_name") == 3


@pytest.mark.parametrize(
    ("put", "message"),
    [
        (lambda s: s.put_images("n", np.zeros((1025, 1, 1))), "limit of 1,024"),
        (lambda s: s.put_images("n", [np.eye(2), "x"]), "needs real numbers"),
        (lambda s: s.put_image("n", np.eye(2), boxes=[1, 2, 3, 4]), "N x 4"),
        (lambda s: s.put_image("n", np.eye(2), boxes={"boxs": []}), "Did you mean boxes"),
        (lambda s: s.put_image("n", np.eye(2), masks=np.eye(3)), "the image's size"),
        (lambda s: s.put_figure("n", np.eye(2)), "matplotlib Figure"),
        (lambda s: s.put_video("n", np.eye(2)), "each frame needs"),
        (lambda s: s.put_video("n", [np.eye(2), np.eye(3)]), "one shape"),
        (lambda s: s.put_video("n", [np.eye(2)], 0), "fps"),
        (lambda s: s.put_audio("n", np.eye(3), 8000), "one or two channels"),
        (lambda s: s.put_text("n", "x" * 1_000_001), "limit of 1,000,000"),
        (lambda s: s.put_text("n", "x", "md"), "format"),
        (lambda s: s.put_table("n", [1]), "list of dicts"),
        (lambda s: s.put_table("n", pd.DataFrame(np.zeros((1001, 1000)))), "limit of 1,000,000"),
        (lambda s: s.put_pr_curve("n", [1], [1, 0]), "a score for each label"),
        (lambda s: s.put_embedding("n", np.eye(2), ["a"]), "needs 2 labels"),
    ],
)
def test_a_wrong_put_names_the_event_and_the_cause(put, message):
    with (
        EventStorage() as storage,
        Collector() as writer,
        pytest.raises((TypeError, ValueError)) as error,
    ):
        put(storage)
    assert "'n'" in str(error.value) and message in str(error.value) and not writer.media


def test_a_data_frame_keeps_its_index_and_its_odd_cells():
    cell = [1]
    frame = pd.DataFrame(
        {"x": [1.5, np.nan], "when": pd.to_datetime(["2024-05-01", None])}, ["a", "b"]
    )
    frame["list"] = [cell, None]
    with EventStorage() as storage, Collector() as writer:
        storage.put_table("t", frame)
        frame.loc["a", "x"] = 0
        cell.append(2)
    assert json.loads(writer.media[0].data) == {
        "columns": ["index", "x", "when", "list"],
        "rows": [["a", 1.5, "2024-05-01 00:00:00", "[1]"], ["b", None, None, None]],
    }


def test_a_pyplot_figure_is_rendered_off_the_training_thread():
    from matplotlib import pyplot

    threads = set()
    figure, chart = pyplot.subplots()
    chart.xaxis.set_major_formatter(lambda *_: threads.add(threading.get_ident()) or "x")
    with EventStorage() as storage, Collector() as writer:
        storage.put_figure("f", figure)
        pyplot.close(figure)
    assert decode(writer.media[0].data).shape == (480, 640, 4)
    assert threads and threading.get_ident() not in threads and not pyplot.get_fignums()


def test_the_example_runs(tmp_path):
    run_python(ROOT / "examples/every_kind.py", tmp_path)
    assert read_run(tmp_path).media().kind.nunique() == 9
