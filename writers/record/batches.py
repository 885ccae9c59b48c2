"""A chunk as an Arrow batch with details, and back."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from writers.events.chunk import Chunk, Cut, Reason
from writers.events.entries import read
from writers.events.media.base import Info, Media
from writers.events.names import Series
from writers.events.scalars import UNKNOWN, Scalars
from writers.record.blocks import NAMELESS, Layouts, restored
from writers.record.definitions import definition_of, described, series_of
from writers.record.marks import Mark
from writers.record.media import StoredContent
from writers.record.stream import SCHEMA

_DTYPES = (np.int32, np.int64, np.float64, np.int64, np.float64, np.float64, np.int64)
_REASONS: tuple[Reason, ...] = ("write", "close", "checkpoint", "size", "time")


def encode_scalars(scalars: Scalars) -> tuple[pa.RecordBatch, list[Any]]:
    """The batch, and ``[fields, places in its dictionary]`` for names that aren't default."""
    by_first_put = np.argsort([series.order for series in scalars.series], kind="stable")
    ordered = [scalars.series[place] for place in by_first_put.tolist()]
    encoded = [series.name.encode() for series in ordered]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    places = np.argsort(by_first_put).astype(np.int32)[scalars.ids]
    names = pa.DictionaryArray.from_arrays(
        _wrap(places, pa.int32()), pa.Array.from_buffers(pa.string(), len(encoded), buffers)
    )
    milliseconds = np.nan_to_num(scalars.times * 1000).astype(np.int64)
    data = (scalars.steps, scalars.values, milliseconds, scalars.weights, scalars.xs)
    arrays = [_wrap(part, kind) for part, kind in zip(data, SCHEMA.types[1:], strict=False)]
    iterations = _wrap(scalars.iterations, pa.int64(), scalars.iterations != UNKNOWN)
    batch = pa.RecordBatch.from_arrays([names, *arrays, iterations], schema=SCHEMA)
    return batch, described(ordered)


def _wrap(values: np.ndarray, kind: pa.DataType, is_valid: np.ndarray | None = None) -> pa.Array:
    """`pa.array` would import pandas, which holds the interpreter lock for half a second."""
    validity = None
    if is_valid is not None and not is_valid.all():
        validity = pa.py_buffer(np.packbits(is_valid, bitorder="little"))
    data = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(kind, len(values), [validity, data])


def encode_cuts(cuts: Sequence[Cut]) -> list[list[int]]:
    """Each as its differences from the one before. One that repeats gets a count."""
    encoded: list[list[int]] = []
    for before, cut in pairwise([Cut(0, 0, 0, "size"), *cuts]):
        item = [cut[0] - before[0], cut[1] - before[1], cut[2] - before[2]]
        item.append(_REASONS.index(cut.reason))
        if encoded and encoded[-1][:4] == item:
            encoded[-1][4] += 1
        else:
            encoded.append([*item, 1])
    return encoded


def _decode_cuts(encoded: list[list[int]]) -> list[Cut]:
    cuts, scalars, media, iteration = [], 0, 0, 0
    for more_scalars, more_media, later, reason, count in encoded:
        for _ in range(count):
            scalars, media, iteration = (
                scalars + more_scalars,
                media + more_media,
                iteration + later,
            )
            cuts.append(Cut(scalars, media, iteration, _REASONS[reason]))
    return cuts


def describe_media(event: Media) -> dict[str, Any]:
    """Its entry in a batch's details, less where its bytes are."""
    x = read(event.x)
    return {
        "name": event.name,
        "step": event.step,
        "iteration": event.iteration,
        "wall_time": event.wall_time,
        "x": x if math.isfinite(x) else None,
        "kind": event.kind,
        "info": event.info,
        "definition": definition_of(Series("", axis=event.axis, sub_run=event.sub_run)),
    }


def stored_media(
    folder: Path, entry: dict[str, Any], info: Callable[[], Info] | None = None
) -> Media:
    """The event of an entry. `info` fetches its details, if the entry lacks them."""
    x, shown = math.nan if entry["x"] is None else entry["x"], entry["definition"]
    when = entry["step"], entry["iteration"], entry["wall_time"]
    content = StoredContent(folder, entry, info)
    return Media(entry["name"], *when, x, content, shown.get("axis"), "sub_run" in shown)


def stored_chunk(scalars: Scalars, media: list[Media], details: dict[str, Any]) -> Chunk:
    chunk = Chunk.stored(scalars, media, _decode_cuts(details["cuts"]))
    marks = [Mark.of(each) for each in details.get("marks", ())]
    return replace(chunk, number=details.get("first", 0), marks=marks)


class Decoder:
    """Turns the batches of one attempt into chunks, in their order."""

    def __init__(
        self,
        path: Path,
        last_iteration: int | None = None,
        on_damage: Callable[[int, int], None] = lambda *_: None,
    ) -> None:
        self._folder, self._layouts = path.parent, Layouts(path, on_damage)
        self._key: tuple[Any, ...] = ()
        self._series: tuple[Series, ...] = ()
        self._last_iteration = last_iteration

    def chunk(
        self, batch: pa.RecordBatch, details: dict[str, Any], with_blocks: bool = True
    ) -> Chunk:
        names, size = batch.column(0), batch.num_rows
        ids, steps, values, milliseconds, weights, xs, *rest = [
            np.frombuffer(array.buffers()[1] if size else b"", dtype, size)
            for array, dtype in zip(batch.columns, _DTYPES, strict=False)
        ]
        entries = details["media"]
        if rest:
            iterations = rest[0]
        else:
            iterations = self._upgrade(steps, details)
            details["cuts"] = encode_cuts(
                [Cut(size, len(entries), details["step"], details["reason"])]
            )
        series = self._series_of(names.dictionary, details["definitions"])
        scalars = Scalars(series, ids, values, steps, iterations, milliseconds / 1000, weights, xs)
        if with_blocks and "blocks" in details:
            scalars = restored(scalars, details, self._layouts)
        chunk = stored_chunk(scalars, [stored_media(self._folder, e) for e in entries], details)
        if with_blocks and not all(map(self._layouts.of, details.get("blocks", ()))):
            kept = chunk.select(scalars.rows_of(NAMELESS.__ne__), [True] * len(entries))
            named = kept.scalars().compact()
            return replace(kept, scalars=lambda: named, number=chunk.number, marks=chunk.marks)
        return chunk

    def _series_of(self, names: pa.Array, definitions: list[Any]) -> tuple[Series, ...]:
        _, offsets, text = names.buffers()
        if self._key != (key := (bytes(offsets or b""), bytes(text or b""), definitions)):
            self._key, self._series = key, series_of(names.to_pylist(), definitions)
        return self._series

    def _upgrade(self, steps: np.ndarray, details: dict[str, Any]) -> np.ndarray:
        """Version 1 kept no iterations. Return the scalars', and add the media's to `details`.

        An event was put between two cuts, and every checkpoint made a cut. So its step will do if
        it lies between them, and otherwise the later cut's iteration.
        """
        cut, start = details["step"], details["start_iter"]
        first = start if self._last_iteration is None else self._last_iteration
        self._last_iteration = cut

        def when(steps: np.ndarray) -> np.ndarray:
            iterations = np.where((first <= steps) & (steps <= cut), steps, cut)
            return np.where(steps > cut, UNKNOWN, iterations) if cut == start else iterations

        for entry in details["media"]:
            iteration = int(when(np.array(entry["step"])))
            entry["iteration"] = None if iteration == UNKNOWN else iteration
        return when(steps)
