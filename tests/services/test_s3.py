"""s3fs against moto's S3, through a proxy that fails on demand."""

import os
import re
import uuid
from pathlib import Path

import fsspec
import numpy as np
import pytest

from tests.support.processes import run_code, wait_until
from tests.support.readers import read_json, read_tensorboard
from tests.support.servers import Proxy, TensorBoard, serving
from writers import EventStorage, JSONWriter, TensorboardWriter, open_run
from writers.cli.main import main

pytestmark = pytest.mark.services


@pytest.fixture(scope="module")
def moto():
    with serving("moto.server") as port:
        yield port


class Bucket:
    def __init__(self, proxy, folder):
        self.proxy, self._folder, self.name = proxy, folder, uuid.uuid4().hex
        self.url = f"s3://{self.name}/run"
        direct = f"http://127.0.0.1:{proxy.upstream}"
        self.files = fsspec.filesystem("s3", endpoint_url=direct, use_listings_cache=False)
        self.files.mkdir(self.name)
        self.cfg = {"WRITERS": {"JSON": {"URL": self.url}, "TENSORBOARD": {"URL": self.url}}}

    def copy(self):
        folder = self._folder / uuid.uuid4().hex
        self.files.get(f"{self.url}/", f"{folder}/", recursive=True)
        return folder

    def assert_has(self, points):
        copy = self.copy()
        assert read_json(copy).series("x") == read_tensorboard(copy).series("x") == points


@pytest.fixture
def s3(moto, tmp_path, monkeypatch, quick_retries):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    with Proxy(moto) as proxy:
        variables = {"ACCESS_KEY_ID": "test", "SECRET_ACCESS_KEY": "test", "MAX_ATTEMPTS": "1"}
        variables |= {"ENDPOINT_URL": proxy.url, "EC2_METADATA_DISABLED": "true"}
        for name, value in (variables | {"DEFAULT_REGION": "us-east-1"}).items():
            monkeypatch.setenv(f"AWS_{name}", value)
        monkeypatch.setattr(kind := fsspec.get_filesystem_class("s3"), "retries", 1)
        kind.clear_instance_cache()
        yield Bucket(proxy, tmp_path)


def train(s3, folder, start, stop, at=None, backends=("json", "tensorboard")):
    with open_run(folder, backends, 1, start, cfg=s3.cfg) as storage:
        for step in range(start, stop):
            storage.put_scalar("x", start, smoothing_hint=False)
            storage.step()
            (at or {}).get(step, lambda _: None)(storage)


def points(start, stop):
    return [(step, start) for step in range(start, stop)]


def local_copy(warnings, label):
    (report,) = [line for line in warnings if line.startswith(f"{label} did not deliver")]
    return Path(re.search(r"the files in (\S+) are not at s3://", report)[1])


@pytest.mark.parametrize("fault", ["hang up", 503, 403])
@pytest.mark.parametrize("begins", ["at the start", "in the middle"])
@pytest.mark.parametrize("is_resume", [False, True])
def test_an_outage_that_ends_loses_nothing(s3, tmp_path, warnings, fault, begins, is_resume):
    def fail(_=None):
        s3.proxy.fault = fault

    def heal(storage):
        assert not storage.flush()
        s3.proxy.fault = None
        assert storage.flush()
        s3.assert_has(points(0, start) + points(start, 31))

    if start := 10 * is_resume:
        train(s3, tmp_path, 0, 20)
    if begins == "at the start":
        fail()
    train(s3, tmp_path, start, 50, {20: fail, 30: heal})
    s3.assert_has(points(0, start) + points(start, 50))
    assert not [line for line in warnings if "did not deliver" in line]


@pytest.mark.parametrize("first_failure", [-1, 25, 49])
def test_an_outage_to_the_end_keeps_and_names_the_local_copy(s3, tmp_path, warnings, first_failure):
    def fail(storage):
        assert storage.flush()
        s3.proxy.fault = "hang up"
        storage.put_scalar("y", 1)

    s3.proxy.fault = "hang up" if first_failure < 0 else None
    train(s3, tmp_path, 0, 50, {first_failure: fail})
    assert read_json(local_copy(warnings, "JSONWriter")).series("x") == points(0, 50)
    assert read_tensorboard(local_copy(warnings, "TensorboardWriter")).series("x") == points(0, 50)


def test_a_store_that_hangs_holds_up_no_row(s3, tmp_path, warnings, monkeypatch):
    monkeypatch.setattr("writers.backends.remote.uploading._START_WAIT_S", 0.1)
    monkeypatch.setattr("writers.backends.remote.uploading._STALLED_S", 0.1)
    s3.proxy.fault = "hang"
    train(s3, tmp_path, 0, 50, backends=["json"])
    assert read_json(local_copy(warnings, "JSONWriter")).series("x") == points(0, 50)


def test_sync_delivers_what_an_outage_kept_back(s3, tmp_path):
    train(s3, tmp_path, 0, 20, backends=["json", "tensorboard", "record"])
    s3.proxy.fault = 503
    train(s3, tmp_path, 10, 50, backends=["json", "tensorboard", "record"])
    s3.proxy.fault = None
    for backend in ("json", "tensorboard") * 2:
        main(["sync", str(tmp_path), "--to", backend])
    s3.assert_has(points(0, 10) + points(10, 50))


@pytest.mark.parametrize(("fault", "end"), [(None, b"\n"), (503, b"\n"), (503, b"")])
def test_rows_that_are_there_already_stay_before_the_new_ones(s3, fault, end, warnings):
    s3.files.pipe(f"{s3.url}/metrics.json", b'{"iteration": 7, "x": 7}' + end)
    s3.proxy.fault = fault
    with EventStorage() as storage, JSONWriter(f"{s3.url}/metrics.json"):
        storage.put_scalar("x", 0)
        assert storage.flush() == (fault is None)
        s3.proxy.fault = None
    assert read_json(s3.copy()).scalars == [("x", 7, 7), ("x", 0, 0)]
    assert any("will mix" in message for message in warnings)


@pytest.mark.parametrize("ending", ["pass", "1 / 0"])
def test_an_exit_without_close_uploads_everything(s3, ending):
    code = f"""
        import sys, writers
        url = sys.argv[1].rstrip("/")
        made = [writers.JSONWriter(url + "/metrics.json", 1), writers.TensorboardWriter(url, 1)]
        with writers.EventStorage() as storage:
            storage.define("x", reduce="all")
            for step in range(50):
                storage.put_scalar("x", 0)
                if step % 20 == 4:
                    [writer.write() for writer in made]
                storage.step()
            {ending}
    """
    # By a host's name, which s3fs looks up in a thread pool.
    env = {"AWS_ENDPOINT_URL": s3.proxy.url.replace("127.0.0.1", "localhost")}
    assert "did not deliver" not in run_code(code, s3.url, env=env, status=int(ending != "pass"))
    s3.assert_has(points(0, 50))


@pytest.mark.parametrize("make", [TensorboardWriter, lambda url: JSONWriter(f"{url}/metrics.json")])
def test_a_mistyped_bucket_is_refused_and_never_made(s3, make, warnings):
    with pytest.raises(ValueError, match="there is no bucket 'mistyped'"):
        make("s3://mistyped/run")
    s3.proxy.fault = "hang up"  # so that it can't be told at the start
    with EventStorage() as storage, make("s3://mistyped/run"):
        s3.proxy.fault = None
        storage.put_scalar("x", 1)
    assert "did not deliver" in warnings[-1] and "mistyped" not in s3.files.ls("")


def test_twenty_flushes_send_about_what_is_stored(s3):
    noise = np.random.default_rng(0).integers(0, 256, (20, 3, 300, 300), np.uint8)
    with EventStorage() as storage, TensorboardWriter(s3.url):
        for image in noise:
            storage.put_scalar("x", 0)
            storage.put_image("image", image)
            assert storage.flush()
            storage.step()
    assert noise.nbytes < s3.proxy.bytes_sent < 1.1 * s3.files.du(s3.url)
    copy = s3.copy()
    assert read_tensorboard(copy).series("x") == points(0, 20)
    for fast in (True, False):
        with TensorBoard(copy, fast) as board:
            shown = board.read(lambda shown: ("image", 19) in shown.images)
        assert (shown.series("x"), len(shown.images)) == (points(0, 20), 20)


def test_a_long_json_file_is_extended_not_sent_again(s3, tmp_path):
    names = {f"{number:0200}": 1 for number in range(2000)}  # 0.4 MB a row

    def put_rows(start, stop):
        with open_run(tmp_path, ["json"], 1, start, cfg=s3.cfg) as storage:
            for step in range(start, stop):
                storage.put_scalars(x=start, **names)
                storage.step()
                assert step < 14 or storage.flush()

    put_rows(0, 30)
    assert s3.proxy.bytes_sent < 1.2 * s3.files.du(s3.url)
    put_rows(20, 35)
    assert read_json(s3.copy()).series("x") == points(0, 20) + points(20, 35)


def test_a_live_run_is_uploaded_without_a_flush(s3, tmp_path, monkeypatch):
    monkeypatch.setattr("writers.backends.remote.uploading._INTERVAL_S", 0)
    with open_run(tmp_path, ["json", "record"], 1, cfg=s3.cfg) as storage:

        def has_arrived():
            storage.put_scalar("x", 0)
            storage.step()
            path = f"{s3.url}/metrics.json"
            return s3.files.exists(path) and s3.files.cat(path).count(b"\n") > 3

        assert wait_until(has_arrived)
