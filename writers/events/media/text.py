"""Text, and hyperparameters."""

import json
import math
from collections.abc import Mapping
from typing import Any

from writers.checks import one_of
from writers.events.media.base import Content, Info
from writers.events.names import flatten
from writers.events.snapshots import Snapshot, is_tensor
from writers.masking import mask_config

MAX_CHARACTERS = 1_000_000
MAX_HPARAMS = 10_000
_SUFFIXES = {"plain": ".txt", "markdown": ".md", "html": ".html"}


class Text(Content):
    kind = "text"

    def __init__(self, text: str, format: str) -> None:
        if not isinstance(text, str):
            raise TypeError(f"needs a string, not {type(text).__name__}")
        if len(text) > MAX_CHARACTERS:
            raise ValueError(f"{len(text):,} characters are over the limit of {MAX_CHARACTERS:,}")
        self._text, self._format = text, one_of("format", format, _SUFFIXES)
        self.suffix = _SUFFIXES[format]
        super().__init__(nbytes=len(text))

    def encode(self) -> tuple[bytes, Info]:
        return self._text.encode(errors="replace"), {"format": self._format}


class Alert(Text):
    """Text that a back end may also raise as an alert of its own."""

    def __init__(self, text: str) -> None:
        super().__init__(text, "plain")

    def encode(self) -> tuple[bytes, Info]:
        data, info = super().encode()
        return data, info | {"alert": True}


class Hparams(Content):
    """Encoded as a flat JSON object, with nested keys joined by dots."""

    kind, suffix = "hparams", ".json"

    def __init__(self, mapping: Mapping[str, Any], prefix: str) -> None:
        if not isinstance(mapping, Mapping):
            raise TypeError(f"needs a dict, not {type(mapping).__name__}")
        flat = flatten(mapping, ".", prefix)
        if len(flat) > MAX_HPARAMS:
            raise ValueError(f"{len(flat):,} values are over the limit of {MAX_HPARAMS:,}")
        self._values = {key: take_cell(value) for key, value in flat.items()}
        snapshots = [value for value in self._values.values() if isinstance(value, Snapshot)]
        super().__init__(*snapshots, nbytes=200 * len(flat))

    def encode(self) -> tuple[bytes, Info]:
        values = {key: read_cell(value) for key, value in self._values.items()}
        return to_json(mask_config(values)), {}


def take_cell(value: Any) -> Any:
    """A copy of one value: a number, a bool, text or None, or the snapshot of a tensor."""
    if is_tensor(value):
        return Snapshot(value)
    if hasattr(value, "tolist"):
        value = value.tolist()
    return value if value is None or isinstance(value, str | int | float) else str(value)


def read_cell(value: Any) -> Any:
    """As strict JSON holds it."""
    if isinstance(value, Snapshot):
        array = value.numpy()
        value = array.item() if array.size == 1 else str(array.tolist())
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value


def to_json(value: Any) -> bytes:
    return json.dumps(value, ensure_ascii=False).encode(errors="replace")
