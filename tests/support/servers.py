"""A real TensorBoard server on the loopback address."""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import urllib.parse
import urllib.request
from pathlib import Path

from tests.support.processes import wait_until
from tests.support.readers import Shown, decode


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
