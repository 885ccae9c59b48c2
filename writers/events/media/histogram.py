"""A histogram, encoded as JSON."""

import threading
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

from writers.checks import whole_number
from writers.events.media.base import Content, Info
from writers.events.media.bins import HOST_CHUNK, Bins, bin_on_device, bin_on_host
from writers.events.snapshots import (
    MAX_EVENT_MB,
    Snapshot,
    as_array_if_free,
    is_tensor,
    numeric,
    on_device,
    size_of,
)

MAX_BINS = 100_000
_BIN_BYTES = 24  # of its count, its edge and its JSON


class Histogram(Content):
    kind, suffix = "histogram", ".json"

    def __init__(self, values: Any, bins: int = 1000) -> None:
        self.count = whole_number("bins", bins)
        if bins > MAX_BINS:
            raise ValueError(f"{bins:,} bins are over the limit of {MAX_BINS:,}")
        self.bins = values if isinstance(values, Bins) else None
        self.shape_and_type: tuple[int, Any] | None = None  # if it may be binned with others
        self.place: tuple[_Group, int] | None = None
        self._is_binned = False
        if self.bins is None:
            data = numeric(values)
            size = size_of(data)
            if size and is_tensor(data) and (on_device(data) or size > MAX_EVENT_MB << 20):
                # Only the bins leave the device, and a huge array is never copied.
                self._is_binned = True
                snapshot = Snapshot(bin_on_device(data.reshape(-1), bins), is_private=True)
            elif size > MAX_EVENT_MB << 20:
                (self.bins,) = bin_on_host([data.ravel(order="K")], bins)
            else:
                snapshot = Snapshot(data := as_array_if_free(data))
                if isinstance(data, np.ndarray):
                    self.shape_and_type = data.size, data.dtype
        if self.bins is None:
            super().__init__(snapshot, nbytes=max(_BIN_BYTES * bins - snapshot.nbytes, 0))
        else:
            super().__init__(nbytes=_BIN_BYTES * len(self.bins.counts))

    def encode(self) -> tuple[bytes, Info] | None:
        bins = self.bins or self._bin()
        if bins.non_finite:
            self.warn("finite", f"has {bins.non_finite:,} non-finite values, which aren't binned")
        if not any(bins.counts):
            return None
        if bins.min == bins.max:
            bins = bins._replace(counts=[sum(bins.counts)], known_edges=None)
        self.bins = bins
        return bins.encode(), {}

    def _bin(self) -> Bins:
        place, self.place = self.place, None
        if place:
            return place[0].bins()[place[1]]
        data = self.snapshots[0].numpy().ravel(order="K")
        return Bins.from_vector(data) if self._is_binned else bin_on_host([data], self.count)[0]


class _Group:
    """Histograms that are binned as one, by the first thread that needs any of them."""

    def __init__(self, snapshots: list[Snapshot], count: int) -> None:
        self._snapshots, self._count = snapshots, count
        self._bins: list[Bins] = []
        self._lock = threading.Lock()

    def bins(self) -> list[Bins]:
        with self._lock:
            if not self._bins:
                arrays = [each.numpy().ravel(order="K") for each in self._snapshots]
                self._bins, self._snapshots = bin_on_host(arrays, self._count), []
            return self._bins


def bin_together(contents: Iterable[Content]) -> None:
    """Group small histograms of one size, as a model's layers often are."""
    alike = defaultdict(list)
    for each in contents:
        if isinstance(each, Histogram) and each.shape_and_type and (snapshots := each.snapshots):
            alike[(each.count, *each.shape_and_type)].append((each, snapshots[0]))
    for (count, size, _), found in alike.items():
        room = HOST_CHUNK // max(size, count)
        for start in range(0, len(found), room) if room > 1 else ():
            members, snapshots = zip(*found[start : start + room], strict=True)
            group = _Group(list(snapshots), count)
            for number, member in enumerate(members):
                member.place = group, number


def bins_of(content: Content) -> Bins:
    """Of a histogram that has something to show. A live one needs no decoding."""
    data, _ = content.encoded() or (b"", {})
    return getattr(content, "bins", None) or Bins.decode(data)
