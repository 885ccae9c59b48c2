import shutil

import pandas as pd
import pytest

from writers import open_run, read_run
from writers.record import stream


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr("writers.record.index.SEGMENT_BATCHES", 2)
    for start, stop in [(0, 45), (30, 60)]:
        with open_run(tmp_path, ["record"], start_iter=start) as storage:
            for step in range(start, stop):
                storage.put_scalars(**{name: step / 7 + start for name in "dcbaefgh"})
                storage.put_scalar("a_epoch", start, cur_iter=step // 10)
                if step % 5 == 4:
                    storage.flush()
                storage.step()
    return tmp_path


def batches_decoded(folder, monkeypatch):
    decoded, decode = [], stream.decode
    with monkeypatch.context() as patches:
        patches.setattr(
            stream, "decode", lambda found: (decoded.append(1) or each for each in decode(found))
        )
        read_run(folder).scalars("c")
    return len(decoded)


def test_a_name_is_read_without_the_others(folder, monkeypatch):
    assert batches_decoded(folder, monkeypatch) == 0
    assert len(read_run(folder).scalars("a_epoch")) == 60


def test_a_reader_makes_the_index_that_is_missing(folder, monkeypatch):
    shutil.rmtree(folder / "record/cache")
    assert batches_decoded(folder, monkeypatch) > 14
    assert batches_decoded(folder, monkeypatch) <= 2  # what is left over at each attempt's end


def test_a_reader_decodes_only_the_stretch_that_lacks_a_segment(folder, monkeypatch):
    whole = read_run(folder).scalars()
    min(folder.glob("record/cache/*.index")).unlink()
    assert batches_decoded(folder, monkeypatch) == 2
    pd.testing.assert_frame_equal(read_run(folder).scalars(), whole)


def test_a_live_run_is_read_only_where_it_is_new(tmp_path, monkeypatch):
    decoded, decode = [], stream.decode
    monkeypatch.setattr(stream, "decode", lambda all: (decoded.append(1) or b for b in decode(all)))
    with open_run(tmp_path, ["record"]) as storage:
        storage.put_scalar("loss", 0)
        storage.flush()
        run = read_run(tmp_path)
        for step in range(1, 30):
            storage.step()
            storage.put_scalar("loss", step)
            storage.flush()
            decoded.clear()
            assert list(run.curves().value) == list(range(step + 1)) and len(decoded) <= 2


@pytest.mark.parametrize("harm", ["none", "flip", "cut", "delete"])
def test_the_index_changes_no_result(folder, harm, warnings, tmp_path_factory, monkeypatch):
    shutil.copytree(folder, copy := tmp_path_factory.mktemp("copy") / "run")
    shutil.rmtree(copy / "record/cache")
    with monkeypatch.context() as patches:
        patches.setattr("writers.record.index.SEGMENT_BATCHES", 1000)
        scanned = read_run(copy).scalars("[ab]*")
    assert not list(copy.glob("record/cache/*.index"))
    for file in sorted(folder.glob("record/cache/*.index"))[1::2]:
        data = file.read_bytes()
        if harm == "delete":
            file.unlink()
        elif harm != "none":
            file.write_bytes(data[:-300] + (b"" if harm == "cut" else bytes(300)))
    pd.testing.assert_frame_equal(read_run(folder).scalars("[ab]*"), scanned)
    assert len(read_run(folder).scalars()) == 9 * 60 and not warnings


def test_damage_is_reported_at_every_read(folder, warnings):
    shutil.rmtree(folder / "record/cache")
    with open(folder / "record/attempt-0000.arrows", "r+b") as file:
        file.seek(3000)
        file.write(b"damage")
    for _ in range(3):
        warnings.clear()
        assert len(read_run(folder).scalars("c")) == 55 and "is damaged" in warnings[0]
