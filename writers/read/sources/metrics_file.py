"""The ``metrics.json`` that this library writes, and the notes that it keeps beside that."""

import json
import zlib
from pathlib import Path
from typing import Any

from writers.read.sources.imported import as_step

PutAt = dict[str, int | None]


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


def notes_file(log: Path) -> Path:
    """For a line of our own: the iterations at which its values were put, if not at its step."""
    return log.with_name(f".{log.name}.iterations")


def note_key(offset: int, line: bytes) -> str:
    return f"{offset:x}-{zlib.crc32(line):08x}"


def read_notes(log: Path, start: int = 0) -> dict[str, PutAt]:
    if not notes_file(log).exists():
        return {}
    with open(notes_file(log), "rb") as file:
        file.seek(start)
        return {
            note["line"]: {name: when for when, names in note["put_at"] for name in names}
            for note in filter(None, map(parse_row, file))
        }
