import base64
import os
import shutil
import uuid

import fsspec
import pytest

from tests.support.buckets import Bucket
from tests.support.servers import Proxy, listening, serving


@pytest.fixture(autouse=True)
def _brisk(monkeypatch, tmp_path):
    """The first machine, with no long wait for a store that is down."""
    monkeypatch.setenv("WRITERS_CACHE", str(tmp_path / "machines/first"))
    monkeypatch.setattr("writers.bucket.opening.RESUME_S", 6)
    monkeypatch.setattr("writers.bucket.lane._LOOK_EVERY_S", 0.05)
    monkeypatch.setattr("writers.bucket.saved._SETTLED_S", 0.05)
    monkeypatch.setattr("writers.bucket.saved._FOLDER_S", 0.05)
    monkeypatch.setattr("writers.bucket.saved.EVERY_S", 0)
    monkeypatch.setattr("writers.bucket.tree._trees", {})
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """Go on with another disk: by default, an empty one."""
    return lambda name=None: monkeypatch.setenv(
        "WRITERS_CACHE", str(tmp_path / "machines" / (name or uuid.uuid4().hex))
    )


@pytest.fixture
def bucket(tmp_path):
    """A store that needs no server."""
    return Bucket(f"file://{tmp_path}/bucket", fsspec.filesystem("file"), tmp_path)


@pytest.fixture(scope="session")
def moto():
    with serving("moto.server") as port:
        yield port


@pytest.fixture
def s3(moto, tmp_path, monkeypatch):
    """s3fs and moto's S3, through a proxy that fails on demand."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    with Proxy(moto) as proxy:
        variables = {"ACCESS_KEY_ID": "test", "SECRET_ACCESS_KEY": "a-secret-of-the-test"}
        variables |= {"ENDPOINT_URL": proxy.url, "EC2_METADATA_DISABLED": "true"}
        variables |= {"DEFAULT_REGION": "us-east-1", "MAX_ATTEMPTS": "1"}
        for name, value in variables.items():
            monkeypatch.setenv(f"AWS_{name}", value)
        monkeypatch.setattr(kind := fsspec.get_filesystem_class("s3"), "retries", 1)
        kind.clear_instance_cache()
        files = kind(endpoint_url=f"http://127.0.0.1:{moto}", use_listings_cache=False)
        files.mkdir(name := uuid.uuid4().hex)
        yield Bucket(f"s3://{name}", files, tmp_path, proxy)


@pytest.fixture
def azure(tmp_path, monkeypatch):
    """adlfs and Azurite."""
    program = shutil.which("azurite-blob")
    assert program, "this needs azurite-blob on the PATH, as under make test-services"
    key = base64.b64encode(b"a key of the test").decode()
    monkeypatch.setenv("AZURITE_ACCOUNTS", f"tests:{key}")
    options = ["--inMemoryPersistence", "--disableTelemetry", "--skipApiVersionCheck"]
    with listening([program, *options, "--blobHost", "127.0.0.1", "--blobPort"]) as port:
        address = f"BlobEndpoint=http://127.0.0.1:{port}/tests"
        login = f"DefaultEndpointsProtocol=http;AccountName=tests;AccountKey={key};{address}"
        monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", login)
        (kind := fsspec.get_filesystem_class("az")).clear_instance_cache()
        (files := kind(use_listings_cache=False)).mkdir("runs")
        yield Bucket("az://runs", files, tmp_path)
