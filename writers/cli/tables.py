"""Text in columns, within the terminal's width."""

import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rich.cells import cell_len

from writers.read.legend import printable

BARS = "▁▂▃▄▅▆▇█"

_GAP, _LEAST = 2, 5
_MARKS = f"{BARS}↓↑─…±"
_PLAIN = dict(zip(map(ord, _MARKS), [*"_.-:=+*#v^-~", "+-"], strict=True))


class Cells(NamedTuple):
    """A column. `over` is a second header, which may reach over the next columns that have none."""

    header: str
    cells: Sequence[str]
    is_right: bool = False
    over: str = ""
    least: int | None = None  # the width to which it may be cut


def terminal_width() -> int:
    return max(shutil.get_terminal_size((100, 24)).columns, 40)


def _as_shown(text: str) -> str:
    if text.isascii() and text.isprintable():
        return text
    encoding = (sys.stdout.encoding or "utf-8").lower()
    text = printable(text) if encoding.startswith("utf") else printable(text).translate(_PLAIN)
    return text.encode(encoding, "backslashreplace").decode(encoding)


def say(*paragraphs: str, indent: str = "") -> None:
    """A path or a command is never broken, so that it can be copied."""
    for text in map(_as_shown, paragraphs):
        options = {"break_long_words": False, "break_on_hyphens": False}
        print(textwrap.fill(text, terminal_width(), subsequent_indent=indent, **options))  # type: ignore[arg-type]


def print_lines(lines: Iterable[str], indent: str) -> None:
    """As they are, each cut to the terminal's width."""
    for line in lines:
        print(_fit(indent + line.expandtabs(), terminal_width(), False).rstrip())


def least_width(columns: Sequence[Cells]) -> int:
    return sum(_widths(columns, 0)) + _GAP * (len(columns) - 1)


def fits(columns: Sequence[Cells]) -> bool:
    return least_width(columns) <= terminal_width()


def print_table(columns: Sequence[Cells]) -> None:
    if not fits(columns):  # then any text gives way, but no number
        columns = [each if each.is_right else each._replace(least=_LEAST) for each in columns]
    widths = _widths(columns, terminal_width())
    if any(column.over for column in columns):
        spans = [(columns[s[0]].over, sum(widths[i] + _GAP for i in s)) for s in _spans(columns)]
        _print_row(_fit(over, width - _GAP, False) for over, width in spans)
    for number, row in enumerate(zip(*([c.header, *c.cells] for c in columns), strict=True)):
        cells = zip(row, widths, columns, strict=True)
        _print_row(_fit(text, width, column.is_right) for text, width, column in cells)
        if not number:
            _print_row([_as_shown("─") * (sum(widths) + _GAP * (len(widths) - 1))])


def _print_row(cells: Iterable[str]) -> None:
    print((" " * _GAP).join(cells).rstrip())


def _spans(columns: Sequence[Cells]) -> list[range]:
    starts = [place for place, column in enumerate(columns) if column.over or not place]
    return [range(*ends) for ends in zip(starts, [*starts[1:], len(columns)], strict=True)]


def _widths(columns: Sequence[Cells], room: int) -> list[int]:
    """The widest of those that may be cut gives way first."""
    widths = [max(cell_len(_as_shown(text)) for text in (c.header, *c.cells)) for c in columns]
    for span in _spans(columns):
        own = sum(widths[place] + _GAP for place in span) - _GAP
        widths[span[0]] += max(min(cell_len(_as_shown(columns[span[0]].over)), 40) - own, 0)
    for _ in range(sum(widths) + _GAP * (len(widths) - 1) - room):
        if not (long := [i for i, c in enumerate(columns) if c.least and widths[i] > c.least]):
            break
        widths[max(long, key=widths.__getitem__)] -= 1
    return widths


def _fit(text: str, width: int, is_right: bool) -> str:
    """What is too long loses its middle, since names differ at their ends."""
    whole = text = _as_shown(text)
    kept = width
    while cell_len(text) > width:
        kept -= 1
        text = whole[: kept // 2] + _as_shown("…") + whole[len(whole) - (kept + 1) // 2 :]
    padding = " " * (width - cell_len(text))
    return padding + text if is_right else text + padding
