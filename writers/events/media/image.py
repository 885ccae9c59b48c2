"""A picture, encoded as PNG. Its boxes and masks go in its details."""

from typing import Any

from writers.events.media import pixels, png
from writers.events.media.base import Content, Info
from writers.events.media.overlays import Boxes, Masks
from writers.events.snapshots import Snapshot, check_size, numeric, size_of

MAX_BATCH = 1024


class Image(Content):
    kind, suffix = "image", ".png"

    def __init__(
        self, image: Any, caption: str | None = None, boxes: Any = None, masks: Any = None
    ) -> None:
        if caption is not None and not isinstance(caption, str):
            raise TypeError(f"caption must be a string, not {caption!r}")
        picture = Snapshot(pixels.from_pil(image) if pixels.is_pil(image) else image)
        height, width = pixels.height_and_width(picture.shape)
        self._info: Info = {"height": height, "width": width, "caption": caption}
        self._overlays: list[Boxes | Masks] = [] if boxes is None else [Boxes(boxes)]
        if masks is not None:
            self._overlays.append(Masks(masks, (height, width)))
        super().__init__(picture, *(s for overlay in self._overlays for s in overlay.snapshots))

    def encode(self) -> tuple[bytes, Info]:
        picture = pixels.to_uint8(pixels.channels_last(self.snapshots[0].numpy()), self.warn)
        while self._overlays:
            self._info |= self._overlays.pop().describe(self.warn)
        return png.encode(picture), self._info


def unbatch(images: Any, captions: Any) -> list[tuple[Any, Any]]:
    """Each image of a batch, and its caption."""
    if not isinstance(images, list | tuple):
        images = numeric(images)
        if images.ndim not in (3, 4):
            raise ValueError(f"needs NCHW, NHWC, NHW or a list, not shape {tuple(images.shape)}")
    if len(images) > MAX_BATCH:
        raise ValueError(f"{len(images):,} images are over the limit of {MAX_BATCH:,} for one put")
    check_size(sum(map(size_of, images)))
    captions = [None] * len(images) if captions is None else captions
    if isinstance(captions, str) or len(captions) != len(images):
        raise ValueError(f"captions must be a list of {len(images)}, one for each image")
    return list(zip(images, captions, strict=True))
