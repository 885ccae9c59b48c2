"""`writers export`."""

import argparse
import re
from pathlib import Path
from typing import IO, TYPE_CHECKING

from writers.analysis.read import metrics_file_of, read_run
from writers.backends.json import strict_line
from writers.config.parse import ConfigError
from writers.files import replacing

if TYPE_CHECKING:
    import pandas as pd

HELP = "write every scalar to a CSV, Parquet or JSON lines file"

# What a spreadsheet would take for a formula, a number, a date or a truth value.
_MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_NOT_TEXT = re.compile(rf"""[-=+@'"#$€£.,(\d\s]|(true|false)$|({_MONTHS})[a-z]*[-/ .]?\d+$""", re.I)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run", metavar="RUN", help="a run's folder")
    add("-o", "--output", required=True, type=Path, metavar="FILE", help=", ".join(_FORMATS))
    add("-m", "--metric", default="*", metavar="GLOB", help="only these names")


def run(args: argparse.Namespace) -> None:
    write = _FORMATS.get(args.output.suffix.lower())
    if write is None:
        raise ConfigError(f"{args.output} must end in {', '.join(_FORMATS)}")
    recorded = read_run(args.run)
    if args.output.resolve() == metrics_file_of(recorded).resolve():
        raise ConfigError(f"{args.output} is the run's own log; choose another file")
    table = recorded.scalars(args.metric)
    args.output.parent.mkdir(parents=True, exist_ok=True)
    with replacing(args.output) as file:
        write(table, file)
    print(f"Wrote {len(table):,} values to {args.output}")


def _csv(table: "pd.DataFrame", file: IO[bytes]) -> None:
    names = table["name"].cat.rename_categories(lambda n: f"'{n}" if _NOT_TEXT.match(n) else n)
    table.assign(name=names).to_csv(
        file, index=False, na_rep="NaN", encoding="utf-8-sig", lineterminator="\r\n"
    )


def _parquet(table: "pd.DataFrame", file: IO[bytes]) -> None:
    import pyarrow as pa
    import pyarrow.parquet

    # From NumPy, since Arrow takes a NaN of pandas for a missing value.
    columns = {key: table[key] if key == "name" else table[key].to_numpy() for key in table}
    pyarrow.parquet.write_table(pa.table(columns), file)


def _json_lines(table: "pd.DataFrame", file: IO[bytes]) -> None:
    for row in table.itertuples(index=False):
        file.write(strict_line(dict(zip(table.columns, row, strict=True))).encode())


_FORMATS = {".csv": _csv, ".parquet": _parquet, ".jsonl": _json_lines, ".json": _json_lines}
