"""A COCO-format set of discs and squares, drawn on the spot."""

import json
import math
import random
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw

SIZES = {"shapes_train": 128, "shapes_val": 8, "shapes_test": 100}  # images in each data set
_CORNERS = {"disc": 24, "square": 4}
_SIDE = 64
_FINE = 8  # Pillow fills the outline too, which at full size would pass the label by a pixel


def write(name: str, folder: Path) -> None:
    """Write the pictures of one data set, and ``annotations.json``."""
    folder.mkdir(parents=True, exist_ok=True)
    chance = random.Random(name)
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for number in range(1, SIZES[name] + 1):
        picture = Image.new("RGB", (_SIDE, _SIDE), tuple(chance.choices(range(60), k=3)))
        for left in chance.sample([0, _SIDE // 2], chance.randint(1, 2)):
            shape = _draw_shape(picture, left, chance)
            annotations.append(shape | {"id": len(annotations) + 1, "image_id": number})
        picture.save(folder / f"{number}.png")
        images.append({"id": number, "file_name": f"{number}.png", "width": _SIDE, "height": _SIDE})
    categories = [{"id": number, "name": kind} for number, kind in enumerate(_CORNERS, 1)]
    coco = {"info": {}, "images": images, "annotations": annotations, "categories": categories}
    (folder / "annotations.json").write_text(json.dumps(coco))


def _draw_shape(picture: Image.Image, left: int, chance: random.Random) -> dict[str, Any]:
    """One shape within a half of the picture, so that none hides another."""
    category, corners = chance.choice(list(enumerate(_CORNERS.values(), 1)))
    half = chance.randint(8, 14)
    x, y = left + chance.randint(half, _SIDE // 2 - half), chance.randint(half, _SIDE - half)
    radius = half / math.cos(math.pi / corners)
    angles = [(2 * corner + 1) * math.pi / corners for corner in range(corners)]
    outline = [v for a in angles for v in (x + radius * math.cos(a), y + radius * math.sin(a))]
    fine = Image.new("L", (_SIDE * _FINE, _SIDE * _FINE))
    ImageDraw.Draw(fine).polygon([_FINE * each for each in outline], 255)
    picture.paste(tuple(chance.choices(range(120, 256), k=3)), mask=fine.reduce(_FINE))
    return {
        "category_id": category,
        "segmentation": [outline],
        "bbox": [x - half, y - half, 2 * half, 2 * half],
        "area": corners * half**2 * math.tan(math.pi / corners),
        "iscrowd": 0,
    }
