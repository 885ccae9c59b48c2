import math

import pytest

from tests.support.readers import json_rows
from writers import EventStorage, JSONWriter

pytestmark = pytest.mark.libraries


def test_the_bytes_of_a_line(tmp_path):
    with EventStorage() as storage, JSONWriter(tmp_path / "m.json"):
        storage.put_scalars(z=1, é=0.1, up=math.inf, down=-math.inf, nan=math.nan)
    assert (tmp_path / "m.json").read_text() == (
        '{"down": "-Infinity", "iteration": 0, "nan": "NaN", "up": "Infinity", "z": 1.0, '
        '"\\u00e9": 0.1}\n'
    )


def test_a_start_at_0_appends(tmp_path):
    for value in (1, 2):
        with EventStorage() as storage, JSONWriter(tmp_path / "m.json"):
            storage.put_scalar("x", value)
    assert [row["x"] for row in json_rows(tmp_path / "m.json")] == [1, 2]


def test_a_row_has_its_axis_beside_the_iteration(tmp_path):
    with EventStorage() as storage, JSONWriter(tmp_path / "m.json"):
        storage.define("val", axis="epoch", reduce="all")
        for storage.iter, epoch in [(9, 1), (19, 2)]:
            storage.put_scalars(val=0.5, epoch=epoch)
    assert json_rows(tmp_path / "m.json") == [
        {"iteration": 9, "epoch": 1, "val": 0.5},
        {"iteration": 19, "epoch": 2, "val": 0.5},
    ]
