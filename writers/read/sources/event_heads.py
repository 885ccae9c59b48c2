"""What the first events of one of TensorBoard's files say of it."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError
from tensorboard.compat.proto.event_pb2 import Event

from writers.read.sources.event_frames import TEXT_SUFFIX, NoFrame, read_event
from writers.read.sources.metrics_file import parse_row

_FIRST_EVENTS = 4


def first_tag(path: Path) -> str:
    return _first_value(path).tag


def trainer_arguments(path: Path) -> dict[str, Any]:
    """Empty, unless Hugging Face's Trainer wrote the file."""
    value = _first_value(path)
    text = b"".join(value.tensor.string_val) if value.tag == f"args{TEXT_SUFFIX}" else b""
    found = parse_row(text) or {}
    return found if "per_device_train_batch_size" in found else {}


def _first_value(path: Path) -> Any:
    with suppress(NoFrame, DecodeError), open(path, "rb") as file:
        for _ in range(_FIRST_EVENTS):
            if values := Event.FromString(read_event(file) or b"").summary.value:
                return values[0]
    return Event().summary.value.add()
