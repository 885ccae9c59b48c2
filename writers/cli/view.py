"""`writers view`."""

import argparse
import logging
import os
import secrets
import socket
from contextlib import suppress

from writers.bucket.tree import readable
from writers.notices import logger
from writers.read.sweep import QueryError
from writers.urls import as_url
from writers.viewer import HOST

HELP = "look at runs in a browser, live"

_PORTS = range(6116, 6166)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", metavar="RUN", help="a run, or a folder of runs")
    parser.add_argument(
        "--port", type=int, metavar="N", help=f"default: the first that is free, from {_PORTS[0]}"
    )


def run(args: argparse.Namespace) -> None:
    for path in args.runs:
        local = str(readable(path)) if as_url(path) else os.path.expanduser(path)
        if not any(map(os.path.exists, (local, local.rpartition("@")[0]))):
            raise QueryError(f"{path} is not a run: there is no such folder")
    with _listen(args.port) as listening, suppress(KeyboardInterrupt):
        port, token = listening.getsockname()[1], secrets.token_hex(24)
        print(f"Open http://{HOST}:{port}/?token={token}")
        if "SSH_CONNECTION" in os.environ:
            print(
                f"On your own machine, first: ssh -NL {port}:{HOST}:{port} {socket.gethostname()}"
            )
        print("Ctrl-C stops it.", flush=True)
        from writers.viewer import server, watch  # while the browser starts

        watching = watch.Watch(args.runs)
        for handler in (watching, logging.StreamHandler()):
            logger.addHandler(handler)
        server.serve(server.make_app(watching, token), listening)


def _listen(port: int | None) -> socket.socket:
    for each in _PORTS if port is None else [port]:
        try:
            return socket.create_server((HOST, each))
        except (OSError, OverflowError) as error:
            cause = error
    raise QueryError(f"port {each} can't be used ({cause}); choose another with --port")
