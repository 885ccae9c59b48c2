"""The lists of images and histograms that hand-written detectron2 writers read and clear."""

from collections import deque
from collections.abc import Callable
from typing import Any
from weakref import WeakValueDictionary

from writers.events.buffer import Buffer
from writers.events.media.base import Content
from writers.events.media.histogram import bins_of
from writers.locks import Lock

_UNWANTED_MB = 16  # that the lists keep where workers deliver, and no reader is known

hand_written: "WeakValueDictionary[int, Any]" = WeakValueDictionary()  # every such writer, by id


class MediaList:
    """Items are made when somebody reads. Unread ones give way to newer ones past the limit."""

    def __init__(self, buffer: Buffer, attribute: str) -> None:
        self._buffer = buffer
        self._attribute = attribute
        self._lock = Lock()
        self.replace([])

    def replace(self, items: list[Any]) -> None:
        with self._lock:
            self._read = items
            self._read_sizes = deque([0] * len(items))
            self._unread: deque[tuple[Callable[[], Any], int]] = deque()
            self.nbytes = self._dropped = 0

    def add(self, make_item: Callable[[], Any], nbytes: int) -> None:
        with self._lock:
            while len(self._read_sizes) > len(self._read):  # a reader emptied the list in place
                self.nbytes -= self._read_sizes.popleft()
            self._unread.append((make_item, nbytes))
            self.nbytes += nbytes

    def drop_oldest(self) -> None:
        with self._lock:
            if self._read_sizes:
                del self._read[:1]
                self.nbytes -= self._read_sizes.popleft()
            elif self._unread:
                self.nbytes -= self._unread.popleft()[1]
            self._dropped += 1

    def read(self) -> list[Any]:
        with self._lock:
            self._buffer.has_view_readers = True
            if self._dropped:
                self._buffer.notices.warn_once(
                    self._attribute,
                    f"storage.{self._attribute} lacks its {self._dropped:,} oldest items: it keeps "
                    f"the newest {self._buffer.max_bytes / 2**20:g} MB, or {_UNWANTED_MB} MB until "
                    "it is first read. Clear it more often.",
                )
            while self._unread:
                make_item, nbytes = self._unread.popleft()
                if (item := make_item()) is None:
                    self.nbytes -= nbytes
                else:
                    self._read.append(item)
                    self._read_sizes.append(nbytes)
            return self._read


class Detectron2View:
    def __init__(self, buffer: Buffer) -> None:
        self._buffer = buffer
        self.images = MediaList(buffer, "_vis_data")
        self.histograms = MediaList(buffer, "_histograms")

    def add_image(self, name: str, as_put: Callable[[], Any], step: int, nbytes: int) -> None:
        self.images.add(lambda: (name, as_put(), step), nbytes)
        self._trim()

    def add_histogram(self, name: str, content: Content, step: int) -> None:
        self.histograms.add(lambda: _raw_arguments(name, content, step), content.nbytes)
        self._trim()

    def _trim(self) -> None:
        buffer = self._buffer
        is_wanted = hand_written or buffer.has_view_readers or not buffer.tail.has_cursors()
        limit = buffer.max_bytes if is_wanted else min(buffer.max_bytes, _UNWANTED_MB << 20)
        while self.images.nbytes + self.histograms.nbytes > limit:
            max(self.images, self.histograms, key=lambda items: items.nbytes).drop_oldest()


def _raw_arguments(name: str, content: Content, step: int) -> dict[str, Any] | None:
    """The keywords of `SummaryWriter.add_histogram_raw`."""
    if content.encoded() is None:
        return None
    bins = bins_of(content)
    return {
        "tag": name,
        "min": bins.min,
        "max": bins.max,
        "num": sum(bins.counts),
        "sum": bins.sum,
        "sum_squares": bins.sum_squares,
        "bucket_limits": bins.edges()[1:].tolist(),
        "bucket_counts": [float(count) for count in bins.counts],
        "global_step": step,
    }
