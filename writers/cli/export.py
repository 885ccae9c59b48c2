"""`writers export`."""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import pandas as pd

from writers.backends.json import strict_line
from writers.cli import choice
from writers.files import replacing
from writers.read import frames
from writers.read.sheets import as_text_in_a_spreadsheet
from writers.read.sweep import QueryError

HELP = "write every scalar to a CSV, Parquet, JSON or JSON lines file"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    choice.add_arguments(parser)
    add = parser.add_argument
    add("-o", "--output", required=True, type=Path, metavar="FILE", help=", ".join(_FORMATS))
    add("--wide", action="store_true", help="a row for each step, and a column for each name")


def run(args: argparse.Namespace) -> None:
    write = _FORMATS[choice.check_output(args.output, _FORMATS)]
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


def _csv(table: pd.DataFrame, file: IO[bytes]) -> None:
    """A value that isn't there, as in a wide table, is an empty cell."""
    for key, column in table.items():
        if isinstance(column.dtype, pd.CategoricalDtype):
            table[key] = column.cat.rename_categories(as_text_in_a_spreadsheet)
        elif isinstance(column.dtype, pd.Float64Dtype):
            table[key] = column.astype(object).where(~column.isna(), "")
    table.rename(columns=as_text_in_a_spreadsheet).to_csv(
        file, index=False, na_rep="NaN", encoding="utf-8-sig", lineterminator="\r\n"
    )


def _parquet(table: pd.DataFrame, file: IO[bytes]) -> None:
    import pyarrow as pa
    import pyarrow.parquet

    # From NumPy, since Arrow takes a NaN of pandas for a missing value.
    columns = {key: each.to_numpy() if each.dtype == float else each for key, each in table.items()}
    pyarrow.parquet.write_table(pa.table(columns), file)


def _lines(table: pd.DataFrame) -> Iterator[bytes]:
    for row in table.itertuples(index=False):
        cells = zip(table.columns, row, strict=True)
        yield strict_line({key: each for key, each in cells if each is not pd.NA}).encode()


def _json_lines(table: pd.DataFrame, file: IO[bytes]) -> None:
    file.writelines(_lines(table))


def _json(table: pd.DataFrame, file: IO[bytes]) -> None:
    file.write(b"[")
    file.writelines(b"," * bool(n) + b"\n" + line.rstrip() for n, line in enumerate(_lines(table)))
    file.write(b"\n]\n")


_FORMATS = {".csv": _csv, ".parquet": _parquet, ".jsonl": _json_lines, ".json": _json}
