"""A picture, encoded as PNG. Its layers go in its details."""

from collections.abc import Mapping
from typing import Any

from writers.events.media import pixels, png
from writers.events.media.base import Content, Info
from writers.events.media.classes import Naming
from writers.events.media.overlays import MAX_LAYERS, Boxes, Masks, Size, overlays_of
from writers.events.snapshots import Snapshot, check_size, numeric, size_of

MAX_BATCH = 1024


class Image(Content):
    kind, suffix = "image", ".png"

    def __init__(
        self,
        image: Any,
        caption: str | None = None,
        boxes: Any = None,
        masks: Any = None,
        layers: Mapping[str, Any] | None = None,
        class_names: Any = None,
        ignore_label: int | None = 255,
    ) -> None:
        if caption is not None and not isinstance(caption, str):
            raise TypeError(f"caption must be a string, not {caption!r}")
        picture = Snapshot(pixels.from_pil(image) if pixels.is_pil(image) else image)
        size = height, width = pixels.height_and_width(picture.shape)
        self._info: Info = {"height": height, "width": width, "caption": caption}
        self._overlays: list[tuple[Info, Boxes | Masks]] = []  # each with the details that it fills
        if not (boxes is None and masks is None and layers is None and class_names is None):
            naming = Naming(class_names, ignore_label)
            for kind, given in ((Boxes, boxes), (Masks, masks)):
                self._overlays += [] if given is None else [(self._info, kind(given, size, naming))]
            if layers is not None:
                self._add_layers(layers, size, naming)
        super().__init__(picture, *(s for _, overlay in self._overlays for s in overlay.snapshots))

    def _add_layers(self, layers: Mapping[str, Any], size: Size, naming: Naming) -> None:
        if not isinstance(layers, Mapping) or not all(n and isinstance(n, str) for n in layers):
            raise TypeError('layers must be a dict by name, such as {"truth": {"boxes": boxes}}')
        if len(layers) > MAX_LAYERS:
            raise ValueError(f"{len(layers):,} layers are over the limit of {MAX_LAYERS}")
        for name, layer in layers.items():
            details = self._info.setdefault("layers", {}).setdefault(name, {})
            try:
                self._overlays += [(details, each) for each in overlays_of(layer, size, naming)]
            except (TypeError, ValueError) as error:
                raise type(error)(f"in the layer {name!r}, {error}") from None

    def encode(self) -> tuple[bytes, Info]:
        picture = pixels.to_uint8(pixels.channels_last(self.snapshots[0].numpy()), self.warn)
        while self._overlays:
            details, overlay = self._overlays.pop()
            details |= overlay.describe(self.warn)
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
