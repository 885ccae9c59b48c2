"""Commands under `writers run`, and a server that takes notifications."""

import json
import sys
import textwrap
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.processes import Python

RUN = ["-m", "writers.cli", "run"]
LOOP = """
import os, sys, time, writers
run = writers.open_run("out", ["json", "record"], period=1)
for step in range(3):
    run.log({"loss": 3 - step}, step=step)
    print("step", step)
run.flush()
"""


def script(folder, *parts, name="train.py"):
    (folder / name).write_text("".join(map(textwrap.dedent, parts)))
    return [sys.executable, name]


def launch(folder, command, *options, **others):
    return Python(*RUN, *options, "--", *command, cwd=folder, **others)


@contextmanager
def notified(hangs=False):
    """Yields Apprise's URL, and the messages so far."""
    messages, over = [], threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            messages.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            over.wait(60 if hangs else 0)
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"json://127.0.0.1:{server.server_port}/s3cret?rto=100", messages
        over.set()
        server.shutdown()
