"""The arguments by which the reading commands choose runs and metrics."""

import argparse
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from writers.read.find import Finder
from writers.read.sheets import FORMATS
from writers.read.sweep import Column, QueryError, Sweep
from writers.urls import as_url


class Choice(NamedTuple):
    sweep: Sweep
    by: list[Column]
    is_one_run: bool  # as opposed to a folder of runs, of which there may be only one


def add_arguments(parser: argparse.ArgumentParser, metrics: str = "only these names") -> None:
    def add_repeated(*flags: str, metavar: str, help: str) -> None:
        parser.add_argument(
            *flags, action="append", metavar=metavar, help=f"{help}; may be repeated"
        )

    parser.add_argument("runs", nargs="+", metavar="RUN", help="a run, or a folder of runs")
    add_repeated("-m", "--metric", metavar="GLOB", help=metrics)
    add_repeated("--where", metavar="KEY=VALUE", help="only such runs; also with !=, < and >")
    add_repeated("--group-by", metavar="KEY", help="take runs with the same value together")
    parser.add_argument(
        "--earlier", action="store_true", help="also runs that a new start in their folder replaced"
    )
    parser.add_argument("--hidden", action="store_true", help="also runs that you have hidden")
    parser.add_argument(
        "--attempts", action="store_true", help="take a folder that resumes another for that run"
    )


def add_format(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--format", choices=FORMATS, help="for a program, or for a document")


def check_output(path: Path, suffixes: Collection[str]) -> str:
    """Returns its suffix."""
    if url := as_url(path):
        raise QueryError(f"{url} must be a local file")
    if path.is_dir():
        raise QueryError(f"{path} is a folder; name a file, such as {path / 'runs'}{min(suffixes)}")
    if (suffix := path.suffix.lower()) not in suffixes:
        raise QueryError(f"{path} must end in {', '.join(suffixes)}")
    return suffix


def add_sort(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--sort", metavar="METRIC", help="by its best; or METRIC:last, :min, :max, or a config key"
    )


def choose(args: argparse.Namespace, nested: bool = False) -> Choice:
    finder = Finder(args.runs, args.earlier, nested, hidden=args.hidden, attempts=args.attempts)
    sweep = Sweep(finder.look()).where(args.where or [])
    return Choice(sweep, sweep.grouping(args.group_by or []), finder.is_one_run)
