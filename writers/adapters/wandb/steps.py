"""`Steps`: where the rows of `wandb.log` go among the run's steps."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from writers.events.storage import buffer_of
from writers.read.sources import open_source
from writers.run.storage import RunStorage, go_to, move_on

_MAX_ROWS_OF_ONE_X = 3  # training's, an evaluation's and a last one. An epoch has more


class Steps:
    """They count as W&B's do. But a resume that gives no step goes back with its own x axis.

    Args:
        resumed: the run's folder, if this attempt goes on with it.
    """

    def __init__(self, storage: RunStorage, resumed: Path | None) -> None:
        self._storage, self._buffer, self._resumed = storage, buffer_of(storage), resumed
        self._end, self._has_logged = storage.iter, False
        self._axis: tuple[str, np.ndarray, np.ndarray] | None = None  # its values, and their steps
        self._last_x = np.inf

    def of(self, step: int | None, numbers: Mapping[str, Any]) -> int:
        storage = self._storage
        if step is None and self._resumed and not self._has_logged:
            self._axis = self._earlier_axis(self._resumed, numbers)
        if step is None and self._axis and isinstance(x := numbers.get(self._axis[0]), int | float):
            _, xs, steps = self._axis
            was = int(np.append(steps, self._end)[np.searchsorted(xs, x)])
            if x < self._last_x:
                self._buffer.cut("time")
                self._buffer.clock.follow_steps(was)
            step, self._last_x = max(was, storage.iter), x
            self._axis = None if x > xs[-1] else self._axis
        elif step is not None and self._has_logged and not self._buffer.clock.follows_steps:
            go_to(storage, storage.iter)  # only an attempt's first step takes the count back
        self._has_logged = True
        return go_to(storage, step)

    def commit(self, step: int) -> None:
        if step == self._storage.iter:
            move_on(self._storage)

    def _earlier_axis(self, folder: Path, numbers: Mapping[str, Any]) -> Any:
        for name in [each for each in numbers if each in self._buffer.catalog.axes]:
            found = open_source(folder).scalars([name])
            parts = [part if gone is None else part.take(~gone) for _, part, gone in found]
            xs = np.concatenate([[], *(each.values for each in parts)])
            steps = np.concatenate([[], *(each.steps for each in parts)])
            rises = xs[_MAX_ROWS_OF_ONE_X:] > xs[:-_MAX_ROWS_OF_ONE_X]
            if xs.size > 1 and (np.diff(xs) >= 0).all() and rises.all():
                return name, xs, steps
        return None
