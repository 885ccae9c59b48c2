"""`writers run`."""

import argparse
import os
import shutil
import sys

from writers.checks import ConfigError, one_of
from writers.cli.errors import one_line_errors
from writers.run.notifier import check_urls
from writers.urls import as_url

HELP = "run any command, and keep its logs, its output and how it ended"

_BUILT_IN = ("json", "tensorboard", "wandb", "mlflow")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--dir", metavar="DIR", help="the run's folder or URL, if the command doesn't name one")
    add("--to", default="", metavar="BACKENDS", help="further back ends, such as wandb,json")
    add("--notify", action="append", metavar="URL", help="where to tell of alerts and of the end")
    add("command", nargs=argparse.REMAINDER, metavar="-- COMMAND", help="such as python train.py")


def run(args: argparse.Namespace) -> None:
    if not (words := args.command[args.command[:1] == ["--"] :]):
        raise ConfigError("name the command, as in: writers run -- python train.py")
    if os.name != "posix":
        raise ConfigError("writers run needs Linux or macOS; call writers.patch() in the script")
    if as_url(args.to):
        raise ConfigError("--to takes no URL; to keep the run in a bucket, give that to --dir")
    to = args.to.lower().replace(",", " ").split()
    for name in [each for each in to if each not in _BUILT_IN]:
        from writers.registry import added_backends

        try:
            one_of("--to", name, [*_BUILT_IN, *added_backends()])
        except ValueError as error:
            raise ConfigError(str(error)) from None
    urls, folder = check_urls("--notify", args.notify), args.dir
    if as_url(folder):
        from writers.bucket.opening import restored

        with one_line_errors(ValueError):
            folder = str(restored(folder))
    if folder and os.path.isfile(folder := os.path.abspath(os.path.expanduser(folder))):
        raise ConfigError(f"--dir {args.dir} is a file")
    if not shutil.which(words[0]):
        hint = f"; write: writers run -- python {words[0]}" * words[0].endswith(".py")
        print(f"error: {words[0]} is no program that can be run{hint}", file=sys.stderr)
        raise SystemExit(126 if os.path.exists(words[0]) else 127)
    from writers.launch.launcher import launch

    launch(words, folder, to, urls)
