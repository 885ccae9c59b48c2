"""An image of the data set, with its truth and its prediction as layers."""

import io
import zlib
from typing import Any, NamedTuple

import numpy as np
from pycocotools import mask as coco

from writers.detectron2.trainer import tasks
from writers.detectron2.trainer.errors.matching import RIGHT, Objects, Verdicts
from writers.events.media import pixels
from writers.events.media.base import Info
from writers.events.media.image import Image

_MAX_MASKS, _MAX_BOXES = 255, 2000  # of a layer


class Maps(NamedTuple):
    """A predicted map of classes, as small as it is shown, and compressed."""

    data: bytes
    size: tuple[int, int]
    ignored: int

    @classmethod
    def of(cls, classes: np.ndarray, ignored: int) -> "Maps":
        size = tasks.shown_size(classes.shape)
        data = tasks.resampled(classes, size).astype("<u2").tobytes()
        return cls(zlib.compress(data, 1), size, ignored)

    def layers(self, record: dict[str, Any]) -> dict[str, Any]:
        truth = tasks.resampled(tasks.read_map(record["sem_seg_file_name"]), self.size)
        found = np.frombuffer(zlib.decompress(self.data), "<u2").reshape(self.size).astype(int)
        is_wrong = (truth != found) & (truth != self.ignored)
        return {"truth": truth, "prediction": found, "wrong": np.where(is_wrong, found, -1)}


class Judged(NamedTuple):
    """An image's objects, and what has become of each."""

    truth: Objects
    found: Objects
    verdicts: Verdicts
    full_size: tuple[int, int]

    @property
    def size(self) -> tuple[int, int]:
        return tasks.shown_size(self.full_size)

    @property
    def most(self) -> int:
        return _MAX_BOXES if self.found.masks is None else _MAX_MASKS

    def layers(self, _: dict[str, Any]) -> dict[str, Any]:
        return {"truth": self._layer(self.truth), "prediction": self._layer(self.found)}

    def _layer(self, objects: Objects) -> dict[str, Any]:
        first, scale = slice(self.most), np.divide(self.size, self.full_size)[::-1]
        masks = [tasks.resampled(coco.decode(e), self.size) for e in (objects.masks or [])[first]]
        return {
            "boxes": objects.boxes[first] * np.tile(scale, 2),
            "labels": objects.classes[first],
            "scores": None if objects.scores is None else objects.scores[first],
            "masks": np.array(masks, bool) if masks else None,
        }


def encode(
    name: str, record: dict[str, Any], result: Maps | Judged, classes: list[str], ignored: int
) -> tuple[bytes, Info]:
    """A photo is a JPEG, since a table has many."""
    picture = pixels.to_pil(tasks.picture_of(record)).resize(result.size[::-1])
    layers = result.layers(record)
    data, info = Image(picture, name, None, None, layers, classes, ignored).encode()
    if isinstance(result, Judged):
        if (count := max(map(len, result.verdicts[:2]))) > result.most:
            info["caption"] += f", with the first {result.most} of {count:,} objects"
        for layer, notes in zip(info["layers"].values(), result.verdicts[:2], strict=True):
            for box, note in zip(layer["boxes"], notes, strict=False):
                box["note"] = "" if note == RIGHT else note
    picture.save(file := io.BytesIO(), "jpeg", quality=85)
    return min(data, file.getvalue(), key=len), info
