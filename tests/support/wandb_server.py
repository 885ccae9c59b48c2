"""A loopback stand-in for W&B's server, with just enough for the real client to run and resume.

It keeps what the client sends. As on the real server, a row overwrites one of the same ``_step``.
It says nothing of what the real server would accept.
"""

import gzip
import json
import threading
import urllib.parse
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.readers import Shown, add_wandb_rows

_PROJECT = {"id": "1", "name": "test", "entity": {"id": "1", "name": "tester"}}


@dataclass
class Run:
    rows: dict = field(default_factory=dict)  # by _step
    summary: dict = field(default_factory=dict)
    config: dict = field(default_factory=dict)
    files: dict = field(default_factory=dict)
    exit_code: int | None = None

    @property
    def history(self):
        return [self.rows[step] for step in sorted(self.rows)]

    def add(self, row):
        step = row.setdefault("_step", max(self.rows, default=-1) + 1)  # in shared mode
        self.rows[step] = self.rows.get(step, {}) | row

    def read(self):
        return add_wandb_rows(Shown(), self.history, self.files.__getitem__)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        body = gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body
        failure = self.server.failure
        reply = json.dumps({} if failure else self.server.respond(self.path, body)).encode()
        self.send_response(failure or 200)
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    do_PUT = do_POST

    def log_message(self, *arguments):
        pass


class WandbServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.runs, self.failure = {}, None  # an HTTP status for every request
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.env = {"WANDB_BASE_URL": self.url, "WANDB_MODE": "online", "WANDB_API_KEY": "a" * 40}
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *exc_info):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Clients get killed here."""

    def respond(self, path, body):
        parts = urllib.parse.unquote(path).split("/")
        if parts[1] == "put":
            self.runs[parts[2]].files["/".join(parts[3:])] = body
        elif parts[-1] == "file_stream":
            message, run = json.loads(body), self.runs[parts[-2]]
            files = {name: part["content"] for name, part in (message.get("files") or {}).items()}
            for line in files.get("wandb-history.jsonl", ()):
                run.add(json.loads(line))
            for line in files.get("wandb-summary.json", ()):
                run.summary = json.loads(line)
            run.exit_code = message.get("exitcode", run.exit_code)
        elif parts[-1] == "graphql":
            message = json.loads(body)
            operation = message["query"].split()[1].partition("(")[0]
            answer = getattr(self, f"on_{operation}", lambda variables: {})
            return {"data": answer(message.get("variables"))}
        return {}

    def on_Viewer(self, variables):
        return {"viewer": {"id": "1", "entity": "tester", "username": "tester", "flags": "{}"}}

    on_GetViewer = on_Viewer

    def on_UpsertBucket(self, variables):
        name = variables.get("name") or variables["id"]
        run = self.runs.setdefault(name, Run())
        run.config = json.loads(variables.get("config") or "{}") or run.config
        bucket = {"id": name, "name": name, "displayName": name, "project": _PROJECT}
        return {"upsertBucket": {"bucket": bucket, "inserted": True}}

    def on_RunResumeStatus(self, variables):
        bucket = None
        if run := self.runs.get(variables["name"]):
            bucket = {"id": variables["name"], "name": variables["name"], "config": "{}"}
            bucket |= {
                "historyLineCount": len(run.rows),
                "historyTail": json.dumps([json.dumps(row) for row in run.history[-1:]]),
            }
            bucket |= {"eventsLineCount": 0, "eventsTail": "[]", "logLineCount": 0}
            bucket |= {"summaryMetrics": json.dumps(run.summary), "wandbConfig": '{"t": {}}'}
        return {"model": _PROJECT | {"bucket": bucket}}

    def on_CreateRunFiles(self, variables):
        base = f"{self.url}/put/{variables['run']}/"
        files = [{"name": n, "uploadUrl": base + urllib.parse.quote(n)} for n in variables["files"]]
        return {"createRunFiles": {"runID": variables["run"], "uploadHeaders": [], "files": files}}
