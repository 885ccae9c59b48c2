"""A cut as an Arrow batch with details, and back."""

import math
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np
import pyarrow as pa

from writers.events.cut import Cut
from writers.events.media.base import Content, Info, Media
from writers.events.names import NAMES, Definition, name_id
from writers.events.scalars import Columns, read
from writers.record.stream import SCHEMA

_DTYPES = (np.int32, np.int64, np.float64, np.int64, np.float64, np.float64)


def _shown_fields(definition: Definition) -> dict[str, Any]:
    default = Definition()
    fields = ("reduce", "axis", "sub_run")
    return {
        f: getattr(definition, f) for f in fields if getattr(definition, f) != getattr(default, f)
    }


class Encoder:
    """Keeps the last cut's names, which are nearly always the next one's."""

    def __init__(self) -> None:
        self._key: tuple[bytes, Mapping[int, Definition]] | None = None
        self._names: pa.Array
        self._definitions: list[Any] = []

    def scalars(self, cut: Cut) -> tuple[pa.RecordBatch, list[Any]]:
        """The batch, and ``[fields, places in its dictionary]`` for names that aren't default."""
        columns = cut.columns()
        ids = columns.ids.tobytes()
        if not self._key or self._key[0] != ids or self._key[1] is not cut.definitions:
            self._describe(columns.ids, cut.definitions)
            self._key = ids, cut.definitions
        milliseconds = (columns.times * 1000).astype(np.int64)
        data = (columns.steps, columns.values, milliseconds, columns.weights, columns.xs)
        arrays = [_wrap(part, kind) for part, kind in zip(data, SCHEMA.types[1:], strict=True)]
        return pa.RecordBatch.from_arrays([self._names, *arrays], schema=SCHEMA), self._definitions

    def _describe(self, ids: np.ndarray, definitions: Mapping[int, Definition]) -> None:
        keys, series = np.unique(ids, return_inverse=True)
        by_first_put = np.argsort([definitions[key].order for key in keys.tolist()])
        ordered = keys[by_first_put].tolist()
        places = np.argsort(by_first_put).astype(np.int32)[series]
        encoded = [NAMES[key].encode() for key in ordered]
        offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
        names = pa.Array.from_buffers(pa.string(), len(encoded), buffers)
        self._names = pa.DictionaryArray.from_arrays(_wrap(places, pa.int32()), names)
        groups = defaultdict(list)
        for place, key in enumerate(ordered):
            groups[definitions[key]._replace(order=0)].append(place)
        described = [[_shown_fields(definition), group] for definition, group in groups.items()]
        self._definitions = [pair for pair in described if pair[0]]


def _wrap(values: np.ndarray, kind: pa.DataType) -> pa.Array:
    """`pa.array` would import pandas, which holds the interpreter lock for half a second."""
    return pa.Array.from_buffers(
        kind, len(values), [None, pa.py_buffer(np.ascontiguousarray(values))]
    )


def describe_media(event: Media, definition: Definition, file: str) -> dict[str, Any]:
    x = read(event.x)
    return {
        "name": event.name,
        "step": event.step,
        "wall_time": event.wall_time,
        "x": x if math.isfinite(x) else None,
        "kind": event.kind,
        "file": file,
        "crc32c": google_crc32c.value(event.data),
        "info": event.info,
        "definition": _shown_fields(definition),
    }


class StoredContent(Content):
    """Media in a file of the record. It is read, and checked, when a writer wants it."""

    def __init__(self, folder: Path, entry: dict[str, Any]) -> None:
        super().__init__()
        self.path = folder / "media" / Path(entry["file"]).name
        self.name, self.kind, self.suffix = entry["name"], entry["kind"], self.path.suffix
        self._entry = entry

    def encode(self) -> tuple[bytes, Info]:
        data = self.path.read_bytes()
        if google_crc32c.value(data) != self._entry["crc32c"]:
            raise ValueError(f"{self.path} is damaged: its checksum is wrong")
        return data, self._entry["info"]


class Decoder:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._key: tuple[Any, ...] = ()
        self._ids = np.empty(0, np.int32)
        self._definitions: dict[int, Definition] = {}

    def cut(self, batch: pa.RecordBatch, details: dict[str, Any]) -> Cut:
        names, *others = batch.columns
        indices, (_, offsets, text) = names.buffers()[1], names.dictionary.buffers()
        if self._key != (
            key := (bytes(offsets or b""), bytes(text or b""), details["definitions"])
        ):
            self._key = key
            keys = [name_id(name) for name in names.dictionary.to_pylist()]
            fields = {place: each for each, places in details["definitions"] for place in places}
            self._ids = np.array(keys, np.int32)
            self._definitions = {
                key: Definition(order=place, **fields.get(place, {}))
                for place, key in enumerate(keys)
            }
        buffers, size = [indices, *[array.buffers()[1] for array in others]], batch.num_rows
        places, steps, values, milliseconds, weights, xs = [
            np.frombuffer(buffer if size else b"", dtype, size)
            for buffer, dtype in zip(buffers, _DTYPES, strict=True)
        ]
        columns = Columns(self._ids[places], values, steps, milliseconds / 1000, weights, xs)
        definitions, media = self._definitions, []
        if details["media"]:
            definitions = dict(definitions)
        for entry in details["media"]:
            definition = Definition(order=len(definitions), **entry["definition"])
            definitions.setdefault(name_id(entry["name"]), definition)
            x = math.nan if entry["x"] is None else entry["x"]
            content = StoredContent(self._folder, entry)
            media.append(Media(entry["name"], entry["step"], entry["wall_time"], x, content))
        return Cut(lambda: columns, media, definitions, details["step"], details["reason"])
