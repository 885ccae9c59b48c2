"""One image's predictions against its truth."""

from collections import Counter
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
from pycocotools import mask as coco

NOTHING = -1  # in place of a class
RIGHT, MISSED, IGNORED, OBJECTS = "right", "missed", "ignored", "objects"
KINDS = (MISSED, "false alarm", "wrong class", "poor box", "duplicate")

_NEAR = 0.1  # the IoU below which a prediction is not of an object at all
_MAX_OF_A_CLASS = 100  # as in COCO


class Objects(NamedTuple):
    """Boxes are x0, y0, x1, y1, and masks are run-length coded. Predictions are best first."""

    boxes: np.ndarray
    classes: np.ndarray
    masks: list[Any] | None
    scores: np.ndarray | None = None
    is_crowd: np.ndarray | None = None

    def shapes(self, task: str) -> Any:
        if task == "segm":
            return self.masks
        return np.concatenate([self.boxes[:, :2], self.boxes[:, 2:] - self.boxes[:, :2]], 1)


class Tally(NamedTuple):
    """Of one image.

    Attributes:
        cells: by true and predicted class. Each prediction or pixel is in one, and so is each
            object that has no prediction of any class.
        kinds: the errors and the `OBJECTS`, by class and kind.
    """

    cells: Counter[tuple[int, int]]
    kinds: Counter[tuple[int, str]]
    errors: float


class Verdicts(NamedTuple):
    of_truth: list[str]
    of_predictions: list[str]
    tally: Tally


def judge(
    truth: Objects, found: Objects, task: str, least_iou: float, unsure: Collection[int] = ()
) -> Verdicts:
    """The matches are those of pycocotools. What is left is sorted by the nearest object.

    Args:
        unsure: classes of which not every object is labelled, so that only a wrong class counts.
    """
    assert truth.is_crowd is not None
    crowds, shape = truth.is_crowd, (len(found.classes), len(truth.classes))
    ious = np.zeros(shape)
    if ious.size:
        ious = coco.iou(found.shapes(task), truth.shapes(task), crowds.astype(np.uint8))
    is_same, least_iou = found.classes[:, None] == truth.classes, min(least_iou, 1 - 1e-10)
    real, predicted = truth.classes.tolist(), found.classes.tolist()
    of_truth, of_found = ["crowd" if each else MISSED for each in crowds], [""] * shape[0]
    cells, kinds, seen = Counter[tuple[int, int]](), Counter[tuple[int, str]](), Counter[int]()
    is_free = ~crowds

    def nearest(row: int, among: np.ndarray, least: float) -> int | None:
        """Of equals, the last."""
        places = np.flatnonzero(among & (ious[row] >= least))[::-1]
        return int(places[ious[row, places].argmax()]) if places.size else None

    for row, kind in enumerate(predicted):
        seen[kind] += 1
        if seen[kind] > _MAX_OF_A_CLASS:
            of_found[row] = IGNORED
        elif (place := nearest(row, is_same[row] & is_free, least_iou)) is not None:
            of_found[row], of_truth[place], is_free[place] = RIGHT, RIGHT, False
            cells[kind, kind] += 1
        elif nearest(row, is_same[row] & crowds, least_iou) is not None:
            of_found[row] = IGNORED
    for row, kind in [(row, kind) for row, kind in enumerate(predicted) if not of_found[row]]:
        own, others = is_same[row] & ~crowds, ~is_same[row] & ~crowds
        tests = [
            ("wrong class", others & is_free, least_iou),
            ("duplicate", own, least_iou),
            ("wrong class", others, least_iou),
            ("poor box", own, _NEAR),
        ]
        hits = ((name, nearest(row, among, least)) for name, among, least in tests)
        name, place = next((e for e in hits if e[1] is not None), ("false alarm", None))
        if kind in unsure and (place is None or name != "wrong class" or not is_free[place]):
            of_found[row] = IGNORED
            continue
        of_found[row], under = name, kind if place is None else real[place]
        kinds[under, name] += 1
        cells[under if name == "wrong class" else NOTHING, kind] += 1
        if place is not None and is_free[place]:
            of_truth[place], is_free[place] = name, name != "wrong class"
    cells.update((real[place], NOTHING) for place in np.flatnonzero(is_free))
    kinds.update((kind, MISSED) for kind, e in zip(real, of_truth, strict=True) if e == MISSED)
    errors = kinds.total()
    kinds.update((kind, OBJECTS) for kind in truth.classes[~crowds].tolist())
    return Verdicts(of_truth, of_found, Tally(cells, kinds, errors))


def judge_pixels(truth: np.ndarray, found: np.ndarray, count: int, ignored: int) -> Tally:
    """Its `errors` is the share of the labelled pixels that are wrong, in percent."""
    is_labelled = (truth != ignored) & (truth >= 0) & (truth < count)
    pairs = np.bincount((truth.astype(np.int64) * count + found)[is_labelled])
    cells = Counter({divmod(int(at), count): int(pairs[at]) for at in np.flatnonzero(pairs)})
    wrong = sum(number for (real, predicted), number in cells.items() if real != predicted)
    return Tally(cells, Counter(), round(100 * wrong / max(cells.total(), 1), 3))
