"""Scalars as a put leaves them: packed, and possibly still on a device."""

import math
import numbers
import struct
import sys
import threading
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from writers.events.names import WIDE, Series
from writers.events.scalars import NO_SCALARS, Scalars, remembered
from writers.events.shards import is_dtensor
from writers.events.snapshots import Snapshot, is_tensor, numeric, on_device
from writers.locks import in_the_background
from writers.notices import Notices, describe

Number = float | Snapshot

# One put: packed int32 places in the catalog, packed float64 values, step, iteration, wall time,
# weight and x. Values, a weight or an x on a device are a Snapshot.
Entry = tuple[bytes, bytes | Snapshot, int, int, float, Number, Number]

ENTRY_BYTES = 168  # what an entry and a value cost in memory, at most, until they are written
VALUE_BYTES = 52
SNAPSHOT_BYTES = 1024  # of one number on a device, which allocates 512 bytes at the least

_MANY_VALUES = 8192  # more than the journal takes

pack_id = struct.Struct("=i").pack
pack_value = struct.Struct("=d").pack


PLAIN = frozenset({float, int, bool, np.float64, np.float32, np.int64})  # what `struct` can pack
_all_plain = PLAIN.issuperset


def from_host(values: Iterable[Any]) -> list[Any] | None:
    """Plain numbers, if each is one or a one-element tensor on the CPU. It checks little."""
    tensor = getattr(sys.modules.get("torch"), "Tensor", None)
    try:
        found = [each.item() if type(each) is tensor and each.is_cpu else each for each in values]
    except (RuntimeError, ValueError):  # the checked path names the cause
        return None
    return found if _all_plain(map(type, found)) else None


def host_tensor_type(values: Iterable[Any]) -> type | None:
    """torch's class, if each value is a plain tensor on the CPU with no dimensions."""
    tensor: Any = getattr(sys.modules.get("torch"), "Tensor", None)
    fits = all(type(each) is tensor and each.is_cpu and not each.ndim for each in values)
    return tensor if fits else None


def from_one_device(values: Sequence[Any]) -> Snapshot | None:
    """One snapshot for several like tensors with no dimensions: one kernel, not one for each."""
    if not (on_device(first := values[0]) and len(values) > 1) or is_dtensor(first):
        return None
    like = first.dtype, first.device, 0
    for each in values:
        if type(each) is not type(first) or (each.dtype, each.device, each.ndim) != like:
            return None
    try:
        return Snapshot(sys.modules["torch"].stack(values), is_private=True)
    except (RuntimeError, TypeError, ValueError):  # as autocast may refuse to
        return None


def to_number(value: Any) -> Number:
    """A float, or a snapshot of a one-element tensor that can't be read without waiting."""
    if isinstance(value, float | Snapshot):
        return value
    if plain := from_host([value]):
        return float(plain[0])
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
        return _count(entries)

    def scalars(self) -> Scalars:
        with in_the_background(self._lock):
            entries, snapshots = self._entries, self.snapshots
            if self._scalars is None:
                whole = (
                    [e for entry in entries if (e := self._read(entry))] if snapshots else entries
                )
                scalars = _to_columns(whole, self.table)
                if len(whole) < len(entries):
                    scalars = scalars._replace(unreadable=_count(entries) - scalars.size)
                self._scalars, self._entries, self.snapshots = scalars, [], []
            return self._scalars

    def _read(self, entry: Entry) -> Entry | None:
        ids, values, step, iteration, wall_time, weight, x = entry
        try:
            if isinstance(values, Snapshot):
                values = values.numbers().astype(np.float64).tobytes()
            return ids, values, step, iteration, wall_time, read(weight), read(x)
        except Exception as error:
            name = self.table[struct.unpack_from("=i", ids)[0]].name
            self._notices.warn_once(
                "unreadable", f"{name!r} could not be read from its device: {describe(error)}"
            )
            return None


def _count(entries: list[Entry]) -> int:
    return sum([len(entry[0]) for entry in entries]) // 4


def _to_columns(entries: list[Any], table: list[Series]) -> Scalars:
    if not entries:
        return NO_SCALARS
    packed_ids, values, *context = zip(*entries, strict=True)
    ids = np.frombuffer(b"".join(packed_ids), np.int32)
    if len(table) >= WIDE and len(ids) >= max(len(table) // 16, _MANY_VALUES):
        series = _all_series(table, len(table))  # so that it is the same wherever a step was cut
    else:
        places, numbers = _number_from_zero(frozenset(packed_ids))
        series, ids = _series_at(places, table), numbers[ids]
    clocks, others = np.array(context[:2], np.int64), np.array(context[2:], np.float64)
    if len(ids) != len(entries):
        counts = np.array([len(packed) // 4 for packed in packed_ids])
        clocks, others = clocks.repeat(counts, axis=1), others.repeat(counts, axis=1)
    return Scalars(series, ids, np.frombuffer(b"".join(values)), *clocks, *others)


@lru_cache(maxsize=16)  # one write nearly always has the names of the last
def _number_from_zero(packed_ids: frozenset[bytes]) -> tuple[np.ndarray, np.ndarray]:
    """The places in the catalog that are used, and for each place its rank among them."""
    places = np.unique(np.frombuffer(b"".join(packed_ids), np.int32))
    numbers = np.zeros(places[-1] + 1, np.int32)
    numbers[places] = np.arange(len(places))
    return places, numbers


@remembered
def _series_at(places: np.ndarray, table: list[Series]) -> tuple[Series, ...]:
    return tuple([table[place] for place in places.tolist()])


@remembered
def _all_series(table: list[Series], count: int) -> tuple[Series, ...]:
    return tuple(table[:count])
