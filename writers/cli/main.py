"""The `writers` command and its sub-commands."""

import argparse
import io
import sys
from collections.abc import Sequence

from writers import __version__
from writers.cli import export, plot, show, sync, train
from writers.cli.errors import one_line_errors

_COMMANDS = {"train": train, "show": show, "plot": plot, "export": export, "sync": sync}


def main(argv: Sequence[str] | None = None) -> None:
    words = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser("writers", description="Train, and look at runs.")
    parser.add_argument("--version", action="version", version=f"event-writers {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, command in _COMMANDS.items():
        command.add_arguments(
            commands.add_parser(name, help=command.HELP, description=command.HELP)
        )
    if not words or words[0] not in _COMMANDS:
        parser.parse_args(words or ["--help"])  # exits, with the help or with the mistake
    args = commands.choices[words[0]].parse_intermixed_args(words[1:])
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    with one_line_errors(*([] if words[0] == "train" else [OSError])):
        _COMMANDS[words[0]].run(args)
