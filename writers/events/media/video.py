"""Frames, encoded as an animated GIF."""

import io
import numbers
from typing import Any

import numpy as np

from writers.events.media import pixels
from writers.events.media.base import Content, Info
from writers.events.snapshots import Snapshot, check_size, size_of

_MAX_FPS = 50  # browsers slow down a GIF whose frames are shorter than 20 ms
_MAX_SIDE = 65_535


class Video(Content):
    kind, suffix = "video", ".gif"

    def __init__(self, frames: Any, fps: Any) -> None:
        if not isinstance(fps, numbers.Real) or not 0.01 <= float(fps) < np.inf:
            raise ValueError(f"fps must be a number, 0.01 or more, not {fps!r}")
        self._fps: float = float(fps)
        self._is_list: bool = isinstance(frames, list | tuple)
        if self._is_list:
            check_size(sum(map(size_of, frames)))
            parts = [Snapshot(pixels.from_pil(f) if pixels.is_pil(f) else f) for f in frames]
            shapes = {part.shape for part in parts}
        else:
            parts = [Snapshot(frames)]
            shapes = {parts[0].shape[1:]} if parts[0].shape[:1] != (0,) else set()
        if len(shapes) != 1:
            raise ValueError(f"needs one or more frames of one shape, not {sorted(shapes)}")
        try:
            height, width = pixels.height_and_width(shapes.pop())
        except ValueError as error:
            raise ValueError(f"each frame {error}") from None
        if max(height, width) > _MAX_SIDE:
            raise ValueError(
                f"a side of {max(height, width):,} is over GIF's limit of {_MAX_SIDE:,}"
            )
        self._info: Info = {"height": height, "width": width}
        super().__init__(*parts)

    def encode(self) -> tuple[bytes, Info]:
        arrays = [part.numpy() for part in self.snapshots]
        stacked = np.stack(
            [pixels.channels_last(f) for f in (arrays if self._is_list else arrays[0])]
        )
        frames, fps = pixels.to_uint8(stacked, self.warn), self._fps
        if fps > _MAX_FPS:
            self.warn("fps", f"has {fps:g} frames a second; some are skipped to reach {_MAX_FPS}")
            frames, fps = frames[np.arange(0, len(frames), fps / _MAX_FPS).astype(int)], _MAX_FPS
        first, *rest = map(pixels.to_pil, frames)
        file = io.BytesIO()
        first.save(
            file, "GIF", save_all=True, append_images=rest, duration=round(100 / fps) * 10, loop=0
        )
        return file.getvalue(), self._info


def side_by_side(clips: np.ndarray) -> np.ndarray:
    """NTCHW as TCHW. The clips lie in a grid whose sides are powers of two."""
    count = len(clips)
    rows = 2 ** ((count.bit_length() - 1) // 2)
    return pixels.grid(clips, 2 ** (count - 1).bit_length() // rows, rows)
