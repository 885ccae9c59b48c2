"""A log with a header and a row on each line, as a program or a spreadsheet has saved it."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import IO, Any

from writers.read.sources import cells
from writers.read.sources.rows import RowLog
from writers.read.sources.steps import steps_among
from writers.read.sources.tools import Tool

_DELIMITERS = ",;\t| "
_TITLE_LINES, _RECENT = 30, 100
_TOTALS = ("total", "totals", "grand total", "sum")


def _split(line: str, delimiter: str) -> list[str]:
    with suppress(csv.Error):
        found = next(csv.reader([line.strip(" ")], delimiter=delimiter, skipinitialspace=True), [])
        return [cell.strip() for cell in found]
    return []


def header_in(lines: list[str], tool: Tool) -> tuple[int, str, list[str]] | None:
    """Its place, its delimiter and its names. That with a step counts, or else one over numbers."""
    for needs_a_step in (True, False):
        for place, line in enumerate(lines[:_TITLE_LINES]):
            filled = (each for each in lines[place + 1 :] if each.strip(_DELIMITERS + "\r\n"))
            below = list(islice(filled, 1 + needs_a_step))  # the first may have units
            for delimiter in _DELIMITERS if needs_a_step else _DELIMITERS[:-1]:
                names = _split(line.lstrip("#"), delimiter)
                if sum(map(bool, names)) < 2 or _has_a_number(names):
                    continue
                widths = [len(r) for each in below if _has_a_number(r := _split(each, delimiter))]
                if delimiter == " " or not needs_a_step:  # any sentence has spaces
                    fits = len(names) in widths
                else:
                    fits = max(widths, default=0) > 1 or not below
                if fits and (not needs_a_step or steps_among(names, tool)):
                    return place, delimiter, names
    return None


def _has_a_number(row: list[str]) -> bool:
    return any(cells.number(each, True) is not None for each in row)


class CsvLog(RowLog):
    def start(self) -> None:
        super().start()
        self._names: list[str] = []
        self._delimiter, self._lines = ",", 0
        self._has_commas: bool | None = False

    def read_rows(self, file: IO[bytes]) -> int:
        start, data = file.tell(), file.read()
        text = data.decode("utf-8-sig", "replace")
        lines = re.findall(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+", text)
        is_open = bool(data) and not data.endswith((b"\n", b"\r"))
        if not self._names and not self._find_the_header(lines):
            return start
        if is_open and lines and (start or self._is_cut(lines)):  # the first: it is being written
            self.remarks.append(
                "Its last line has no line break and may be cut short, so it is left out."
            )
            lines.pop()
        first = self._lines
        reader = csv.reader(lines, delimiter=self._delimiter, skipinitialspace=True)
        for row in _rows(reader):
            self._lines = first + reader.line_num
            try:
                self._take(row)
            except ValueError as error:
                self.unreadable.append(f"line {self._lines}, since {error}")
        if self._has_commas is None:
            meaning = "a fraction" if self._delimiter == ";" else "a whole number"
            self.remarks.append(f"A number such as 1,234 is taken for {meaning}.")
        if "\ufffd" in "".join(self._names):
            self.remarks.append("Its header is not UTF-8, so some names have lost a letter.")
        self.is_provisional = is_open or self._has_commas is None or self._lines < _TITLE_LINES
        return start + len(data)

    def _is_cut(self, lines: list[str]) -> bool:
        """People leave the last line open too. Its last cell may be the start of a longer."""
        *above, last = ([*_split(each, self._delimiter)[-1:], ""][0] for each in lines[-_RECENT:])
        form, *forms = (re.sub(r"\d", "0", each) for each in [last, *above])
        is_less = last.isdecimal() and any(e.isdecimal() and float(e) > float(last) for e in above)
        return is_less or any(each != form and each.startswith(form) for each in forms)

    def _find_the_header(self, lines: list[str]) -> bool:
        if (found := header_in(lines, self.tool)) is None:
            self.remarks += ["It has no header over rows of numbers."] * bool(lines)
            return False
        place, self._delimiter, names = found
        self._set_names(names)
        self._lines = place + 1
        del lines[: place + 1]
        with_commas = lines if self._delimiter != "," else [each for each in lines if '"' in each]
        if any("," in each for each in with_commas):
            found_cells = (cell for line in lines for cell in _split(line, self._delimiter))
            self._has_commas = cells.has_decimal_commas(found_cells)
        return True

    def _set_names(self, names: list[str]) -> None:
        self._names, self._step_name = [], [*steps_among(names, self.tool), ""][0]
        for name in names:
            count = names[: len(self._names)].count(name)
            self._names.append(f"{name} ({count + 1})" if count and name else name)
        self._width = max(place for place, name in enumerate(names, 1) if name)

    def _take(self, row: list[str] | None) -> None:
        if row is None:
            raise ValueError("it is no row")
        if self._step_name and self._step_name in [each.strip() for each in row if each[-1:] > "9"]:
            return self._set_names([each.strip() for each in row])  # a new start has appended
        if not any(map(str.strip, row)):
            return
        if len(row) < self._width or any(map(str.strip, row[len(self._names) :])):
            raise ValueError(f"it has {len(row)} cell(s) and the header {len(self._names)}")
        commas = self._delimiter == ";" if self._has_commas is None else self._has_commas
        values: dict[str, Any] = {}
        for name, cell in zip(self._names, row, strict=False):
            if cell and name:
                try:
                    values[name] = float(cell if not commas or "." not in cell else "")
                except ValueError:
                    values[name] = cell if (found := cells.number(cell, commas)) is None else found
        if isinstance(step := values.get(self._step_name), str) and not cells.is_blank(step):
            if not (of_all := re.fullmatch(r"\[?(\d+) ?/ ?\d+\]?", step.strip())):
                raise ValueError(f"its {self._step_name} is {step!r}")
            values[self._step_name] = float(of_all[1])
        if row[0].strip().lower() in _TOTALS and "value" not in self._names:
            raise ValueError("it is a spreadsheet's sum")
        self.take(values)


def _rows(reader: Any) -> Iterator[list[str] | None]:
    while True:
        try:
            yield next(reader)
        except csv.Error:
            yield None
        except StopIteration:
            return
