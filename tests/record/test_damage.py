"""Whatever happens to its files, a run recovers or says so."""

import os
import shutil
import time
from pathlib import Path

import numpy as np
import pytest

from tests.support.loops import train
from tests.support.readers import read_json, read_tensorboard
from writers import open_run, read_run
from writers.run.run import Run

NOISE = np.random.default_rng(0).integers(0, 256, (300, 300), np.uint8)


@pytest.mark.parametrize("victim", ["record/media", "record", "metrics.json", "."])
def test_a_run_goes_on_after_its_files_are_deleted(tmp_path, victim, warnings):
    folder = tmp_path / "run"
    with open_run(folder, ["json", "tensorboard", "record"], 5) as storage:
        storage.define("x", reduce="all")
        for step in range(40):
            storage.put_scalar("x", step)
            if step in (3, 33):
                storage.put_text("small", "text")
                storage.put_image("large", NOISE)
            storage.step()
            if step == 9:
                settle(storage)
                if (path := folder / victim).is_file():
                    path.unlink()
                else:  # the run may put a file back before its folder has gone
                    shutil.rmtree(path, ignore_errors=True)
        assert storage.flush()
    assert any("deleted" in line for line in warnings)
    assert list(read_run(folder).scalars().step) == list(range(40))
    assert read_json(folder).steps("x") == read_tensorboard(folder).steps("x") == list(range(40))
    assert list(read_run(folder).media().step)[-2:] == [33, 33]


def settle(storage):
    Run.of(storage).flush_workers(time.monotonic() + 60)


@pytest.mark.parametrize("harm", ["zeros", "zeros in a header", "cut", "missing", "last missing"])
def test_a_hole_in_the_record_is_reported(tmp_path, harm, warnings):
    for start in (0, 40, 80):
        train(tmp_path, start, start + 40, backends=["record"])
    file = tmp_path / f"record/attempt-000{2 if harm == 'last missing' else 1}.arrows"
    data = file.read_bytes()
    if harm.startswith("zeros"):
        kept = (
            len(data) // 2 if harm == "zeros" else data.rindex(b"\xff" * 4, 0, len(data) - 900) + 9
        )
        file.write_bytes(data[:kept].ljust(len(data), b"\0"))
    elif harm == "cut":
        file.write_bytes(data[: len(data) // 2])
    else:
        file.unlink()
    assert not warnings
    read_run(tmp_path).scalars("x")
    assert len(warnings) == 1 and file.name in warnings[0]


@pytest.mark.parametrize("text", [None, "", "{"])
def test_a_record_opens_and_resumes_without_its_manifest(tmp_path, text, warnings):
    train(tmp_path, 0, 20)
    manifest = tmp_path / "record/manifest.json"
    manifest.unlink() if text is None else manifest.write_text(text)
    assert (
        len(read_run(tmp_path).scalars("x")) == 20 and "manifest.json is missing" in warnings.pop()
    )
    train(tmp_path, 20, 40)
    warnings.clear()
    assert len(read_run(tmp_path).scalars("x")) == 40 and not warnings


def test_small_media_have_readable_paths_in_a_read_only_run(tmp_path):
    with open_run(tmp_path, ["record"]) as storage:
        storage.put_text("text", "hello")
    (tmp_path / "record/cache").touch()  # root ignores permissions, but can't make this a folder
    assert Path(read_run(tmp_path).media().path[0]).read_text() == "hello"


def test_many_small_events_and_writes_cost_few_files_and_bytes(tmp_path, monkeypatch):
    syncs, fsync = [], os.fsync
    with open_run(tmp_path, ["record"], period=1) as storage:
        monkeypatch.setattr(os, "fsync", lambda file: syncs.append(fsync(file)))
        for layer in range(1600):
            storage.put_histogram(f"layer_{layer}", [1.0, 2.0], bins=2)
        assert storage.flush() and len(syncs) == 2
        before = (tmp_path / "record/attempt-0000.arrows").stat().st_size
        for step in range(2000):
            storage.put_scalars(loss=1 / (step + 1), lr=0.1, accuracy=step * 0.3)
            storage.step()
    assert len(list((tmp_path / "record/media").iterdir())) == 1
    assert ((tmp_path / "record/attempt-0000.arrows").stat().st_size - before) / 6000 < 20
