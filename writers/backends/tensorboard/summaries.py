"""Each kind of media as TensorBoard's summary values."""

import json
import re
import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from tensorboard.compat.proto import types_pb2
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import HistogramProto, Summary
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData
from tensorboard.plugins.pr_curve.plugin_data_pb2 import PrCurvePluginData

from writers.backends.tensorboard.wire import Pieces, field
from writers.events.media import drawing, overlays, pixels, png, pr_curve
from writers.events.media.base import Media
from writers.events.media.histogram import bins_of
from writers.events.media.table import cell_image
from writers.read.sources.event_frames import TEXT_SUFFIX

Values = Sequence[Summary.Value | Pieces]

HPARAMS_TAG = "_hparams_/session_start_info"
SHEET_SUFFIX = "/images of the table"

_MAX_OF_A_TABLE, _MAX_SHEET = 9, 2400  # images, and pixels of a side


def _picture(tag: str, data: bytes, width: int, height: int, channels: int = 3) -> Pieces:
    image = [Summary.Image(width=width, height=height, colorspace=channels).SerializeToString()]
    image += field(Summary.Image.ENCODED_IMAGE_STRING_FIELD_NUMBER, [data])
    return _tagged(tag, Summary.Value.IMAGE_FIELD_NUMBER, image)


def _tagged(tag: str, kind: int, content: Pieces) -> Pieces:
    return field(Summary.Value.TAG_FIELD_NUMBER, [tag.encode()]) + field(kind, content)


def _image(tag: str, events: Sequence[Media]) -> Values:
    """TensorBoard shows one image per tag and step, so several become one sheet."""
    info = events[0].info
    if info.get("like_torch") or (len(events) == 1 and not overlays.layers_of(info)):
        return _as_encoded(tag, events)
    drawn = [drawing.draw(pixels.open_picture(event.data), event.info) for event in events]
    sheet = pixels.tile(drawn, 1 if "layers" in info else 8)
    return [_picture(tag, png.encode(np.asarray(sheet)), *sheet.size)]


def _as_encoded(tag: str, events: Sequence[Media]) -> Values:
    return [
        _picture(
            tag, each.data, each.info["width"], each.info["height"], each.info.get("channels", 3)
        )
        for each in events
    ]


def _histogram(tag: str, events: Sequence[Media]) -> Values:
    values: list[Pieces] = []
    for bins in (bins_of(event.content) for event in events):
        totals = HistogramProto(
            min=bins.min,
            max=bins.max,
            num=sum(bins.counts),
            sum=bins.sum,
            sum_squares=bins.sum_squares,
        )
        limits = bins.edges()[1:].astype("<f8", copy=False).tobytes()
        counts = struct.pack(f"<{len(bins.counts)}d", *bins.counts)
        histogram = [totals.SerializeToString()]
        histogram += field(HistogramProto.BUCKET_LIMIT_FIELD_NUMBER, [limits])
        histogram += field(HistogramProto.BUCKET_FIELD_NUMBER, [counts])
        values.append(_tagged(tag, Summary.Value.HISTO_FIELD_NUMBER, histogram))
    return values


def _audio(tag: str, events: Sequence[Media]) -> Values:
    clips = [
        Summary.Audio(
            sample_rate=event.info["sample_rate"],
            num_channels=event.info["channels"],
            length_frames=event.info["frames"],
            encoded_audio_string=event.data,
            content_type="audio/wav",
        )
        for event in events
    ]
    return [Summary.Value(tag=tag, audio=clip) for clip in clips]


def _tensor(tag: str, plugin: str, shape: Sequence[int], content: Any = None) -> Summary.Value:
    value = Summary.Value(tag=tag)
    value.metadata.plugin_data.plugin_name = plugin
    value.metadata.plugin_data.content = content.SerializeToString() if content else b""
    value.tensor.dtype = types_pb2.DT_STRING if plugin == "text" else types_pb2.DT_FLOAT
    for size in shape:
        value.tensor.tensor_shape.dim.add(size=size)
    return value


def _literal(text: str) -> str:
    """TensorBoard renders Markdown. With each mark as a character reference, there is none."""
    return re.sub(r"[^\w ]|_", lambda mark: f"&#{ord(mark[0])};", text)


def _text(tag: str, events: Sequence[Media]) -> Values:
    if events[0].info.get("like_torch"):
        values = [_tensor(tag + TEXT_SUFFIX, "text", (1,)) for _ in events]
        for value, event in zip(values, events, strict=True):
            value.tensor.string_val.append(event.data)
        return values
    parts = []
    for event in events:
        text = event.data.decode()
        if event.info["format"] == "plain":
            fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", text))])
            text = f"{fence}\n{text}\n{fence}"
        parts.append(text)
    value = _tensor(tag, "text", ())
    value.tensor.string_val.append("\n\n".join(parts).encode())
    return [value]


def _table(tag: str, events: Sequence[Media]) -> Values:
    """A cell can't show an image. The first few stand in their order on a sheet of their own."""
    images: list[dict[str, Any]] = []

    def text(cell: Any) -> str:
        if isinstance(cell, dict):
            images.append(cell)
            cell = f"image {len(images)}"
        return "" if cell is None else _literal(str(cell))

    values: list[Any] = []
    for table in (json.loads(event.data) for event in events):
        values.append(_tensor(tag, "text", (len(table["rows"]) + 1, len(table["columns"]))))
        cells = [f"**{_literal(name.strip())}**" if name else "" for name in table["columns"]]
        cells += [text(cell) for row in table["rows"] for cell in row]
        values[-1].tensor.string_val.extend(cell.encode() for cell in cells)
    if shown := [*map(cell_image, images[:_MAX_OF_A_TABLE])]:
        sheet = pixels.tile([drawing.draw(pixels.open_picture(d), info) for d, info in shown], 1)
        sheet.thumbnail((_MAX_SHEET, _MAX_SHEET))
        values.append(_picture(tag + SHEET_SUFFIX, png.encode(np.asarray(sheet)), *sheet.size))
    return values


def _pr_curve(tag: str, events: Sequence[Media]) -> Values:
    values = []
    for curve in (json.loads(event.data) for event in events):
        count = len(curve["tp"])
        values.append(
            _tensor(tag, "pr_curves", (6, count), PrCurvePluginData(num_thresholds=count))
        )
        values[-1].tensor.float_val.extend(v for key in pr_curve.FIELDS for v in curve[key])
    return values


def _hparams(tag: str, events: Sequence[Media]) -> Values:
    """The tag is fixed, so the event's name rides in the metadata."""
    given = {key: value for event in events for key, value in json.loads(event.data).items()}
    value = hparams_value(given, events[0].wall_time)
    value.metadata.display_name = tag
    return [value]


def hparams_value(values: Mapping[str, Any], wall_time: float) -> Summary.Value:
    data = HParamsPluginData()
    data.session_start_info.start_time_secs = wall_time
    for key, given in values.items():
        kind = {bool: "bool_value", int: "number_value", float: "number_value"}.get(type(given))
        slot = data.session_start_info.hparams[key]
        setattr(slot, kind or "string_value", given if kind else str(given))
    return _tensor(HPARAMS_TAG, "hparams", (0,), data)


def _its_own(tag: str, events: Sequence[Media]) -> Values:
    values = []
    for event in (Event.FromString(each.data) for each in events):
        values.append(event.summary.value[0] if event.HasField("summary") else event)
        if event.HasField("summary"):
            values[-1].tag = tag
    return values


def as_event(stamp: Event, value: Summary.Value | Pieces, note: str) -> Pieces:
    """`stamp` has the step and the time."""
    if isinstance(value, Event):  # a graph
        return [stamp.SerializeToString(), value.SerializeToString()]
    pieces = value if isinstance(value, list) else [value.SerializeToString()]
    if note:
        pieces = pieces + field(Summary.Value.NODE_NAME_FIELD_NUMBER, [note.encode()])
    summary = field(Summary.VALUE_FIELD_NUMBER, pieces)
    return [stamp.SerializeToString(), *field(Event.SUMMARY_FIELD_NUMBER, summary)]


# Each takes the events of one name at one step. Embeddings go to the projector's own files.
SUMMARIES: dict[str, Callable[[str, Sequence[Media]], Values]] = {
    "image": _image,
    "video": _as_encoded,
    "histogram": _histogram,
    "audio": _audio,
    "text": _text,
    "table": _table,
    "pr_curve": _pr_curve,
    "hparams": _hparams,
    "tensorboard": _its_own,
    "file": lambda tag, events: [],
}
