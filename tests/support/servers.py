"""Real servers on the loopback address, and a proxy that makes them fail."""

import http.client
import json
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import urllib.parse
import urllib.request
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from tests.support.processes import wait_until
from tests.support.readers import Shown, decode


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class TensorBoard:
    """`fast` picks the Rust reader, which is the default; otherwise it is the Python one."""

    def __init__(self, folder, fast=True):
        self._log = tempfile.NamedTemporaryFile("w+")  # noqa: SIM115
        options = {
            "logdir": folder,
            "host": "127.0.0.1",
            "port": 0,
            "load_fast": str(fast).lower(),
            "samples_per_plugin": "scalars=1000000,images=10000,histograms=10000",
        }
        self._process = subprocess.Popen(
            [sys.executable, "-m", "tensorboard.main", *(f"--{k}={v}" for k, v in options.items())],
            stdout=self._log,
            stderr=self._log,
            start_new_session=True,
        )

    def __enter__(self):
        log = Path(self._log.name)

        def address():
            assert self._process.poll() is None, log.read_text()
            return re.search(r"http://127.0.0.1:\d+", log.read_text())

        self.url = wait_until(address)[0]
        return self

    def __exit__(self, *exc_info):
        os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self._log.close()

    def fetch(self, route, **query):
        url = f"{self.url}/data/{route}?{urllib.parse.urlencode(query)}"
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as reply:
            return reply.read()

    def get(self, route, **query):
        return json.loads(self.fetch(route, **query))

    def tags(self, plugin, run="."):
        return self.get(f"plugin/{plugin}/tags").get(run, {})

    def read(self, until, run="."):
        """The server loads in the background, so this reads until a condition holds."""
        wait_until(lambda: until(self._read(run)))
        return self._read(run)

    def _read(self, run):
        shown = Shown()
        for tag in self.tags("scalars", run):
            points = self.get("plugin/scalars/scalars", run=run, tag=tag)
            shown.scalars += [(tag, step, float(value)) for _, step, value in points]
        for tag in self.tags("images", run):
            for image in self.get("plugin/images/images", run=run, tag=tag):
                query = dict(urllib.parse.parse_qsl(image["query"]))
                data = self.fetch("plugin/images/individualImage", **query)
                shown.images[tag, image["step"]] = decode(data)
        for tag in self.tags("histograms", run):
            for _, step, bins in self.get("plugin/histograms/histograms", run=run, tag=tag):
                shown.histograms[tag, step] = (sum(b[2] for b in bins), bins[0][0], bins[-1][1])
        return shown


@contextmanager
def serving(module, *arguments, cwd=None):
    """Run a server that takes --host and --port, and yield its port."""
    command = [sys.executable, "-m", module, *arguments, "--host", "127.0.0.1", "--port"]
    with listening(command, cwd) as port:
        yield port


@contextmanager
def listening(command, cwd=None):
    """The port is added to the command."""
    port = free_port()
    command = [*command, str(port)]
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    with tempfile.NamedTemporaryFile("w+") as log:
        options = {"stdout": log, "stderr": log, "start_new_session": True}
        process = subprocess.Popen(command, cwd=cwd, env=os.environ | {"PATH": path}, **options)

        def listens():
            assert process.poll() is None, Path(log.name).read_text()
            with socket.socket() as client:
                return client.connect_ex(("127.0.0.1", port)) == 0

        try:
            wait_until(listens)
            yield port
        finally:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


class _Forwarder(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def forward(self):
        body, proxy = self.rfile.read(int(self.headers["Content-Length"] or 0)), self.server
        fault = proxy.fault(self.command, self.path) if callable(proxy.fault) else proxy.fault
        fault = 403 if proxy.expired in self.headers.get("Authorization", "") else fault
        self.close_connection = True
        if fault in ("hang up", "hang"):
            wait_until(lambda: proxy.fault != "hang")
            proxy.faults_dealt += 1
            return
        status, headers, reply = fault, [("Content-Length", "0")], b""
        if fault:
            proxy.faults_dealt += 1
        else:
            proxy.bytes_sent += len(body)
            proxy.requests.append((self.command, self.path))
            upstream = http.client.HTTPConnection("127.0.0.1", proxy.upstream)
            asked = {key: value for key, value in self.headers.items() if key != "Expect"}
            upstream.request(self.command, self.path, body, asked)
            response = upstream.getresponse()
            status, headers, reply = response.status, response.getheaders(), response.read()
            proxy.bytes_received += len(reply)
            if proxy.loses_an_answer(self.command, self.path):
                return
        self.send_response_only(status)
        for key, value in headers:
            if key.lower() not in ("connection", "transfer-encoding"):
                self.send_header(key, value)
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(reply)

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = forward


class Proxy(ThreadingHTTPServer):
    """`fault` is an HTTP status, "hang up", "hang", or a function of the method and the path."""

    request_queue_size = 128

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), _Forwarder)
        self.upstream, self.url = upstream, f"http://127.0.0.1:{self.server_port}"
        self.fault, self.faults_dealt, self.bytes_sent = None, 0, 0
        self.requests, self.bytes_received = [], 0
        self.expired = "no key"
        self.loses_an_answer = lambda method, path: False
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *exc_info):
        self.fault = None
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Clients give up here."""
