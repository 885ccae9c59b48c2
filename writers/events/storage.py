"""`EventStorage`: detectron2's API over a `Feed`."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from writers.events import current
from writers.events.history import History
from writers.events.media_puts import MediaPuts
from writers.events.names import check_definition, check_name
from writers.events.scalar_puts import check_step
from writers.notices import logger

Self = TypeVar("Self", bound="EventStorage")


class EventStorage(MediaPuts):
    """Takes the events of a training run, and keeps each scalar's last `max_history` values.

    Every put is a snapshot, is safe from any thread, and takes `cur_iter` to name an iteration
    other than the current one.
    """

    # How names are shown

    def define(
        self,
        pattern: str,
        reduce: str | None = None,
        axis: str | None = None,
        across_ranks: str | None = None,
    ) -> None:
        """Say how names that match a glob are shown. For each argument, the latest call wins.

        Args:
            reduce: what a write shows: median, last, mean, sum, min, max or all.
            axis: a scalar, such as ``"epoch"``, whose latest value is the x-axis.
            across_ranks: mean, sum, min, max or rank0.
        """
        fields = check_definition(pattern, reduce, axis, across_ranks)
        definitions = self._feed.definitions
        if axis in definitions.hints and axis not in definitions.axes:
            self._axis_values[axis] = self.history(axis).latest()
        self._feed.define(pattern, fields)

    def _pin(self, name: str, **fields: Any) -> None:
        self._feed.pin(self._scope.prefix + check_name(name), **fields)

    @contextmanager
    def name_scope(self, name: str) -> Iterator[None]:
        """Put ``name/`` before the name of every event that this thread puts in the block."""
        outer = self._scope.prefix
        self._scope.prefix = outer + check_name(name).rstrip("/") + "/"
        try:
            yield
        finally:
            self._scope.prefix = outer

    # Reading. These may wait for values that are on a device.

    def history(self, name: str) -> History:
        history = self._feed.histories.get(name)
        if history is None:
            raise KeyError(f"No history metric available for {name}!")
        return history

    def histories(self) -> dict[str, History]:
        return self._feed.histories.read()

    def latest(self) -> dict[str, tuple[float, int]]:
        """Each scalar's last value and its iteration."""
        return {name: history._shown(False, 1) for name, history in self.histories().items()}

    def latest_with_smoothing_hint(self, window_size: int = 20) -> dict[str, tuple[float, int]]:
        """As `latest`, with noisy scalars as the median of the last `window_size` iterations."""
        hints = self.smoothing_hints()
        return {name: h._shown(hints[name], window_size) for name, h in self.histories().items()}

    def count_samples(self, name: str, window_size: int = 20) -> int:
        """How many values of `name` lie in its last `window_size` iterations."""
        history = self._feed.histories.get(name)
        return history._count_since(window_size) if history else 0

    def smoothing_hints(self) -> dict[str, bool]:
        return self._feed.definitions.hints

    # The iteration

    def step(self) -> None:
        """Go on to the next iteration."""
        self._feed.step += 1

    @property
    def iter(self) -> int:
        return self._feed.step

    @iter.setter
    def iter(self, val: int) -> None:
        self._feed.step = check_step(val)

    @property
    def iteration(self) -> int:
        return self._feed.step

    def flush(self, timeout: float = 30) -> bool:
        """Make all that was put so far safe from a kill. Call it before you save a checkpoint.

        It waits for no remote back end. After `timeout` seconds it warns and returns False.
        """
        deadline = time.monotonic() + timeout
        self._feed.cut("checkpoint")
        missing = [late for each in self._feed.subscribers if (late := each.settle(deadline))]
        if missing:
            logger.warning(
                f"Going on at iteration {self.iter} without {' and '.join(missing)}: a resume "
                "from here may leave a gap."
            )
        return not missing

    def __enter__(self: Self) -> Self:
        current.stack.append(self)
        for subscriber in list(current.waiting):
            subscriber.follow(self._feed)
        return self

    def __exit__(self, exc_type: object, error: BaseException | None, traceback: object) -> None:
        del current.stack[len(current.stack) - 1 - current.stack[::-1].index(self)]
        if self not in current.stack:
            for subscriber in self._feed.subscribers:
                subscriber.storage_exited(error)

    # What hand-written detectron2 writers use. Clearing takes nothing from this library's writers.

    @property
    def _vis_data(self) -> list[tuple[str, Any, int]]:
        return self._view.images.read()

    @_vis_data.setter
    def _vis_data(self, items: list[tuple[str, Any, int]]) -> None:
        self._view.images.replace(items)

    @property
    def _histograms(self) -> list[dict[str, Any]]:
        return self._view.histograms.read()

    @_histograms.setter
    def _histograms(self, items: list[dict[str, Any]]) -> None:
        self._view.histograms.replace(items)

    def clear_images(self) -> None:
        self._vis_data = []

    def clear_histograms(self) -> None:
        self._histograms = []

    _iter = iter
    _history = property(histories)
    _latest_scalars = property(latest)
    _smoothing_hints = property(smoothing_hints)
