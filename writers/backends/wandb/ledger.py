"""What a W&B run really holds.

W&B can't be asked for the newest step of each name, and a kill loses the rows in its buffers. So
each row is noted in a ledger before it is logged. W&B keeps rows in order, so their count, from
the server or from a local log, says how much of the ledger arrived.
"""

import json
import struct
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from writers.backends.lines import Line
from writers.files import AppendFile, PathLike
from writers.pipeline.batch import Point
from writers.sources.metrics_file import parse_row

_BLOCK = 32768
_CHUNK_HEADER = struct.Struct("<IHB")  # a checksum, the length, and which part of a record it is
_WHOLE, _LAST = 1, 4


class Ledger:
    """``wandb/ledger-<id>.jsonl``: a line for each start of the run, then one for each row."""

    def __init__(self, run: Any) -> None:
        self._folder = Path(run.dir).parent
        self._path = self._folder.parent / f"ledger-{run.id}.jsonl"
        self._online = not run.offline
        lines = _read(self._path)
        if not any(line.get("folder") == self._folder.name for line in lines):
            run.log({}, commit=False)  # until the first log, a resumed run's step reads 0
            start = {"folder": self._folder.name, "online": self._online, "first_row": run.step}
            self._append([start | {"id": run.id, "project": run.project, "entity": run.entity}])

    def note(self, first_row: int, rows: Sequence[tuple[Line, Sequence[str]]]) -> None:
        """Each row, and the names that it shows."""
        self._append(
            [
                {
                    "row": row,
                    "step": line.fields["iteration"],
                    "names": names,
                    "put_at": line.put_at,
                }
                for row, (line, names) in enumerate(rows, first_row)
            ]
        )

    def held(self) -> Iterator[Point]:
        starts = [line for line in _read(self._path) if "folder" in line]
        arrived = {
            start["folder"]: self._arrived(start, starts[i + 1 :]) for i, start in enumerate(starts)
        }
        limit = 0.0
        rows: dict[int, dict[str, Any]] = {}  # a row that is noted again was not logged before
        for line in chain(_read(self._path), [{"folder": None}]):
            if "folder" in line:
                yield from (point for row in rows.values() for point in _points(row))
                rows, limit = {}, arrived.get(line["folder"], 0)
            elif line["row"] < limit:
                rows[line["row"]] = line

    def _arrived(self, start: dict[str, Any], later: list[dict[str, Any]]) -> float:
        """The number of the first row that one start of the run lost."""
        if not later:
            return float("inf")  # this process
        logs = list((self._folder.parent / start["folder"]).glob("run-*.wandb"))
        on_server = [each["first_row"] for each in later if each["online"]]
        if start["online"] and on_server:
            return min(on_server)
        if self._online and not any(log.with_suffix(".wandb.synced").exists() for log in logs):
            return 0  # offline, and never uploaded
        return start["first_row"] + sum(map(_count_rows, logs))

    def _append(self, lines: list[dict[str, Any]]) -> None:
        file = AppendFile(self._path)
        try:  # each starts a line of its own, whatever a kill left at the end
            file.append("".join(f"\n{json.dumps(line)}" for line in lines).encode())
        finally:
            file.close()


def _points(line: dict[str, Any]) -> list[Point]:
    """A line without ``put_at`` is from before iterations were kept."""
    step, put_at = line["step"], line.get("put_at")
    return [
        (name, step, None if put_at is None else put_at.get(name, step)) for name in line["names"]
    ]


def run_ids(folder: Path) -> list[str]:
    """Of the runs in ``folder/wandb`` that this library has logged to."""
    return [path.stem.removeprefix("ledger-") for path in folder.glob("wandb/ledger-*.jsonl")]


def last_run(folder: PathLike | None) -> dict[str, str]:
    """The id, project and entity of the newest run in ``folder/wandb``, if there is one."""
    ledgers = Path(folder).glob("wandb/ledger-*.jsonl") if folder else ()
    for path in sorted(ledgers, key=lambda path: path.stat().st_mtime_ns, reverse=True):
        for line in _read(path):
            return {key: line[key] for key in ("id", "project", "entity") if line.get(key)}
    return {}


def _read(path: Path) -> Iterator[dict[str, Any]]:
    if path.exists():
        with open(path, "rb") as file:
            yield from filter(None, map(parse_row, file))


def _count_rows(log: Path) -> int:
    """The whole history records in a local log: LevelDB's format, after a header of 7 bytes."""
    from google.protobuf.message import DecodeError
    from wandb.proto.wandb_internal_pb2 import Record  # type: ignore[attr-defined]

    count, record, position = 0, b"", 7
    with open(log, "rb") as file:
        while block := file.read(_BLOCK):
            while position + _CHUNK_HEADER.size <= len(block):
                _, length, part = _CHUNK_HEADER.unpack_from(block, position)
                position += _CHUNK_HEADER.size + length
                record += block[position - length : position]
                if part in (_WHOLE, _LAST) and position <= len(block):
                    try:
                        count += Record.FromString(record).HasField("history")
                    except DecodeError:
                        return count
                    record = b""
            position = 0
    return count
