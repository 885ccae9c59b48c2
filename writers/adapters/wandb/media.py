"""W&B's types of media, which put off the encoding of an array until a thread of ours needs it."""

import inspect
import sys
import tempfile
import threading
import weakref
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import wandb

from writers.events.media import audio, video
from writers.events.media.figure import Figure
from writers.events.media.pixels import is_pil, open_picture
from writers.events.snapshots import Snapshot, is_a, is_tensor, widened


class _Twin(type):
    """Such a class stands for the real client's of the same name."""

    def __new__(cls, name: str, bases: tuple[type, ...], members: dict[str, Any]) -> Any:
        if members["__module__"] == __name__:
            return super().__new__(cls, name, bases, members)
        real = [getattr(wandb, each.__name__) if type(each) is cls else each for each in bases]
        return type(name, tuple(real), members)  # a subclass of the user's

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, getattr(wandb, cls.__name__, ()))

    def __getattr__(cls, name: str) -> Any:
        return getattr(getattr(wandb, cls.__name__), name)

    def __setattr__(cls, name: str, value: Any) -> None:
        setattr(getattr(wandb, cls.__name__), name, value)


class Medium(metaclass=_Twin):
    """It stands for the real client's object, and passes for it.

    With any but the usual arguments that object is made at once, so its errors come at once too.
    """

    def __init__(self, *arguments: Any, **options: Any) -> None:
        kind = getattr(wandb, type(self).__name__)
        given = dict(inspect.signature(kind).bind(*arguments, **options).arguments)
        data = given.pop(next(iter(inspect.signature(kind).parameters)), None)
        given = {key: value for key, value in given.items() if value is not None}
        kept = self._keep(data, given)
        vars(self).update(_lock=threading.Lock(), _made=None, _data=kept, _given=given)
        snapshots = [kept] if is_kept(kept) else getattr(kept, "snapshots", ())
        vars(self).update(is_put_off=kept is not None, snapshots=snapshots)
        if kept is None:
            vars(self)["_made"] = kind(*arguments, **options)

    def _keep(self, data: Any, given: dict[str, Any]) -> Any:
        """A copy of `data`, or None if the real class must see it now."""
        raise NotImplementedError

    def _make(self, kept: Any, **given: Any) -> Any:
        return self.__class__(kept, **given)

    @property
    def real(self) -> Any:
        """The real client's object."""
        with self._lock:
            if self._made is None:
                kept = widened(self._data.as_put()) if is_kept(self._data) else self._data
                vars(self).update(_made=self._make(kept, **self._given), _data=None, snapshots=())
        return self._made

    @property
    def nbytes(self) -> int:
        """About what its copy takes."""
        return getattr(self._data, "nbytes", 1 << 20)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return getattr(wandb, type(self).__name__)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.real, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.real, name, value)

    def __eq__(self, other: object) -> bool:
        return bool(self.real == as_real(other))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.real.__reduce_ex__(protocol)


def is_kept(value: Any) -> bool:
    return type(value) is Snapshot


def is_numeric(value: Any) -> bool:
    is_plain = type(value) is np.ndarray and value.dtype.kind in "biuf"
    return (is_plain or (is_tensor(value) and not value.is_complex())) and 0 not in value.shape


class Image(Medium):
    """An array, a tensor, a PIL image, a matplotlib figure or a path, and its `caption`."""

    def _keep(self, data: Any, given: dict[str, Any]) -> Any:
        if given.keys() - {"caption", "normalize"}:
            return None
        if (pyplot := sys.modules.get("matplotlib.pyplot")) and data is pyplot:
            data = data.gcf()
        if is_a(data, "matplotlib.figure", "Figure"):
            return Figure(data)
        if is_pil(data) and data.mode in ("1", "L", "P", "RGB", "RGBA"):
            return data.copy()
        if not is_numeric(data):
            return None
        *sides, channels = (*data.shape[1:], *data.shape[:1]) if is_tensor(data) else data.shape
        is_grey = data.ndim == 2 and not is_tensor(data)
        is_usual = is_grey or (len(sides) == 2 and min(sides) > 1 and channels in (1, 3, 4))
        return Snapshot(data) if is_usual else None

    def _make(self, kept: Any, **given: Any) -> Any:
        if is_tensor(kept) and not find_spec("torchvision"):  # which an older client would need
            kept = kept.permute(1, 2, 0).numpy()
        return wandb.Image(
            open_picture(kept.encode()[0]) if type(kept) is Figure else kept, **given
        )


class Histogram(Medium):
    """The distribution of `sequence` in `num_bins` bins, or a result of `numpy.histogram`."""

    def _keep(self, data: Any, given: dict[str, Any]) -> Any:
        is_usual = "np_histogram" not in given and given.get("num_bins", 1) in range(1, 513)
        return Snapshot(data) if is_usual and is_numeric(data) else None

    def _make(self, kept: Any, **given: Any) -> Any:
        return wandb.Histogram((values := np.asarray(kept))[np.isfinite(values)], **given)


class Audio(Medium):
    """Samples in [-1, 1], and their `sample_rate`, or a path. It needs no soundfile."""

    def _keep(self, data: Any, given: dict[str, Any]) -> Any:
        is_usual = is_numeric(data) and data.ndim < 3 and "sample_rate" in given
        is_usual = is_usual and (data.ndim == 1 or data.shape[1] < 3)
        return audio.Audio(data, given["sample_rate"]) if is_usual else None

    def _make(self, kept: Any, **given: Any) -> Any:
        return _of_a_file(wandb.Audio, kept.encode()[0], ".wav", given)


class Video(Medium):
    """T x C x H x W frames or a batch of such clips, and their `fps`, or a path.

    A GIF needs no moviepy.
    """

    def _keep(self, data: Any, given: dict[str, Any]) -> Any:
        is_usual = is_numeric(data) and data.ndim in (4, 5) and given.get("format", "gif") == "gif"
        return Snapshot(data) if is_usual else None

    def _make(self, kept: Any, fps: int = 4, **given: Any) -> Any:
        clips = np.asarray(kept).astype(np.uint8)
        frames = video.side_by_side(clips) if clips.ndim == 5 else clips
        data = video.Video(frames, fps).encode()[0]
        return _of_a_file(wandb.Video, data, ".gif", given | {"format": "gif"})


def _of_a_file(kind: Any, data: bytes, suffix: str, given: dict[str, Any]) -> Any:
    with tempfile.NamedTemporaryFile(suffix=suffix, delete=False) as file:
        file.write(data)
    weakref.finalize(made := kind(file.name, **given), Path(file.name).unlink, True)
    return made


def as_real(value: Any) -> Any:
    """With the real client's objects in place of ours, and arrays in place of their copies."""
    kind = type(value)
    if kind is dict:
        return {key: as_real(each) for key, each in value.items()}
    if kind in (list, tuple):
        return kind(map(as_real, value))
    if kind is Snapshot:
        return widened(value.as_put())
    return value.real if issubclass(kind, Medium) else value
