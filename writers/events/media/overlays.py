"""Boxes and masks: kept as data for W&B's overlays, and drawn in for TensorBoard."""

import base64
import colorsys
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from writers.checks import one_of
from writers.events.media import pixels, png
from writers.events.media.base import Info
from writers.events.media.labels import Labels
from writers.events.snapshots import Snapshot

if TYPE_CHECKING:
    from PIL.Image import Image

Warn = Callable[[str, str], None]
_MAX_BOXES = 10_000
_MAX_MASK_LABELS = 255


def _parts(given: Any, keys: tuple[str, ...]) -> list[Any]:
    """`given` is the array itself, or a dict that has it under the first key."""
    parts = given if isinstance(given, Mapping) else {keys[0]: given}
    for key in parts:
        one_of(keys[0], key, keys)
    array = parts.get(keys[0])
    return [Snapshot(getattr(array, "tensor", array)), *map(parts.get, keys[1:])]  # detectron2's


class Boxes:
    def __init__(self, given: Any) -> None:
        self._corners, labels, scores = _parts(given, ("boxes", "labels", "scores"))
        shape = self._corners.shape
        if shape != (0,) and shape[1:] != (4,):
            raise ValueError(f"boxes must be N x 4, as x0, y0, x1, y1 in pixels, not shape {shape}")
        if shape[0] > _MAX_BOXES:
            raise ValueError(f"{shape[0]:,} boxes are over the limit of {_MAX_BOXES:,}")
        self._labels = Labels([""] * shape[0] if labels is None else labels, shape[0])
        self._scores = Snapshot(np.full(shape[0], np.nan) if scores is None else scores)
        if self._scores.shape != shape[:1]:
            raise ValueError(f"needs {shape[0]} scores, not shape {self._scores.shape}")
        self.snapshots = (self._corners, self._scores, *self._labels.snapshots)

    def describe(self, warn: Warn) -> Info:
        corners, scores = self._corners.numpy().tolist(), self._scores.numpy().tolist()
        boxes = [
            {"corners": box, "label": label, "score": score if np.isfinite(score) else None}
            for box, label, score in zip(corners, self._labels.texts(), scores, strict=True)
            if np.isfinite(box).all()
        ]
        if len(boxes) < len(corners):
            warn("boxes", "has boxes that aren't finite, which are left out")
        return {"boxes": boxes}


class Masks:
    """Becomes one map of label numbers, in which 0 is the background."""

    def __init__(self, given: Any, size: tuple[int, int]) -> None:
        self._masks, labels = _parts(given, ("masks", "labels"))
        shape = self._masks.shape
        if shape[-2:] != size or len(shape) > 3:
            raise ValueError(f"masks must be HW or NHW at the image's size {size}, not {shape}")
        count = shape[0] if len(shape) == 3 else None
        self._labels = Labels([], None) if labels is None else Labels(labels, count)
        self.snapshots = (self._masks, *self._labels.snapshots)

    def describe(self, warn: Warn) -> Info:
        masks, names = self._masks.numpy(), dict(enumerate(self._labels.texts()))
        if masks.ndim == 3:
            numbers = np.zeros(masks.shape[1:], np.int64)
            for number, mask in enumerate(masks, 1):
                numbers[mask > 0.5] = number
            names = {place + 1: name for place, name in names.items()}
        else:
            numbers = np.rint(np.nan_to_num(masks.astype(float))).clip(0, 2**31).astype(np.int64)
        present = np.unique(numbers[numbers > 0]).tolist()
        labels = {number: names.get(number, str(number)) for number in present}
        if present and present[-1] > _MAX_MASK_LABELS:
            if len(present) > _MAX_MASK_LABELS:
                warn("masks", f"has {len(present):,} masks; the first {_MAX_MASK_LABELS} are shown")
            labels = dict(enumerate(list(labels.values())[:_MAX_MASK_LABELS], 1))
            places = np.searchsorted(present, numbers) + 1
            numbers = np.where((numbers > 0) & (places <= _MAX_MASK_LABELS), places, 0)
        picture = png.encode(numbers.astype(np.uint8)[:, :, None])
        return {
            "mask": base64.b64encode(picture).decode(),
            "mask_labels": list(map(list, labels.items())),
        }


def mask_numbers(info: Info) -> np.ndarray:
    return np.asarray(pixels.open_picture(base64.b64decode(info["mask"])))


def box_caption(box: Info) -> str:
    score = "" if box["score"] is None else f"{box['score']:.2f}"
    return f"{box['label']} {score}".strip()


def _colour(number: int) -> tuple[int, ...]:
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(number * 0.618 % 1, 0.8, 1))


def draw(image: "Image", info: Info) -> "Image":
    from PIL import ImageDraw

    if "mask" in info:
        numbers, picture = mask_numbers(info), np.asarray(image.convert("RGB"))
        tint = np.array([_colour(number) for number in range(256)], np.uint8)[numbers]
        image = pixels.to_pil(np.where(numbers[:, :, None] > 0, picture // 2 + tint // 2, picture))
    if boxes := info.get("boxes"):
        image = image.convert("RGB")
        pen, labels = ImageDraw.Draw(image), sorted({box["label"] for box in boxes})
        for box in boxes:
            corners = np.clip(box["corners"], -1, max(image.size)).reshape(2, 2)
            (left, top), (right, bottom) = np.sort(corners, axis=0).tolist()
            colour = _colour(labels.index(box["label"]) + 1)
            pen.rectangle(
                (left, top, right, bottom), outline=colour, width=max(image.size) // 400 + 1
            )
            pen.text(
                (left + 2, top), box_caption(box), "white", stroke_width=1, stroke_fill="black"
            )
    return image
