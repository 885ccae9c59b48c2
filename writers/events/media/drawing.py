"""An image with its layers drawn in, for back ends that can only show pixels."""

import re
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from writers.events.media import overlays, pixels
from writers.events.media.base import Info
from writers.events.media.classes import Class

if TYPE_CHECKING:
    from PIL.Image import Image
    from PIL.ImageDraw import ImageDraw

_LEGIBLE = 256  # a smaller picture is enlarged, or its labels would hide it
_TITLE, _GAP, _LINE = 16, 4, 11
_UNDRAWN = re.compile(r"[^\0-\u052f\u1e00-\u2027]")  # the font has Latin, Greek and Cyrillic
_SMALLEST_NAMED = 0.004  # the share of the picture that a region needs for its name


def draw(image: "Image", info: Info) -> "Image":
    """Named layers stand side by side, each on a copy of the image and under its name."""
    from PIL import Image

    layers = overlays.layers_of(info)
    if not layers.keys() - {""}:
        return _with_layer(image, layers[""], 1, False) if layers else image
    scale = max(_LEGIBLE // max(image.size), 1)
    width, height = image.width * scale, image.height * scale
    sheet = Image.new("RGB", (len(layers) * (width + _GAP) - _GAP, height + _TITLE), "white")
    pen = _pen(sheet)
    for place, (name, layer) in enumerate(layers.items()):
        left = place * (width + _GAP)
        sheet.paste(_with_layer(image, layer, scale, True), (left, _TITLE))
        pen.text((left + 2, 2), _printable(name), "black")
    return sheet


def _with_layer(image: "Image", layer: Info, scale: int, names_regions: bool) -> "Image":
    picture = np.asarray(image.convert("RGB")).repeat(scale, 0).repeat(scale, 1)
    captions: list[tuple[float, float, str]] = []
    if "mask" in layer:
        numbers = overlays.mask_numbers(layer).repeat(scale, 0).repeat(scale, 1)
        classes = overlays.mask_classes(layer)
        picture = _tinted(picture, numbers, classes, names_regions)
        for number, patch in overlays.mask_patches(layer).items():
            inside = patch.inside.repeat(scale, 0).repeat(scale, 1)
            box = overlays.Patch(patch.left * scale, patch.top * scale, inside).box
            picture[box][_edges(np.pad(inside, 1))[1:-1, 1:-1]] = classes[number].colour
        if names_regions and not layer.get("boxes"):
            captions += _region_names(numbers, classes)
    drawn = pixels.to_pil(picture)
    pen = _pen(drawn)
    for box in sorted(layer.get("boxes", ()), key=lambda box: box["score"] or 0):
        corners = np.clip(np.multiply(box["corners"], scale), -1, max(drawn.size)).reshape(2, 2)
        (left, top), (right, bottom) = np.sort(corners, axis=0).tolist()
        kind, thickness = overlays.box_class(box), max(drawn.size) // 400 + 1
        pen.rectangle((left, top, right, bottom), outline=kind.colour, width=thickness)
        captions.append((left + 2, top, overlays.box_caption(box | {"label": _name(kind)})))
    _write(pen, captions, drawn.size)
    return drawn


def _write(
    pen: "ImageDraw", captions: list[tuple[float, float, str]], size: tuple[int, int]
) -> None:
    """The last has its own place. One that would hide another moves down a few lines."""
    taken, placed = np.zeros(size[::-1], bool), []
    for x, y, text in reversed(captions):
        width = int(pen.textlength(text := _printable(text)))
        left, top = int(max(min(x, size[0] - width - 1), 0)), int(max(y, 0))
        rows = range(top, max(min(top + 4 * _LINE, size[1] - _LINE), top + 1))
        top = next((y for y in rows if not taken[y : y + _LINE, left : left + width].any()), top)
        taken[top : top + _LINE, left : left + width] = True
        placed.append(((left, top), text))
    for place, text in reversed(placed):
        pen.text(place, text, "white", stroke_width=1, stroke_fill="black")


def _tinted(
    picture: np.ndarray, numbers: np.ndarray, classes: dict[int, Class], has_edges: bool
) -> np.ndarray:
    """Edges part two instances of one class."""
    palette = np.zeros((256, 3), np.uint8)
    for number, kind in classes.items():
        palette[number] = kind.colour
    tint, inside = palette[numbers], numbers > 0
    picture = np.where(inside[:, :, None], picture // 2 + tint // 2, picture)
    if has_edges:
        edges = _edges(numbers)
        picture[edges] = tint[edges]
    return picture


def _edges(numbers: np.ndarray) -> np.ndarray:
    around = np.pad(numbers, 1, "edge")
    sides = around[:-2, 1:-1], around[2:, 1:-1], around[1:-1, :-2], around[1:-1, 2:]
    return (numbers > 0) & np.any([side != numbers for side in sides], 0)


def _region_names(numbers: np.ndarray, classes: dict[int, Class]) -> list[tuple[float, float, str]]:
    """Each stands on its region's middle row, at a pixel of the region."""
    found, sizes = [], np.bincount(numbers.ravel(), minlength=256)
    for number, kind in classes.items():
        if sizes[number] >= _SMALLEST_NAMED * numbers.size:
            region = numbers == number
            row = int(np.searchsorted(region.sum(1).cumsum(), sizes[number] / 2))
            columns = np.flatnonzero(region[row])
            name = _name(kind)
            found.append((columns[len(columns) // 2] - 3.0 * len(name), row - 5.0, name))
    return found


def _pen(image: "Image") -> "ImageDraw":
    """With matplotlib's font, since Pillow's own has only ASCII."""
    from PIL import ImageDraw, ImageFont

    package: Any = find_spec("matplotlib")  # which takes long to import
    file = Path(package.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf"
    pen = ImageDraw.Draw(image)
    pen.font = ImageFont.truetype(str(file), 10)
    return pen


def _name(kind: Class) -> str:
    return f"#{kind.id}" if kind.id is not None and _UNDRAWN.search(kind.name) else kind.name


def _printable(text: str) -> str:
    return _UNDRAWN.sub(lambda found: ascii(found[0])[1:-1], " ".join(text.split()))
