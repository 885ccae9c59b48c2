"""Whatever is read at a URL equals what is read in the run's folder."""

import pickle
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from pandas.testing import assert_frame_equal
from torch.utils.tensorboard import SummaryWriter

from tests.support.buckets import points, train
from tests.support.commands import sweep, writers
from tests.support.processes import ROOT
from writers import open_run, read_run, read_runs
from writers.record.layout import RecordError

pytestmark = pytest.mark.services


@pytest.fixture(autouse=True)
def _never_fresh(monkeypatch):
    monkeypatch.setattr("writers.bucket.tree.catch_up.__defaults__", (0,))
    monkeypatch.setattr("writers.read.find.FRESH_S", 0)


def assert_alike(one, other):
    assert_frame_equal(one.scalars(superseded=True), other.scalars(superseded=True))
    assert_frame_equal(one.system(), other.system())
    assert_frame_equal(one.attempts, other.attempts)
    files = [[Path(each).read_bytes() for each in run.media().path] for run in (one, other)]
    assert files[0] == files[1] and one.config == other.config


def test_a_run_with_everything(bucket, tmp_path, machine, monkeypatch):
    monkeypatch.setattr("writers.record.index.SEGMENT_VALUES", 256)
    monkeypatch.setattr("writers.bucket.packing._PIECE_BYTES", 20_000)
    monkeypatch.setattr("writers.record.stream._GROUP_BYTES", 700)
    noise, folder = np.random.default_rng(0), tmp_path / "run"
    for start in (0, 150):
        with open_run(folder, ["record", bucket.url], start_iter=start, cfg={"lr": 1}) as run:
            for step in range(start, start + 200):
                run.put_scalars(a=noise.random(), b=noise.random(), c=step)
                if step % 25 == 0:
                    run.put_vector("wide", torch.rand(120), [*map(str, range(120))])
                    image = noise.integers(0, 256, (3, 20, 8 * step + 8), np.uint8)
                    run.put_image("image", image, boxes=[[0, 0, 4, 4]])
                    assert run.flush()
                if step == start + 120:
                    assert run.flush()
                    assert_alike(read_run(bucket.copy()), read_run(folder))
                run.step()
    machine()
    assert len(list(folder.glob("record/cache/*.index"))) > 3
    assert_alike(read_run(bucket.url), read_run(folder))
    assert_frame_equal(read_run(bucket.url).explain(), read_run(folder).explain())
    assert_alike(pickle.loads(pickle.dumps(read_run(bucket.url))), read_run(folder))


@pytest.mark.parametrize("version", [1, 2, 3])
def test_stored_runs_of_each_version(bucket, tmp_path, version):
    folder = shutil.copytree(ROOT / f"tests/fixtures/run-v{version}", tmp_path / "run")
    writers("sync", folder, "--to", bucket.url)
    assert_frame_equal(read_run(bucket.url).scalars(), read_run(folder).scalars())


def test_every_command(bucket, tmp_path):
    sweep(tmp_path / "run", seeds=(1, 2))
    writers("sync", "run", "--to", bucket.url)
    for words in (["runs", "{}"], ["show", "{}/lr0.1-s1"], ["explain", "{}/lr0.1-s1"]):
        here, there = (
            re.sub(r"\d+ s ago|just now", "", writers(*[each.format(top) for each in words]))
            for top in ("run", bucket.url)
        )
        assert there.replace(bucket.url, "run").split() == here.split()
    for top, name in (("run", "here"), (bucket.url, "there")):
        writers("export", top, "-o", f"{name}.csv")
    assert Path("here.csv").read_bytes() == Path("there.csv").read_bytes()
    writers("plot", bucket.url, "-o", "plot.png")
    writers("report", bucket.url, "-o", "report.html")
    assert "lr0.01-s2" in Path("report.html").read_text()
    assert "%3A%2F%2F" not in Path("report.html").read_text()[-200_000:]
    writers("sync", f"{bucket.url}/lr0.1-s1", "--to", "json", "-o", "replayed")
    assert len(read_run("replayed").scalars()) > 0


def test_labels_are_kept_in_the_bucket(bucket, machine, monkeypatch):
    def label(run):
        assert run.flush()
        writers("label", bucket.url, "--tag", "live")

    train(bucket.url, 0, 10, {5: label})
    writers("label", bucket.url, "--note", "done")
    machine()
    train(bucket.url, 10, 12)
    found = read_run(bucket.copy())
    assert (found.tags, found.notes) == (["live"], "done")


def test_a_reader_follows_values_runs_and_restarts(bucket):
    def check(_):
        assert list(run.scalars("x").step) == list(range(16)) and run.status == "running"

    train(bucket.url, 0, 10)
    run, runs = read_run(bucket.url), read_runs(bucket.root)
    train(bucket.url, 10, 20, {15: check})
    train(f"{bucket.root}/other", 0, 3)
    assert list(runs.table().run) == ["other", "run"]
    train(bucket.url, 0, 4, value=7)
    assert list(run.scalars("x").value) == [7] * 4
    bucket.files.rm(f"{bucket.root}/other", recursive=True)
    assert list(runs.table().run) == ["run"]


def test_other_tools_logs(bucket, tmp_path):
    top = tmp_path / "bucket/run"
    board = SummaryWriter(top / "board")
    (top / "table").mkdir()
    (top / "table/log.csv").write_text("step,x\n0,5\n1,6\n")
    (top / "table/weights.pt").write_bytes(bytes(1000))
    for stop in (400, 800):
        for step, x in points(stop - 400, stop, 1):
            board.add_scalar("x", x, step)
        board.flush()
        assert_frame_equal(read_runs(bucket.url).scalars(), read_runs(top).scalars())
    board.close()
    assert bucket.recorded(run="table/log.csv") == [(0, 5), (1, 6)]
    assert not list((tmp_path / "machines").rglob("weights.pt"))
    writers("label", f"{bucket.url}/table", "--tag", "theirs")
    assert read_run(top / "table").tags == ["theirs"]


def test_what_is_missing_or_damaged_is_named(bucket):
    with pytest.raises(RecordError, match=f"^{bucket.url} is not a run"):
        read_run(bucket.url)
    train(f"{bucket.url}/a", 0, 5)
    train(f"{bucket.url}/b", 0, 5)
    last = max(bucket.files.glob(f"{bucket.url}/b/.pieces/0*"))
    Path(last).write_bytes(Path(last).read_bytes()[:50])
    with pytest.raises(RecordError, match=f"{bucket.url}/b/.pieces/0+[1-9] is missing, or cut"):
        read_run(f"{bucket.url}/b")
    assert list(read_runs(bucket.url)) == ["a"]


def test_a_run_is_followed_after_the_folder_above_has_been_read(bucket):
    train(bucket.url, 0, 10)
    run = read_run(bucket.url)
    assert len(read_runs(bucket.root).scalars("x")) == 10
    train(bucket.url, 10, 20, {15: lambda each: each.flush()})
    assert list(run.scalars("x").step) == list(range(20))


def test_a_copy_of_a_whole_bucket_says_how_to_read_it(bucket, tmp_path, warnings):
    train(bucket.url, 0, 10)
    assert read_runs(tmp_path / "bucket")["run"].status == "unknown"
    assert read_runs(warnings[0].rpartition(" ")[2])["run"].status == "finished"
