"""`writers export`."""

import argparse
import re
from pathlib import Path
from typing import IO

import pandas as pd

from writers.analysis import frames
from writers.analysis.sweep import QueryError
from writers.backends.json import strict_line
from writers.cli import choice
from writers.files import replacing

HELP = "write every scalar to a CSV, Parquet or JSON lines file"

# What a spreadsheet would take for a formula, a number, a date or a truth value.
_MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_NOT_TEXT = re.compile(rf"""[-=+@'"#$€£.,(\d\s]|(true|false)$|({_MONTHS})[a-z]*[-/ .]?\d+$""", re.I)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    choice.add_arguments(parser)
    add = parser.add_argument
    add("-o", "--output", required=True, type=Path, metavar="FILE", help=", ".join(_FORMATS))
    add("--wide", action="store_true", help="a row for each step, and a column for each name")


def run(args: argparse.Namespace) -> None:
    write = _FORMATS.get(args.output.suffix.lower())
    if write is None:
        raise QueryError(f"{args.output} must end in {', '.join(_FORMATS)}")
    sweep, by, is_one_run = choice.choose(args)
    if any(each.stored.is_own_file(args.output) for each in sweep.runs):
        raise QueryError(f"{args.output} is the run's own log; choose another file")
    read, patterns = frames.curves if args.wide else frames.scalars, args.metric or ["*"]
    parts = [read(each, patterns) for each in sweep.runs]
    table = frames.frame(parts, None if is_one_run else [each.name for each in sweep.runs])
    if by and not is_one_run:
        labels = {each.name: group.label for group in sweep.groups(by) for each in group.runs}
        table["group"] = table["run"].map(labels).astype("category")
    count = len(table)
    args.output.parent.mkdir(parents=True, exist_ok=True)
    with replacing(args.output) as file:
        write(frames.wide(table) if args.wide else table, file)
    print(f"Wrote {count:,} values to {args.output}")


def _as_text(name: str) -> str:
    return f"'{name}" if _NOT_TEXT.match(name) else name


def _csv(table: pd.DataFrame, file: IO[bytes]) -> None:
    """A value that isn't there, as in a wide table, is an empty cell."""
    for key, column in table.items():
        if isinstance(column.dtype, pd.CategoricalDtype):
            table[key] = column.cat.rename_categories(_as_text)
        elif isinstance(column.dtype, pd.Float64Dtype):
            table[key] = column.astype(object).where(~column.isna(), "")
    table.rename(columns=_as_text).to_csv(
        file, index=False, na_rep="NaN", encoding="utf-8-sig", lineterminator="\r\n"
    )


def _parquet(table: pd.DataFrame, file: IO[bytes]) -> None:
    import pyarrow as pa
    import pyarrow.parquet

    # From NumPy, since Arrow takes a NaN of pandas for a missing value.
    columns = {key: each.to_numpy() if each.dtype == float else each for key, each in table.items()}
    pyarrow.parquet.write_table(pa.table(columns), file)


def _json_lines(table: pd.DataFrame, file: IO[bytes]) -> None:
    for row in table.itertuples(index=False):
        cells = zip(table.columns, row, strict=True)
        file.write(strict_line({key: each for key, each in cells if each is not pd.NA}).encode())


_FORMATS = {".csv": _csv, ".parquet": _parquet, ".jsonl": _json_lines, ".json": _json_lines}
