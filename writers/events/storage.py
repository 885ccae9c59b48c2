"""`EventStorage`: detectron2's API in front of a `Buffer`."""

import struct
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from math import inf, nan
from typing import TYPE_CHECKING, Any, TypeVar

from writers.checks import whole_number
from writers.events import compiling, current, vectors
from writers.events.buffer import Buffer
from writers.events.compiling import has_fast_puts, never_traced, untraced
from writers.events.detectron2_view import Detectron2View
from writers.events.entries import (
    ENTRY_BYTES,
    PLAIN,
    SNAPSHOT_BYTES,
    VALUE_BYTES,
    Number,
    from_host,
    from_one_device,
    host_tensor_type,
    pack_value,
    to_number,
)
from writers.events.history import History
from writers.events.media.audio import Audio
from writers.events.media.base import Content
from writers.events.media.embedding import Embedding
from writers.events.media.figure import Figure
from writers.events.media.histogram import Histogram
from writers.events.media.image import Image, unbatch
from writers.events.media.pixels import is_pil
from writers.events.media.pr_curve import PRCurve
from writers.events.media.table import Table
from writers.events.media.text import Hparams, Text
from writers.events.media.video import Video
from writers.events.names import check_definition, check_name
from writers.events.shards import is_dtensor, is_whole, part_of_scalar
from writers.process import get_rank

if TYPE_CHECKING:
    from writers.events.watch import ModelWatch

Self = TypeVar("Self", bound="EventStorage")
T = TypeVar("T")

_now = time.time
_all_plain = PLAIN.issuperset
_from_one_device = never_traced(from_one_device)
_ONE = 1  # compared by identity: `==` would read a weight that is on a device
_ONE_VALUE_BYTES = ENTRY_BYTES + VALUE_BYTES

_STEP_IS_A_NAME = (
    "put_scalars(step=...) logs a metric called 'step'. To say where values are shown, use "
    "log(values, step=...) of open_run, or put_scalars(cur_iter=...)."
)


@has_fast_puts
class EventStorage:
    """Takes the events of a training run, for writers to deliver::

        with EventStorage() as storage, JSONWriter("metrics.json") as writer:
            for batch in loader:
                storage.put_scalar("loss", train_step(batch))
                if storage.iter % 20 == 19:
                    writer.write()
                storage.step()

    Every put takes a snapshot and returns, and is safe from any thread. An event is shown at the
    current iteration, unless `cur_iter` gives it another step, such as an epoch or a token count.

    A deep copy of a storage is the storage itself, so the copy of a model that holds one goes on
    logging. A pickled storage keeps only its iteration, and has no writers.

    Args:
        start_iter: the first iteration. Past 0, this is a resume.
        max_history: how many values of each scalar `history` keeps.
    """

    def __init__(self, start_iter: int = 0, max_history: int = 10_000) -> None:
        self._buffer = Buffer(check_step(start_iter), whole_number("max_history", max_history))
        self._clock = self._buffer.clock
        self._prefix = ContextVar("name_scope", default="")
        self._view = Detectron2View(self._buffer)
        compiling.speed_up()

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

        Args:
            smoothing_hint: the value is noisy, so dashboards show the median of recent ones.
            cur_iter: the step at which to show it, if not the current iteration.
            weight: how much it counts in a mean, over time or across ranks.
        """
        if compiling.is_tracing():
            return untraced(EventStorage.put_scalar)(
                self, name, value, smoothing_hint, cur_iter, weight
            )
        buffer = self._buffer
        try:
            ids, hint = buffer.plain[self._prefix.get() + name]
            if type(value) not in PLAIN:
                (value,) = from_host((value,)) or (value,)
            is_plain = type(value) in PLAIN and hint is smoothing_hint and weight is _ONE
            packed = pack_value(value) if is_plain else None
        except (KeyError, TypeError, struct.error):
            packed = None
        if packed:
            iteration = self._clock.iteration
            step = iteration if cur_iter is None else check_step(cur_iter)
            buffer.entries.append((ids, packed, step, iteration, _now(), 1.0, nan))
            buffer.open_bytes += _ONE_VALUE_BYTES
            if buffer.open_bytes > buffer.cut_at_bytes:
                buffer.cut("size")
        else:
            self._put_checked({check_name(name): value}, smoothing_hint, cur_iter, weight)

    def put_scalars(
        self,
        mapping: Mapping[str, Any] | None = None,
        /,
        *,
        smoothing_hint: Any = True,
        cur_iter: Any = None,
        **kwargs: Any,
    ) -> None:
        """Put several scalars, faster than one by one.

        They may be keywords, or one mapping::

            storage.put_scalars(loss=loss, accuracy=0.9)
            storage.put_scalars({"val/loss": 0.4})
        """
        if compiling.is_tracing():
            return untraced(EventStorage.put_scalars)(
                self, mapping, smoothing_hint=smoothing_hint, cur_iter=cur_iter, **kwargs
            )
        has_step = "step" in kwargs
        if mapping is not None:
            if not isinstance(mapping, dict | Mapping):
                raise TypeError(f"put_scalars needs keywords or a dict, not {mapping!r:.40}")
            kwargs = {**mapping, **kwargs} if kwargs else mapping  # type: ignore[assignment]
        key = (self._prefix.get(), smoothing_hint, tuple(kwargs))
        buffer = self._buffer
        if (layout := buffer.layouts.get(key)) and self._put_known(layout, kwargs, cur_iter):
            return
        self._put_checked(
            {check_name(k): v for k, v in kwargs.items()}, smoothing_hint, cur_iter, 1
        )
        if has_step:
            buffer.notices.warn_once("step", _STEP_IS_A_NAME)
        if kwargs and not layout:
            buffer.remember_layout(key, host_tensor_type(kwargs.values()))

    def _put_known(self, layout: Any, named: Mapping[str, Any], cur_iter: Any) -> bool:
        """The fast path for names that have been put together before. Says whether it would do."""
        ids, pack, nbytes, tensor = layout
        buffer = self._buffer
        values: Any = named.values()
        packed: Any
        try:
            if tensor and len(
                found := [each.tolist() for each in values if type(each) is tensor and each.is_cpu]
            ) == len(values):
                packed = pack(*found)
            elif _all_plain(map(type, values)) or (values := from_host(values)):
                packed = pack(*values)
            elif packed := _from_one_device([*named.values()]):
                buffer.uses_device, nbytes = True, nbytes + SNAPSHOT_BYTES
            else:
                return False
        except (struct.error, RuntimeError):
            return False  # such as an integer too large for a float; the checked path says so
        iteration = self._clock.iteration
        step = iteration if cur_iter is None else check_step(cur_iter)
        buffer.entries.append((ids, packed, step, iteration, _now(), 1.0, nan))
        buffer.open_bytes += nbytes
        if buffer.open_bytes > buffer.cut_at_bytes:
            buffer.cut("size")
        return True

    @never_traced
    def put_vector(
        self, name: str, values: Any, labels: Any = None, cur_iter: int | None = None
    ) -> None:
        """Put N numbers as the N scalars ``name/label``, at the cost of one put::

            storage.put_vector("expert_load", counts)  # expert_load/0, expert_load/1, ...
            storage.put_vector("grad_norm", torch.stack(norms), layer_names)

        Args:
            values: a list, or an array or a tensor of one dimension, on any device.
            labels: one for each value. By default they count from 0.
        """
        name, step = scoped(self, name), _step(cur_iter)
        self._open()
        _checked("vector", name, vectors.put_vector, self._buffer, name, values, labels, step)

    def watch(self, model: Any, period: int | None = None) -> "ModelWatch":
        """Log the norms of each layer's weights, gradient, update and output, from now on::

            run.watch(model)

        Call it on every rank, once the model is wrapped or sharded. The record gets each layer,
        and dashboards get the whole model's ``norm/weight``, ``norm/gradient`` and so on. Nothing
        is read from the device on the training thread.

        Args:
            period: measure one step in so many. The default is the config's ``NORM_PERIOD``, or 1.

        Returns:
            What has a ``close()``, which takes its hooks off the model. The run's end does too.
        """
        from writers.events.watch import ModelWatch

        self._open()
        norms, histograms = self._buffer.watch_periods
        period = (norms or 1) if period is None else whole_number("period", period)
        return ModelWatch(self._buffer, self._prefix.get(), model, period, histograms)

    def _open(self) -> None:
        """Before a put that isn't on a fast path, as each name's first is."""

    @never_traced
    def _put_checked(
        self, values: Mapping[str, Any], hint: bool, cur_iter: int | None, weight: Any
    ) -> None:
        """Put all of `values` or, if one is wrong, none."""
        self._open()
        prefix, step = self._prefix.get(), _step(cur_iter)
        numbers = {}
        for name, value in values.items():
            if is_dtensor(value):
                part = _checked("scalar", prefix + name, part_of_scalar, value)
                self._buffer.note_part(prefix + name, part.across_ranks, part.ranks)
                if (value := part.value) is None:
                    continue
            numbers[prefix + name] = _checked("scalar", prefix + name, to_number, value)
        weight = _checked("scalar", next(iter(numbers), ""), _weight, weight)
        self._buffer.add_scalars(numbers, bool(hint), step, weight)

    # Media

    @never_traced
    def put_image(
        self,
        img_name: str,
        img_tensor: Any,
        caption: str | None = None,
        boxes: Any = None,
        masks: Any = None,
        cur_iter: int | None = None,
        *,
        layers: Mapping[str, Any] | None = None,
        class_names: Any = None,
        ignore_label: int | None = 255,
    ) -> None:
        """Put a CHW, HWC or HW image: torch, NumPy or PIL; uint8, bool, or float in [0, 1].

        To show a prediction beside the truth, give each a layer::

            layers = {"truth": {"masks": classes}, "prediction": outputs["instances"]}
            storage.put_image("sample", image, layers=layers, class_names=["wall", "cat"])

        Args:
            boxes: N x 4 corners in pixels, or a dict of ``boxes``, ``labels`` and ``scores``.
            masks: an HW map of classes, N binary masks, or a dict of ``masks`` and ``labels``.
            layers: by name, dicts of ``boxes``, ``masks``, ``labels`` and ``scores``, or
                detectron2's `Instances`.
            class_names: a list, or ``{id: name}``. In a map, 0 is the background unless named.
            ignore_label: the value of a map's pixels that have no class.
        """
        over = boxes, masks, layers, class_names, ignore_label
        image = self._content(Image, img_name, img_tensor, caption, *over)
        as_put = img_tensor.copy().copy if is_pil(img_tensor) else image.snapshots[0].as_put
        self._view.add_image(image.name, as_put, self._put_media(cur_iter, image), image.nbytes)

    @never_traced
    def put_images(
        self, name: str, images: Any, captions: Any = None, cur_iter: int | None = None
    ) -> None:
        """Put a batch or a list of images, which are shown together, and a caption for each."""
        pairs = _checked("images", scoped(self, name), unbatch, images, captions)
        self._put_media(cur_iter, *[self._content(Image, name, *pair) for pair in pairs])

    @never_traced
    def put_histogram(
        self, hist_name: str, hist_tensor: Any, bins: int = 1000, cur_iter: int | None = None
    ) -> None:
        """Put the distribution of an array of any shape. Non-finite values are counted apart."""
        histogram = self._content(Histogram, hist_name, hist_tensor, bins)
        self._view.add_histogram(histogram.name, histogram, self._put_media(cur_iter, histogram))

    @never_traced
    def put_figure(self, name: str, figure: Any, cur_iter: int | None = None) -> None:
        """Put a matplotlib figure. It may be changed or closed at once."""
        self._put_media(cur_iter, self._content(Figure, name, figure))

    @never_traced
    def put_video(
        self, name: str, frames: Any, fps: float = 4, cur_iter: int | None = None
    ) -> None:
        """Put frames, each as `put_image` takes them, to be shown as an animated GIF."""
        self._put_media(cur_iter, self._content(Video, name, frames, fps))

    @never_traced
    def put_audio(
        self, name: str, wave: Any, sample_rate: int, cur_iter: int | None = None
    ) -> None:
        """Put mono or stereo samples, in either axis order: floats in [-1, 1], or int16."""
        self._put_media(cur_iter, self._content(Audio, name, wave, sample_rate))

    @never_traced
    def put_text(
        self, name: str, text: str, format: str = "plain", cur_iter: int | None = None
    ) -> None:
        """Put text. It is shown as typed, unless `format` is ``markdown`` or ``html``."""
        self._put_media(cur_iter, self._content(Text, name, text, format))

    @never_traced
    def put_table(self, name: str, table: Any, cur_iter: int | None = None) -> None:
        """Put a DataFrame, or a list of dicts such as ``[{"class": "cat", "AP": 41.2}]``.

        A cell may be a PIL image, a CHW or HWC array, or a dict of an ``image`` and any other
        arguments of `put_image`, such as ``{"image": image, "layers": layers}``.
        """
        self._put_media(cur_iter, self._content(Table, name, table))

    @never_traced
    def put_pr_curve(
        self,
        name: str,
        labels: Any,
        scores: Any,
        num_thresholds: int = 127,
        cur_iter: int | None = None,
    ) -> None:
        """Put binary labels and scores in [0, 1], to be shown as precision against recall."""
        self._put_media(cur_iter, self._content(PRCurve, name, labels, scores, num_thresholds))

    @never_traced
    def put_embedding(
        self, name: str, vectors: Any, labels: Any = None, cur_iter: int | None = None
    ) -> None:
        """Put N x D vectors, and a label for each."""
        self._put_media(cur_iter, self._content(Embedding, name, vectors, labels))

    @never_traced
    def put_hparams(self, mapping: Mapping[str, Any], cur_iter: int | None = None) -> None:
        """Put hyperparameters, as the event ``hparams``. Nested keys are joined by dots."""
        self._put_media(cur_iter, self._content(Hparams, "hparams", mapping, self._prefix.get()))

    def _content(self, kind: type[Content], name: str, *arguments: Any) -> Content:
        name = scoped(self, name)
        content = _checked(kind.kind, name, kind, *arguments)
        content.name = name
        if not all(map(is_whole, arguments)) and get_rank() == 0:
            self._buffer.notices.warn_once(
                (kind.kind, "shard"),
                f"The {kind.kind} {name!r}, and any like it, shows only rank 0's part of a "
                "DTensor. For all of it, put its full_tensor() on every rank.",
            )
        return content

    def _put_media(self, cur_iter: int | None, *contents: Content) -> int:
        self._open()
        step = self._buffer.add_media(contents, _step(cur_iter))
        self._buffer.grow()
        return step

    # How names are shown

    def define(
        self,
        pattern: str,
        reduce: str | None = None,
        axis: str | None = None,
        across_ranks: str | None = None,
        best: str | None = None,
        dashboards: bool | None = None,
    ) -> None:
        """Say how names that match a glob are shown. For each argument, the latest call wins::

            storage.define("*_count", reduce="sum")
            storage.define("val/*", reduce="all", axis="epoch")

        Args:
            reduce: what a write shows: median, last, mean, sum, min, max or all.
            axis: a scalar, such as ``"epoch"``, whose latest value is the x-axis.
            across_ranks: mean, sum, min, max or rank0. With each, the name has the mean, and
                ``name/rank0`` and so on have every rank's own value.
            best: min or max: which end of the curve a reader takes for its best.
            dashboards: whether back ends other than the record get these scalars.
        """
        fields = check_definition(pattern, reduce, axis, across_ranks, best, dashboards)
        self._buffer.define(pattern, fields)

    @contextmanager
    def name_scope(self, name: str) -> Iterator[None]:
        """Put ``name/`` before the name of each event that this thread or task puts in the block.

        Scopes nest::

            with storage.name_scope("val"):
                storage.put_scalar("loss", 0.3)  # val/loss
        """
        outer = self._prefix.get()
        token = self._prefix.set(outer + check_name(name).rstrip("/") + "/")
        try:
            yield
        finally:
            try:
                self._prefix.reset(token)
            except ValueError:  # a generator that another task has gone on with
                self._prefix.set(outer)

    # Reading. These may wait for values that are on a device.

    def history(self, name: str) -> History:
        """One scalar's recent values: ``storage.history("loss").median(20)``."""
        history = self._buffer.histories.get(name)
        if history is None and name in self._buffer.catalog.hints:
            raise KeyError(f"{name} goes to the record alone; read_run has its values")
        if history is None:
            raise KeyError(f"No history metric available for {name}!")
        return history

    def histories(self) -> dict[str, History]:
        """Each scalar's `history`, in the order of first puts."""
        return self._buffer.histories.read()

    def latest(self) -> dict[str, tuple[float, int]]:
        """Each scalar's last value and its step: ``{"loss": (0.31, 99)}``."""
        histories = self._buffer.histories
        return {name: histories.shown(name, False, 1) for name in histories.read()}

    def latest_with_smoothing_hint(self, window_size: int = 20) -> dict[str, tuple[float, int]]:
        """As `latest`, with noisy scalars as the median of the last `window_size` iterations."""
        histories, hints = self._buffer.histories, self.smoothing_hints()
        return {name: histories.shown(name, hints[name], window_size) for name in histories.read()}

    def count_samples(self, name: str, window_size: int = 20) -> int:
        """How many values of `name` lie in its last `window_size` iterations."""
        return self._buffer.histories.count_since(name, window_size)

    def smoothing_hints(self) -> dict[str, bool]:
        """For each scalar, the `smoothing_hint` that it is put with."""
        return self._buffer.catalog.hints

    # The iteration

    def step(self) -> None:
        """Go on to the next iteration."""
        self._clock.iteration += 1

    @property
    def iter(self) -> int:
        """The current iteration. A loop may set it instead of calling `step`."""
        return self._clock.iteration

    @iter.setter
    def iter(self, val: int) -> None:
        self._clock.iteration = check_step(val)

    @property
    def iteration(self) -> int:
        """The same as `iter`, under its older name."""
        return self._clock.iteration

    def flush(self, timeout: float = 30) -> bool:
        """Make all that was put so far safe from a kill. Call it before you save a checkpoint.

        It waits for the record, and for each back end that the record couldn't refill. It may be
        called in a signal handler.

        Returns:
            False, with a warning, if that fails, takes over `timeout` seconds, or one of those has
            lost an event since the last flush. Also False if nothing keeps this storage's events.
        """
        if receiver := self._buffer.receiver:
            return receiver.flush(timeout)
        return not self._buffer.has_unkept_events()

    def __enter__(self: Self) -> Self:
        current.push(self)
        current.announce(self)
        return self

    def __exit__(self, exc_type: object, error: BaseException | None, traceback: object) -> None:
        current.pop(self)
        if not current.is_open(self) and self._buffer.receiver:
            self._buffer.receiver.storage_exited(error)

    def __copy__(self: Self) -> Self:
        return self

    def __deepcopy__(self: Self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return EventStorage, (self.iter, self._buffer.histories.max_history)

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
        """Empty ``_vis_data``, the list that hand-written detectron2 writers read images from."""
        self._vis_data = []

    def clear_histograms(self) -> None:
        """Empty ``_histograms``, the list that hand-written detectron2 writers read."""
        self._histograms = []

    _iter = iter
    _history = property(histories)
    _latest_scalars = property(latest)
    _smoothing_hints = property(smoothing_hints)


# For the rest of the library. As methods, these would be part of the storage's public API.


def buffer_of(storage: EventStorage) -> Buffer:
    return storage._buffer  # noqa: SLF001


def scoped(storage: EventStorage, name: str) -> str:
    """`name` as a put would take it here, within `name_scope`."""
    return storage._prefix.get() + check_name(name)  # noqa: SLF001


def pin(storage: EventStorage, name: str, **fields: Any) -> None:
    """Fix how one name is shown, whatever `define` says."""
    buffer_of(storage).pin(scoped(storage, name), **fields)


def show_as_it_is(storage: EventStorage, name: str) -> str:
    """Have every value of a scalar shown, unless `define` says otherwise. Returns its full name."""
    name, buffer = storage._prefix.get() + name, storage._buffer  # noqa: SLF001
    if name not in buffer.catalog.as_it_is:
        buffer.show_as_it_is([name])
    return name


def put_at_its_place(storage: EventStorage, name: str, value: Any, hint: bool, step: int) -> None:
    """Put a scalar in a `placed` block, which the fast path of `put_scalar` would not notice."""
    storage._put_checked({check_name(name): value}, hint, step, 1)  # noqa: SLF001


def put_content(storage: EventStorage, step: int, kind: Any, name: str, *arguments: Any) -> None:
    """Put an event whose class no ``put_`` method has."""
    storage._put_media(step, storage._content(kind, name, *arguments))  # noqa: SLF001


def put_content_made(
    storage: EventStorage, step: int | None, named: list[tuple[str, Content]]
) -> None:
    """Put events whose contents are made already."""
    for name, content in named:
        content.name = scoped(storage, name)
    if named:
        storage._put_media(step, *[content for _, content in named])  # noqa: SLF001


def check_step(value: Any) -> int:
    try:
        if not isinstance(value, str) and -(2**62) < (step := int(value)) < 2**62:  # noqa: SIM102
            if step is value or step == value:
                return step
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(
        f"a step must be a whole number, not {value!r}. To plot against a fraction, such as the "
        'epoch, log that as a scalar, and call define("*", axis="epoch")'
    )


def _step(cur_iter: Any) -> int | None:
    return None if cur_iter is None else check_step(cur_iter)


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
