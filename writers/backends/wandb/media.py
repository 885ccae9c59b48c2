"""Each kind of media as W&B's own type."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import wandb

from writers.events.media.base import Media
from writers.events.media.histogram import Bins

MAX_IMAGES = 108
MAX_BINS = 512


class Converter:
    """W&B takes most media as files. They are put in `folder`, which must outlive the `log`."""

    def __init__(self, folder: Path, warn_once: Callable[[Any, str], None]) -> None:
        self._folder = folder
        self._warn_once = warn_once
        self._count = 0

    def values(self, key: str, events: Sequence[Media]) -> list[Any]:
        """What to log under `key` for the events of one kind and step. Each needs its own row."""
        if events[0].kind == "image":
            return [self._images(key, events)]
        return [getattr(self, f"_{event.kind}")(event) for event in events]

    def _images(self, key: str, events: Sequence[Media]) -> Any:
        if len(events) > MAX_IMAGES:
            self._reduced(key, f"the first {MAX_IMAGES} of {len(events):,} images")
        images = [self._image(event, key) for event in events[:MAX_IMAGES]]
        return images[0] if len(images) == 1 and events[0].name == key else images

    def _image(self, event: Media, key: str) -> Any:
        caption = event.info.get("caption")
        if event.name != key:  # in a gallery
            caption = f"{event.name}: {caption}" if caption else event.name
        return wandb.Image(self._file(event.data, event.suffix), caption=caption or "")

    def _histogram(self, event: Media) -> Any:
        """Neighbouring bins are merged to fit. The default of 1,000 needs it, so it isn't news."""
        bins = Bins.decode(event.data)
        starts = np.arange(0, len(bins.counts), math.ceil(len(bins.counts) / MAX_BINS))
        edges = np.append(bins.edges()[starts], bins.max)
        return wandb.Histogram(np_histogram=(np.add.reduceat(bins.counts, starts), edges))

    def _file(self, data: bytes, suffix: str) -> str:
        self._count += 1
        path = self._folder / f"{self._count}{suffix}"
        path.write_bytes(data)
        return str(path)

    def _reduced(self, key: str, kept: str) -> None:
        self._warn_once((key, "limit"), f"W&B gets {kept} for {key!r}, which is its limit.")
