"""A picture, encoded as PNG."""

from typing import Any

from writers.events.media import pixels
from writers.events.media.base import Content, Info
from writers.events.snapshots import Snapshot


class Image(Content):
    kind, suffix = "image", ".png"

    def __init__(self, image: Any, caption: str | None = None) -> None:
        if caption is not None and not isinstance(caption, str):
            raise TypeError(f"caption must be a string, not {caption!r}")
        picture = Snapshot(pixels.from_pil(image) if pixels.is_pil(image) else image)
        height, width = pixels.height_and_width(picture.shape)
        self._info: Info = {"height": height, "width": width, "caption": caption}
        super().__init__(picture)

    def encode(self) -> tuple[bytes, Info]:
        picture = pixels.to_uint8(pixels.channels_last(self.snapshots[0].numpy()), self.warn)
        return pixels.to_png(pixels.to_pil(picture)), self._info
