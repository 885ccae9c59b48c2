"""Which checkpoints are half written, by their bytes."""

import io
import pickle
import time
import zipfile

import pytest
import torch

from writers.bucket.contents import Found, Kind
from writers.bucket.wholeness import is_torn

pytestmark = pytest.mark.libraries


def torn(path):
    return is_torn(Found(path.name, path, Kind.SAVED, path.stat().st_size, time.time_ns()))


def test_a_checkpoint_that_is_cut_anywhere_is_known_by_its_bytes(tmp_path):
    from safetensors.torch import save_file

    state = {str(n): torch.ones(n * n * 40) for n in range(1, 13)}
    torch.save(state, tmp_path / "a.pt")
    torch.save(state, tmp_path / "old.pkl", _use_new_zipfile_serialization=False)
    save_file(state, tmp_path / "a.safetensors")
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(list(range(40))))
    assert torn(tmp_path / "old.pkl") is None
    for path in tmp_path.glob("a.*"):
        assert torn(path) is False
        data = path.read_bytes()
        for size in (0, 20, len(data) // 2, len(data) - 1):
            path.write_bytes(data[:size])
            assert torn(path), (path, size)


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
@pytest.mark.parametrize("fails_at", ["data.pkl", "data/0", "data/7", "data/299"])
def test_so_is_one_that_torch_has_closed_after_an_exception(tmp_path, fails_at, protocol):
    class Interrupted:
        def write_record(self, name, *others):
            if name == fails_at:
                raise KeyboardInterrupt
            archive.write_record(name, *others)

    state, path = [torch.ones(n) for n in range(1, 301)], tmp_path / "last.pt"
    opened = torch.serialization._open_zipfile_writer(str(path))  # noqa: SLF001
    save = torch.serialization._save  # noqa: SLF001
    with pytest.raises(KeyboardInterrupt), opened as archive:
        save(*(state, Interrupted(), pickle, protocol, False)[: save.__code__.co_argcount])
    assert zipfile.is_zipfile(path) and torn(path)


def test_wherever_its_pickle_begins_a_new_frame(tmp_path):
    for padding in range(65536 - 240, 65536):
        torch.save(["x" * padding, torch.ones(3)], saved := io.BytesIO(), pickle_protocol=4)
        with zipfile.ZipFile(saved) as whole, zipfile.ZipFile(tmp_path / "a.pt", "w") as cut:
            for name in [each for each in whole.namelist() if not each.endswith("/data/0")]:
                cut.writestr(name, whole.read(name))
        assert torn(tmp_path / "a.pt"), padding


def test_archives_that_are_joined_are_not_torn(tmp_path):
    """As by torch.distributed.checkpoint. Newer releases of zipfile refuse some."""
    with open(path := tmp_path / "__0_0.distcp", "wb") as file:
        for size in (3200, 64, 3200):
            torch.save(torch.ones(size), file)
    assert not torn(path)


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
@pytest.mark.parametrize("is_zip", [False, True])
def test_nor_is_a_checkpoint_that_holds_the_bytes_of_another(tmp_path, protocol, is_zip):
    torch.save([torch.ones(3), torch.ones(4)], inner := io.BytesIO())
    torch.save(
        {"model": inner.getvalue(), "step": torch.ones(1)},
        path := tmp_path / "a.pkl",
        pickle_protocol=protocol,
        _use_new_zipfile_serialization=is_zip,
    )
    assert not torn(path)
