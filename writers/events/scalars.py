"""Scalars as a put leaves them (entries) and as everything else wants them (columns)."""

import math
import numbers
import struct
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from writers.events.names import NAMES
from writers.events.snapshots import Snapshot, is_tensor, numeric, on_device
from writers.locks import Lock
from writers.notices import Notices, describe

Number = float | Snapshot

# One put: packed int32 name ids, packed float64 values, step, wall time, weight and x. A value, a
# weight or an x that is on a device is a Snapshot, in an entry of one name.
Entry = tuple[bytes, bytes | Snapshot, int, float, Number, Number]

ENTRY_BYTES = 160  # what an entry and a value cost in memory, at most, until they are written
VALUE_BYTES = 44

pack_id = struct.Struct("=i").pack
pack_value = struct.Struct("=d").pack


def is_host_number(value: Any) -> bool:
    """Whether it is the commonest kind of tensor: a plain one of one float, on the CPU."""
    is_plain = type(value) is getattr(sys.modules.get("torch"), "Tensor", None)
    return is_plain and value.is_cpu and value.ndim == 0 and value.is_floating_point()


def to_number(value: Any) -> Number:
    """A float, or a snapshot of a one-element tensor that can't be read without waiting."""
    if isinstance(value, float):
        return value
    if is_host_number(value):
        return float(value.item())
    if not is_tensor(value) and not hasattr(value, "__array__"):
        if not isinstance(value, numbers.Real) and not hasattr(value, "__float__"):
            raise TypeError(f"needs a number, not {type(value).__name__} {value!r:.40}")
        return float(value)
    data = numeric(value)
    if math.prod(data.shape) != 1:
        raise ValueError(f"needs one number, not shape {tuple(data.shape)}; try put_histogram")
    return Snapshot(data) if on_device(data) else float(data.item())


class Columns(NamedTuple):
    """Raw values, in the order in which they were put."""

    ids: np.ndarray
    values: np.ndarray
    steps: np.ndarray
    times: np.ndarray
    weights: np.ndarray
    xs: np.ndarray  # the value of the name's axis at the put, or NaN

    @property
    def size(self) -> int:
        return len(self.ids)

    def take(self, rows: np.ndarray) -> "Columns":
        return Columns(*[column[rows] for column in self])


NO_COLUMNS = Columns(*[np.empty(0, dtype) for dtype in "idqddd"])


def join(parts: Sequence[Columns]) -> Columns:
    if len(parts) > 1:
        parts = [part for part in parts if len(part.ids)]
    if len(parts) < 2:
        return parts[0] if parts else NO_COLUMNS
    return Columns(*map(np.concatenate, zip(*parts, strict=True)))


def runs(*keys: np.ndarray) -> np.ndarray:
    """Where each run of rows with equal keys starts."""
    starts = np.zeros(len(keys[0]), bool)
    starts[:1] = True
    for key in keys:
        starts[1:] |= key[1:] != key[:-1]
    return np.flatnonzero(starts)


def place_in_run(starts: np.ndarray, size: int) -> np.ndarray:
    """For each row, how many rows of its run come before it."""
    return np.arange(size) - np.repeat(starts, np.diff(starts, append=size))


class Entries:
    """Sealed entries. They become columns once, on the first thread that asks."""

    __slots__ = ("_columns", "_entries", "_notices", "snapshots")
    _lock = Lock()

    def __init__(self, entries: list[Entry], may_be_on_device: bool, notices: Notices) -> None:
        self._entries = entries
        self._columns: Columns | None = None
        self._notices = notices
        self.snapshots: list[Snapshot] = []
        if may_be_on_device:
            self.snapshots = [f for entry in entries for f in entry if type(f) is Snapshot]

    def columns(self) -> Columns:
        entries = self._entries
        if self._columns is None and self.snapshots:
            entries = [read for entry in entries if (read := self._read(entry))]
        with self._lock:
            if self._columns is None:
                self._columns = _to_columns(entries)
                self._entries, self.snapshots = [], []
            return self._columns

    def _read(self, entry: Entry) -> Entry | None:
        ids, values, step, wall_time, weight, x = entry
        try:
            packed = pack_value(values.number()) if isinstance(values, Snapshot) else values
            return ids, packed, step, wall_time, read(weight), read(x)
        except Exception as error:
            name = NAMES[struct.unpack_from("=i", ids)[0]]
            self._notices.warn_once(
                "unreadable", f"{name!r} could not be read from its device: {describe(error)}"
            )
            return None


def read(number: Number) -> float:
    return number.number() if isinstance(number, Snapshot) else number


def _to_columns(entries: list[Any]) -> Columns:
    if not entries:
        return NO_COLUMNS
    ids, values, steps, *context = zip(*entries, strict=True)
    names = np.frombuffer(b"".join(ids), np.int32)
    step_column, others = np.array(steps, np.int64), np.array(context, np.float64)
    if len(names) != len(entries):
        counts = np.array([len(packed) // 4 for packed in ids])
        step_column, others = step_column.repeat(counts), others.repeat(counts, axis=1)
    return Columns(names, np.frombuffer(b"".join(values)), step_column, *others)
