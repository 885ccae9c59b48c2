"""A histogram of equal bins from the least finite value to the greatest, encoded as JSON."""

import json
import math
import sys
from typing import Any, NamedTuple

import numpy as np

from writers.checks import whole_number
from writers.events.media.base import Content, Info
from writers.events.snapshots import MAX_EVENT_MB, Snapshot, is_tensor, numeric, on_device, size_of

MAX_BINS = 100_000
_CHUNK = 1 << 22  # values binned at a time, which bounds the scratch memory


class Bins(NamedTuple):
    min: float
    max: float
    sum: float
    sum_squares: float
    non_finite: int
    counts: list[int]

    @classmethod
    def decode(cls, data: bytes) -> "Bins":
        return cls(**json.loads(data))

    def edges(self) -> np.ndarray:
        share = np.linspace(0, 1, len(self.counts) + 1)
        return self.min * (1 - share) + self.max * share  # max - min could overflow


class Histogram(Content):
    kind, suffix = "histogram", ".json"

    def __init__(self, values: Any, bins: int = 1000) -> None:
        self._bins = whole_number("bins", bins)
        if bins > MAX_BINS:
            raise ValueError(f"{bins:,} bins are over the limit of {MAX_BINS:,}")
        self._result = values if isinstance(values, Bins) else None
        self._binned = False
        if self._result:
            super().__init__(nbytes=32 * bins)
            return
        data = numeric(values)
        if (size := size_of(data)) and (on_device(data) or size > MAX_EVENT_MB << 20):
            # Only the bins leave the device, and a huge array is never copied.
            summary = _summarise_tensor if is_tensor(data) else _summarise_array
            data, self._binned = summary(data.reshape(-1), bins), True
        super().__init__(Snapshot(data))

    def encode(self) -> tuple[bytes, Info] | None:
        result = self._result
        if result is None:
            data = self.snapshots[0].numpy().ravel(order="K")
            summary = data if self._binned else _summarise_array(data, self._bins)
            low, high, total, squares, non_finite = summary[:5].tolist()
            counts = summary[5:].astype(np.int64).tolist()
            result = Bins(low, high, total, squares, int(non_finite), counts)
        if result.non_finite:
            self.warn("finite", f"has {result.non_finite:,} non-finite values, which aren't binned")
        if not any(result.counts):
            return None
        if result.min == result.max:
            result = result._replace(counts=[sum(result.counts)])
        return json.dumps(result._asdict()).encode(), {}


def _summarise_array(data: np.ndarray, bins: int) -> np.ndarray:
    """The fields of `Bins`, in one vector."""
    finite = np.isfinite(data)
    kept = data if finite.all() else data[finite]
    low, high = (float(kept.min()), float(kept.max())) if kept.size else (0.0, 0.0)
    counts, total, squares = np.zeros(bins), 0.0, 0.0
    with np.errstate(all="ignore"):
        for start in range(0, kept.size, _CHUNK):
            chunk = kept[start : start + _CHUNK].astype(np.float64)
            total, squares = total + chunk.sum(), squares + np.einsum("i,i", chunk, chunk)
            chunk *= 0.5  # halved, so that the range can't overflow
            chunk -= low / 2
            chunk /= (high / 2 - low / 2) or 1
            chunk *= bins
            counts += np.bincount(chunk.astype(np.intp).clip(0, bins - 1), minlength=bins)
    return np.concatenate([[low, high, total, squares, data.size - kept.size], counts])


def _summarise_tensor(data: Any, bins: int) -> Any:
    """The same with torch alone. `histc`, `bincount` and masks would each wait for the device."""
    torch = sys.modules["torch"]
    wide = torch.float32 if data.device.type == "mps" else torch.float64
    lows, highs = [], []
    for part in data.split(_CHUNK):
        chunk = part.to(wide)
        lows.append(chunk.nan_to_num(math.inf, math.inf, math.inf).min())
        highs.append(chunk.nan_to_num(-math.inf, -math.inf, -math.inf).max())
    low, high = torch.stack(lows).min(), torch.stack(highs).max()
    counts, total, squares = low.new_zeros(bins + 1), 0, 0
    for part in data.split(_CHUNK):
        finite = part.isfinite()
        chunk = part.to(wide).nan_to_num(0, 0, 0)
        total, squares = total + chunk.sum(), squares + chunk.square().sum()
        place = ((chunk / 2 - low / 2) / (high / 2 - low / 2) * bins).nan_to_num(0)
        slot = (place.clamp(0, bins - 1).long() + 1) * finite  # slot 0 counts the non-finite
        if torch.are_deterministic_algorithms_enabled():  # where `index_add` checks its indices
            edges = torch.arange(bins + 2, device=data.device)
            counts = counts + torch.searchsorted(slot.sort().values, edges).diff()
        else:
            counts = counts.index_add(0, slot, torch.ones_like(chunk))
    return torch.cat([torch.stack([low, high, total, squares]), counts])
