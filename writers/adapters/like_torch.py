"""The files of `SummaryWriter`'s events, with the very pixels and bins that torch would give.

These run in the background. Where torch has a public function for the job, they call it.
"""

import io
import json
import math
from functools import cache
from typing import Any

import numpy as np
from torch.utils.tensorboard import summary

from writers.events.media import png
from writers.events.media.base import Content
from writers.events.media.bins import Bins
from writers.events.media.computed import Encoded
from writers.events.media.figure import Figure
from writers.events.media.pixels import grid, open_picture
from writers.events.media.pr_curve import FIELDS
from writers.events.media.text import read_cell, take_cell, to_json
from writers.events.media.video import Video, side_by_side


def _bytes(pixels: np.ndarray) -> np.ndarray:
    """torch cuts off, where `put_image` rounds and rescales."""
    if pixels.dtype == np.uint8:
        return pixels
    return np.nan_to_num(pixels.astype(np.float32) * 255).clip(0, 255).astype(np.uint8)


def _colour(pixels: np.ndarray) -> np.ndarray:
    """From CHW to HWC. Grey has three channels."""
    return np.broadcast_to(pixels, (max(len(pixels), 3), *pixels.shape[1:])).transpose(1, 2, 0)


def image(pixels: np.ndarray) -> Encoded:
    """HW, CHW or NCHW."""
    pixels = _bytes(pixels[None] if pixels.ndim == 2 else pixels)
    picture = _colour(grid(pixels, min(len(pixels), 8)) if pixels.ndim == 4 else pixels)
    height, width, channels = picture.shape
    info = {"height": height, "width": width, "channels": channels, "like_torch": True}
    return png.encode(picture), info


def image_with_boxes(pixels: np.ndarray, boxes: np.ndarray, **options: Any) -> Encoded:
    drawn = summary.image_boxes("", pixels, boxes, **options).value[0].image
    info = {"height": drawn.height, "width": drawn.width, "like_torch": True}
    return drawn.encoded_image_string, info


class Figures(Content):
    """matplotlib figures of one size, as one image with no transparency."""

    kind, suffix = "image", ".png"

    def __init__(self, figures: list[Any]) -> None:
        self._figures = [Figure(each) for each in figures]
        super().__init__(nbytes=sum(each.nbytes for each in self._figures))

    def encode(self) -> Encoded:
        pictures = [np.asarray(open_picture(each.encode()[0])) for each in self._figures]
        return image(np.stack(pictures)[..., :3].transpose(0, 3, 1, 2))


def video(clips: np.ndarray, fps: float) -> Encoded:
    return Video(side_by_side(_bytes(clips)), fps).encode()


def audio(samples: np.ndarray, sample_rate: int) -> Encoded:
    clip = summary.audio("", samples.clip(-1, 1), sample_rate).value[0].audio
    info = {"sample_rate": sample_rate, "channels": 1, "frames": clip.length_frames}
    return clip.encoded_audio_string, info


@cache
def tensorflow_bins() -> list[float]:
    """From 1e-12 to 1e20 on either side of 0, each a tenth wider than the last."""
    edges = [1e-12]
    while edges[-1] * 1.1 < 1e20:
        edges.append(edges[-1] * 1.1)
    return [*(-edge for edge in reversed(edges)), 0, *edges]


def histogram(values: np.ndarray, bins: Any, max_bins: int | None) -> Encoded:
    finite = values[np.isfinite(values)]
    if not finite.size:
        raise ValueError("it has no finite value")
    bins = tensorflow_bins() if isinstance(bins, str) and bins == "tensorflow" else bins
    made = summary.make_histogram(finite.astype(float), bins, max_bins)
    totals = made.min, made.max, made.sum, made.sum_squares, values.size - finite.size
    return raw_histogram(totals, made.bucket_limit, made.bucket)


def raw_histogram(totals: tuple[Any, ...], limits: Any, counts: Any) -> Encoded:
    """`totals` are the first fields of `Bins`, and `limits` the right edge of each bin."""
    limits = [float(each) for each in limits]
    whole = [int(each) if each == int(each) else float(each) for each in counts]
    return Bins(*totals, whole, None, [min(totals[0], limits[0]), *limits]).encode(), {}  # type: ignore[call-arg]


def pr_curve(labels: np.ndarray, scores: np.ndarray, weights: Any, count: int) -> Encoded:
    return raw_pr_curve(*summary.compute_curve(labels, scores, min(count, 127), weights))


def raw_pr_curve(*curves: np.ndarray) -> Encoded:
    return json.dumps(dict(zip(FIELDS, (c.tolist() for c in curves), strict=True))).encode(), {}


def text(string: str) -> Encoded:
    return string.encode(errors="replace"), {"format": "markdown", "like_torch": True}


def hparams(values: dict[str, Any]) -> Encoded:
    """For the other back ends. TensorBoard has them in a sub-run."""
    cells = {key: read_cell(take_cell(value)) for key, value in values.items()}
    return to_json(cells), {"like_torch": True}


def embedding(vectors: np.ndarray, pictures: Any, labels: Any, header: Any) -> Encoded:
    """With a `header`, each label has a cell for each of its columns, parted by tabs."""
    arrays = {"vectors": vectors.astype(np.float32)}
    arrays["labels"] = np.frombuffer(to_json(labels), np.uint8)
    info: dict[str, Any] = {"header": header} if header else {}
    if pictures is not None:
        side = math.ceil(len(pictures) ** 0.5)
        sheet = png.encode(_colour(grid(_bytes(pictures), side, side)))
        arrays["sprite"] = np.frombuffer(sheet, np.uint8)
        info["sprite"] = [pictures.shape[3], pictures.shape[2]]
    file = io.BytesIO()
    np.savez(file, **arrays)  # type: ignore[arg-type]
    return file.getvalue(), info
