"""What a script gives to `wandb.log`: as a copy that can wait, and as events."""

import copy
import io
import json
import math
import wave
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import wandb
from wandb.sdk.data_types.base_types.wb_value import WBValue

from writers import internals
from writers.adapters.wandb.media import Image, Medium, is_kept, is_numeric
from writers.config.forms import as_data
from writers.events.media import computed
from writers.events.media.base import Content, Info
from writers.events.media.bins import Bins
from writers.events.media.classes import Naming
from writers.events.media.histogram import Histogram
from writers.events.media.overlays import Masks
from writers.events.media.pixels import is_pil, open_picture
from writers.events.media.table import encode_rows
from writers.events.media.text import take_cell
from writers.events.snapshots import MAX_EVENT_MB, Snapshot, is_a, size_of
from writers.read.sources import media_files

_PLAIN = frozenset([float, int, bool, str, type(None)])
_NUMBERS = float, np.integer, np.floating, np.bool_
_MAX_LISTED = 32  # W&B makes a histogram of a longer array


class Kept:
    """A copy of the values of one call.

    Attributes:
        can_wait: or else the client has to take them now, as it does a file that may change.
    """

    def __init__(self, values: dict[str, Any]) -> None:
        self.can_wait, self.nbytes = True, 500
        self.values = self._keep(values)

    def _keep(self, value: Any) -> Any:
        kind = type(value)
        if kind in _PLAIN or isinstance(value, _NUMBERS) or kind is wandb.Histogram:
            self.nbytes += 100 + (len(value) if kind is str else 0)
            return value
        if isinstance(value, dict) and all(type(key) in _PLAIN for key in value):
            self.nbytes += 100 * len(value)
            return {k: v if type(v) is float else self._keep(v) for k, v in value.items()}
        if kind in (list, tuple):
            return kind(map(self._keep, value))
        if is_numeric(value) and size_of(value) <= MAX_EVENT_MB << 20:
            value = Snapshot(value)
        elif is_a(value, "pandas", "DataFrame"):
            return self._keep(wandb.Table(dataframe=value))
        elif is_pil(value) or _needs_plotly(value):  # either would make the client raise
            return self._keep(Image(value))
        elif kind is wandb.Table and _is_only_data(value):
            value = copy.copy(value)
            value.data, value.columns = [list(row) for row in value.data], list(value.columns)
            self.nbytes += 100 * len(value.data) * len(value.columns)
        elif not (issubclass(kind, Medium) and value.is_put_off):
            self.can_wait = False
            return value.copy() if kind is np.ndarray and not is_numeric(value) else value
        self.nbytes += getattr(value, "nbytes", 0)
        return value


def _needs_plotly(value: Any) -> bool:
    return is_a(value, "matplotlib.figure", "Figure") and not wandb.util.get_module("plotly")


def _is_only_data(table: Any) -> bool:
    is_fresh = getattr(table, "log_mode", "IMMUTABLE") == "IMMUTABLE" and not table.is_bound()
    return is_fresh and all(type(cell) in _PLAIN for row in table.data for cell in row)


def is_number(value: Any) -> bool:
    if is_kept(value):
        return math.prod(value.shape) == 1
    return isinstance(value, _NUMBERS) or (isinstance(value, int) and abs(value) < 10**308)


def contents(name: str, value: Any) -> Iterator[tuple[str, Content]]:
    """The events for a kept value that is no number. Files are read now: the client moves them."""
    items = value if type(value) in (list, tuple) else [value]
    if is_kept(value) and math.prod(value.shape) > _MAX_LISTED:
        made = computed.HISTOGRAM(lambda: Histogram(value.as_put(), 32).encode())
        yield name, _holding(made, [value])
    elif is_numeric(value):  # too large to copy
        yield name, Histogram(value, 32)
    elif issubclass(type(value), Medium) and value.is_put_off:
        yield name, _later(value)
    elif isinstance(value, wandb.Table):
        yield from _table(name, value)
    elif isinstance(value, WBValue):
        yield from ((name, each) for each in _now(value))
    elif is_a(value, "matplotlib.figure", "Figure"):
        yield name, _later(Image(value))
    elif any(isinstance(each, WBValue) for each in items):
        for each in items:
            yield from contents(name, each)
    elif value is not None:
        yield name, _holding(computed.TEXT(partial(_text, value)), [*filter(is_kept, items)])


def _holding(content: Content, snapshots: Sequence[Snapshot]) -> Content:
    """So that they count towards the backlog, and leave their device with the next cut."""
    content.snapshots = tuple(snapshots)
    content.nbytes += sum(each.nbytes for each in snapshots)
    return content


def _text(value: Any) -> computed.Encoded:
    """W&B gets a string or a list as it is, and the other back ends get it as text."""
    text = value
    if not isinstance(value, str):
        text = json.dumps(value, default=lambda e: as_data(e.numpy() if is_kept(e) else e))
    info = {"format": "plain", "value": "text" if isinstance(value, str) else "json"}
    return text.encode(errors="replace"), info


def _later(medium: Any) -> Content:
    kinds = {wandb.Image: computed.IMAGE, wandb.Audio: computed.AUDIO, wandb.Video: computed.VIDEO}
    content = kinds.get(medium.__class__, computed.HISTOGRAM)(
        lambda: next(_now(medium.real)).encode()
    )
    content.nbytes += 0 if medium.snapshots else medium.nbytes
    return _holding(content, medium.snapshots)


def _now(real: Any) -> Iterator[Content]:
    if isinstance(real, wandb.Histogram):
        yield computed.HISTOGRAM(_binned, np.array(real.histogram), np.array(real.bins))
        return
    path, caption = internals.file_and_caption(real)
    if path and "://" in path:
        yield computed.TEXT(partial(_text, path))
    elif path:
        data, suffix = Path(path).read_bytes(), Path(path).suffix.lower()
        kind, details = _kind_of(real, data, suffix)
        said = {} if caption is None else {"caption": str(caption)}
        yield (content := kind(lambda: ((made := details(data))[0], made[1] | said)))
        content.nbytes += len(data)


def _kind_of(real: Any, data: bytes, suffix: str) -> tuple[Any, Callable[[bytes], Any]]:
    if isinstance(real, wandb.Image):
        masks, boxes = internals.masks_and_boxes(real)
        masks = {key: (Path(path).read_bytes(), names) for key, (path, names) in masks.items()}
        return computed.IMAGE, partial(_image, masks, copy.deepcopy(boxes))
    if isinstance(real, wandb.Html):
        return computed.HTML, lambda data: (data, {"format": "html"})
    if isinstance(real, wandb.Video) and suffix == ".gif":
        return computed.VIDEO, media_files.picture
    if isinstance(real, wandb.Audio) and _is_plain_wave(data):
        return computed.AUDIO, media_files.sound
    return computed.computed("file", suffix), lambda data: (data, {"type": real.__class__.__name__})


def _is_plain_wave(data: bytes) -> bool:
    try:
        wave.open(io.BytesIO(data)).close()
    except (wave.Error, EOFError):
        return False
    return True


def _binned(counts: np.ndarray, edges: np.ndarray) -> computed.Encoded:
    """The sums are estimated from the middle of each bin."""
    middles = (edges[1:] + edges[:-1]) / 2
    totals = map(float, (edges[0], edges[-1], counts @ middles, counts @ middles**2))
    return Bins(*totals, 0, counts.tolist(), None, edges.tolist()).encode(), {}  # type: ignore[call-arg, arg-type]


def _image(masks: dict[str, Any], boxes: dict[str, Any], data: bytes) -> tuple[bytes, Info]:
    data, info = media_files.picture(data)
    size = info["height"], info["width"]
    layers: dict[str, Info] = {key: {} for key in masks | boxes}
    for key, (file, names) in masks.items():
        numbers = np.asarray(open_picture(file).resize(size[::-1], resample=0))
        names = {int(number): str(name) for number, name in names.items()}
        layers[key] |= Masks(numbers, size, Naming(names or None, None)).describe(print)
    for key, (listed, names) in boxes.items():
        layers[key]["boxes"] = [_box(each, names, size) for each in listed]
    return data, info | ({"layers": layers} if layers else {})


def _box(box: dict[str, Any], names: dict[int, str], size: tuple[int, int]) -> Info:
    place, scores, number = box["position"], box.get("scores") or {}, box.get("class_id")
    if "middle" in place:
        middle, half = np.array(place["middle"]), np.array([place["width"], place["height"]]) / 2
        corners = np.concatenate([middle - half, middle + half])
    else:
        corners = np.array([place[key] for key in ("minX", "minY", "maxX", "maxY")], float)
    corners = corners * (1 if box.get("domain") == "pixel" else size[::-1] * 2)
    return {
        "corners": corners.tolist(),
        "label": names.get(number, "") if number is not None else "",
        "id": number,
        "score": next(map(float, scores.values()), None),
        "scores": as_data(scores),
        "caption": box.get("box_caption"),
    }


def _table(name: str, table: Any) -> Iterator[tuple[str, Content]]:
    """Any medium but one image is an event ``name/column``, and the cell has its number there."""
    rows, columns = [list(row) for row in table.data], [str(each) for each in table.columns]
    images: list[Content] = []
    for place, column in enumerate(columns):
        count = 0
        for row in rows:
            cell = row[place] if type(row[place]) is list else [row[place]]
            if any(isinstance(each, WBValue) for each in cell):
                found = list(contents(f"{name}/{column}", row[place]))
                if [each.kind for _, each in found] == ["image"]:
                    images.append(found[0][1])
                    row[place] = images[-1]
                    continue
                row[place], count = f"{name}/{column} #{count}", count + len(found)
                yield from found

    def encode() -> computed.Encoded:
        cells = [[c if isinstance(c, Content) else take_cell(c) for c in row] for row in rows]
        return encode_rows(columns, cells), {}

    content = _holding(computed.TABLE(encode), [s for each in images for s in each.snapshots])
    content.nbytes += 64 * len(rows) * len(columns) + sum(each.nbytes for each in images)
    yield name, content
