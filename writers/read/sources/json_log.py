"""A log in JSON: an object on each line, or one document that has rows or columns."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import zip_longest
from typing import IO, Any

from writers.read.sources.metrics_file import parse_row
from writers.read.sources.rows import RowLog
from writers.read.sources.steps import steps_among
from writers.read.sources.tools import ANY

_FIRST_ROW, _COMMA = re.compile(r"\[\s*(?=\{)"), re.compile(r"\s*,\s*")


def is_a_document(head: bytes) -> bool:
    """As opposed to lines, the first of which a kill may have torn."""
    lines = head.removeprefix(b"\xef\xbb\xbf").strip().splitlines()
    if len(lines) > 1 and any(line.startswith(b'{"') and parse_row(line) for line in lines[:20]):
        return lines[0].startswith(b"[")
    row = parse_row(lines[0]) if lines else {}
    return row is None or _rows_in(row) != [row]


def rows_at_the_start(head: bytes, under: str | None) -> list[dict[str, Any]]:
    if is_a_document(head):
        return [each for each in _document(head, under)[1] if isinstance(each, dict)]
    return [*filter(None, map(parse_row, head.splitlines()[:20]))]


class JsonLog(RowLog):
    def start(self) -> None:
        super().start()
        self._lines = 0

    def parse(self, offset: int, line: bytes) -> dict[str, Any] | None:
        return parse_row(line)

    def read_rows(self, file: IO[bytes]) -> int:
        offset = file.tell()
        if not offset and (self.tool.under or is_a_document(file.read(1 << 20))):
            file.seek(0)
            return self._read_whole(file.read())
        file.seek(offset)
        self.is_provisional = False
        for line in file:
            row, is_ended = self.parse(offset, line), line.endswith(b"\n")
            is_whole = row is not None or not line.strip()
            if not is_whole:  # after a kill in mid-line, the next row is glued to the torn one
                row = parse_row(line[line.rfind(b'{"') :])
            if row is None and not is_ended:  # it may be being written
                self.remarks += ["Its last line is cut short, and is left out."] * (not is_whole)
                break
            if not (self._try(row) and is_whole):
                self.unreadable.append(f"line {self._lines + 1}")
            offset, self._lines = offset + len(line), self._lines + is_ended
        self.is_provisional = self._lines < 2
        return offset

    def _try(self, row: Any) -> bool:
        try:
            if row:
                self.take(row)
        except (ValueError, AttributeError, RecursionError):
            return False
        return True

    def _read_whole(self, data: bytes) -> int:
        document, rows = _document(data, self.tool.under)
        if document is None:
            self.remarks.append("It is not whole JSON. Its whole rows are read.")
        for key in self.tool.settings if isinstance(document, dict) else ():
            if (value := document.get(key)) is not None:
                self.config |= value if isinstance(value, dict) else {key: value}
        lists = (
            _flat(document).values() if isinstance(document, dict) and not self.tool.under else ()
        )
        if len({len(e) for e in lists if isinstance(e, list) and e and len(e) <= len(rows)}) > 1:
            self.remarks.append(
                "Its lists differ in length, and each is taken to start at the first row."
            )
        if bad := sum(not self._try(row) for row in rows):
            self.remarks.append(f"{bad:,} of its rows can't be read, and are left out.")
        self.is_provisional = True
        return len(data)


def _document(data: bytes, under: str | None) -> tuple[Any, list[Any]]:
    """The first is None if it is torn."""
    with suppress(ValueError, RecursionError):
        document = json.loads(data)
        rows = document.get(under) if under and isinstance(document, dict) else document
        return document, _rows_in(rows)
    return None, list(_whole_rows(data.decode(errors="replace")))


def _rows_in(document: Any) -> list[Any]:
    """A list of rows, an object with one such list, Keras's history of columns, or one row."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else []
    lists = {key: each for key, each in document.items() if isinstance(each, list) and each}
    if len(tables := [each for each in lists.values() if isinstance(each[0], dict)]) == 1:
        return tables[0]
    cells = _flat(document)
    columns = {key: each for key, each in cells.items() if isinstance(each, list)}
    others = {key: each for key, each in cells.items() if key not in columns}
    if not any(columns.values()) or steps_among(others, ANY):
        return [document]
    rows = [dict(zip(columns, each, strict=True)) for each in zip_longest(*columns.values())]
    rows[-1] |= others
    return rows


def _flat(document: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """pandas saves a column as an object, by the numbers of its rows."""
    found: dict[str, Any] = {}
    for key, each in document.items():
        if isinstance(each, dict) and key != "config":
            is_a_column = [*each] == [*map(str, range(len(each)))]
            name = prefix + key
            found |= {name: [*each.values()]} if is_a_column else _flat(each, f"{name}/")
        else:
            found[prefix + key] = each
    return found


def _whole_rows(text: str) -> Iterator[Any]:
    found, decoder = _FIRST_ROW.search(text), json.JSONDecoder()
    with suppress(ValueError, RecursionError):
        while found:
            row, end = decoder.raw_decode(text, found.end())
            yield row
            found = _COMMA.match(text, end)
