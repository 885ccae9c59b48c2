"""Equal bins from an array's least finite value to its greatest: on the host, and on a device."""

import json
import math
import sys
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

HOST_CHUNK = 1 << 18  # values binned at a time, which bounds the scratch memory
_DEVICE_CHUNK = 1 << 22
_NUDGE = 1 + 2**-50  # so that rounding never drops a value on an edge into the bin below


class Bins(NamedTuple):
    min: float
    max: float
    sum: float
    sum_squares: float
    non_finite: int
    counts: list[int]
    known_edges: np.ndarray | None = None
    own_edges: list[float] | None = None  # of bins that aren't equal

    @classmethod
    def decode(cls, data: bytes) -> "Bins":
        fields = json.loads(data)
        return cls(**{"own_edges" if key == "edges" else key: fields[key] for key in fields})

    @classmethod
    def from_vector(cls, vector: np.ndarray) -> "Bins":
        """The fields in a row, as `bin_on_device` gives them."""
        low, high, total, squares, non_finite = vector[:5].tolist()
        return cls(low, high, total, squares, int(non_finite), vector[5:].astype(np.int64).tolist())

    def encode(self) -> bytes:
        import orjson  # ten times as fast, but it has no infinity, which a sum may be

        fields = dict(zip(self._fields, self[:5], strict=False))
        head = json.dumps(fields | ({"edges": self.own_edges} if self.own_edges else {}))
        return b'%s, "counts": %s}' % (head[:-1].encode(), orjson.dumps(self.counts))

    def edges(self) -> np.ndarray:
        if self.own_edges:
            return np.array(self.own_edges)
        if self.known_edges is not None:
            return self.known_edges
        return _edges(self.min, self.max, len(self.counts))


@lru_cache(maxsize=8)
def _shares(count: int) -> tuple[np.ndarray, np.ndarray]:
    share = np.linspace(0, 1, count + 1)
    return 1 - share, share


def _edges(low: Any, high: Any, count: int) -> np.ndarray:
    of_low, of_high = _shares(count)
    return low * of_low + high * of_high  # high - low could overflow


def bin_on_host(arrays: Sequence[np.ndarray], count: int) -> list[Bins]:
    """Of flat arrays of one length and type.

    They are taken as one matrix, since each NumPy call ends by taking the interpreter lock back.
    """
    rows = len(arrays)
    if not arrays[0].size:
        return [Bins(0.0, 0.0, 0.0, 0.0, 0, [0] * count)] * rows
    whole = arrays[0] if rows == 1 else np.frombuffer(b"".join(arrays), arrays[0].dtype)  # type: ignore[arg-type]
    matrix = whole.reshape(rows, -1)
    low, high = (each(matrix, 1, keepdims=True).astype(np.float64) for each in (np.min, np.max))
    if not (np.isfinite(low).all() and np.isfinite(high).all()):
        return [_bin_the_finite(array, count) for array in arrays]
    half_range = high / 2 - low / 2  # halved, so that it can't overflow
    half_range[half_range == 0] = 1
    scale = count * _NUDGE
    total, squares, counts = np.zeros(rows), np.zeros(rows), None
    with np.errstate(all="ignore"):
        for start in range(0, matrix.shape[1], HOST_CHUNK):
            chunk = matrix[:, start : start + HOST_CHUNK].astype(np.float64)
            total += chunk.sum(1)
            squares += np.einsum("ij,ij->i", chunk, chunk)
            chunk *= 0.5
            chunk -= low / 2
            chunk /= half_range
            places = np.multiply(chunk, scale, np.empty(chunk.shape, np.intp), casting="unsafe")
            if rows > 1:
                places += np.arange(rows)[:, None] * (count + 1)
            found = np.bincount(places.ravel(), minlength=rows * (count + 1)).reshape(rows, -1)
            counts = found if counts is None else counts + found
    assert counts is not None
    counts[:, -2] += counts[:, -1]  # the greatest value belongs to the last bin
    fields = [each.ravel().tolist() for each in (low, high, total, squares)]
    fields += [[0] * rows, counts[:, :-1].tolist(), _edges(low, high, count)]
    return [Bins(*each) for each in zip(*fields, strict=True)]


def _bin_the_finite(array: np.ndarray, count: int) -> Bins:
    finite = array[np.isfinite(array)]
    if finite.itemsize > 8:  # a long double may be finite, and yet too large for a double
        with np.errstate(over="ignore"):
            return _bin_the_finite(array.astype(np.float64), count)
    return bin_on_host([finite], count)[0]._replace(non_finite=array.size - finite.size)


def bin_on_device(data: Any, bins: int) -> Any:
    """With torch alone. `histc`, `bincount` and masks would each wait for the device."""
    torch = sys.modules["torch"]
    lacks_doubles = (
        data.device.type == "xpu" and not torch.xpu.get_device_properties(data.device).has_fp64
    )
    wide = torch.float32 if lacks_doubles else torch.float64
    lows, highs = [], []
    for part in data.split(_DEVICE_CHUNK):
        chunk = part.to(wide)
        lows.append(chunk.nan_to_num(math.inf, math.inf, math.inf).min())
        highs.append(chunk.nan_to_num(-math.inf, -math.inf, -math.inf).max())
    low, high = torch.stack(lows).min(), torch.stack(highs).max()
    counts, total, squares = low.new_zeros(bins + 1), 0, 0
    for part in data.split(_DEVICE_CHUNK):
        finite = (chunk := part.to(wide)).isfinite()
        chunk = chunk.nan_to_num(0, 0, 0)
        total, squares = total + chunk.sum(), squares + chunk.square().sum()
        place = ((chunk / 2 - low / 2) / (high / 2 - low / 2) * (bins * _NUDGE)).nan_to_num(0)
        slot = (place.clamp(0, bins - 1).long() + 1) * finite  # slot 0 counts the non-finite
        if torch.are_deterministic_algorithms_enabled():  # where `index_add` checks its indices
            edges = torch.arange(bins + 2, device=data.device)
            counts = counts + torch.searchsorted(slot.sort().values, edges).diff()
        else:
            counts = counts.index_add(0, slot, torch.ones_like(chunk))
    return torch.cat([torch.stack([low, high, total, squares]), counts])
