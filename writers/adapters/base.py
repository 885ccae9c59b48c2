"""What front ends share: a storage, writes that nobody has to call, and x-axes of their own."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from writers.config.forms import look_up
from writers.events.buffer import Place, placed
from writers.events.current import NoStorageError, get_event_storage, has_event_storage
from writers.events.media.pixels import is_pil
from writers.events.snapshots import is_tensor, numeric
from writers.events.storage import EventStorage, check_step, pin
from writers.files import PathLike
from writers.run.open_run import start_without_console
from writers.run.run import Run
from writers.run.storage import RunStorage, closes_by_itself

Self = TypeVar("Self", bound="FrontEnd")

_YEAR_10000 = 2.5e11


class FrontEnd:
    """`run_options` are those of `open_run`, for a run of its own."""

    def __init__(
        self, log_dir: PathLike | None, run_options: dict[str, Any], **defaults: Any
    ) -> None:
        if run_options and log_dir is None:
            raise TypeError(f"{', '.join(run_options)}: only a front end with a log_dir takes this")
        self._own_run: Run | None = None
        if log_dir is not None:
            # Names carry their mode or loader, which W&B's rule for losses would contradict.
            rules = look_up(run_options.get("cfg"), "WRITERS", "RULES")
            defaults |= {} if rules else {"WRITERS.WANDB.RULES": []}
            storage = start_without_console(log_dir, defaults, "run", run_options)
            self._own_run = Run.of(storage)
        self._last_run = self._own_run

    def close(self) -> None:
        """Write what is left, and close a run of its own."""
        if self._own_run:
            self._own_run.close()
        else:
            self._write()

    def __enter__(self: Self) -> Self:
        if self._own_run and isinstance(storage := self._own_run.storage, RunStorage):
            closes_by_itself(storage)
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    @property
    def _run(self) -> Run:
        if self._own_run is None and has_event_storage():
            self._last_run = Run.of(get_event_storage())
        if self._last_run is None:
            raise NoStorageError(f"{type(self).__name__} needs a log_dir, or a current storage")
        return self._last_run

    @property
    def _folder(self) -> Path | None:
        run = self._run
        return run.folder or (run.record.run if run.record else None)

    @contextmanager
    def _at(
        self, name: str, axis: str, x: Any, sub_run: bool = False, wall_time: Any = None
    ) -> Iterator[EventStorage]:
        """A put of `name` in the block is shown as it is, at `x` on `axis`."""
        run, place, iteration = self._run, float(x), None
        pin(run.storage, name, reduce="all", axis=axis, sub_run=sub_run)
        if not run.clock.is_stepped:
            iteration = run.clock.furthest
            run.write_by_time(until_stepped=True)
        with placed(
            Place(
                int(place) if place.is_integer() else place, check_wall_time(wall_time), iteration
            )
        ):
            yield run.storage

    def _reach(self, training_step: Any) -> None:
        """Unless a loop steps the storage, this is the iteration: writes and a resume go by it."""
        step = check_step(training_step)
        if run := self._own_run:
            run.advance_to(step)
        elif (self._last_run or has_event_storage()) and not self._run.clock.is_stepped:
            self._run.reach(step)

    def _write(self) -> None:
        """Unless a loop steps this storage: then that writes, at its own period."""
        if (run := self._last_run) and (run is self._own_run or not run.clock.is_stepped):
            run.write_everything()


def check_wall_time(wall_time: Any) -> float | None:
    try:
        if wall_time is None or 0 <= float(wall_time) < _YEAR_10000:
            return None if wall_time is None else float(wall_time)
    except (TypeError, ValueError):
        pass
    raise ValueError(f"walltime must be in seconds since 1970, not {wall_time!r}")


def arrange(images: Any, given: str | None, wanted: str) -> Any:
    """Put the axes that `given` names in the order of `wanted`."""
    if given is None or is_pil(images):
        return images
    images, given = numeric(images), given.upper()
    order = [given.index(axis) for axis in wanted if axis in given]
    if not len(order) == len(given) == images.ndim:
        raise ValueError(f"dataformats={given!r} doesn't fit the shape {tuple(images.shape)}")
    return images.permute(order) if is_tensor(images) else images.transpose(order)


def close_figures(figures: list[Any]) -> None:
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        for each in figures:
            pyplot.close(each)
