"""Other tools' logs, written by those tools and compared with their own readers."""

import errno
import json
import shutil

import numpy as np
import PIL.Image
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.commands import writers
from tests.support.faults import failing_read
from tests.support.readers import accumulate, read_hparams, read_tensorboard, wandb_runs
from writers import read_run, read_runs
from writers.record.layout import RecordError

pytestmark = pytest.mark.libraries

PIXELS = np.arange(48, dtype=np.uint8).reshape(4, 4, 3)


def triples(run):
    table = run.scalars()
    return sorted(zip(table["name"], table["step"], table["value"], strict=True))


def files_of(run):
    return {(row.name, row.kind): row.path for row in run.media().itertuples()}


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(folder := tmp_path_factory.mktemp("board")) as writer:
        for step in range(30):
            writer.add_scalar("loss", 1 / (step + 1), step)
            writer.add_scalar("new_style", step / 3, step, new_style=True)
            writer.add_scalars("pair", {"a": step, "b": -step}, step)
        writer.add_image("picture", PIXELS, 3, dataformats="HWC")
        writer.add_histogram("weights", np.arange(100.0), 3)
        writer.add_text("note", "some *text*", 3)
        writer.add_audio("sound", np.zeros(80), 3, 8000)
        writer.add_pr_curve("pr", np.array([0, 1]), np.array([0.2, 0.9]), 3)
        writer.add_hparams({"lr": 0.1, "depth": 3, "kind": "wide"}, {"final": 0.5})
    return folder


@pytest.fixture(scope="module")
def offline(tmp_path_factory):
    import wandb

    folder = tmp_path_factory.mktemp("offline")
    settings = {"allow_offline_artifacts": False}  # or an old client asks its server about a table
    with wandb.init(
        dir=folder, config={"lr": 0.1, "model": {"depth": 3}}, settings=settings
    ) as run:
        run.define_metric("val/gap", step_metric="epoch", summary="min")
        for step in range(400):  # over one block of the file
            run.log({"loss": 1 / (step + 1), "parts": {"a": step}}, step=2 * step)
        for epoch, gap in enumerate([3, 1, float("nan")]):
            run.log({"epoch": epoch, "val/gap": gap})
        run.log({"picture": wandb.Image(PIXELS), "weights": wandb.Histogram(np.arange(100.0))})
        run.log({"table": wandb.Table(["a", "b"], [[1, "x"]])})
        run.summary["final"] = 0.5
    wandb_runs(folder)
    return folder


def test_event_files_read_as_tensorboard_reads_them(board):
    run, theirs = read_run(board), read_tensorboard(board).scalars
    for name in ("pair_a", "pair_b"):
        theirs += [
            (f"{name}/{tag}", *rest) for tag, *rest in read_tensorboard(board / name).scalars
        ]
    tensors = accumulate(board).Tensors("new_style")
    theirs += [("new_style", each.step, each.tensor_proto.float_val[0]) for each in tensors]
    assert triples(run) == sorted([*theirs, ("final", 0, 0.5)])
    (session,) = board.glob("1*")
    assert run.config == read_hparams(session) and list(read_runs(board)) == [board.name]
    files = files_of(run)
    assert {kind for _, kind in files} == {"image", "histogram", "text", "audio", "pr_curve"}
    assert (np.asarray(PIL.Image.open(files["picture", "image"])) == PIXELS).all()


def test_a_purge_step_supersedes_what_tensorboard_purges(tmp_path):
    from torch.utils.tensorboard import SummaryWriter

    for start, stop in [(0, 10), (6, 8)]:
        with SummaryWriter(tmp_path, purge_step=start or None) as writer:
            for step in range(start, stop):
                writer.add_scalar("loss", start, step)
        next(tmp_path.glob("events*")).rename(tmp_path / f"tfevents.1.host.2.{start + 1}")
    theirs = sorted(read_tensorboard(tmp_path).scalars)
    assert triples(read_run(tmp_path)) == theirs
    (tmp_path / "tfevents.1.host.2.1").rename(tmp_path / "tfevents.1.host.2.9")
    (tmp_path / "tfevents.1.host.2.7").rename(tmp_path / "tfevents.1.host.2.10")
    assert triples(read_run(tmp_path)) == theirs


def test_a_wandb_folder_reads_as_its_records_say(offline):
    run, (theirs,) = read_run(offline), wandb_runs(offline)
    rows = [row for row in theirs.rows if "loss" in row]
    assert len(rows) == 400 and run.config == theirs.config
    for name, values in [
        ("loss", [r["loss"] for r in rows]),
        ("parts.a", [r["parts"]["a"] for r in rows]),
    ]:
        table = run.scalars(name)
        assert (list(table.step), list(table.value)) == ([r["_step"] for r in rows], values)
    assert list(run.curves("val/gap").x) == [0, 1, 2] and list(run.scalars("final").value) == [0.5]
    assert read_runs(offline).table("val/gap")["val/gap:best"][0] == 1
    assert set(files_of(run)) == {
        ("picture", "image"),
        ("weights", "histogram"),
        ("table", "table"),
    }


@pytest.mark.parametrize("log", ["board", "offline"])
def test_an_old_run_moves_to_another_back_end_once_and_is_left_as_it_was(log, request, tmp_path):
    folder = request.getfixturevalue(log)
    before = sorted(folder.rglob("*"))
    for _ in range(2):
        said = writers("sync", folder, "--to", "tensorboard", "-o", tmp_path)
    shown = read_tensorboard(tmp_path)
    assert " 0 events added" in said and shown.steps("loss") == list(
        read_run(folder).scalars("loss").step
    )
    assert [name for name, _ in (*shown.images, *shown.histograms)] == ["picture", "weights"]
    assert read_hparams(tmp_path)["lr"] == 0.1 and sorted(folder.rglob("*")) == before


@pytest.mark.parametrize("backend", ["json", "tensorboard"])
@pytest.mark.parametrize("log", ["board", "offline"])
def test_sync_does_not_hide_the_log_that_it_reads(request, capsys, log, backend):
    with pytest.raises(SystemExit, match="2"):
        writers("sync", request.getfixturevalue(log), "--to", backend)
    assert "-o FOLDER" in capsys.readouterr().err


def test_mmengine_has_its_evaluations_at_the_trainings_step_and_its_config_is_not_run(tmp_path):
    from mmengine.config import Config
    from mmengine.visualization import LocalVisBackend

    backend = LocalVisBackend(str(tmp_path / "vis_data"))
    backend.add_config(Config({"optimizer": {"type": "SGD", "lr": 0.1}}))
    with open(tmp_path / "vis_data/config.py", "a") as file:
        file.write(f"ran = open({str(tmp_path / 'ran')!r}, 'w')\n")
    for epoch in (1, 2):
        backend.add_scalars(
            {"lr": 0.1, "loss": 1 / epoch, "epoch": epoch, "iter": epoch * 50}, epoch * 50
        )
        backend.add_scalars({"coco/AP": epoch / 10}, epoch)
    run = read_run(tmp_path)
    assert run.curves("loss")[["step", "value"]].values.tolist() == [[50, 1], [100, 0.5]]
    assert run.curves("coco/AP")[["x", "value"]].values.tolist() == [[50, 0.1], [100, 0.2]]
    assert run.config["optimizer"] == {"type": "SGD", "lr": 0.1} and not (tmp_path / "ran").exists()


@pytest.mark.parametrize("config", [None, "optimizer = dict(lr=0.1"])
def test_a_torn_config_of_mmengine_costs_a_warning_and_a_missing_one_nothing(
    tmp_path, warnings, config
):
    (tmp_path / "scalars.json").write_text(TEXTS["scalars.json"])
    if config:
        (tmp_path / "config.py").write_text(config)
    run = read_run(tmp_path)
    assert len(run.scalars("loss")) == 9 and run.config == {}
    assert len(warnings) == (1 if config else 0)
    assert all("config.py" in line and "SyntaxError" in line for line in warnings)


TEXTS = {
    "metrics.json": "".join(f'{{"iteration": {i}, "loss": {i}.5}}\n' for i in range(9)),
    "scalars.json": "".join(f'{{"step": {i}, "iter": {i}, "loss": {i}.5}}\n' for i in range(9)),
    "metrics.csv": "loss,step\r\n" + "".join(f"{i}.5,{i}\r\n" for i in range(9)),
    "trainer_state.json": json.dumps(
        {"log_history": [{"loss": i + 0.5, "step": i} for i in range(9)]}
    ),
}


@pytest.fixture(scope="module")
def logs(board, offline):
    files = [*board.glob("events*"), *offline.glob("wandb/offline*/*.wandb")]
    return {name: text.encode() for name, text in TEXTS.items()} | {
        path.name: path.read_bytes()[:40_000] for path in files
    }


def losses(folder):
    try:
        return read_run(folder).scalars("loss")[["step", "value"]].values.tolist()
    except RecordError:
        return []


def test_a_torn_file_gives_what_is_whole_and_a_growing_one_each_value_once(logs, tmp_path):
    for number, (name, data) in enumerate(logs.items()):
        (folder := tmp_path / str(number)).mkdir()
        (folder / name).write_bytes(data)
        whole, live, counts = losses(folder), read_run(folder), set()
        for size in np.geomspace(min(len(data) // 3, 2000), len(data), 12).astype(int):
            (folder / name).write_bytes(data[:size])
            part = live.scalars("loss")[["step", "value"]].values.tolist()
            assert part == whole[: len(part)] == losses(folder)
            counts.add(len(part))
        assert len(counts) > 2 and max(counts) == len(whole)


@pytest.mark.parametrize("error", [OSError(errno.EIO, "injected"), ValueError("injected")])
@pytest.mark.parametrize("number", range(6))
def test_a_read_that_fails_midway_neither_drops_nor_doubles(
    logs, tmp_path, monkeypatch, number, error
):
    name, data = list(logs.items())[number]
    (file := tmp_path / name).write_bytes(data[: len(data) // 2])
    live = read_run(tmp_path)
    file.write_bytes(data)
    fault = failing_read(monkeypatch, file, len(data) - 9, error)
    with fault, pytest.raises(type(error), match="injected"):
        live.scalars()
    assert triples(live) == triples(read_run(tmp_path))


EDITS = st.lists(st.tuples(st.floats(0, 1), st.integers(0, 9), st.binary(max_size=9)), max_size=4)
ODD = st.recursive(
    st.none()
    | st.booleans()
    | st.floats()
    | st.integers()
    | st.just(10**400)
    | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2)
    ),
    max_leaves=3,
)
NAMES = st.sampled_from(["iteration", "step", "iter", "epoch", "loss", "", "\ud800", "a/AP-", "$^"])


def every_command_answers(folder):
    for words in (["runs"], ["show"], ["export", "--wide", "-o", folder / "out.csv"]):
        try:
            assert writers(*words, folder)
        except SystemExit as refusal:
            assert refusal.code == 2


@settings(max_examples=60)
@given(st.integers(0, 5), EDITS)
def test_no_damage_gives_a_traceback(logs, tmp_path, number, edits):
    name, data = list(logs.items())[number]
    for share, length, new in edits:
        data = data[: (start := int(share * len(data)))] + new + data[start + length :]
    shutil.rmtree(tmp_path)
    tmp_path.mkdir()
    (tmp_path / name).write_bytes(data)
    every_command_answers(tmp_path)


@settings(max_examples=60)
@given(st.sampled_from(list(TEXTS)), st.lists(st.dictionaries(NAMES, ODD), max_size=4))
def test_no_name_or_value_gives_a_traceback(tmp_path, name, rows):
    rows = [{"iteration": 1, "step": 1} | row for row in rows]
    lines = [{"log_history": rows}] if "state" in name else rows
    text = "".join(json.dumps(line) + "\n" for line in lines)
    shutil.rmtree(tmp_path)
    tmp_path.mkdir()
    (tmp_path / name).write_text("loss,step\n" * name.endswith("csv") + text)
    every_command_answers(tmp_path)


@pytest.mark.parametrize("name", [*TEXTS, "events.out.tfevents.1", "run-a.wandb", "notes.txt"])
@pytest.mark.parametrize("command", ["show", "export -o out.csv", "sync --to json -o out"])
def test_a_file_of_which_nothing_can_be_read_is_an_error(
    tmp_path, monkeypatch, capsys, name, command
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).write_text("This is no log of anything at all.\n")
    for path in (name, "."):
        with pytest.raises(SystemExit, match="2"):
            writers(*command.split(), path)
        assert capsys.readouterr().err.startswith("error: ")
