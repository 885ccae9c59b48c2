"""`writers report`."""

import argparse
import logging
import os
from pathlib import Path

from writers.cli import choice
from writers.files import replacing
from writers.notices import logger
from writers.viewer.report import report

HELP = "write the table, the curves and the latest images to one HTML file"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    choice.add_arguments(parser)
    choice.add_sort(parser)
    parser.add_argument("-o", "--output", required=True, type=Path, metavar="FILE.html")


def run(args: argparse.Namespace) -> None:
    choice.check_output(args.output, (".html", ".htm"))
    title = ", ".join(os.path.basename(os.path.abspath(path)) for path in args.runs)
    title, warnings = " where ".join([title, *(args.where or ())]), list[str]()

    def keep(record: logging.LogRecord) -> bool:
        warnings.append(record.getMessage())
        return True

    logger.addFilter(keep)
    try:
        sweep, by, _ = choice.choose(args, nested=True)
        page = report(title, sweep, args.metric, by, args.sort, warnings)
    finally:
        logger.removeFilter(keep)
    args.output.parent.mkdir(parents=True, exist_ok=True)
    with replacing(args.output) as file:
        size = file.write(page.encode())
    print(f"Wrote {args.output} ({size / 1e6:.1f} MB)")
