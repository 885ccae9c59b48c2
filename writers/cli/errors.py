"""Mistakes that get one line, and no traceback."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from writers.checks import ConfigError
from writers.record.layout import RecordError
from writers.urls import as_typed


@contextmanager
def one_line_errors(*others: type[Exception]) -> Iterator[None]:
    try:
        yield
    except (ConfigError, RecordError, *others) as error:  # type: ignore[misc]
        print(f"error: {as_typed(error)}", file=sys.stderr)
        raise SystemExit(2) from None
