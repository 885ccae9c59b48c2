"""`EventStorage`: detectron2's API over a `Feed`. A put appends to a list and returns."""

import struct
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from math import inf, nan
from typing import Any, TypeVar

import numpy as np

from writers.checks import whole_number
from writers.events import current
from writers.events.detectron2_view import Detectron2View
from writers.events.feed import Feed
from writers.events.history import History
from writers.events.media.audio import Audio
from writers.events.media.base import Content, Media
from writers.events.media.embedding import Embedding
from writers.events.media.figure import Figure
from writers.events.media.histogram import Histogram
from writers.events.media.image import Image, unbatch
from writers.events.media.pixels import is_pil
from writers.events.media.pr_curve import PRCurve
from writers.events.media.table import Table
from writers.events.media.text import Hparams, Text
from writers.events.media.video import Video
from writers.events.names import check_definition, check_name, name_id
from writers.events.scalars import (
    ENTRY_BYTES,
    VALUE_BYTES,
    Number,
    is_host_number,
    pack_id,
    pack_value,
    to_number,
)
from writers.events.snapshots import Snapshot
from writers.notices import logger

Self = TypeVar("Self", bound="EventStorage")
T = TypeVar("T")

_now = time.time
_PLAIN = frozenset({float, int, bool, np.float64, np.float32, np.int64})
_all_plain = _PLAIN.issuperset
_ONE = 1  # compared by identity: `==` would read a weight that is on a device
_ONE_VALUE_BYTES = ENTRY_BYTES + VALUE_BYTES
_MAX_LAYOUTS = 4096


class _Scope(threading.local):
    prefix = ""
    x: float | None = None  # set by a front end that knows its own position on the axis
    wall_time: float | None = None
    step: int | None = None


class EventStorage:
    """Takes the events of a training run, and keeps each scalar's last `max_history` values.

    Every put is a snapshot, is safe from any thread, and takes `cur_iter` to name an iteration
    other than the current one.
    """

    def __init__(self, start_iter: int = 0, max_history: int = 10_000) -> None:
        self._feed = Feed(_step(start_iter), whole_number("max_history", max_history))
        self._scope = _Scope()
        self._view = Detectron2View(self._feed)
        self._axis_values: dict[str, Number] = {}

    # Scalars

    def put_scalar(
        self,
        name: str,
        value: Any,
        smoothing_hint: bool = True,
        cur_iter: int | None = None,
        weight: Any = 1,
    ) -> None:
        """Put a number, or a one-element array or tensor on any device.

        `smoothing_hint` says that the value is noisy, so dashboards show a median. `weight` counts
        in a mean, over time or across ranks.
        """
        feed = self._feed
        try:
            ids, hint = feed.plain[self._scope.prefix + name]
            if type(value) not in _PLAIN and is_host_number(value):
                value = value.item()
            is_plain = type(value) in _PLAIN and hint is smoothing_hint and weight is _ONE
            packed = pack_value(value) if is_plain else None
        except (KeyError, TypeError, struct.error):
            packed = None
        if packed:
            step = feed.step if cur_iter is None else _step(cur_iter)
            feed.entries.append((ids, packed, step, _now(), 1.0, nan))
            feed.open_bytes += _ONE_VALUE_BYTES
            if feed.open_bytes > feed.cut_at_bytes:
                feed.cut("size")
        else:
            self._put_checked({check_name(name): value}, smoothing_hint, cur_iter, weight)

    def put_scalars(
        self, /, *, smoothing_hint: Any = True, cur_iter: Any = None, **kwargs: Any
    ) -> None:
        """Put several scalars: ``storage.put_scalars(loss=loss, accuracy=accuracy)``."""
        key = (self._scope.prefix, smoothing_hint, tuple(kwargs))
        feed = self._feed
        layout = feed.layouts.get(key)
        values = tuple(kwargs.values())
        if layout and _all_plain(map(type, values)):
            ids, pack, nbytes = layout
            step = feed.step if cur_iter is None else _step(cur_iter)
            try:
                feed.entries.append((ids, pack(*values), step, _now(), 1.0, nan))
            except struct.error:
                pass  # an integer too large for a float, which the checked path names
            else:
                feed.open_bytes += nbytes
                if feed.open_bytes > feed.cut_at_bytes:
                    feed.cut("size")
                return
        self._put_checked(kwargs, smoothing_hint, cur_iter, 1)
        if kwargs and not layout:
            self._remember_layout(key)

    def _remember_layout(self, key: tuple[Any, ...]) -> None:
        prefix, _, names = key
        with self._feed.lock:
            if all(prefix + name in self._feed.plain for name in names):
                if len(self._feed.layouts) >= _MAX_LAYOUTS:
                    self._feed.layouts.clear()
                ids = b"".join([self._feed.plain[prefix + name][0] for name in names])
                nbytes = ENTRY_BYTES + VALUE_BYTES * len(names)
                self._feed.layouts[key] = ids, struct.Struct(f"={len(names)}d").pack, nbytes

    def _put_checked(
        self, values: Mapping[str, Any], hint: bool, cur_iter: int | None, weight: Any
    ) -> None:
        """The general path. It puts all of `values` or, if one is wrong, none."""
        feed, prefix, hint = self._feed, self._scope.prefix, bool(hint)
        step = self._step_of(cur_iter)
        numbers = {
            (full := prefix + name): _checked("scalar", full, to_number, value)
            for name, value in values.items()
        }
        weight = _checked("scalar", next(iter(numbers), ""), _weight, weight)
        new = [name for name in numbers if self._feed.plain.get(name, (b"", None))[1] is not hint]
        xs = self._admit(new, numbers, hint) if new else {}
        now = self._scope.wall_time or _now()
        for name, number in numbers.items():
            on_device = isinstance(number, Snapshot)
            x = xs.get(name, nan)
            if on_device or isinstance(weight, Snapshot) or isinstance(x, Snapshot):
                feed.uses_device = True
            packed = number if isinstance(number, Snapshot) else pack_value(number)
            feed.entries.append((pack_id(name_id(name)), packed, step, now, weight, x))
        self._grew(_ONE_VALUE_BYTES * len(numbers))

    def _admit(self, names: list[str], numbers: dict[str, Number], hint: bool) -> dict[str, Number]:
        """Check names that the fast paths don't know. Return the x of those that have an axis."""
        with self._feed.lock:
            definitions = self._feed.definitions
            axes = {name: definitions.of(check_name(name), hint).axis for name in names}
            for name, axis in axes.items():
                if name in definitions.axes:
                    self._axis_values[name] = numbers[name]
                elif axis is None:
                    self._feed.plain[name] = pack_id(name_id(name)), hint
            return {name: self._x(axis) for name, axis in axes.items() if axis}

    def _step_of(self, cur_iter: int | None) -> int:
        given = self._scope.step if cur_iter is None else cur_iter
        return self._feed.step if given is None else _step(given)

    def _x(self, axis: str) -> Number:
        return self._axis_values.get(axis, nan) if self._scope.x is None else self._scope.x

    def _grew(self, nbytes: int) -> None:
        self._feed.open_bytes += nbytes
        if self._feed.open_bytes > self._feed.cut_at_bytes:
            self._feed.cut("size")

    # Media

    def put_image(
        self,
        img_name: str,
        img_tensor: Any,
        caption: str | None = None,
        boxes: Any = None,
        masks: Any = None,
        cur_iter: int | None = None,
    ) -> None:
        """Put a CHW, HWC or HW image: torch, NumPy or PIL; uint8, bool, or float in [0, 1].

        Args:
            boxes: N x 4 corners in pixels, or a dict of ``boxes``, ``labels`` and ``scores``.
            masks: an HW map of classes, N binary masks, or a dict of ``masks`` and ``labels``.
        """
        image = self._content(Image, img_name, img_tensor, caption, boxes, masks)
        as_put = img_tensor.copy().copy if is_pil(img_tensor) else image.snapshots[0].as_put
        step = self._put_media(image, cur_iter)
        self._view.add_image(image.name, as_put, step, image.nbytes)

    def put_images(
        self, name: str, images: Any, captions: Any = None, cur_iter: int | None = None
    ) -> None:
        """Put a batch or a list of images, which are shown together."""
        pairs = _checked("images", self._scope.prefix + check_name(name), unbatch, images, captions)
        contents = [self._content(Image, name, *pair) for pair in pairs]
        with self._feed.lock:  # so that no cut parts them
            for content in contents:
                self._put_media(content, cur_iter, may_cut=False)
        self._grew(0)

    def put_histogram(
        self, hist_name: str, hist_tensor: Any, bins: int = 1000, cur_iter: int | None = None
    ) -> None:
        """Put the distribution of an array of any shape. Non-finite values are counted apart."""
        histogram = self._content(Histogram, hist_name, hist_tensor, bins)
        self._view.add_histogram(histogram.name, histogram, self._put_media(histogram, cur_iter))

    def put_figure(self, name: str, figure: Any, cur_iter: int | None = None) -> None:
        """Put a matplotlib figure. It may be changed or closed at once."""
        self._put_media(self._content(Figure, name, figure), cur_iter)

    def put_video(
        self, name: str, frames: Any, fps: float = 4, cur_iter: int | None = None
    ) -> None:
        """Put frames, each as `put_image` takes them, to be shown as an animated GIF."""
        self._put_media(self._content(Video, name, frames, fps), cur_iter)

    def put_audio(
        self, name: str, wave: Any, sample_rate: int, cur_iter: int | None = None
    ) -> None:
        """Put mono or stereo samples, in either axis order: floats in [-1, 1], or int16."""
        self._put_media(self._content(Audio, name, wave, sample_rate), cur_iter)

    def put_text(
        self, name: str, text: str, format: str = "plain", cur_iter: int | None = None
    ) -> None:
        """Put text. It is shown as typed, unless `format` is ``markdown`` or ``html``."""
        self._put_media(self._content(Text, name, text, format), cur_iter)

    def put_table(self, name: str, table: Any, cur_iter: int | None = None) -> None:
        """Put a DataFrame or a list of dicts."""
        self._put_media(self._content(Table, name, table), cur_iter)

    def put_pr_curve(
        self,
        name: str,
        labels: Any,
        scores: Any,
        num_thresholds: int = 127,
        cur_iter: int | None = None,
    ) -> None:
        """Put binary labels and scores in [0, 1], to be shown as precision against recall."""
        self._put_media(self._content(PRCurve, name, labels, scores, num_thresholds), cur_iter)

    def put_embedding(
        self, name: str, vectors: Any, labels: Any = None, cur_iter: int | None = None
    ) -> None:
        """Put N x D vectors, and a label for each."""
        self._put_media(self._content(Embedding, name, vectors, labels), cur_iter)

    def put_hparams(self, mapping: Mapping[str, Any], cur_iter: int | None = None) -> None:
        """Put hyperparameters, as the event ``hparams``. Nested keys are joined by dots."""
        self._put_media(self._content(Hparams, "hparams", mapping, self._scope.prefix), cur_iter)

    def _content(self, kind: type[Content], name: str, *arguments: Any) -> Content:
        name = self._scope.prefix + check_name(name)
        content = _checked(kind.kind, name, kind, *arguments)
        content.name, content.notices = name, self._feed.notices
        return content

    def _put_media(self, content: Content, cur_iter: int | None, may_cut: bool = True) -> int:
        feed, step = self._feed, self._step_of(cur_iter)
        with feed.lock:
            axis = feed.definitions.of(content.name).axis
        wall_time, x = self._scope.wall_time or _now(), self._x(axis) if axis else nan
        feed.media.append(Media(content.name, step, wall_time, x, content))
        feed.open_bytes += content.nbytes
        if may_cut:
            self._grew(0)
        return step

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
        self._feed.step = _step(val)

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


def _checked(kind: str, name: str, make: Callable[..., T], *arguments: Any) -> T:
    """Call `make`, and put the event's name in its complaint."""
    try:
        return make(*arguments)
    except (TypeError, ValueError, OverflowError) as error:
        error_type = TypeError if isinstance(error, TypeError) else ValueError
        raise error_type(f"Cannot put the {kind} {name!r}: {error}") from None


def _weight(value: Any) -> Number:
    weight = to_number(value)
    if isinstance(weight, float) and not 0 <= weight < inf:
        raise ValueError(f"its weight must be finite and not negative, not {value!r}")
    return weight


def _step(value: Any) -> int:
    try:
        if not isinstance(value, str) and -(2**62) < (step := int(value)) < 2**62:
            return step
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(f"an iteration must be a whole number, not {value!r}")
