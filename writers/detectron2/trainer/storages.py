"""This library's storage in place of detectron2's, or as a mirror of it."""

import operator
import weakref
from collections.abc import Callable
from functools import partial
from itertools import pairwise, takewhile
from typing import Any

from detectron2.utils import events as theirs

from writers.events.media.bins import Bins
from writers.events.storage import EventStorage, pin
from writers.locks import Lock
from writers.notices import describe
from writers.run.run import Run

_MIRROR = "_writers_mirror"


def their_stack() -> list[Any]:
    return theirs._CURRENT_STORAGE_STACK


class SharedStorage(EventStorage, theirs.EventStorage):
    """Current for both libraries' `get_event_storage`."""

    def __enter__(self) -> "SharedStorage":
        their_stack().append(self)
        return super().__enter__()

    def __exit__(self, exc_type: object, error: BaseException | None, traceback: object) -> None:
        their_stack().remove(self)
        super().__exit__(exc_type, error, traceback)


class Mirror:
    """Copies what is new in one of detectron2's own storages into one of ours, when called."""

    def __init__(self, source: Any, start_iter: int | None) -> None:
        self.storage = EventStorage(_first_iteration(source) if start_iter is None else start_iter)
        self.run = Run.of(self.storage)
        self.run.fetch = self
        self.source = weakref.ref(source)
        self._last_value: dict[str, tuple[float, int]] = {}
        self._images = _MediaList("_vis_data")
        self._histograms = _MediaList("_histograms")
        self._lock = Lock()
        # From now on it doesn't matter whether their TensorBoard writer runs first.
        for method in ("clear_images", "clear_histograms"):
            setattr(source, method, self._pulling_first(getattr(type(source), method)))

    @staticmethod
    def of(source: Any, start_iter: int | None = None) -> "Mirror":
        if _MIRROR not in vars(source):
            vars(source)[_MIRROR] = Mirror(source, start_iter)
        return vars(source)[_MIRROR]

    def __call__(self) -> None:
        if (source := self.source()) is None:
            return
        with self._lock:
            first, storage = self.storage.iter, self.storage
            puts = self._new_scalars(source)
            for name, image, step in self._images.take_new(source):
                puts.append((step, partial(storage.put_image, name, image)))
            for raw in self._histograms.take_new(source):
                counts = [int(count) for count in raw["bucket_counts"]]
                bins = Bins(raw["min"], raw["max"], raw["sum"], raw["sum_squares"], 0, counts)
                puts.append((raw["global_step"], partial(storage.put_histogram, raw["tag"], bins)))
            # Their storage keeps only the step. The put came since the last pull, and every
            # checkpoint pulls, so any iteration of that stretch serves a resume.
            last = source.iter
            timed = [(step if first <= step <= last else last, step, put) for step, put in puts]
            for storage.iter, step, put in sorted(timed, key=lambda each: each[0]):
                self._try(put, step)
            storage.clear_images()
            storage.clear_histograms()
            storage.iter = last

    def pull_and_tidy(self) -> None:
        with self._lock:
            self()
            if (source := self.source()) is not None:
                self._images.remove_stale(source)
                self._histograms.remove_stale(source)

    def _new_scalars(self, source: Any) -> list[tuple[int, partial[None]]]:
        puts = []
        for name, history in list(source.histories().items()):
            last = self._last_value.get(name)
            new = list(takewhile(partial(operator.is_not, last), reversed(history.values())))[::-1]
            if new and (hint := source.smoothing_hints().get(name)) is not None:
                self._last_value[name] = new[-1]
                puts += [(step, partial(self.storage.put_scalar, name, v, hint)) for v, step in new]
                steps = [step for _, step in [last or new[0], *new]]
                if not hint and any(later > step + 1 for step, later in pairwise(steps)):
                    self._keep_every_value(name)
        return puts

    def _keep_every_value(self, name: str) -> None:
        """Their storage doesn't mark evaluations. They are what is unsmoothed and skips steps."""
        if self.run.buffer.series(name, False).reduce == "last":
            pin(self.storage, name, reduce="all")

    def _try(self, put: partial[None], step: int) -> None:
        """Their puts check nothing, and it is too late to raise at the put."""
        try:
            put(cur_iter=step)
        except (TypeError, ValueError) as error:
            message = f"An event is left out. {describe(error)}"
            self.run.buffer.notices.warn_once(put.args[0], message)

    def _pulling_first(self, clear: Callable[[Any], None]) -> Callable[[], None]:
        def pull_and_clear() -> None:
            if self.run.has_workers():
                self()
            clear(self.source())

        return pull_and_clear


def _first_iteration(source: Any) -> int:
    """Their storage forgets where it started. The name with the most values shows it best."""
    steps = [[step for _, step in history.values()] for history in source.histories().values()]
    on_the_clock = [each for each in steps if each[-1] <= source.iter]
    return min(on_the_clock, key=lambda each: (-len(set(each)), each[0]), default=[source.iter])[0]


class _MediaList:
    """One of their storage's lists of media, from which their TensorBoard writer reads too."""

    def __init__(self, attribute: str) -> None:
        self._attribute = attribute
        self._taken: dict[int, Any] = {}  # by id; holding the item keeps its id its own
        self._first_write: dict[int, int] = {}  # by id: the iteration of the first write to see it

    def take_new(self, source: Any) -> list[Any]:
        items = list(getattr(source, self._attribute))
        new = [item for item in items if id(item) not in self._taken]
        self._taken = {id(item): item for item in items}
        known = self._first_write.items()
        self._first_write = {key: iteration for key, iteration in known if key in self._taken}
        return new

    def remove_stale(self, source: Any) -> None:
        """If an item is still here at the next write, no TensorBoard writer is clearing them."""
        now = source.iter
        stale = {key for key in self._taken if self._first_write.setdefault(key, now) != now}
        if stale:
            items = getattr(source, self._attribute)
            items[:] = [item for item in items if id(item) not in stale]
            self._taken = {key: item for key, item in self._taken.items() if key not in stale}
            self._first_write = dict.fromkeys(self._taken, now)


def ours_for(storage: Any, start_iter: int | None = None) -> EventStorage:
    """The storage itself if it is ours, else its mirror."""
    return storage if isinstance(storage, EventStorage) else Mirror.of(storage, start_iter).storage
