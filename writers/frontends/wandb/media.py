"""W&B's types of media. Ours only keep their arguments, so that encoding happens in the background.

Given what only W&B can show, such as masks or a path of a video, each is the real client's object.
"""

import json
import os
import sys
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
import wandb

from writers.events.media import audio, computed, video
from writers.events.media.bins import Bins
from writers.events.media.figure import Figure
from writers.events.media.pixels import is_pil, open_picture, read_picture
from writers.events.media.text import take_cell
from writers.events.snapshots import is_a, is_tensor, numeric
from writers.events.storage import EventStorage, put_content
from writers.frontends import like_torch


class Medium:
    """It keeps a copy of its input. To the real client, it looks like the real class's object."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        self._arguments = [_copy(each) for each in arguments]
        self._options = {key: _copy(value) for key, value in options.items()}

    @cached_property
    def _real(self) -> Any:
        options = {key: _drawn(value) for key, value in self._options.items()}
        return getattr(wandb, type(self).__name__)(*map(_drawn, self._arguments), **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name in ("_real", "_arguments", "_options"):
            raise AttributeError(name)
        return getattr(self._real, name)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return getattr(wandb, type(self).__name__)

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(type(self), *map(_drawn, self._arguments), **self._options), ()


class _Figure:
    """A copy, which is drawn when it is first needed."""

    def __init__(self, figure: Any) -> None:
        self.encode = cache(Figure(figure).encode)


def _drawn(value: Any) -> Any:
    return open_picture(value.encode()[0]) if isinstance(value, _Figure) else value


def _copy(value: Any) -> Any:
    if is_tensor(value):
        return value.detach().clone()
    if (pyplot := sys.modules.get("matplotlib.pyplot")) and value is pyplot:
        value = value.gcf()
    if is_a(value, "matplotlib.axes", "Axes"):
        value = value.figure
    if is_a(value, "matplotlib.figure", "Figure"):
        return _Figure(value)
    return value.copy() if isinstance(value, np.ndarray) or is_pil(value) else value


class Image(Medium):
    """An array, a tensor, a PIL image, a matplotlib figure or a path, and its `caption`."""


class Histogram(Medium):
    """The distribution of `sequence` in `num_bins` bins, or a result of `numpy.histogram`."""


class Audio(Medium):
    """Samples in [-1, 1], and their `sample_rate`."""


class Video(Medium):
    """T x C x H x W frames or a batch of such clips, and their `fps`."""


class Html(Medium):
    """A page, as a string or an open file."""


class Table(wandb.Table):
    """W&B's own table. One with only numbers and text reaches every back end."""

    def __init__(self, columns: Any = None, data: Any = None, *others: Any, **options: Any) -> None:
        super().__init__(columns, data, *others, **options)

    def add_data(self, *data: Any) -> None:
        """Add a row."""
        super().add_data(*as_real(list(data)))

    def add_column(self, name: Any, data: Any, optional: bool = False) -> None:
        """Add a column."""
        super().add_column(name, as_real(data), optional)


def as_real(value: Any) -> Any:
    """With the real client's objects in place of ours."""
    if isinstance(value, list | tuple):
        return [as_real(each) for each in value]
    return value._real if isinstance(value, Medium) else value  # noqa: SLF001


def put(storage: EventStorage, name: str, value: Any, step: int) -> bool:
    """Put one of W&B's types, or a list of images. False if only the real client can take it."""
    if isinstance(value, wandb.Table):
        return _table(storage, name, value, step)
    group = value if isinstance(value, list | tuple) else [value]
    if not (group and all(isinstance(each, Medium) for each in group)):
        return False
    if len(group) > 1 and not all(isinstance(each, Image) for each in group):
        return False
    puts = [
        _PUTS[type(each)](*each._arguments, **each._options)  # noqa: SLF001
        for each in group
    ]
    for each in puts if all(puts) else ():
        each(storage, name, cur_iter=step)
    return all(puts)


def put_json(storage: EventStorage, name: str, data: Any, step: int) -> None:
    """W&B gets a string or a list as it is, and the other back ends get it as text."""
    text = data if isinstance(data, str) else json.dumps(data)
    info = {"format": "plain", "value": "text" if isinstance(data, str) else "json"}
    put_content(storage, step, computed.TEXT, name, lambda: (text.encode(errors="replace"), info))


def _is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def _image(
    data_or_path: Any, mode: Any = None, caption: Any = None, *more: Any, **only: Any
) -> Any:
    data, only = (
        data_or_path,
        {k: v for k, v in only.items() if k not in ("file_type", "normalize")},
    )
    if any(each is not None for each in (*more, *only.values())):
        return None
    caption = None if caption is None else str(caption)
    if isinstance(data, _Figure):
        return _captioned(caption, computed.IMAGE, data.encode)
    if _is_path(data) and os.path.isfile(data):
        data = read_picture(data)
    if not (is_pil(data) or is_tensor(data) or isinstance(data, np.ndarray | list)):
        return None
    if isinstance(data, np.ndarray) and data.ndim > 2 and data.shape[-1] in (1, 3, 4):
        data = np.moveaxis(data, -1, -3)  # W&B reads NumPy as HWC, even where CHW would fit
    if not is_pil(data) and numeric(data).ndim == 4:
        return partial(EventStorage.put_images, images=data, captions=[caption] * len(data))
    return partial(EventStorage.put_image, img_tensor=data, caption=caption)


def _histogram(sequence: Any = None, np_histogram: Any = None, num_bins: int = 64) -> Any:
    if np_histogram is None:
        return partial(EventStorage.put_histogram, hist_tensor=sequence, bins=num_bins)
    return lambda storage, name, cur_iter: put_content(
        storage, cur_iter, computed.HISTOGRAM, name, _binned, *np_histogram
    )


def _binned(counts: np.ndarray, edges: np.ndarray) -> computed.Encoded:
    """The sums are estimated from the middle of each bin."""
    middles = (edges[1:] + edges[:-1]) / 2
    totals = map(float, (edges[0], edges[-1], counts @ middles, counts @ middles**2))
    return Bins(*totals, 0, counts.tolist(), None, edges.tolist()).encode(), {}  # type: ignore[call-arg, arg-type]


def _audio(data_or_path: Any, sample_rate: Any = None, caption: Any = None) -> Any:
    if _is_path(data_or_path):
        return None
    return _captioned(caption, audio.Audio, data_or_path, sample_rate)


def _video(data_or_path: Any, caption: Any = None, fps: Any = None, format: Any = None) -> Any:
    if not (is_tensor(data_or_path) or isinstance(data_or_path, np.ndarray)):
        return None
    if data_or_path.ndim != 5:
        return _captioned(caption, video.Video, data_or_path, fps or 4)
    return _captioned(
        caption, computed.VIDEO, partial(like_torch.video, fps=fps or 4), data_or_path
    )


def _captioned(caption: Any, kind: Any, *arguments: Any) -> Any:
    class Captioned(kind):
        def encode(self) -> computed.Encoded:
            data, info = super().encode()
            return data, info | {"caption": str(caption)}

    made = kind if caption is None else Captioned
    return lambda storage, name, cur_iter: put_content(storage, cur_iter, made, name, *arguments)


def _html(data: Any, inject: bool = True, data_is_not_path: bool = False) -> Any:
    if hasattr(data, "read"):
        data.seek(0)
        data = data.read()
    elif not data_is_not_path and str(data).endswith(".html") and os.path.isfile(data):
        return None
    return partial(EventStorage.put_text, text=data, format="html")


def _table(storage: EventStorage, name: str, table: Any, step: int) -> bool:
    from wandb.sdk.data_types.base_types.wb_value import WBValue

    cells = [cell for row in table.data for cell in row]
    if not cells or any(isinstance(cell, WBValue | list | dict | np.ndarray) for cell in cells):
        return False
    rows = [dict(zip(table.columns, map(take_cell, row), strict=True)) for row in table.data]
    storage.put_table(name, rows, cur_iter=step)
    return True


_PUTS: dict[type, Any] = {
    Image: _image,
    Histogram: _histogram,
    Audio: _audio,
    Video: _video,
    Html: _html,
}
