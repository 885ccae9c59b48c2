"""From the arrays that people call images to HWC uint8."""

import io
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from writers.events.snapshots import is_a

if TYPE_CHECKING:
    from PIL.Image import Image

_CHANNELS = (1, 3, 4)


def is_pil(value: object) -> bool:
    return is_a(value, "PIL.Image", "Image")


def from_pil(image: Any) -> np.ndarray:
    """As CHW or HW, which can't be taken for another layout."""
    if image.mode not in ("1", "L", "RGB", "RGBA", "F", "I", "I;16"):
        in_palette = image.mode == "P" and image.palette.mode == "RGBA"
        has_alpha = in_palette or image.mode in ("LA", "La", "PA", "RGBa")
        image = image.convert("RGBA" if has_alpha or "transparency" in image.info else "RGB")
    array = np.asarray(image)
    return array.transpose(2, 0, 1) if array.ndim == 3 else array


def height_and_width(shape: Sequence[int]) -> tuple[int, int]:
    """Also the check that `shape` is an image's."""
    if 0 not in shape:
        if len(shape) == 2 or (len(shape) == 3 and shape[0] in _CHANNELS):
            return shape[-2], shape[-1]
        if len(shape) == 3 and shape[2] in _CHANNELS:
            return shape[0], shape[1]
    raise ValueError(f"needs CHW, HWC or HW with 1, 3 or 4 channels, not shape {tuple(shape)}")


def channels_last(image: np.ndarray) -> np.ndarray:
    if image.ndim == 2:
        return image[:, :, None]
    return image.transpose(1, 2, 0) if image.shape[0] in _CHANNELS else image


def to_uint8(pixels: np.ndarray, warn: Callable[[str, str], None]) -> np.ndarray:
    """Pixels in 0-255. A range that isn't the dtype's own is made usable, with a warning."""
    if pixels.dtype == np.uint8:
        return pixels
    if pixels.dtype == bool:
        return pixels * np.uint8(255)
    low, high, finite = float(pixels.min()), float(pixels.max()), None
    if not (math.isfinite(low) and math.isfinite(high)):
        seen = pixels[finite := np.isfinite(pixels)]
        warn("finite", f"has {pixels.size - seen.size:,} non-finite pixels, which are shown black")
        low, high = (float(seen.min()), float(seen.max())) if seen.size else (0.0, 0.0)
    is_float = pixels.dtype.kind == "f"
    found = f"has {pixels.dtype} pixels from {low:.4g} to {high:.4g}"
    if is_float and low > -0.01 and high < 1.01:
        low, high = 0, 1
    elif low >= 0 and high <= 255 and (high > 2 or not is_float):
        if is_float:
            warn("range", f"{found}, not in [0, 1]; they are read as 0-255")
        low, high = 0, 255
    else:
        warn("range", f"{found}, not in {'[0, 1]' if is_float else '0-255'}; they are rescaled")
    wide = np.subtract(pixels, low, dtype=np.result_type(pixels.dtype, np.float32))
    if finite is not None:
        wide[~finite] = 0
    wide *= 255 / ((high - low) or 1)
    return np.rint(wide.clip(0, 255, wide), wide).astype(np.uint8)


def to_pil(pixels: np.ndarray) -> "Image":
    from PIL import Image

    return Image.fromarray(pixels[:, :, 0] if pixels.shape[2] == 1 else pixels)


def open_picture(data: bytes) -> "Image":
    from PIL import Image

    return Image.open(io.BytesIO(data))


def read_picture(path: Any) -> "Image":
    """Read now, since the file may change before it is encoded."""
    from PIL import Image

    with Image.open(path) as file:
        return file.copy()


def tile(images: Sequence["Image"], row: int = 8) -> "Image":
    """One picture of several, in rows of `row` or a square, whichever is wider."""
    from PIL import Image

    columns = max(min(len(images), row), math.ceil(len(images) ** 0.5))
    width, height = max(i.width for i in images), max(i.height for i in images)
    mode = "RGBA" if any(image.mode == "RGBA" for image in images) else "RGB"
    sheet = Image.new(mode, (columns * width, math.ceil(len(images) / columns) * height))
    for index, image in enumerate(images):
        sheet.paste(image, (index % columns * width, index // columns * height))
    return sheet


def grid(batch: np.ndarray, columns: int, rows: int = 0) -> np.ndarray:
    """N x ... x H x W as one picture, which keeps the axes between. Gaps are black."""
    rows = rows or math.ceil(len(batch) / columns)
    gaps = np.zeros((rows * columns - len(batch), *batch.shape[1:]), batch.dtype)
    cells = np.concatenate([batch, gaps]).reshape(rows, columns, *batch.shape[1:])
    *between, height, width = batch.shape[1:]
    return np.moveaxis(cells, (0, 1), (-4, -2)).reshape(*between, rows * height, columns * width)
