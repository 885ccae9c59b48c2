import json
import math
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from tests.support.loops import train
from tests.support.processes import run_code
from tests.support.readers import decode, read_json
from writers import EventStorage, RecordWriter, open_run, read_run
from writers.cli.main import main
from writers.read.sources import open_source
from writers.record import stream
from writers.record.layout import RecordError

FIXTURE = Path(__file__).parents[1] / "fixtures/record-v1"


@pytest.fixture
def file(tmp_path):
    """Three batches: steps 0 and 1, steps 2 and 3, and the empty one of the close."""
    with open_run(tmp_path, ["record"], 2) as storage:
        for step in range(4):
            storage.put_scalars(x=step, y=1, z=2)
            storage.step()
            if step % 2:
                storage.flush()
    (tmp_path / "record/attempt-0000.json").unlink()  # which knows the file's length
    return tmp_path / "record/attempt-0000.arrows"


def values(folder):
    parts = [chunk.scalars() for _, chunk, _ in open_source(folder).standing()]
    return [point for c in parts for point in zip(c.ids, c.steps, c.values, strict=True)]


def test_every_raw_value_and_file_is_kept(tmp_path):
    awkward = "crc32c=00000000 size=00000001 offset=000000000000"
    with open_run(tmp_path, ["record"], cfg={"SOLVER": {"LR": 0.1}}) as storage:
        for value in (1, 1000, math.nan, 1e-300):
            storage.put_scalar("loss", value)
            storage.step()
        storage.put_scalar(awkward, 5, cur_iter=1)
        storage.put_image(awkward, np.eye(2), caption=awkward)
    run = read_run(tmp_path)
    table = run.scalars()
    assert list(table) == ["name", "step", "value", "wall_time", "attempt"]
    assert list(table.step) == [0, 1, 1, 2, 3]
    np.testing.assert_array_equal(run.scalars("lo*").value, [1, 1000, math.nan, 1e-300])
    assert run.scalars("missing").empty and run.config["SOLVER"] == {"LR": 0.1}
    ((name, step, kind, path),) = run.media().itertuples(index=False)
    assert (name, step, kind) == (awkward, 4, "image")
    assert decode(Path(path).read_bytes()).tolist() == [[255, 0], [0, 255]]


def test_pyarrow_alone_reads_it(file):
    table = pa.ipc.open_stream(file).read_all().to_pandas()
    assert list(table[table.name == "x"].value) == [0, 1, 2, 3]


def test_a_record_cut_at_any_byte_gives_its_whole_batches(file, tmp_path, warnings):
    data, whole = file.read_bytes(), values(tmp_path)
    ends = [offset + len(batch) for batch, offset, _ in stream.scan(file, pytest.fail)]
    assert len(whole) == 12 and ends[-1] == len(data)
    for size in range(len(data)):
        file.write_bytes(data[:size])
        assert values(tmp_path) == whole[: 6 * sum(end <= size for end in ends)], size
    assert not warnings


def test_any_flipped_byte_is_reported_and_costs_only_its_batch(file, tmp_path, warnings):
    data, whole = file.read_bytes(), values(tmp_path)
    ends = [offset + len(batch) for batch, offset, _ in stream.scan(file, pytest.fail)]
    for place in range(len(data)):
        flipped = data[place] ^ (1 << place % 8)
        file.write_bytes(data[:place] + bytes([flipped]) + data[place + 1 :])
        lost = 6 * sum(end <= place for end in ends)
        assert values(tmp_path) == whole[:lost] + whole[lost + 6 :], place
        assert "is damaged" in warnings.pop() and not warnings, place


def test_a_damaged_media_file_is_reported(tmp_path, warnings):
    train(tmp_path, 0, 20, backends=["record"])
    with open(tmp_path / "record/media/0000-0000.pack", "r+b") as pack:
        pack.write(b"damaged")
    assert list(read_run(tmp_path).media().step) == [17]
    assert "checksum is wrong" in warnings[0]


def test_a_live_run_can_be_read(tmp_path):
    with open_run(tmp_path, ["record"]) as storage:
        assert read_run(tmp_path).scalars().empty
        storage.put_scalar("x", 1)
        storage.flush()
        assert list(read_run(tmp_path).scalars().value) == [1]


@pytest.mark.parametrize("use", [read_run, RecordWriter, lambda folder: train(folder, 2, 4)])
def test_a_newer_version_is_refused(file, tmp_path, use):
    manifest = file.with_name("manifest.json")
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"version": 4}))
    with pytest.raises(RecordError, match=r"version 4.*Upgrade"):
        use(tmp_path)


@pytest.mark.parametrize("second", ["RecordWriter(folder)", "open_run(folder).__enter__()"])
def test_a_second_process_is_refused(tmp_path, second):
    with EventStorage() as storage, RecordWriter(tmp_path):
        storage.put_scalar("x", 1)
        code = f"import sys, writers; folder = sys.argv[1]; writers.{second}"
        assert "Another run is writing" in run_code(code, tmp_path, status=1)
        with pytest.raises(RecordError):
            RecordWriter(tmp_path)
    assert list(read_run(tmp_path).scalars().value) == [1]


def test_a_forked_child_that_outlives_the_run_does_not_keep_its_lock(tmp_path):
    code = """
        import os, sys, time, writers
        writer = writers.RecordWriter(sys.argv[1])
        reader, ready = os.pipe()
        if os.fork() == 0:
            os.write(ready, b"1")
            time.sleep(5)
        else:
            os.read(reader, 1)
        os._exit(0)
    """
    run_code(code, tmp_path)
    RecordWriter(tmp_path).close()
    assert read_run(tmp_path).scalars().empty


def test_a_run_of_format_version_1_opens_and_resumes(tmp_path):
    """The fixture is `train(folder, 0, 33)` and then `train(folder, 20, 40, attempt=1)`."""
    folder = shutil.copytree(FIXTURE, tmp_path / "run")
    run = read_run(folder)
    assert list(run.scalars("attempt").value) == [0] * 20 + [1] * 20
    assert len(run.scalars("x", superseded=True)) == 53
    assert list(run.media().step) == [7, 17, 27, 37]
    main(["sync", str(folder), "--to", "json"])
    assert read_json(folder).series("count") == [(step, 5) for step in range(4, 40, 5)]
    train(folder, 40, 45)
    assert list(run.scalars("x").value) == list(range(45))
