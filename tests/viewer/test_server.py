"""What `writers view` gives out, and to whom."""

import json
import shutil
from urllib.error import HTTPError
from urllib.parse import urlencode, urlsplit
from urllib.request import ProxyHandler, Request, build_opener

import numpy as np
import psutil
import pytest

from tests.support.charts import OVERVIEW
from tests.support.commands import record, writers
from tests.support.processes import run_python
from writers import open_run

pytestmark = pytest.mark.browser


def fetch(address, path, body=None, headers=(), **query):
    base, _, token = address.partition("?token=")
    url = f"{base}{path}?{urlencode({'token': token} | query)}"
    request = Request(url, body and json.dumps(body).encode(), dict(headers))
    try:
        with build_opener(ProxyHandler({})).open(request) as response:
            return response.status, response.read()
    except HTTPError as error:
        return error.code, error.read()


def test_it_listens_on_loopback_and_a_run_needs_the_token(serve, tmp_path):
    with open_run(tmp_path / "given/secret-name", ["record"]) as run:
        run.put_image("a", np.zeros((2, 2), np.uint8))
    shutil.copytree(tmp_path / "given/secret-name", tmp_path / "outside")
    address, question = serve(tmp_path / "given"), OVERVIEW
    port = urlsplit(address).port
    assert {c.laddr.ip for c in psutil.net_connections() if c.laddr.port == port} == {"127.0.0.1"}
    forwarded = {"Host": "localhost:9999"}
    assert b"secret-name" in fetch(address, "ask/overview", question, forwarded)[1]
    image = {"run": "secret-name", "name": "a", "kind": "image", "place": 0}
    assert fetch(address, "file", **image)[1].startswith(b"\x89PNG")
    for token in ("", "wrong", "é"):
        for status, body in [
            fetch(address, "ask/label", {"runs": ["secret-name"], "hidden": True}, token=token),
            fetch(address, "", token=token),
            fetch(address, "ask/overview", question, token=token),
            fetch(address, "file", **image, token=token),
        ]:
            assert status == 403 and b"secret-name" not in body
    for name in ("../outside", str(tmp_path / "outside")):
        assert fetch(address, "file", **image | {"run": name})[0] == 404
    assert fetch(address, "page/..%2Fserver.py")[0] == 404
    assert fetch(address, "ask/chart", {"name": []})[0] == 400


def test_it_writes_nothing_to_a_run(serve, tmp_path):
    shutil.rmtree(record(tmp_path, {"loss": range(300_000)}) / "record/cache")
    before = sorted(tmp_path.rglob("*"))
    assert b"299999" in fetch(serve(tmp_path), "ask/overview", OVERVIEW)[1]
    assert sorted(tmp_path.rglob("*")) == before


def test_a_mistake_gets_one_line(serve, tmp_path, capsys):
    port = urlsplit(serve(tmp_path)).port
    for words, message in [
        (["view", tmp_path, "--port", port], "choose another with --port"),
        (["view", tmp_path / "none"], "no such folder"),
        (["report", tmp_path, "-o", "a.pdf"], "must end in .html"),
    ]:
        with pytest.raises(SystemExit, match="2"):
            writers(*words)
        assert message in capsys.readouterr().err


def test_logging_and_the_other_commands_load_none_of_it(six):
    run_python(
        "-c",
        "import sys, writers.cli.main; writers.open_run, writers.read_runs;"
        f"writers.cli.main.main(['runs', {str(six)!r}]);"
        "assert not {'starlette', 'uvicorn', 'plotly', 'writers.viewer'} & set(sys.modules)",
    )
