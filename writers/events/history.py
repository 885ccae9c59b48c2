"""The recent values of each name, with the methods of fvcore's `HistoryBuffer`."""

import math
import threading
from array import array
from collections import deque
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from writers.events.names import NAMES
from writers.events.scalars import Columns, join, runs
from writers.locks import Lock

_FOLD_BYTES = 4 << 20


class History:
    """A live view of one name's last `max_history` values."""

    def __init__(self, max_history: int, refresh: Callable[[], None], lock: Lock) -> None:
        self._max = max_history
        self._refresh = refresh
        self._lock = lock
        self._values, self._steps = array("d"), array("q")
        self._count = self._finite_count = 0
        self._finite_sum = 0.0

    def update(self, value: float, iteration: int | None = None) -> None:
        """Add a value to the history alone. Writers get only what is put."""
        self._refresh()
        finite = math.isfinite(value)
        with self._lock:
            step = array("q", [self._count if iteration is None else int(iteration)])
            self._extend(bytes(array("d", [value])), bytes(step), value if finite else 0, finite)

    def latest(self) -> float:
        return self._last(1)[0][0]

    def median(self, window_size: int) -> float:
        """The median of the last `window_size` values."""
        values = np.sort(self._last(window_size)[0]).tolist()
        if math.isnan(values[-1]):
            return math.nan
        middle = len(values) // 2
        return values[middle] if len(values) % 2 else (values[middle - 1] + values[middle]) / 2

    def avg(self, window_size: int) -> float:
        """The mean of the last `window_size` values."""
        with np.errstate(all="ignore"):
            return float(np.mean(self._last(window_size)[0]))

    def global_avg(self) -> float:
        """The mean of every finite value, also of those that the history no longer holds."""
        self._refresh()
        with self._lock:
            return self._finite_sum / self._finite_count if self._finite_count else math.nan

    def values(self) -> list[tuple[float, int]]:
        """``(value, iteration)`` pairs, oldest first."""
        return list(zip(*self._last(self._max), strict=True))

    def _count_since(self, window_size: int) -> int:
        """How many of the last values lie within `window_size` iterations of the last one."""
        self._refresh()
        with self._lock:
            before, count = self._steps[-1] - window_size, 0
            for step in reversed(self._steps):
                if step <= before or count == self._max:
                    break
                count += 1
            return count

    def _shown(self, smoothed: bool, window_size: int) -> tuple[float, int]:
        """The value that detectron2's writers show, and its iteration."""
        (value,), (step,) = self._last(1)
        return self.median(self._count_since(window_size)) if smoothed else value, step

    def _last(self, count: int) -> tuple["array[float]", "array[int]"]:
        self._refresh()
        count = min(count or self._max, self._max)
        with self._lock:
            return self._values[-count:], self._steps[-count:]

    def _extend(self, values: bytes, steps: bytes, finite_sum: float, finite_count: int) -> None:
        self._values.frombytes(values)
        self._steps.frombytes(steps)
        self._count += len(values) // 8
        self._finite_sum += finite_sum
        self._finite_count += finite_count
        if len(self._values) > self._max * 1.25:
            del self._values[: -self._max], self._steps[: -self._max]


class Histories:
    """Every name's history. Values are folded in when someone reads, or in bulk on a thread."""

    def __init__(self, max_history: int, seal: Callable[[], None] | None = None) -> None:
        self._max = max_history
        self._seal = seal
        self._by_name: dict[str, History] = {}
        self._unfolded: deque[Callable[[], Columns]] = deque()
        self._unfolded_bytes = 0
        self._lock = Lock()

    def add(self, columns: Callable[[], Columns], nbytes: int) -> None:
        self._unfolded.append(columns)
        self._unfolded_bytes += nbytes
        if self._unfolded_bytes > _FOLD_BYTES:
            self._unfolded_bytes = 0
            with suppress(RuntimeError):  # no thread can start at interpreter exit
                threading.Thread(target=self._fold, name="writers-history", daemon=True).start()

    def read(self) -> dict[str, History]:
        self._refresh()
        with self._lock:
            return dict(self._by_name)

    def get(self, name: str) -> History | None:
        self._refresh()
        return self._by_name.get(name)

    def _refresh(self) -> None:
        if self._seal:
            self._seal()
        if self._unfolded:
            self._unfolded_bytes = 0
            self._fold()

    def _fold(self) -> None:
        with self._lock:
            # They leave the queue only once they are folded, or a reader would not wait for them.
            waiting = list(self._unfolded)
            try:
                self._extend(join([columns() for columns in waiting]))
            finally:
                for _ in waiting:
                    self._unfolded.popleft()

    def _extend(self, columns: Columns) -> None:
        if not columns.size:
            return
        order = np.argsort(columns.ids, kind="stable")
        ids, values = columns.ids[order], columns.values[order]
        starts = runs(ids)
        finite = np.isfinite(values)
        with np.errstate(over="ignore", invalid="ignore"):
            sums = np.add.reduceat(np.where(finite, values, 0), starts).tolist()
        counts = np.add.reduceat(finite, starts, dtype=np.int64).tolist()
        bounds = [*(starts * 8).tolist(), len(ids) * 8]
        value_bytes, step_bytes = values.tobytes(), columns.steps[order].tobytes()
        keys = ids[starts].tolist()
        for i in np.argsort(
            order[starts]
        ).tolist():  # by first put, the order of the printer's line
            name, rows = NAMES[keys[i]], slice(bounds[i], bounds[i + 1])
            history = self._by_name.get(name) or History(self._max, self._refresh, self._lock)
            history._extend(value_bytes[rows], step_bytes[rows], sums[i], counts[i])
            self._by_name[name] = history
