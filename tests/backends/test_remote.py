import fsspec
import pytest

from tests.support.readers import json_rows, read_json, read_tensorboard
from writers import JSONWriter, open_run

pytestmark = pytest.mark.libraries


def train(folder, url, start, stop):
    cfg = {"WRITERS": {"JSON": {"URL": url}, "TENSORBOARD": {"URL": url, "SPLIT": True}}}
    with open_run(folder, ["json", "tensorboard", "record"], 5, start, cfg=cfg) as storage:
        for _ in range(start, stop):
            storage.put_scalar("val/x", start, smoothing_hint=False)
            storage.step()


@pytest.mark.parametrize("protocol", ["memory", "file"])
def test_a_run_at_a_url_resumes(tmp_path, protocol):
    url = f"{protocol}://{tmp_path}/bucket"
    train(tmp_path / "run", url, 0, 20)
    train(tmp_path / "run", url, 10, 15)
    fsspec.filesystem(protocol).get(f"{url}/", f"{tmp_path}/copy", recursive=True)
    expected = [(4, 0), (9, 0), (14, 10)]
    assert read_json(tmp_path / "copy").series("val/x") == expected
    assert read_tensorboard(tmp_path / "copy/val").series("x") == expected
    assert len(json_rows(tmp_path / "copy/metrics.superseded.json")) == 2
    assert not (tmp_path / "run/metrics.json").exists()


def test_an_upload_that_fails_is_reported_and_kept(tmp_path, monkeypatch, warnings, quick_retries):
    def refuse(*arguments):
        raise OSError("no route")

    monkeypatch.setattr(type(fsspec.filesystem("memory")), "pipe_file", refuse)
    train(tmp_path, f"memory://{tmp_path}", 0, 5)
    report = next(line for line in warnings if line.startswith("JSONWriter did not deliver"))
    assert read_json(report.split("the files in ")[1].split()[0]).steps("val/x") == [4]


def test_urls_that_cannot_work_are_refused_at_once():
    with pytest.raises(ValueError, match="nosuch"):
        JSONWriter("nosuch://bucket/metrics.json")
