"""What a W&B run really holds.

W&B can't be asked for the newest step of each name, and a kill loses the rows in its buffers. So
each row is noted in a ledger before it is logged. W&B keeps rows in order, so their count, from
the server or from a local log, says how much of the ledger arrived.
"""

import json
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from writers.backends.held import Held
from writers.files import AppendFile
from writers.record.metrics_file import parse_row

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

    def note(self, first_row: int, rows: Sequence[tuple[int, Sequence[str]]]) -> None:
        """Each row as its step and names."""
        self._append(
            [{"row": row, "step": s, "names": n} for row, (s, n) in enumerate(rows, first_row)]
        )

    def held(self) -> Held:
        starts = [line for line in _read(self._path) if "folder" in line]
        arrived = {
            start["folder"]: self._arrived(start, starts[i + 1 :]) for i, start in enumerate(starts)
        }
        held = Held()
        limit = 0.0
        for line in _read(self._path):
            if "folder" in line:
                limit = arrived[line["folder"]]
            elif line["row"] < limit:
                for name in line["names"]:
                    held.note(name, line["step"])
        return held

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


def last_run(folder: str | None) -> dict[str, str]:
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
