import pandas as pd
import pytest

from writers import open_run, read_run
from writers.record import stream


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr("writers.record.index._SMALL_BYTES", 0)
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


def test_a_name_is_read_without_the_others_once_the_run_has_been_read_again(folder, monkeypatch):
    first = batches_decoded(folder, monkeypatch)
    assert not list(folder.glob("record/cache/*.index"))
    batches_decoded(folder, monkeypatch)
    assert first > 17 and batches_decoded(folder, monkeypatch) <= 4  # each attempt's first and last
    assert len(read_run(folder).scalars("a_epoch")) == 60


@pytest.mark.parametrize("harm", ["none", "flip", "cut", "delete"])
def test_the_index_changes_no_result(folder, harm, warnings):
    scanned = read_run(folder).scalars("[ab]*")
    read_run(folder).scalars("c")
    for file in sorted(folder.glob("record/cache/*.index"))[1::2]:
        data = file.read_bytes()
        if harm == "delete":
            file.unlink()
        elif harm != "none":
            file.write_bytes(data[:-300] + (b"" if harm == "cut" else bytes(300)))
    pd.testing.assert_frame_equal(read_run(folder).scalars("[ab]*"), scanned)
    assert len(read_run(folder).scalars()) == 9 * 60 and not warnings


def test_damage_is_reported_at_every_read(folder, warnings):
    with open(folder / "record/attempt-0000.arrows", "r+b") as file:
        file.seek(3000)
        file.write(b"damage")
    for _ in range(3):
        warnings.clear()
        assert len(read_run(folder).scalars("c")) == 55 and "is damaged" in warnings[0]
