"""This library's storage in place of detectron2's, or as a mirror of it."""

import operator
import weakref
from collections.abc import Callable
from functools import partial
from itertools import pairwise, takewhile
from typing import Any

from detectron2.utils import events as theirs

from writers.events.media.histogram import Bins
from writers.events.storage import EventStorage
from writers.notices import describe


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
    """Copies what is new in one of detectron2's own storages into one of ours."""

    def __init__(self, source: Any, start_iter: int | None) -> None:
        if start_iter is None:  # their storage forgets where it started
            firsts = [history.values()[0][1] for history in source.histories().values()]
            start_iter = min([source.iter, *firsts])
        self.storage = EventStorage(start_iter)
        self.source = weakref.ref(source)
        self._last_value: dict[str, object] = {}
        self._images = _MediaList("_vis_data")
        self._histograms = _MediaList("_histograms")
        # From now on it doesn't matter whether their TensorBoard writer runs first.
        for method in ("clear_images", "clear_histograms"):
            setattr(source, method, self._pulling_first(getattr(type(source), method)))

    @staticmethod
    def of(source: Any, start_iter: int | None = None) -> "Mirror":
        if "_writers_mirror" not in vars(source):
            source._writers_mirror = Mirror(source, start_iter)
        return source._writers_mirror

    def pull(self) -> None:
        if (source := self.source()) is None:
            return
        self._pull_scalars(source)
        for name, image, step in self._images.take_new(source):
            self._try(self.storage.put_image, name, image, step=step)
        for raw in self._histograms.take_new(source):
            counts = [int(count) for count in raw["bucket_counts"]]
            bins = Bins(raw["min"], raw["max"], raw["sum"], raw["sum_squares"], 0, counts)
            self._try(self.storage.put_histogram, raw["tag"], bins, step=raw["global_step"])
        self.storage.clear_images()
        self.storage.clear_histograms()
        self.storage.iter = source.iter

    def pull_and_tidy(self) -> None:
        self.pull()
        if (source := self.source()) is not None:
            self._images.remove_stale(source)
            self._histograms.remove_stale(source)

    def _pull_scalars(self, source: Any) -> None:
        puts = []
        for name, history in list(source.histories().items()):
            is_unseen = partial(operator.is_not, self._last_value.get(name))
            new = list(takewhile(is_unseen, reversed(history.values())))
            if new and (hint := source.smoothing_hints().get(name)) is not None:
                self._last_value[name] = new[0]
                puts += [(step, name, value, hint) for value, step in reversed(new)]
                if not hint and any(b[1] < a[1] - 1 for a, b in pairwise(new)):
                    self._keep_every_value(name)
        for step, name, value, hint in sorted(puts, key=lambda put: put[0]):
            self._try(self.storage.put_scalar, name, value, hint, step=step)

    def _keep_every_value(self, name: str) -> None:
        """Their storage doesn't mark evaluations. They are what is unsmoothed and skips steps."""
        if self.storage._feed.definitions.of(name, False).reduce == "last":
            self.storage._pin(name, reduce="all")

    def _try(self, put: Callable[..., None], name: str, *arguments: Any, step: int) -> None:
        """Their puts check nothing, and it is too late to raise at the put."""
        try:
            put(name, *arguments, cur_iter=step)
        except (TypeError, ValueError) as error:
            self.storage._feed.notices.warn_once(name, f"An event is left out. {describe(error)}")

    def _pulling_first(self, clear: Callable[[Any], None]) -> Callable[[], None]:
        def pull_and_clear() -> None:
            if self.storage._feed.subscribers:
                self.pull()
            clear(self.source())

        return pull_and_clear


class _MediaList:
    """Items stay for their TensorBoard writer. Those still there a write later have none."""

    def __init__(self, attribute: str) -> None:
        self._attribute = attribute
        self._seen: dict[int, tuple[Any, int]] = {}  # by id: the item, and when it was taken

    def take_new(self, source: Any) -> list[Any]:
        items, now = getattr(source, self._attribute), source.iter
        new = [item for item in items if id(item) not in self._seen]
        self._seen = {id(item): self._seen.get(id(item), (item, now)) for item in items}
        return new

    def remove_stale(self, source: Any) -> None:
        stale = {key for key, (_, taken) in self._seen.items() if taken != source.iter}
        if stale:
            items = getattr(source, self._attribute)
            items[:] = [item for item in items if id(item) not in stale]
            self._seen = {key: seen for key, seen in self._seen.items() if key not in stale}


def ours_for(storage: Any, start_iter: int | None = None) -> EventStorage:
    """The storage itself if it is ours, else its mirror."""
    return storage if isinstance(storage, EventStorage) else Mirror.of(storage, start_iter).storage
