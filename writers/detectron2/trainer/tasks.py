"""A data set's labels and a model's outputs, as the layers of `put_image`."""

import copy
import os
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from detectron2.data import detection_utils
from detectron2.data.transforms import ResizeTransform, TransformList
from detectron2.utils.file_io import PathManager
from PIL import Image

Layer = dict[str, Any]

_MAX_SIDE = 640
_MAX_INSTANCES = 50


class Truth:
    """One record of a data set, at the size at which it is shown. `mapped` is the model's input."""

    def __init__(self, record: dict[str, Any], metadata: Any, mapped: Any = None) -> None:
        self._record, self.caption = record, os.path.basename(record.get("file_name", ""))
        self.things: list[str] = list(metadata.get("thing_classes") or ())
        self.stuff: list[str] = list(metadata.get("stuff_classes") or ())
        self.ignored: int = metadata.get("ignore_label", 255)
        self.divisor: int = metadata.get("label_divisor", 1000)
        self.thing_ids = set(metadata.get("thing_dataset_id_to_contiguous_id", {}).values())
        # Either the stuff's list has every class, or the two lists are numbered apart.
        is_one_list = set(self.things) <= set(self.stuff)
        self.classes = self.stuff if is_one_list else [*self.things, *self.stuff]
        if is_one_list and max(self.thing_ids, default=0) >= len(self.things):
            self.things = self.stuff  # ADE20K's things are scattered among its stuff
        image = picture_of(record, mapped)
        self._size = height, width = shown_size(image.shape[:2])
        self._resize = ResizeTransform(*image.shape[:2], height, width)
        self.picture = self._resize.apply_image(image).transpose(2, 0, 1)
        self.instances, self.semantic = self._read_instances(), self._read_semantic()
        self.panoptic = self._read_panoptic()

    def _read_instances(self) -> Layer | None:
        if "annotations" not in self._record:
            return None
        size, resize = tuple(self._size), TransformList([self._resize])
        listed = [each for each in self._record["annotations"] if not each.get("iscrowd")]
        keys = ["bbox", "bbox_mode", "category_id"]
        keys += ["segmentation"] * all(each.get("segmentation") for each in listed)
        objects = [
            detection_utils.transform_instance_annotations(
                {key: copy.deepcopy(each[key]) for key in keys}, resize, size
            )
            for each in listed
        ]
        found = detection_utils.annotations_to_instances(objects, size, "bitmask")
        masks = found.gt_masks.tensor if found.has("gt_masks") else None
        return {"boxes": found.gt_boxes.tensor, "labels": found.gt_classes, "masks": masks}

    def _read_semantic(self) -> np.ndarray | None:
        file = self._record.get("sem_seg_file_name")
        return None if file is None else self._read_map(file)

    def _read_panoptic(self) -> Layer | None:
        """From its own file or, in a "separated" data set, the stuff with the things over it."""
        if file := self._record.get("pan_seg_file_name"):
            ids = self._read_map(file) @ np.array([1, 1 << 8, 1 << 16])
            return _segments(self, ids, self._record["segments_info"])
        if self.semantic is None or self.instances is None:
            return None
        kinds = [
            each for each in np.unique(self.semantic).tolist() if each not in (0, self.ignored)
        ]
        masks, labels = [self.semantic == kind for kind in kinds], [*map(self.stuff_id, kinds)]
        if self.instances["masks"] is not None:
            masks += list(self.instances["masks"].numpy())
            labels += self.instances["labels"].tolist()
        return {"masks": np.array(masks), "labels": labels}

    def stuff_id(self, category: int) -> int:
        """Among the panoptic `classes`, which end with the stuff's list."""
        return len(self.classes) - len(self.stuff) + category

    def _read_map(self, file: str) -> np.ndarray:
        return resampled(read_map(file), self._size).astype(np.int64)


def shown_size(size: Sequence[int]) -> tuple[int, int]:
    scale = min(_MAX_SIDE / max(size), 1)
    return max(round(size[0] * scale), 1), max(round(size[1] * scale), 1)


def read_map(file: str) -> np.ndarray:
    with PathManager.open(file, "rb") as opened, Image.open(opened) as image:
        return np.asarray(image)


def resampled(values: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Each pixel takes the nearest value."""
    for axis, (shown, side) in enumerate(zip(size, values.shape, strict=False)):
        if shown != side:
            values = values.take(((np.arange(shown) + 0.5) * side / shown).astype(int), axis)
    return values


def picture_of(record: dict[str, Any], mapped: Any = None) -> np.ndarray:
    """The file, if that is an 8-bit picture. Else the input's first channels, over their range.

    With no input, those are the file's, or it is black.
    """
    with suppress(KeyError, OSError), PathManager.open(record["file_name"], "rb") as opened:
        if not (image := Image.open(opened)).mode.startswith(("I", "F")):
            return detection_utils.read_image(record["file_name"], "RGB")
        mapped = np.asarray(image, np.float32)[None] if mapped is None else mapped
    mapped = np.zeros((1, 1, 1)) if mapped is None else mapped
    values = torch.as_tensor(mapped).float().nan_to_num()
    values = values[:3] if len(values) >= 3 else values[[0] * 3]
    values = 255 * (values - values.min()) / (values.max() - values.min()).clamp(1e-12)
    size = record.get("height", values.shape[1]), record.get("width", values.shape[2])
    return torch.nn.functional.interpolate(values[None], size)[0].permute(1, 2, 0).byte().numpy()


def compare(truth: Truth, output: dict[str, Any], min_score: float) -> dict[str, dict[str, Any]]:
    """For each task that the output has: the arguments of `put_image`."""
    found: dict[str, dict[str, Any]] = {}

    def add(task: str, real: Any, predicted: Any, names: list[str]) -> None:
        layers = ({} if real is None else {"truth": real}) | {"prediction": predicted}
        found[task] = {"layers": layers, "class_names": names, "ignore_label": truth.ignored}

    if "instances" in output:
        predicted, real = _instances(output["instances"], min_score), truth.instances
        if real and predicted["masks"] is None:  # a detector of boxes alone
            real = real | {"masks": None}
        add("instances", real, predicted, truth.things)
    if "sem_seg" in output:
        names = truth.stuff or [str(number) for number in range(len(output["sem_seg"]))]
        add("semantic", truth.semantic, output["sem_seg"].argmax(0), names)
    if "panoptic_seg" in output:
        ids, segments = output["panoptic_seg"]
        predicted = _segments(truth, ids.cpu().numpy(), segments)
        add("panoptic", truth.panoptic, predicted, truth.classes)
    return found


def _instances(found: Any, min_score: float) -> Layer:
    best = torch.argsort(found.scores, descending=True)[:_MAX_INSTANCES]
    found = found[best[found.scores[best] >= min_score]]
    masks = found.pred_masks > 0.5 if found.has("pred_masks") else None
    boxes = found.pred_boxes.tensor if found.has("pred_boxes") else None
    if masks is not None and boxes is not None and not boxes.any():  # as Mask2Former's are
        boxes = None
    return {"boxes": boxes, "masks": masks, "labels": found.pred_classes, "scores": found.scores}


def _segments(truth: Truth, ids: np.ndarray, segments: list[dict[str, Any]] | None) -> Layer:
    if segments is None:  # Panoptic-DeepLab's ids hold the class
        kinds = {each: each // truth.divisor for each in np.unique(ids).tolist() if each >= 0}
        segments = [
            {"id": each, "category_id": kind, "isthing": kind in truth.thing_ids}
            for each, kind in kinds.items()
        ]
    labels = [
        each["category_id"] if each["isthing"] else truth.stuff_id(each["category_id"])
        for each in segments
    ]
    return {"masks": np.array([ids == each["id"] for each in segments]), "labels": labels}
