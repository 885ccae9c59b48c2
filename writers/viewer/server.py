"""The web server. The page's code is open to all, and anything about a run needs the token."""

import json
import re
import secrets
import socket
import threading
from collections.abc import Callable
from typing import Any

import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import Route

from writers.notices import describe
from writers.read.standings import Standings
from writers.read.sweep import QueryError
from writers.record.layout import RecordError
from writers.urls import as_typed
from writers.viewer import (
    curves,
    details,
    gallery,
    histograms,
    layers,
    media,
    overview,
    sweeps,
    tables,
)
from writers.viewer.assets import PAGE, plotly_script
from writers.viewer.overview import Json
from writers.viewer.watch import Watch

_QUESTIONS: dict[str, Callable[[Watch, Json], Json]] = {
    "overview": overview.overview,
    "chart": curves.chart,
    "classes": curves.classes,
    "family": layers.family,
    "explain": layers.explanation,
    "media": media.listing,
    "frame": media.frame,
    "heat": histograms.heat,
    "table": tables.table,
    "gallery": gallery.gallery,
    "saved": curves.saved,
    "axes": sweeps.axes,
    "label": sweeps.label,
    "details": details.details,
}
_TYPES = {".js": "text/javascript", ".css": "text/css"}
_POLICY = "Content-Security-Policy"
_HEADERS = {
    # A sandboxed frame inherits this, so logged HTML can't call out either.
    _POLICY: "default-src 'self'; style-src 'self' 'unsafe-inline'; "
    "img-src 'self' data:; frame-src 'none'; base-uri 'none'; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def make_app(watch: Watch, token: str, may_be_framed: bool = False) -> Starlette:
    """A page that `may_be_framed`, as by a notebook, is that only with its token."""
    files = {
        path.name: path for path in (*PAGE.iterdir(), plotly_script()) if path.suffix in _TYPES
    }
    reading = threading.Lock()

    def is_let_in(request: Request) -> bool:
        return secrets.compare_digest(ascii(request.query_params.get("token")), ascii(token))

    def guarded(request: Request, answer: Callable[[], Response]) -> Response:
        if not is_let_in(request):
            return _json(
                {"error": "Open the address that writers view printed, with its token."}, 403
            )
        try:
            with reading:
                return answer()
        except (QueryError, RecordError, OSError) as error:
            return _json({"error": as_typed(error)}, 404)
        except (LookupError, TypeError, ValueError) as error:
            return _json({"error": f"This can't be shown: {describe(error)}"}, 400)

    def page(request: Request) -> Response:
        """It comes with a stale token too, since it may remember the new one."""
        status = 200 if is_let_in(request) else 403
        headers = dict(_HEADERS)
        if may_be_framed and status == 200:
            headers[_POLICY] = headers[_POLICY].replace("; frame-ancestors 'none'", "")
        return FileResponse(PAGE / "index.html", status, headers, "text/html")

    def code(request: Request) -> Response:
        if (path := files.get(request.path_params["name"])) is None:
            return _json({"error": "There is no such file."}, 404)
        kept = (
            {} if path.parent == PAGE else {"Cache-Control": "max-age=86400"}
        )  # Plotly is slow to load
        return FileResponse(path, headers=_HEADERS | kept, media_type=_TYPES[path.suffix])

    async def ask(request: Request) -> Response:
        body = await request.body() if is_let_in(request) else b""

        def answer() -> Response:
            return _json(_QUESTIONS[request.path_params["name"]](watch, json.loads(body)))

        return await run_in_threadpool(guarded, request, answer)

    def file(request: Request) -> Response:
        def answer() -> Response:
            asked = request.query_params
            run, name, place = watch.run(asked["run"]), asked["name"], int(asked["place"])
            if "row" in asked:
                data = tables.image(run, name, place, int(asked["row"]), int(asked["column"]))
                return _bytes(data, "image/png" if data[1:4] == b"PNG" else "image/jpeg", request)
            kind = media.TYPES[asked["kind"]]
            return _bytes(
                media.read(media.event_at(run, name, asked["kind"], place))[0], kind, request
            )

        return guarded(request, answer)

    def read_ahead() -> None:
        with reading:
            watch.look()
            Standings(watch.latest)

    threading.Thread(target=read_ahead, name="writers-view", daemon=True).start()
    routes = [Route("/", page), Route("/page/{name}", code), Route("/file", file)]
    return Starlette(routes=[*routes, Route("/ask/{name}", ask, methods=["POST"])])


def configure(app: Starlette) -> uvicorn.Config:
    """There is no log of requests, since they have the token."""
    return uvicorn.Config(app, log_level="error", access_log=False, lifespan="off", ws="none")


def serve(app: Starlette, listening: socket.socket) -> None:
    """Until Ctrl-C."""
    uvicorn.Server(configure(app)).run([listening])


def _bytes(data: bytes, kind: str, request: Request) -> Response:
    """A browser seeks in a sound only if it can ask for a part."""
    headers = _HEADERS | {"Accept-Ranges": "bytes"}
    asked = re.fullmatch(r"bytes=(\d+)-(\d*)", request.headers.get("range", ""))
    if not asked or not (part := range(len(data))[int(asked[1]) : int(asked[2] or len(data)) + 1]):
        return Response(data, 200, headers, kind)
    headers["Content-Range"] = f"bytes {part[0]}-{part[-1]}/{len(data)}"
    return Response(data[part.start : part.stop], 206, headers, kind)


def _json(answer: Any, status: int = 200) -> Response:
    return Response(json.dumps(answer, allow_nan=False), status, _HEADERS, "application/json")
