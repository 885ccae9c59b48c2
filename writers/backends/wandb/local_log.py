"""The end of a run's ``run-<id>.wandb``."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from writers.files import find
from writers.read.sources.wandb_frames import BLOCK, read_records


class LastRow(NamedTuple):
    step: int = -1
    logged_at: float = 0.0


def last_row(folder: Path) -> LastRow:
    """The last row of history that is whole on disk."""
    for path in find(folder, "run-*.wandb"):
        start, blocks = path.stat().st_size, 2
        while start:
            start, blocks = max(start // BLOCK - blocks, 0) * BLOCK, blocks * 4
            if rows := [each.history for each in _records(path, start) if each.HasField("history")]:
                stamps = [i for i in rows[-1].item if "_timestamp" in (i.key, *i.nested_key[:1])]
                return LastRow(rows[-1].step.num, json.loads(stamps[0].value_json) if stamps else 0)
    return LastRow()


def _records(path: Path, start: int) -> Iterator[Any]:
    from google.protobuf.message import DecodeError
    from wandb.proto.wandb_internal_pb2 import Record  # type: ignore[attr-defined]

    with open(path, "rb") as file, suppress(DecodeError):
        file.seek(start)
        yield from (Record.FromString(data) for data, _ in read_records(file) if data)
