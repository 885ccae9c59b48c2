"""Numbers and times, as programs print them and as spreadsheets save them."""

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime

_BLANK = frozenset(["", "-", "--", "na", "n/a", "#n/a", "none", "null", "<na>"])
_TRUTH = {"true": 1.0, "false": 0.0}
_WRAPPED = re.compile(
    r"[\w.]*[(\[]+\s*([^\s,()\[\]]+?)\s*(?:[\])]+|\]?,\s*\w+=.*\))"
)  # tensor(0.5)
_SPACES = re.compile(r"(?<=\d)[\s'’](?=\d{3}\b)")  # noqa: RUF001
_GROUPED = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+(\D\d*)?") for mark in ".,"}
_COMMA = re.compile(r"[-+−]?[\d.\s]*\d,\d+([eE][-+]?\d+)?\s*%?")  # noqa: RUF001


def is_blank(text: str) -> bool:
    return text.strip().lower() in _BLANK


def has_decimal_commas(cells: Iterable[str]) -> bool | None:
    """None if no cell tells, though one such as ``1,234`` needs it told."""
    doubt = False
    for cell in map(str.strip, cells):
        if _COMMA.fullmatch(cell):
            if not _GROUPED[","].fullmatch(cell):
                return True
            doubt = True
        elif "." in cell and not _GROUPED["."].fullmatch(cell) and number(cell) is not None:
            return False
    return None if doubt else False


def number(text: str, decimal_commas: bool = False) -> float | None:
    """Of ``0.5``, ``1,234.5``, ``tensor(0.5)`` or ``50%``. None for other text."""
    text = _SPACES.sub("", text.strip().removeprefix("'").replace("−", "-"))  # noqa: RUF001
    if found := _WRAPPED.fullmatch(text):
        text = found[1] if text[0] != "(" else f"-{found[1]}"  # as in accounts
    scale, text = (100, text[:-1].rstrip()) if text.endswith("%") else (1, text)
    if _GROUPED[mark := "." if decimal_commas else ","].fullmatch(text):
        text = text.replace(mark, "")
    text = text.replace(",", ".") if decimal_commas else text
    try:
        return float(text) if scale == 1 else float(f"{float(text) / scale:.15g}")
    except ValueError:
        return _TRUTH.get(text.lower())


def moment(value: float | str) -> float:
    """In seconds since 1970, or NaN if it is no such time."""
    if isinstance(value, float):
        return value / 1000 if 1e12 < value < 1e13 else value if 1e9 < value < 1e10 else math.nan
    with suppress(ValueError, OverflowError, OSError):
        return datetime.fromisoformat(value.strip().replace("Z", "+00:00")).timestamp()
    return math.nan
