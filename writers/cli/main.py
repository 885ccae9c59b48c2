"""The `writers` command and its sub-commands."""

import argparse
import atexit
import gc
import importlib
import io
import os
import sys
from collections.abc import Sequence

from writers import __version__
from writers.cli.errors import one_line_errors

_COMMANDS = ["run", "train", "runs", "show", "explain", "logs", "plot", "view", "report", "export"]
_COMMANDS += ["label", "sync"]


def main(argv: Sequence[str] | None = None) -> None:
    words = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser("writers", description="Train, and look at runs.")
    parser.add_argument("--version", action="version", version=f"event-writers {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    chosen = [word for word in words[:1] if word in _COMMANDS]
    if argv is None and chosen != ["train"]:
        gc.set_threshold(100_000)  # reading makes many objects, and no cycles to speak of
        atexit.register(gc.freeze)
    for name in chosen or _COMMANDS:  # the others would only take time to import
        command = importlib.import_module(f"writers.cli.{name}")
        command.add_arguments(
            commands.add_parser(name, help=command.HELP, description=command.HELP)
        )
    if not chosen:
        parser.parse_args(words or ["--help"])  # exits, with the help or with the mistake
    if chosen == ["run"]:
        with one_line_errors(OSError):
            return command.run(commands.choices["run"].parse_args(words[1:]))
    args = commands.choices[words[0]].parse_intermixed_args(words[1:])
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    if chosen == ["train"]:
        return command.run(args)
    from writers.read.sweep import QueryError

    with one_line_errors(OSError, QueryError):
        try:
            command.run(args)
            sys.stdout.flush()
        except BrokenPipeError:  # as into `head`
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
