"""`writers report`."""

import argparse
import os
from pathlib import Path

from writers.cli import choice
from writers.files import replacing
from writers.viewer.report import report

HELP = "write the table, the curves and the latest images to one HTML file"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    choice.add_arguments(parser)
    choice.add_sort(parser)
    parser.add_argument("-o", "--output", required=True, type=Path, metavar="FILE.html")


def run(args: argparse.Namespace) -> None:
    choice.check_output(args.output, (".html", ".htm"))
    sweep, by, _ = choice.choose(args, nested=True)
    title = ", ".join(os.path.basename(os.path.abspath(path)) for path in args.runs)
    page = report(" where ".join([title, *(args.where or ())]), sweep, args.metric, by, args.sort)
    args.output.parent.mkdir(parents=True, exist_ok=True)
    with replacing(args.output) as file:
        size = file.write(page.encode())
    print(f"Wrote {args.output} ({size / 1e6:.1f} MB)")
