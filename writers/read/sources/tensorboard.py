"""One of TensorBoard's event files, in the forms of PyTorch, tensorboardX and TensorFlow 2."""

import html
import json
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from google.protobuf.message import DecodeError
from tensorboard.compat.proto.event_pb2 import Event, SessionLog

from writers.events.media import pr_curve
from writers.events.media.computed import computed
from writers.events.media.text import to_json
from writers.read.sources import media_files
from writers.read.sources.event_frames import (
    OWN_WRITER,
    TEXT_SUFFIX,
    NoFrame,
    TornFrame,
    read_event,
)
from writers.read.sources.imported import Found, Part, Place, as_step
from writers.read.sources.log_file import LogFile
from writers.read.sources.media_files import Encoded

_UNREADABLE = (DecodeError, ValueError, TypeError, LookupError, OverflowError)

Convert = Callable[[Any], Encoded | None]


class EventFile(LogFile):
    """
    Args:
        prefix: goes before each tag, for a sub-run.
        obeys_starts: whether a START event supersedes the later steps of earlier files.
    """

    has_media = True

    def __init__(self, path: Path, prefix: str = "", obeys_starts: bool = True) -> None:
        self._prefix, self._obeys_starts = prefix, obeys_starts
        super().__init__(path)

    def start(self) -> None:
        super().start()
        self._plugins: dict[str, str] = {}  # only a tag's first event need name its plug-in
        self._damaged: list[int] = []

    def name_of(self, tag: str) -> str:
        return self._prefix + tag

    def read(self, file: IO[bytes]) -> int:
        while True:
            offset = file.tell()
            try:
                data = read_event(file)
            except TornFrame:  # it is being written, or a kill has cut it short
                return offset
            except NoFrame:
                self.complaint = f"From byte {offset:,} on it is no event file. That is left out."
                return offset
            try:
                self._take(Event.FromString(data), offset)
            except _UNREADABLE:
                self._damaged.append(offset)
                self.complaint = (
                    f"{len(self._damaged):,} event(s), the first at byte {self._damaged[0]:,}, "
                    "are damaged, and are left out."
                )

    def _take(self, event: Any, offset: int) -> None:
        if not offset:
            self.began = event.wall_time
        if not (values := event.summary.value):
            if event.source_metadata.writer == OWN_WRITER:
                self._obeys_starts = False  # they are for a server that has loaded what is gone
            if event.session_log.status == SessionLog.START and self._obeys_starts:
                self.parts.append(Part(as_step(event.step)))
            return
        if as_step(step := event.step) is None:
            raise ValueError("the step is out of range")
        place, numbers = Place(step, step, event.wall_time), {}
        for index, value in enumerate(values):
            name, form = self.name_of(value.tag), value.WhichOneof("value")
            if form == "simple_value":
                numbers[name] = value.simple_value
                continue
            if form in ("tensor", None):
                named = value.metadata.plugin_data.plugin_name
                form = self._plugins.setdefault(name, named) if named else self._plugins.get(name)
            if form == "scalars":
                numbers[name] = float(_array(value).item())
            elif form == "hparams":
                self.config |= hparams_in(value)
            else:
                name = name.removesuffix(TEXT_SUFFIX)
                for kind, suffix, convert in _media_in(value, form):
                    load = partial(self._load, offset, index, convert)
                    self.parts[-1].add_media(place, Found(name, kind, suffix, load))
        self.parts[-1].add(place, numbers)

    def _load(self, offset: int, index: int, convert: Convert) -> Encoded | None:
        with open(self.path, "rb") as file:
            file.seek(offset)
            return convert(Event.FromString(read_event(file)).summary.value[index])


class TrainersEventFile(EventFile):
    """With the names that Hugging Face's Trainer has in its state: ``eval/f1`` is ``eval_f1``."""

    def name_of(self, tag: str) -> str:
        return re.sub("^(eval|test)/", r"\1_", tag.removeprefix("train/"))


def events_in(event: Any, prefix: str) -> tuple[dict[str, float], list[tuple[str, Any]]]:
    """The numbers and the media of an event that a writer is adding."""
    numbers, media = {}, []
    for value in event.summary.value:
        name, form = prefix + value.tag, value.WhichOneof("value")
        form = value.metadata.plugin_data.plugin_name if form in ("tensor", None) else form
        if form in ("simple_value", "scalars"):
            numbers[name] = float(_array(value).item()) if form == "scalars" else value.simple_value
        for kind, suffix, convert in _media_in(value, form):
            content = computed(kind, suffix)(partial(convert, value))
            media.append((name.removesuffix(TEXT_SUFFIX), content))
    return numbers, media


def hparams_in(value: Any) -> dict[str, Any]:
    from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData

    data = HParamsPluginData.FromString(value.metadata.plugin_data.content)
    found = {}
    for key, slot in sorted(data.session_start_info.hparams.items()):
        given = getattr(slot, slot.WhichOneof("kind") or "string_value")
        is_whole = isinstance(given, float) and given.is_integer() and abs(given) < 2**53
        found[key] = int(given) if is_whole else given if np.isscalar(given) else str(given)
    return found


def _array(value: Any) -> np.ndarray:
    from tensorboard.util.tensor_util import make_ndarray

    if np.prod([float(each.size) for each in value.tensor.tensor_shape.dim]) > 1 << 24:
        raise ValueError("the tensor is too large")  # one number may stand for all of it
    return make_ndarray(value.tensor)


def _media_in(value: Any, form: str | None) -> Iterator[tuple[str, str, Convert]]:
    """The kind and suffix of each event in a value, and what makes its file of that value."""
    shape = [each.size for each in value.tensor.tensor_shape.dim]
    if form == "image":
        yield *_picture_kind(value.image.encoded_image_string), _image
    elif form == "images":  # the width, the height, and then each picture
        for place, data in enumerate(value.tensor.string_val[2:], 2):
            yield *_picture_kind(data), partial(_string, media_files.picture, place)
    elif form == "audio" and value.HasField("audio"):
        yield "audio", ".wav", lambda value: media_files.sound(value.audio.encoded_audio_string)
    elif form == "audio":  # each clip, and then its label
        for place in range(0, len(value.tensor.string_val), 2):
            yield "audio", ".wav", partial(_string, media_files.sound, place)
    elif form in ("histo", "histograms"):
        yield "histogram", ".json", _histogram if form == "histo" else _histogram_rows
    elif form == "text":
        is_table = len(shape) == 2 and shape[0] > 1
        yield ("table", ".json", _table) if is_table else ("text", ".md", _text)
    elif form == "pr_curves":
        yield "pr_curve", ".json", _pr_curve


def _picture_kind(data: bytes) -> tuple[str, str]:
    return ("video", ".gif") if data.startswith(b"GIF8") else ("image", ".png")


def _image(value: Any) -> Encoded:
    return media_files.picture(value.image.encoded_image_string)


def _string(convert: Callable[[bytes], Encoded], place: int, value: Any) -> Encoded:
    return convert(value.tensor.string_val[place])


def _histogram(value: Any) -> Encoded | None:
    """Each bucket has its right edge, which may lie far past the greatest value."""
    bins = value.histo
    edges = np.clip([bins.min, *bins.bucket_limit], bins.min, bins.max)
    return media_files.histogram(edges, list(bins.bucket), (bins.sum, bins.sum_squares))


def _histogram_rows(value: Any) -> Encoded | None:
    left, right, counts = _array(value).reshape(-1, 3).T
    return media_files.histogram([*left[:1], *right], counts)


def _text(value: Any) -> Encoded:
    text = b"\n\n".join(value.tensor.string_val).decode(errors="replace")
    return text.encode(), {"format": "markdown"}


def _table(value: Any) -> Encoded:
    """The first row is the header. Cells are Markdown, whose character references are undone."""
    cells = [html.unescape(each.decode(errors="replace")) for each in value.tensor.string_val]
    header, *rows = np.array(cells, object).reshape(-1, value.tensor.tensor_shape.dim[1].size)
    columns = [name.removeprefix("**").removesuffix("**") for name in header]
    return to_json({"columns": columns, "rows": [list(row) for row in rows]}), {}


def _pr_curve(value: Any) -> Encoded:
    rows = np.nan_to_num(_array(value).astype(float)).reshape(len(pr_curve.FIELDS), -1).tolist()
    return json.dumps(dict(zip(pr_curve.FIELDS, rows, strict=True))).encode(), {}
