"""A layer over an image: boxes and masks with their classes, which are kept as data."""

import base64
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from writers.checks import one_of
from writers.events.media import pixels, png
from writers.events.media.base import Info
from writers.events.media.classes import Class, Classes, Naming
from writers.events.snapshots import Snapshot

Warn = Callable[[str, str], None]
Size = tuple[int, int]

MAX_LAYERS = 16
_MAX_BOXES = 10_000
_MAX_MASK_LABELS = 255
_FIELDS = {  # of detectron2's `Instances`
    "boxes": ("pred_boxes", "gt_boxes", "proposal_boxes"),
    "masks": ("pred_masks", "gt_masks"),
    "labels": ("pred_classes", "gt_classes"),
    "scores": ("scores",),
}


def _as_dict(given: Any, main: str, size: Size, what: str = "") -> Mapping[str, Any]:
    """`given` may also be `Instances`, or just what belongs under the key `main`."""
    if hasattr(given, "get_fields"):
        if (theirs := tuple(given.image_size)) != size:
            raise ValueError(f"its Instances are of an image of size {theirs}, not {size}")
        fields = given.get_fields()
        return {
            key: next((fields[name] for name in names if name in fields), None)
            for key, names in _FIELDS.items()
        }
    if not isinstance(given, Mapping):
        return {main: given}
    for key in given:
        one_of(what or main, key, _FIELDS)
    return given


def _scores(given: Any, count: int) -> Snapshot:
    scores = Snapshot(np.full(count, np.nan) if given is None else given)
    if scores.shape != (count,):
        raise ValueError(f"needs {count} scores, not shape {scores.shape}")
    return scores


def _listed(scores: Snapshot) -> list[float | None]:
    return [score if np.isfinite(score) else None for score in scores.numpy().tolist()]


class Boxes:
    def __init__(self, given: Any, size: Size, naming: Naming) -> None:
        parts = _as_dict(given, "boxes", size)
        self._corners = Snapshot(getattr(array := parts.get("boxes"), "tensor", array))
        shape = self._corners.shape
        if shape != (0,) and shape[1:] != (4,):
            raise ValueError(f"boxes must be N x 4, as x0, y0, x1, y1 in pixels, not shape {shape}")
        if shape[0] > _MAX_BOXES:
            raise ValueError(f"{shape[0]:,} boxes are over the limit of {_MAX_BOXES:,}")
        labels = parts.get("labels")
        self._classes = Classes([""] * shape[0] if labels is None else labels, shape[0], naming)
        self._scores = _scores(parts.get("scores"), shape[0])
        self.snapshots = (self._corners, self._scores, *self._classes.snapshots)

    def describe(self, warn: Warn) -> Info:
        corners = self._corners.numpy().tolist()
        rows = zip(corners, self._classes.read(), _listed(self._scores), strict=True)
        boxes = [
            {"corners": box, "label": kind.name, "id": kind.id, "score": score}
            for box, kind, score in rows
            if np.isfinite(box).all()
        ]
        if len(boxes) < len(corners):
            warn("boxes", "has boxes that aren't finite, which are left out")
        return {"boxes": boxes}


class Patch(NamedTuple):
    """A mask, cut to its box."""

    left: int
    top: int
    inside: np.ndarray

    @classmethod
    def of(cls, mask: np.ndarray) -> "Patch | None":
        rows, columns = np.flatnonzero(mask.any(1)), np.flatnonzero(mask.any(0))
        if not rows.size:
            return None
        inside = mask[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        return cls(int(columns[0]), int(rows[0]), inside.copy())

    @property
    def box(self) -> tuple[slice, slice]:
        height, width = self.inside.shape
        return slice(self.top, self.top + height), slice(self.left, self.left + width)


class Masks:
    """A map of classes, N binary masks or detectron2's polygons. Each becomes a map of regions.

    A mask that another covers in that map is kept whole beside it.
    """

    def __init__(self, given: Any, size: Size, naming: Naming) -> None:
        parts = _as_dict(given, "masks", size)
        masks, labels, self._size = parts.get("masks"), parts.get("labels"), size
        self._polygons = None
        if hasattr(masks, "polygons"):
            self._polygons = [[np.array(each) for each in group] for group in masks.polygons]  # type: ignore[union-attr]
            masks = np.zeros((len(self._polygons), 0, 0))
        self._masks = Snapshot(masks := getattr(masks, "tensor", masks))
        shape = self._masks.shape
        if self._polygons is None and shape != (0,) and (shape[-2:] != size or len(shape) > 3):
            raise ValueError(f"masks must be HW or NHW at the image's size {size}, not {shape}")
        is_of_instances = parts.get("boxes") is not None or parts.get("scores") is not None
        is_one_label = not isinstance(labels, Mapping) and len(getattr(labels, "shape", ())) < 2
        is_one_label &= hasattr(labels, "__len__") and len(labels) == 1  # type: ignore[arg-type]
        is_flat = shape[:1] == (1,) and not (is_of_instances or is_one_label or self._polygons)
        is_flat &= labels is not None or "bool" not in str(getattr(masks, "dtype", ""))
        self._classes: Classes | None = None
        self._may_be_a_map, self._naming = len(shape) == 2 or is_flat, naming
        self.snapshots: tuple[Snapshot, ...] = (self._masks,)
        if self._may_be_a_map:
            if labels is not None and not is_of_instances:  # or else they are the boxes'
                self._naming = naming.with_names(labels, "the labels of a map of classes")
            return
        self._classes = None if labels is None else Classes(labels, shape[0], naming)
        self._scores = _scores(parts.get("scores"), shape[0])
        self.snapshots += (self._scores, *(self._classes.snapshots if self._classes else ()))

    def describe(self, warn: Warn) -> Info:
        scores: dict[int, float | None] = {}
        patches: dict[int, Patch] = {}
        if self._may_be_a_map:
            numbers, classes = self._from_a_map()
            present = kept = np.unique(numbers[numbers > 0]).tolist()
        else:
            scores = dict(enumerate(_listed(self._scores), 1))
            unnamed = [Class(None, str(number)) for number in scores]
            classes = dict(enumerate(self._classes.read() if self._classes else unnamed, 1))
            found = enumerate(map(Patch.of, self._each()), 1)
            patches = {number: each for number, each in found if each}
            present = kept = list(patches)
            patches = {number: patches[number] for number in present[:_MAX_MASK_LABELS]}
            numbers = _flattened(patches, scores, self._size)
        if present and present[-1] > _MAX_MASK_LABELS:
            if len(present) > _MAX_MASK_LABELS:
                warn("masks", f"has {len(present):,} masks; the first {_MAX_MASK_LABELS} are shown")
            places = np.searchsorted(present, numbers) + 1
            numbers = np.where((numbers > 0) & (places <= _MAX_MASK_LABELS), places, 0)
            kept = list(range(1, _MAX_MASK_LABELS + 1))
        pairs = list(zip(kept, present, strict=False))
        counts_from_0 = self._naming.has_class_0 or not (
            self._may_be_a_map or all(each.id is None for each in classes.values())
        )
        covered = [
            [number, each.left, each.top, _as_text(each.inside)]
            for number, was in pairs
            if (each := patches.get(was)) and (numbers[each.box][each.inside] != number).any()
        ]
        return ({"mask_patches": covered} if covered else {}) | {
            "mask": _as_text(numbers),
            "mask_labels": [[number, classes[was].name] for number, was in pairs],
            "mask_classes": [[number, classes[was].id, scores.get(was)] for number, was in pairs],
            "has_class_0": counts_from_0,
        }

    def _from_a_map(self) -> tuple[np.ndarray, dict[int, Class]]:
        values, naming = self._masks.numpy().reshape(self._size), self._naming
        ids = np.rint(np.nan_to_num(values.astype(float), nan=-1)).clip(-1, 2**31).astype(np.int64)
        shift = int(naming.has_class_0)
        numbers = np.where((ids < 0) | naming.is_ignored(ids), 0, ids + shift)
        return numbers, {each: naming.of(each - shift) for each in np.unique(numbers).tolist()}

    def _each(self) -> Iterator[np.ndarray]:
        if self._polygons is None:
            return (mask > 0.5 for mask in self._masks.numpy())
        return (_filled(each, self._size) for each in self._polygons)


def _flattened(
    patches: dict[int, Patch], scores: dict[int, float | None], size: Size
) -> np.ndarray:
    """The best score is on top, or else the last. So is a mask that lies inside a larger one."""
    numbers = np.zeros(size, np.int64)
    areas = np.zeros(len(scores) + 1, np.int64)
    for number in sorted(patches, key=lambda number: scores[number] or 0):
        patch = patches[number]
        numbers[patch.box][patch.inside], areas[number] = number, patch.inside.sum()
    for number in sorted(patches, key=lambda number: -areas[number]):
        patch = patches[number]
        if (areas[numbers[patch.box][patch.inside]] >= 2 * areas[number]).mean() > 0.5:
            numbers[patch.box][patch.inside] = number
    return numbers


def _as_text(numbers: np.ndarray) -> str:
    return base64.b64encode(png.encode(numbers.astype(np.uint8)[:, :, None])).decode()


def _from_text(text: str) -> np.ndarray:
    return np.asarray(pixels.open_picture(base64.b64decode(text)))


def _filled(polygons: list[np.ndarray], size: Size) -> np.ndarray:
    from detectron2.structures import polygons_to_bitmask  # whoever has polygons has detectron2

    return polygons_to_bitmask(polygons, *size)


def overlays_of(layer: Any, size: Size, naming: Naming) -> list[Boxes | Masks]:
    """`layer` is a dict, `Instances`, or just its masks."""
    parts = _as_dict(layer, "masks", size, "its keys")
    kinds: dict[str, Any] = {"boxes": Boxes, "masks": Masks}
    found = [kind(parts, size, naming) for key, kind in kinds.items() if parts.get(key) is not None]
    if not found and any(value is not None and len(value) for value in parts.values()):
        raise ValueError("it has labels or scores, but neither boxes nor masks")
    return found


def layers_of(info: Info) -> dict[str, Info]:
    """An image's layers by name. That of its own `boxes` and `masks` has the name ``""``."""
    return ({"": info} if info.keys() & {"boxes", "mask"} else {}) | info.get("layers", {})


def mask_numbers(layer: Info) -> np.ndarray:
    """Each pixel's region, or 0."""
    return _from_text(layer["mask"])


def mask_patches(layer: Info) -> dict[int, Patch]:
    """By its region's number, each mask that `mask_numbers` doesn't have whole."""
    found = layer.get("mask_patches", ())
    return {number: Patch(left, top, _from_text(text) > 0) for number, left, top, text in found}


def mask_classes(layer: Info) -> dict[int, Class]:
    """Each region's class. Earlier releases kept only its name."""
    ids = {number: own for number, own, _ in layer.get("mask_classes", ())}
    return {number: Class(ids.get(number), name) for number, name in layer["mask_labels"]}


def box_class(box: Info) -> Class:
    return Class(box.get("id"), box["label"])


def box_caption(box: Info) -> str:
    score = "" if box["score"] is None else f"{box['score']:.2f}"
    note = f": {box['note']}" if box.get("note") else ""
    return f"{box['label']} {score}".strip() + note
