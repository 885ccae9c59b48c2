"""The puts of media. Each takes a snapshot, appends it to a list and returns."""

import time
from collections.abc import Mapping
from math import nan
from typing import Any

from writers.events.detectron2_view import Detectron2View
from writers.events.media.audio import Audio
from writers.events.media.base import Content, Media
from writers.events.media.embedding import Embedding
from writers.events.media.figure import Figure
from writers.events.media.histogram import Histogram
from writers.events.media.image import Image, unbatch
from writers.events.media.pixels import is_pil
from writers.events.media.pr_curve import PRCurve
from writers.events.media.table import Table
from writers.events.media.text import Hparams, Text
from writers.events.media.video import Video
from writers.events.names import check_name
from writers.events.scalar_puts import ScalarPuts, checked


class MediaPuts(ScalarPuts):
    """The second part of `EventStorage`."""

    def __init__(self, start_iter: int = 0, max_history: int = 10_000) -> None:
        super().__init__(start_iter, max_history)
        self._view = Detectron2View(self._feed)

    def put_image(
        self,
        img_name: str,
        img_tensor: Any,
        caption: str | None = None,
        boxes: Any = None,
        masks: Any = None,
        cur_iter: int | None = None,
    ) -> None:
        """Put a CHW, HWC or HW image: torch, NumPy or PIL; uint8, bool, or float in [0, 1].

        Args:
            boxes: N x 4 corners in pixels, or a dict of ``boxes``, ``labels`` and ``scores``.
            masks: an HW map of classes, N binary masks, or a dict of ``masks`` and ``labels``.
        """
        image = self._content(Image, img_name, img_tensor, caption, boxes, masks)
        as_put = img_tensor.copy().copy if is_pil(img_tensor) else image.snapshots[0].as_put
        step = self._put_media(image, cur_iter)
        self._view.add_image(image.name, as_put, step, image.nbytes)

    def put_images(
        self, name: str, images: Any, captions: Any = None, cur_iter: int | None = None
    ) -> None:
        """Put a batch or a list of images, which are shown together."""
        pairs = checked("images", self._scope.prefix + check_name(name), unbatch, images, captions)
        contents = [self._content(Image, name, *pair) for pair in pairs]
        with self._feed.lock:  # so that no cut parts them
            for content in contents:
                self._put_media(content, cur_iter, may_cut=False)
        self._grew(0)

    def put_histogram(
        self, hist_name: str, hist_tensor: Any, bins: int = 1000, cur_iter: int | None = None
    ) -> None:
        """Put the distribution of an array of any shape. Non-finite values are counted apart."""
        histogram = self._content(Histogram, hist_name, hist_tensor, bins)
        self._view.add_histogram(histogram.name, histogram, self._put_media(histogram, cur_iter))

    def put_figure(self, name: str, figure: Any, cur_iter: int | None = None) -> None:
        """Put a matplotlib figure. It may be changed or closed at once."""
        self._put_media(self._content(Figure, name, figure), cur_iter)

    def put_video(
        self, name: str, frames: Any, fps: float = 4, cur_iter: int | None = None
    ) -> None:
        """Put frames, each as `put_image` takes them, to be shown as an animated GIF."""
        self._put_media(self._content(Video, name, frames, fps), cur_iter)

    def put_audio(
        self, name: str, wave: Any, sample_rate: int, cur_iter: int | None = None
    ) -> None:
        """Put mono or stereo samples, in either axis order: floats in [-1, 1], or int16."""
        self._put_media(self._content(Audio, name, wave, sample_rate), cur_iter)

    def put_text(
        self, name: str, text: str, format: str = "plain", cur_iter: int | None = None
    ) -> None:
        """Put text. It is shown as typed, unless `format` is ``markdown`` or ``html``."""
        self._put_media(self._content(Text, name, text, format), cur_iter)

    def put_table(self, name: str, table: Any, cur_iter: int | None = None) -> None:
        """Put a DataFrame or a list of dicts."""
        self._put_media(self._content(Table, name, table), cur_iter)

    def put_pr_curve(
        self,
        name: str,
        labels: Any,
        scores: Any,
        num_thresholds: int = 127,
        cur_iter: int | None = None,
    ) -> None:
        """Put binary labels and scores in [0, 1], to be shown as precision against recall."""
        self._put_media(self._content(PRCurve, name, labels, scores, num_thresholds), cur_iter)

    def put_embedding(
        self, name: str, vectors: Any, labels: Any = None, cur_iter: int | None = None
    ) -> None:
        """Put N x D vectors, and a label for each."""
        self._put_media(self._content(Embedding, name, vectors, labels), cur_iter)

    def put_hparams(self, mapping: Mapping[str, Any], cur_iter: int | None = None) -> None:
        """Put hyperparameters, as the event ``hparams``. Nested keys are joined by dots."""
        self._put_media(self._content(Hparams, "hparams", mapping, self._scope.prefix), cur_iter)

    def _content(self, kind: type[Content], name: str, *arguments: Any) -> Content:
        name = self._scope.prefix + check_name(name)
        content = checked(kind.kind, name, kind, *arguments)
        content.name, content.notices = name, self._feed.notices
        return content

    def _put_media(self, content: Content, cur_iter: int | None, may_cut: bool = True) -> int:
        feed, step = self._feed, self._step_of(cur_iter)
        with feed.lock:
            axis = feed.definitions.of(content.name).axis
        wall_time, x = self._scope.wall_time or time.time(), self._x(axis) if axis else nan
        feed.media.append(Media(content.name, step, wall_time, x, content))
        feed.open_bytes += content.nbytes
        if may_cut:
            self._grew(0)
        return step
