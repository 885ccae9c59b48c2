"""Mistakes that get one line, and no traceback."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from writers.config.parse import ConfigError


@contextmanager
def one_line_errors() -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        print(f"error: {error}", file=sys.stderr)
        raise SystemExit(2) from None
