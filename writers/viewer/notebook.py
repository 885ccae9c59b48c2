"""`view`: the page, served from a thread of this process."""

import html
import os
import secrets
import socket
import threading

import uvicorn

from writers.files import PathLike
from writers.urls import as_url
from writers.viewer import HOST, server
from writers.viewer.watch import Watch

_views: dict[tuple[str, int | None], "View"] = {}


class View:
    """The page of some runs. As a cell's result, it shows itself.

    Attributes:
        url: its address, which works in any browser on this machine.
    """

    def __init__(self, folder: str, port: int | None) -> None:
        listening, token = socket.create_server((HOST, port or 0)), secrets.token_hex(24)
        self.url = f"http://{HOST}:{listening.getsockname()[1]}/?token={token}"
        self.height = 800
        app = server.make_app(Watch([folder]), token, may_be_framed=True)
        self._server = uvicorn.Server(server.configure(app))
        threading.Thread(target=self._server.run, args=([listening],), daemon=True).start()

    def close(self) -> None:
        """Stop serving it. The end of the process does that too."""
        self._server.should_exit = True
        for key in [key for key, each in _views.items() if each is self]:
            del _views[key]

    def _repr_html_(self) -> str:
        size = f'width="100%" height="{int(self.height)}"'
        return f'<iframe src="{html.escape(self.url)}" {size} style="border: 0"></iframe>'

    def __repr__(self) -> str:
        return f"<the runs, at {self.url}>"


def view(folder: PathLike = ".", height: int = 800, port: int | None = None) -> View:
    """Show the page of ``writers view`` in a notebook's cell, live::

        writers.view("output")

    A second call for one folder shows the same page. What it returns has a `url` and `close()`.

    Args:
        port: by default any that is free. If the kernel is on another machine, choose one, and
            forward it, as with ``ssh -L 6116:127.0.0.1:6116``.
    """
    key = as_url(folder) or os.path.abspath(os.path.expanduser(folder)), port
    _views[key] = _views.get(key) or View(*key)
    _views[key].height = height
    return _views[key]
