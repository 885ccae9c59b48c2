"""Stored runs keep opening. `test_docs.py` runs the manual's programs."""

import json
import shutil
from pathlib import Path

import pytest

from tests.support.readers import accumulate, decode, read_json, read_tensorboard
from tests.support.stored_runs import FIXTURES, put_iterations
from writers import read_run

pytestmark = pytest.mark.libraries


def assert_whole(folder, attempts):
    """`attempts` says which one each iteration is from."""
    run, pictured = read_run(folder), range(7, len(attempts), 10)
    assert list(run.scalars("attempt").value) == attempts
    assert list(run.scalars("tokens").step) == [1024 * (i + 1) for i in range(20)]
    assert list(run.scalars("by_epoch").value) == attempts[7::10]
    assert run.config["SOLVER"] == {"LR": 0.1}
    files = {(name, step): Path(path).read_bytes() for name, step, _, path in run.media().values}
    assert len(files) == len(run.media()) == 3 * len(pictured)
    for step in pictured:
        assert decode(files["image", step])[0, 0] == attempts[step]
        assert files["text", step] == b"attempt %d" % attempts[step]
        assert json.loads(files["histogram", step])["max"] == attempts[step] + 1


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_stored_run_opens_whole_and_resumes(tmp_path, version, warnings):
    """Each fixture is `put_iterations` from 0 to 33, and then from 20 to 40.

    The first attempt of version 3 was killed, with its last steps in its journal.
    """
    folder = shutil.copytree(FIXTURES / f"run-v{version}", tmp_path / "run")
    assert_whole(folder, [0] * 20 + [1] * 20)
    assert len(read_run(folder).scalars("attempt", superseded=True)) == 53

    for path in [*folder.glob("metrics.json"), *folder.glob("events.*")] if version == 1 else ():
        path.unlink()  # they have no iterations. The changelog says to have them made again
    put_iterations(folder, 30, 50, attempt=2)
    attempts = [0] * 20 + [1] * 10 + [2] * 20
    assert_whole(folder, attempts)
    for shown in (read_json(folder), read_tensorboard(folder)):
        assert shown.series("attempt") == list(enumerate(attempts))
        assert shown.series("count") == [(step, 5) for step in range(4, 50, 5)]
        assert len(shown.series("tokens")) == 20
        assert shown.series("by_epoch") == list(enumerate(attempts[7::10]))
    assert [event.step for event in accumulate(folder).Images("image")] == [7, 17, 27, 37, 47]
    assert not warnings

    put_iterations(folder, 0, 10, attempt=3)
    assert_whole(folder / "previous/1", attempts)
    assert read_tensorboard(folder).series("attempt") == [(step, 3) for step in range(10)]
    assert (
        len(list(folder.glob("events.*[0-9]"))) == 1
        and len(read_json(folder).steps("attempt")) == 10
    )
