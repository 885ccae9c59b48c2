import pytest

from tests.support.buckets import points, train
from tests.support.commands import writers
from writers import open_run, read_runs
from writers.bucket.store import Store
from writers.record.layout import RecordError

pytestmark = pytest.mark.services


def test_a_runs_life(azure, machine, monkeypatch):
    def intrude(run):
        assert run.flush()
        machine()
        with pytest.raises(RecordError, match="Another run is writing"):
            train(azure.url, 0, 5)
        with open_run(azure.url, join="eval") as other:
            other.log({"AP": 1}, 12)
        machine("second")
        assert run.flush()

    train(azure.url, 0, 20)
    machine("second")
    assert train(azure.url, 10, 30, {15: intrude})
    machine()
    train(azure.url, 0, 5, value=9)
    azure.assert_has(points(0, 10) + points(10, 30), "previous/1")
    azure.assert_has([(12, 1)], "previous/1", "AP")
    azure.assert_has(points(0, 5, 9))
    assert list(read_runs(azure.root)) == ["run"] and "finished" in writers("show", azure.url)
    assert [Store(azure.root).create("once", b"x") for _ in range(2)] == [True, False]
    with pytest.raises(ValueError, match="there is no bucket 'mistyped'"):
        train("az://mistyped/run", 0, 1)
