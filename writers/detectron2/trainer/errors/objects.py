"""A data set's records and a model's `Instances`, as they are matched."""

from functools import partial
from itertools import takewhile
from typing import Any

import numpy as np
from detectron2.structures import BoxMode
from pycocotools import mask as coco

from writers.detectron2.trainer.errors.matching import Objects


def key_of(record: dict[str, Any]) -> tuple[Any, ...]:
    return tuple(record[key] for key in ("file_name", "image_id") if key in record)


def named(records: list[dict[str, Any]]) -> list[tuple[str, dict[str, Any]]]:
    """By the file, less the folder that all share: the same on every machine."""
    files = [str(each.get("file_name", "")) for each in records]
    parts = [each.split("/") for each in files]
    shared = sum(1 for _ in takewhile(lambda e: len(set(e)) == 1, zip(*parts, strict=False)))
    names = ["/".join(each[min(shared, len(each) - 1) :]) for each in parts]
    if len(set(names)) < len(names) or not all(names):
        names = [f"{n} #{r.get('image_id')}".strip() for n, r in zip(names, records, strict=True)]
    return list(zip(names, records, strict=True))


def truth_of(labels: list[dict[str, Any]], size: tuple[int, int] | None) -> Objects:
    """With masks if their `size` is given."""
    convert = partial(BoxMode.convert, to_mode=BoxMode.XYXY_ABS)
    boxes = [convert(np.array([each["bbox"]], float), each["bbox_mode"]) for each in labels]
    return Objects(
        np.array(boxes, float).reshape(-1, 4),
        np.array([each["category_id"] for each in labels], int),
        size and [_coded(each["segmentation"], size) for each in labels],
        is_crowd=np.array([each.get("iscrowd", 0) for each in labels], bool),
    )


def _coded(mask: Any, size: tuple[int, int]) -> Any:
    if isinstance(mask, np.ndarray):
        mask = {"counts": _run_lengths(mask.astype(bool, copy=False)), "size": list(size)}
    if isinstance(mask, list):
        return coco.merge(coco.frPyObjects([np.ravel(each).tolist() for each in mask], *size))
    return coco.frPyObjects(mask, *size) if isinstance(mask["counts"], list) else mask


def _run_lengths(mask: np.ndarray) -> list[int]:
    """Down each column. pycocotools would turn the whole image over first, and not just the box."""
    values, height = mask.view(np.uint8), len(mask)
    if not (rows := np.flatnonzero(values.max(1))).size:
        return [mask.size]
    band = values[rows[0] : rows[-1] + 1]
    columns = np.flatnonzero(band.max(0))
    framed = np.zeros((columns[-1] + 1 - columns[0], len(band) + 2), np.uint8)
    framed[:, 1:-1] = band[:, columns[0] : columns[-1] + 1].T
    xs, ys = np.divmod(np.flatnonzero(framed[:, 1:] != framed[:, :-1]), len(band) + 1)
    places, counts = np.unique((xs + columns[0]) * height + ys + rows[0], return_counts=True)
    edges = places[(counts == 1) & (places < mask.size)]  # a run may go on in the next column
    return np.diff(np.concatenate([[0], edges, [mask.size]])).tolist()


def predictions_of(instances: Any, min_score: float, has_boxes: bool, has_masks: bool) -> Objects:
    scores = instances.scores.double().cpu().numpy()
    order = np.argsort(-scores, kind="stable")
    order = order[scores[order] >= min_score]
    rows, masks = order.tolist(), None
    if has_masks:
        pixels = (instances.pred_masks[row].cpu() for row in rows)
        pixels = (each > 0.5 if each.is_floating_point() else each for each in pixels)
        masks = [_coded(each.numpy(), each.shape) for each in pixels]
    if has_boxes:
        boxes = np.nan_to_num(instances.pred_boxes.tensor[rows].double().cpu().numpy())
    else:
        boxes = np.array([coco.toBbox(each) for each in masks or ()]).reshape(-1, 4)
        boxes[:, 2:] += boxes[:, :2]
    return Objects(boxes, instances.pred_classes[rows].cpu().numpy(), masks, scores[order])
