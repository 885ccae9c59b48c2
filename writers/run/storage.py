"""What `open_run` returns."""

import os
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from weakref import WeakSet, WeakValueDictionary

from writers import internals
from writers.events import compiling, current
from writers.events.entries import host_tensor_type
from writers.events.media.pixels import is_pil
from writers.events.names import flatten
from writers.events.snapshots import is_a
from writers.events.storage import EventStorage, check_step
from writers.locks import in_forked_children
from writers.notices import logger
from writers.run.run import Run

_left_open: dict[
    Path | None, "RunStorage"
] = {}  # by folder: those that no ``with`` block will close
_opened: "WeakValueDictionary[Path, RunStorage]" = WeakValueDictionary()
_unopened: "WeakSet[RunStorage]" = WeakSet()
in_forked_children(_left_open.clear)
in_forked_children(_unopened.clear)


class RunStorage(EventStorage):
    """An `EventStorage` with a run of its own, which opens at ``with`` or at its first use."""

    def __init__(self, folder: Path | None, iteration: int, start: Callable[[Run], None]) -> None:
        """A joiner has no `folder` of its own."""
        super().__init__(iteration)
        self._folder, self._start = folder, start
        self._run: Run | None = None
        self._is_current = self._is_closed = self._has_own_steps = False
        self._opening = threading.RLock()  # Ctrl-C must be able to interrupt a slow start
        _unopened.add(self)

    def log(self, values: Mapping[str, Any], step: int | None = None) -> None:
        """Log a dict of values, each to be shown as it is, unless `define` says otherwise::

            run.log({"train/loss": loss, "val": {"acc": 0.9}}, step=i)  # train/loss and val/acc

        Besides numbers and one-element tensors, it takes strings, PIL images, matplotlib figures
        and DataFrames. None is skipped. Writes come every period, and within 5 s.

        Args:
            step: where to show them. Without it they go at the current step, which then moves on.
        """
        if not isinstance(values, Mapping):
            raise TypeError(f"log needs a dict, such as {{'loss': 0.3}}, not {values!r:.40}")
        layout = _layout_of(self, values)
        flat = values if layout else flatten(values, "/")
        place = go_to(self, step, next(iter(flat), None))
        if not (layout and self._put_known(layout, values, place)):
            put_values(self, flatten(values, "/") if layout else flat, place)
        if step is None and not self._has_own_steps:
            move_on(self)

    def step(self) -> None:
        """Write, if a period ends with this iteration, and go on to the next."""
        clock = self._clock
        # Until now `log` has moved the iteration to each step that it was given. Undo that.
        if clock.follows_steps and not self._has_own_steps and not (self._run and self._run.join):
            self._buffer.cut("time")
            clock.stop_following()
        self._has_own_steps = True
        (self._run or run_of(self)).write_due(clock.iteration)
        clock.iteration += 1

    def close(self) -> bool:
        """Write what is left, and end the run. Returns whether every event was delivered.

        Leaving a ``with`` block does this, and so does the end of the process.
        """
        self._is_closed = True
        if _left_open.get(self._folder) is self:
            del _left_open[self._folder]
        if self._is_current:
            self._is_current = False
            current.pop(self)
        return self._run.close() if self._run else True

    def __enter__(self) -> "RunStorage":
        if self._is_closed:
            raise RuntimeError("a run can be entered once; call open_run again")
        run_of(self, becomes_current=False)
        closes_by_itself(self)
        return super().__enter__()

    def __exit__(self, exc_type: Any, error: BaseException | None, traceback: Any) -> None:
        if self._is_current:
            self._is_current = False
            current.pop(self)
        super().__exit__(exc_type, error, traceback)
        if not current.is_open(self):
            self.close()

    def _open(self) -> None:
        self._run or run_of(self)


# For front ends and trainers. As methods, these would be part of the public API.
# ruff: noqa: SLF001


def run_of(storage: RunStorage, becomes_current: bool = True) -> Run:
    """Its run, which is opened now if it hasn't been."""
    with storage._opening:
        if storage._run is None:
            if storage._is_closed:
                raise RuntimeError("this run is closed; call open_run again")
            close_left_open(storage._folder)
            storage._start(run := Run.of(storage))
            storage._run = run
            if storage._folder:
                _left_open[storage._folder] = _opened[storage._folder] = storage
            if becomes_current:
                storage._is_current = True
                EventStorage.__enter__(storage)
        return storage._run


def worker_of(folder: Path) -> RunStorage:
    """For a process that has been handed a part of the run in `folder`, but wasn't forked."""
    storage = RunStorage(None, 0, lambda run: run.join_as_a_worker(folder))
    run_of(storage, becomes_current=False)
    return storage


def _open_before_workers() -> None:
    """Or else a loader's worker that logs first would open the run, and lock its parent out."""
    waiting = [each for each in _unopened if not (each._run or each._is_closed)]
    if waiting and internals.is_starting_a_daemon():
        _unopened.clear()
        for storage in waiting:
            with suppress(Exception):  # its first use raises this again
                run_of(storage)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_open_before_workers)


def open_in(folder: Path) -> RunStorage | None:
    """The run that this process has open in a folder, if any."""
    storage = _opened.get(folder)
    return storage if storage and Run.of(storage).folder and not Run.of(storage).is_closed else None


def closes_by_itself(storage: RunStorage) -> None:
    """A ``with`` block has it, so opening its folder again is a mistake, and is refused."""
    if _left_open.get(storage._folder) is storage:
        del _left_open[storage._folder]


def close_left_open(folder: Path | None) -> None:
    """As when a notebook's cell is run again."""
    if (earlier := _left_open.get(folder)) is not None:
        if earlier._run and not earlier._run.is_closed:
            logger.warning(
                f"The run in {folder} was still open in this process, and is closed now."
            )
        earlier.close()


def go_to(storage: RunStorage, step: Any, name: str | None = None, may_rerun: bool = True) -> int:
    """Get ready for puts at `step`, or at the current one for None, and return that.

    Unless a loop steps the storage, the highest step so far becomes the current one. If the `name`
    that has been moving it on goes back, the loop is being run again, as in a notebook. In a
    script, it may also be a count within each epoch.
    """
    run, clock = storage._run or run_of(storage), storage._clock
    run.write_by_time()
    if step is None:
        return clock.iteration
    step = check_step(step)
    if storage._has_own_steps:
        return step
    if not clock.follows_steps:
        run.cut("time")  # what was put so far keeps its iteration
        clock.follow_steps(step)
    elif name is not None and clock.goes_back(step, name) and run.folder and not run.is_closed:
        is_a_notebook = "ipykernel" in sys.modules or hasattr(sys, "ps1")
        if is_a_notebook or (may_rerun and not clock.counts_in_epochs):
            run.begin_again()
            clock.follow_steps(step)
    run.advance_to(step)
    if storage._buffer.model_watches:
        storage._buffer.put_what_watches_hold()
    return step


def move_on(storage: RunStorage) -> None:
    """From the current step to the next, as `RunStorage.step` does for a loop of the user's."""
    run_of(storage).write_due(storage._clock.iteration)
    storage._clock.iteration += 1


def put_values(storage: EventStorage, values: Mapping[str, Any], step: int) -> None:
    """Each value by the put for its type, shown as it is. Scalars go first: one may be an axis."""
    layout = _layout_of(storage, values)
    if layout and storage._put_known(layout, values, step):
        return
    scalars: dict[bool, dict[str, Any]] = {True: {}, False: {}}
    buffer, prefix, others = storage._buffer, storage._prefix.get(), []
    for name, value in values.items():
        if put := None if type(value) is float else _put_for(storage, value):
            others.append((put, name, value))
        elif value is not None:
            scalars[buffer.catalog.hints.get(prefix + name, True)][name] = value
    for hint, group in scalars.items():
        if group:
            names, known = [prefix + name for name in group], buffer.catalog.as_it_is
            if not known.issuperset(names):
                buffer.catalog.check_room(len(names), whole=True)
                buffer.show_as_it_is(names)
            storage.put_scalars(group, smoothing_hint=hint, cur_iter=step)
            if len(group) == len(values) and not layout:
                buffer.remember_layout(
                    (prefix, None, tuple(group)), host_tensor_type(group.values())
                )
    for put, name, value in others:
        put(name, value, cur_iter=step)


def _layout_of(storage: EventStorage, values: Mapping[str, Any]) -> Any:
    """If these very names have been logged together, and were all scalars."""
    if compiling.is_tracing():
        return None
    return storage._buffer.layouts.get((storage._prefix.get(), None, tuple(values)))


def _put_for(storage: EventStorage, value: Any) -> Callable[..., None] | None:
    if isinstance(value, str):
        return storage.put_text
    if is_pil(value):
        return storage.put_image
    if is_a(value, "matplotlib.figure", "Figure"):
        return storage.put_figure
    return storage.put_table if is_a(value, "pandas", "DataFrame") else None
