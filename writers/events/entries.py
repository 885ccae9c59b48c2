"""Scalars as a put leaves them: packed, and possibly still on a device."""

import math
import numbers
import struct
import sys
import threading
from functools import lru_cache
from typing import Any

import numpy as np

from writers.events.names import Series
from writers.events.scalars import NO_SCALARS, Scalars
from writers.events.snapshots import Snapshot, is_tensor, numeric, on_device
from writers.locks import in_the_background
from writers.notices import Notices, describe

Number = float | Snapshot

# One put: packed int32 places in the catalog, packed float64 values, step, iteration, wall time,
# weight and x. A value, a weight or an x on a device is a Snapshot, in an entry of one name.
Entry = tuple[bytes, bytes | Snapshot, int, int, float, Number, Number]

ENTRY_BYTES = 168  # what an entry and a value cost in memory, at most, until they are written
VALUE_BYTES = 52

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


def read(number: Number) -> float:
    return number.number() if isinstance(number, Snapshot) else number


class Entries:
    """Entries that have left the buffer. They become columns once, on the first thread to ask."""

    __slots__ = ("_entries", "_lock", "_notices", "_scalars", "snapshots", "table")

    def __init__(
        self, entries: list[Entry], table: list[Series], may_be_on_device: bool, notices: Notices
    ) -> None:
        self.table = table
        self._entries = entries
        self._scalars: Scalars | None = None
        self._notices = notices
        self._lock = threading.Lock()
        self.snapshots: list[Snapshot] = []
        if may_be_on_device:
            self.snapshots = [f for entry in entries for f in entry if type(f) is Snapshot]

    def count(self) -> int:
        """How many values were put. It waits for no device."""
        entries = self._entries  # read before `_scalars`, which is set before this is cleared
        if self._scalars is not None:
            return self._scalars.size + self._scalars.unreadable
        return sum([len(entry[0]) for entry in entries]) // 4

    def scalars(self) -> Scalars:
        with in_the_background(self._lock):
            entries, snapshots = self._entries, self.snapshots
            if self._scalars is None:
                whole = (
                    [e for entry in entries if (e := self._read(entry))] if snapshots else entries
                )
                scalars = _to_columns(whole, self.table)
                if len(whole) < len(entries):
                    scalars = scalars._replace(unreadable=len(entries) - len(whole))
                self._scalars, self._entries, self.snapshots = scalars, [], []
            return self._scalars

    def _read(self, entry: Entry) -> Entry | None:
        ids, values, step, iteration, wall_time, weight, x = entry
        try:
            packed = pack_value(values.number()) if isinstance(values, Snapshot) else values
            return ids, packed, step, iteration, wall_time, read(weight), read(x)
        except Exception as error:
            name = self.table[struct.unpack_from("=i", ids)[0]].name
            self._notices.warn_once(
                "unreadable", f"{name!r} could not be read from its device: {describe(error)}"
            )
            return None


def _to_columns(entries: list[Any], table: list[Series]) -> Scalars:
    if not entries:
        return NO_SCALARS
    packed_ids, values, *context = zip(*entries, strict=True)
    places, ids = _number_from_zero(b"".join(packed_ids))
    clocks, others = np.array(context[:2], np.int64), np.array(context[2:], np.float64)
    if len(ids) != len(entries):
        counts = np.array([len(packed) // 4 for packed in packed_ids])
        clocks, others = clocks.repeat(counts, axis=1), others.repeat(counts, axis=1)
    series = tuple([table[place] for place in places])
    return Scalars(series, ids, np.frombuffer(b"".join(values)), *clocks, *others)


@lru_cache(maxsize=4)  # one write nearly always has the names of the last
def _number_from_zero(packed_ids: bytes) -> tuple[list[int], np.ndarray]:
    places, ids = np.unique(np.frombuffer(packed_ids, np.int32), return_inverse=True)
    return places.tolist(), ids.astype(np.int32)
