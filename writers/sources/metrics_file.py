"""Logs with a JSON object on each line: detectron2's ``metrics.json``, and mmengine's."""

import json
import math
import zlib
from itertools import islice
from pathlib import Path
from typing import IO, Any

from writers.sources.imported import Part, Place, as_number, as_step
from writers.sources.log_file import LogFile

PutAt = dict[str, int | None]

_HEAD_LINES, _MAX_HEAD_LINE_BYTES = 20, 1 << 22


def beside(path: Path) -> Path:
    """Where the rows go if the user's own file, which isn't a log, has the name."""
    return path.with_name(f"{path.stem}.events{path.suffix}")


def in_folder(run: Path) -> Path:
    path = run / "metrics.json"
    return beside(path) if beside(path).is_file() else path


def parse_row(line: bytes) -> dict[str, Any] | None:
    """None if the line isn't a JSON object. Python's parser takes detectron2's bare NaN."""
    try:
        row = json.loads(line)
    except (ValueError, RecursionError):
        return None
    return row if isinstance(row, dict) else None


def step_of(row: dict[str, Any]) -> int | None:
    return as_step(row.get("iteration"))


def numbers_of(row: dict[str, Any], *left_out: str) -> dict[str, float]:
    return {
        name: number
        for name, value in row.items()
        if name not in left_out
        and (number := value if type(value) is float else as_number(value)) is not None
    }


def notes_file(log: Path) -> Path:
    """For a line of our own: the iterations at which its values were put, if not at its step."""
    return log.with_name(f".{log.name}.iterations")


def note_key(offset: int, line: bytes) -> str:
    return f"{offset:x}-{zlib.crc32(line):08x}"


def read_notes(log: Path) -> dict[str, PutAt]:
    if not notes_file(log).exists():
        return {}
    with open(notes_file(log), "rb") as file:
        return {
            note["line"]: {name: when for when, names in note["put_at"] for name in names}
            for note in filter(None, map(parse_row, file))
        }


class JsonLines(LogFile):
    step_key: str

    @classmethod
    def recognises(cls, path: Path) -> bool:
        """By its first lines. An empty file is a log that has no row yet."""
        with open(path, "rb") as file:
            lines = list(
                islice(iter(lambda: file.readline(_MAX_HEAD_LINE_BYTES), b""), _HEAD_LINES)
            )
        return not lines or any(cls.step_key in (parse_row(line) or ()) for line in lines)

    def start(self) -> None:
        super().start()
        self._lines = 0
        self._unreadable: list[int] = []

    def parse(self, offset: int, line: bytes) -> dict[str, Any] | None:
        return parse_row(line)

    def take(self, step: int, row: dict[str, Any]) -> None:
        raise NotImplementedError

    def read(self, file: IO[bytes]) -> int:
        offset, torn = file.tell(), []
        for line in file:
            row, number, is_ended = self.parse(offset, line), self._lines + 1, line.endswith(b"\n")
            is_whole = row is not None or not line.strip()
            if not is_whole:  # after a kill in mid-line, the next row is glued to the torn one
                row = parse_row(line[line.rfind(b'{"') :])
            if row is None and not is_ended:  # it may be being written
                torn = [] if is_whole else [number]
                break
            step = as_step(row.get(self.step_key)) if row else None
            if row and step is not None:
                self.take(step, row)
            if not is_whole or (row and step is None):
                self._unreadable.append(number)
            offset, self._lines = offset + len(line), self._lines + is_ended
        self.complaint = ""
        if bad := self._unreadable + torn:
            self.complaint = (
                f"{len(bad):,} line(s), the first being line {bad[0]}, are not JSON objects with "
                f"the key {self.step_key!r}. What can't be read there is left out."
            )
        return offset


class MetricsFile(JsonLines):
    """The file doesn't mark resumes. One starts wherever a name's step repeats or goes back."""

    step_key = "iteration"

    def start(self) -> None:
        super().start()
        self._newest: dict[str, int] = {}

    def take(self, step: int, row: dict[str, Any]) -> None:
        if not (values := numbers_of(row, "iteration")):
            return
        if any(self._newest.get(name, -math.inf) >= step for name in values):
            self.parts.append(Part())
            self._newest = {}
        self._newest.update(dict.fromkeys(values, step))
        part = self.parts[-1]
        part.start_iter = max(step if part.start_iter is None else min(step, part.start_iter), 0)
        part.add(Place(step, step), values)
