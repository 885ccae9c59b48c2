"""Other tools' media files, as the events that this library would have made of them."""

import io
import wave
from typing import Any

import numpy as np

from writers.events.media import png
from writers.events.media.base import Info
from writers.events.media.bins import Bins

Encoded = tuple[bytes, Info]


def picture(data: bytes, caption: Any = None) -> Encoded:
    """A PNG or a GIF stays as it is. Any other format becomes a PNG."""
    from PIL import Image

    image = Image.open(io.BytesIO(data), formats=("PNG", "GIF", "JPEG", "BMP", "WEBP"))
    if image.format not in ("PNG", "GIF"):
        data = png.encode(np.asarray(image.convert("RGB")))
    caption = caption if isinstance(caption, str) and caption else None
    return data, {"height": image.height, "width": image.width, "caption": caption}


def sound(data: bytes) -> Encoded:
    with wave.open(io.BytesIO(data)) as file:
        channels, _, rate, frames, *_ = file.getparams()
    return data, {"sample_rate": rate, "channels": channels, "frames": frames}


def histogram(edges: Any, counts: Any, totals: tuple[float, float] | None = None) -> Encoded | None:
    """`totals` are the values' sum and sum of squares. Without them, the bins' middles count."""
    edges, counts = np.asarray(edges, float), np.rint(counts).astype(np.int64)
    if len(edges) != len(counts) + 1 or not np.isfinite(edges).all():
        raise ValueError("its edges don't fit its bins")
    if not counts.any():
        return None
    middles = edges[:-1] / 2 + edges[1:] / 2
    total, squares = totals or (float(counts @ middles), float(counts @ middles**2))
    low, high = edges[[0, -1]].tolist()
    return Bins(low, high, total, squares, 0, counts.tolist(), None, edges.tolist()).encode(), {}
