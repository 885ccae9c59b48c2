"""`Screen`: the lines that a terminal would be left with, less their colours."""

import codecs
import re
from collections import defaultdict
from functools import partial

_DECODER = partial(codecs.getincrementaldecoder("utf-8"), "replace")
_LIVE_ROWS = 100  # which the cursor can go back to
_MAX_LINE = 10_000  # a longer one is wrapped
_CONTROL = re.compile(
    r"\x1b\[([0-?]*)[ -/]*([@-~])|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)|\x1b[ -/]*[0-~]"
    r"|[\x00-\x08\x0b-\x1f\x7f-\x9f]"
)
_UNFINISHED = re.compile(r"\x1b(\[[0-?]*[ -/]*|\][^\x07\x1b]{0,2000}\x1b?|[ -/]*)\Z")


class Screen:
    def __init__(self) -> None:
        self.rows = [""]
        self._row = self._column = 0
        self._decoders: dict[int, codecs.IncrementalDecoder] = defaultdict(_DECODER)
        self._held: dict[int, str] = {}

    def feed(self, data: bytes, stream: int = 0) -> None:
        """A character or a sequence may be parted between two calls for one `stream`."""
        text = self._held.pop(stream, "") + self._decoders[stream].decode(data)
        if unfinished := _UNFINISHED.search(text, max(len(text) - 2100, 0)):
            text, self._held[stream] = text[: unfinished.start()], unfinished[0]
        done, text = 0, text.replace("\r\n", "\n")
        for found in _CONTROL.finditer(text):
            self._write(text[done : found.start()])
            self._obey(found[2] or found[0], found[1] or "")
            done = found.end()
        self._write(text[done:])

    def take_the_settled(self) -> list[str]:
        """The rows that nothing can change any more."""
        count = max(min(len(self.rows) - _LIVE_ROWS, self._row), 0)
        settled, self.rows, self._row = self.rows[:count], self.rows[count:], self._row - count
        return settled

    def _write(self, text: str) -> None:
        for number, line in enumerate(text.split("\n")):
            if number:
                self._go_to(self._row + 1, 0)
            while line:
                if self._column >= _MAX_LINE:
                    self._go_to(self._row + 1, 0)
                row, start = self.rows[self._row], self._column
                part, line = line[: _MAX_LINE - start], line[_MAX_LINE - start :]
                self._column += len(part)
                self.rows[self._row] = row[:start].ljust(start) + part + row[self._column :]

    def _go_to(self, row: int, column: int) -> None:
        self._row = max(row, len(self.rows) - _LIVE_ROWS, 0)
        self._column = min(max(column, 0), _MAX_LINE)
        self.rows += [""] * (self._row + 1 - len(self.rows))

    def _obey(self, code: str, argument: str) -> None:
        given = int(argument[:4]) if argument.isdecimal() else 0
        count, row, column = max(given, 1), self._row, self._column
        lines = min(count, _LIVE_ROWS)
        moves = {"\r": (row, 0), "\b": (row, column - 1), "G": (row, count - 1)}
        moves |= {"A": (row - lines, column), "B": (row + lines, column), "F": (row - lines, 0)}
        moves |= {"C": (row, column + count), "D": (row, column - count), "E": (row + lines, 0)}
        if code in moves:
            self._go_to(*moves[code])
        elif code == "K" or (code == "J" and not given):  # what a screen is cleared of is kept
            text = self.rows[row]
            self.rows[row] = [text[:column], " " * column + text[column:], ""][min(given, 2)]
            if code == "J":
                del self.rows[row + 1 :]
