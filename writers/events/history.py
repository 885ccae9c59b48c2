"""The recent values of each name, with the methods of fvcore's `HistoryBuffer`."""

import math
import threading
from array import array
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from itertools import takewhile

import numpy as np

from writers.events.scalars import NO_SCALARS, Scalars, join, runs
from writers.locks import Lock, in_the_background

_FOLD_BYTES = 4 << 20
_MAX_OF_A_MEMBER = 100  # values, for each name of a family


class _Values:
    """One name's last values and their steps, and the sum of all its finite values."""

    def __init__(self, max_history: int) -> None:
        self.max = max_history
        self.values, self.steps = array("d"), array("q")
        self.count = self.finite_count = 0
        self.finite_sum = 0.0

    def extend(self, values: bytes, steps: bytes, finite_sum: float, finite_count: int) -> None:
        self.values.frombytes(values)
        self.steps.frombytes(steps)
        self.count += len(values) // 8
        self.finite_sum += finite_sum
        self.finite_count += finite_count
        if len(self.values) > self.max * 1.25:
            del self.values[: -self.max], self.steps[: -self.max]

    def count_since(self, window_size: int) -> int:
        """How many of the last values lie within `window_size` steps of the last one."""
        before, count = self.steps[-1] - window_size, 0
        for step in reversed(self.steps):
            if step <= before or count == self.max:
                break
            count += 1
        return count


class History:
    """A live view of one name's last `max_history` values. A read may wait for a device."""

    def __init__(self, held: _Values, refresh: Callable[[], None], lock: Lock) -> None:
        self._held = held
        self._refresh = refresh
        self._lock = lock

    def update(self, value: float, iteration: int | None = None) -> None:
        """Add a value to the history alone. Writers get only what is put."""
        self._refresh()
        finite = math.isfinite(value)
        with self._lock:
            step = array("q", [self._held.count if iteration is None else int(iteration)])
            self._held.extend(
                bytes(array("d", [value])), bytes(step), value if finite else 0, finite
            )

    def latest(self) -> float:
        """The last value."""
        return self._last(1)[0][0]

    def median(self, window_size: int) -> float:
        """The median of the last `window_size` values."""
        return _median(self._last(window_size)[0])

    def avg(self, window_size: int) -> float:
        """The mean of the last `window_size` values."""
        with np.errstate(all="ignore"):
            return float(np.mean(self._last(window_size)[0]))

    def global_avg(self) -> float:
        """The mean of every finite value, also of those that the history no longer holds."""
        self._refresh()
        with self._lock:
            held = self._held
            return held.finite_sum / held.finite_count if held.finite_count else math.nan

    def values(self) -> list[tuple[float, int]]:
        """``(value, iteration)`` pairs, oldest first."""
        return list(zip(*self._last(0), strict=True))

    def _last(self, count: int) -> tuple["array[float]", "array[int]"]:
        self._refresh()
        held = self._held
        count = min(count or held.max, held.max)
        with self._lock:
            return held.values[-count:], held.steps[-count:]


def _median(values: "array[float]") -> float:
    ordered = np.sort(values).tolist()
    if math.isnan(ordered[-1]):
        return math.nan
    middle = len(ordered) // 2
    return ordered[middle] if len(ordered) % 2 else (ordered[middle - 1] + ordered[middle]) / 2


class Histories:
    """The history of every name that dashboards get.

    Values are folded in when someone reads, or in bulk on a thread.
    """

    def __init__(self, max_history: int, seal: Callable[[], None] | None = None) -> None:
        self.max_history = max_history
        self._seal = seal
        self._held: dict[str, _Values] = {}
        self._by_name: dict[str, History] = {}
        self._singles: dict[str, History] = {}  # of no family
        self._unfolded: deque[Callable[[], Scalars]] = deque()
        self._unfolded_bytes = 0
        self._folder: threading.Thread | None = None
        self._may_wait = False
        self._lock, self._one_folder = Lock(), Lock()

    def add(self, scalars: Callable[[], Scalars], nbytes: int, may_wait: bool = True) -> None:
        """`may_wait` says that `scalars` may wait for a device."""
        self._unfolded.append(scalars)
        self._unfolded_bytes += nbytes
        self._may_wait |= may_wait
        if self._unfolded_bytes > _FOLD_BYTES:
            self._unfolded_bytes = 0
            if self._folder and self._folder.is_alive():
                if not self._may_wait:  # a loop of pure Python is starving that thread
                    self._fold()
                return
            self._folder = threading.Thread(target=self._fold, name="writers-history", daemon=True)
            with suppress(RuntimeError):  # no thread can start at interpreter exit
                self._folder.start()

    def read(self, with_families: bool = True) -> dict[str, History]:
        self._refresh()
        with self._lock:
            return dict(self._by_name if with_families else self._singles)

    def get(self, name: str) -> History | None:
        self._refresh()
        return self._by_name.get(name)

    def count_since(self, name: str, window_size: int) -> int:
        """How many of a name's last values lie within `window_size` steps of its last one."""
        self._refresh()
        with self._lock:
            return self._held[name].count_since(window_size) if name in self._held else 0

    def shown(self, name: str, smoothed: bool, window_size: int) -> tuple[float, int]:
        """The value that detectron2's writers show as of the last `read`, and its step."""
        with self._lock:
            held = self._held[name]
            if not smoothed:
                return held.values[-1], held.steps[-1]
            return _median(held.values[-(held.count_since(window_size) or held.max) :]), held.steps[
                -1
            ]

    def _refresh(self) -> None:
        if self._seal:
            self._seal()
        if self._unfolded:
            self._unfolded_bytes = 0
            self._fold()

    def _fold(self) -> None:
        with in_the_background(self._one_folder):
            # The wait for a device comes before the lock, which would hold back Ctrl-C.
            arrived = {part: _slim(part()) for part in list(self._unfolded)}
            with self._lock:
                # They leave the queue only once folded, or a reader would not wait for them.
                waiting = list(takewhile(arrived.__contains__, list(self._unfolded)))
                try:
                    self._extend(join([arrived[part] for part in waiting]))
                finally:
                    for _ in waiting:
                        self._unfolded.popleft()

    def _extend(self, scalars: Scalars) -> None:
        if not scalars.size:
            return
        order = scalars.order_by_series()
        ids, values = scalars.ids[order], scalars.values[order]
        starts = runs(ids)
        finite = np.isfinite(values)
        with np.errstate(over="ignore", invalid="ignore"):
            sums = np.add.reduceat(np.where(finite, values, 0), starts).tolist()
        counts = np.add.reduceat(finite, starts, dtype=np.int64).tolist()
        bounds = [*(starts * 8).tolist(), len(ids) * 8]
        value_bytes, step_bytes = values.tobytes(), scalars.steps[order].tobytes()
        keys = ids[starts].tolist()
        by_first_put = np.argsort(order[starts]).tolist()  # the order of the printer's line
        for i in by_first_put:
            series, rows = scalars.series[keys[i]], slice(bounds[i], bounds[i + 1])
            held = self._held.get(name := series.name) or _Values(
                min(self.max_history, _MAX_OF_A_MEMBER) if series.family else self.max_history
            )
            held.extend(value_bytes[rows], step_bytes[rows], sums[i], counts[i])
            if name not in self._held:
                self._held[name] = held
                self._by_name[name] = History(held, self._refresh, self._lock)
                self._singles.update({} if series.family else {name: self._by_name[name]})


def _slim(scalars: Scalars) -> Scalars:
    """Without the columns that a history doesn't keep, which would only be copied."""
    return Scalars(*scalars.for_dashboards()[:4], *NO_SCALARS[4:])  # type: ignore[arg-type]
