"""Each kind of media as W&B's own type."""

import html
import io
import json
import math
import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

import markdown
import wandb

from writers.backends.wandb.layers import ClassNumbers
from writers.events.media import embedding, pixels
from writers.events.media.base import Media
from writers.events.media.histogram import bins_of
from writers.events.media.table import cell_image

MAX_IMAGES = 108
MAX_BINS = 512
MAX_ROWS = 10_000


class _Picture(wandb.Image):
    """W&B would decode the whole file, only to learn its size."""

    def _initialize_from_path(self, path: str) -> None:
        self._set_file(path, is_tmp=False)
        self._image, self.format = pixels.open_picture(Path(path).read_bytes()), "png"


class Converter:
    """W&B takes most media as files. They are put in `folder`, which must outlive the `log`."""

    def __init__(
        self, folder: Path, classes: ClassNumbers, warn_once: Callable[[Any, str], None]
    ) -> None:
        self._folder, self._classes = folder, classes
        self._warn_once = warn_once
        self._count = 0

    def value(self, key: str, events: Sequence[Media]) -> Any:
        """What to log under `key` for the images of one step, or for one other event."""
        if events[0].kind == "image":
            return self._images(key, events)
        kind = "kept_file" if events[0].kind == "file" else events[0].kind
        return getattr(self, f"_{kind}")(events[0])

    def _images(self, key: str, events: Sequence[Media]) -> Any:
        if len(events) > MAX_IMAGES:
            self._reduced(key, f"the first {MAX_IMAGES} of {len(events):,} images")
        images = [self._image(event, key) for event in events[:MAX_IMAGES]]
        return images[0] if len(images) == 1 and events[0].name == key else images

    def _image(self, event: Media, key: str) -> Any:
        caption = event.info.get("caption")
        if event.name != key:  # in a gallery
            caption = f"{event.name}: {caption}" if caption else event.name
        path = self._file(event.data, event.suffix)
        return _Picture(path, caption=caption or "", **self._classes.overlays(key, event.info))

    def _video(self, event: Media) -> Any:
        path = self._file(event.data, event.suffix)
        return wandb.Video(path, event.info.get("caption"), format="gif")

    def _audio(self, event: Media) -> Any:
        path = self._file(event.data, event.suffix)
        return wandb.Audio(path, event.info["sample_rate"], event.info.get("caption"))

    def _kept_file(self, event: Media) -> Any:
        kind = getattr(wandb, event.info["type"])
        return kind(self._file(event.data, event.suffix), caption=event.info.get("caption"))

    def _text(self, event: Media) -> Any:
        text = event.data.decode()
        if "value" in event.info:  # it was given to `wandb.log` as a string or a list
            return json.loads(text) if event.info["value"] == "json" else text
        if event.info["format"] == "plain":
            text = f'<pre style="white-space: pre-wrap">\n{html.escape(text)}</pre>'
        elif event.info["format"] == "markdown":
            text = markdown.markdown(text, extensions=["fenced_code", "tables"])
        # ASCII, since W&B writes it in the locale's encoding. Injection adds a remote style.
        page = text.encode("ascii", "xmlcharrefreplace").decode()
        return wandb.Html(io.StringIO(page), inject=False)  # a string could be taken for a path

    def _table(self, event: Media) -> Any:
        def cell(value: Any) -> Any:
            if not isinstance(value, dict):
                return value
            data, info = cell_image(value)
            path = self._file(data, ".png" if data.startswith(b"\x89PNG") else ".jpg")
            layers = self._classes.overlays(event.name, info)
            return wandb.Image(path, caption=info.get("caption") or "", **layers)

        table = json.loads(event.data)
        columns = _distinct(table["columns"])
        made = self._rows(event, columns, table["rows"], lambda row: [*map(cell, row)])
        if "confusion" not in event.info:
            return made
        fields = dict(zip(("Actual", "Predicted", "nPredictions"), columns, strict=True))
        return wandb.plot_table("wandb/confusion_matrix/v1", made, fields, {"title": event.name})

    def _embedding(self, event: Media) -> Any:
        """A table with a column of vectors, which is what W&B's projector takes."""
        vectors, labels = embedding.decode(event.data)
        rows = list(zip(labels, vectors, strict=True))
        return self._rows(event, ["label", "vector"], rows, lambda row: [row[0], row[1].tolist()])

    def _rows(self, event: Media, columns: list[Any], rows: list[Any], convert: Any = list) -> Any:
        if len(rows) > MAX_ROWS:
            self._reduced(event.name, f"the first {MAX_ROWS:,} of {len(rows):,} rows")
        data: list[Any] = [*map(convert, rows[:MAX_ROWS])]
        if any(isinstance(cell, wandb.Image) for row in data for cell in row):
            with suppress(TypeError):  # W&B knows a column's layers only if no column is mixed
                return wandb.Table(columns, data)
        return wandb.Table(columns, data, allow_mixed_types=True)

    def _pr_curve(self, event: Media) -> Any:
        curve = json.loads(event.data)
        points = zip(curve["recall"], curve["precision"], curve["tp"], curve["fp"], strict=True)
        rows: list[Any] = [[recall, precision] for recall, precision, tp, fp in points if tp + fp]
        table = wandb.Table(["recall", "precision"], rows)
        return wandb.plot.line(table, "recall", "precision", title=event.name)

    def _histogram(self, event: Media) -> Any:
        """Neighbouring bins are merged to fit. The default of 1,000 needs it, so it isn't news."""
        bins = bins_of(event.content)
        width = math.ceil(len(bins.counts) / MAX_BINS)
        counts = bins.counts[::width]
        for offset in range(1, width):
            more = bins.counts[offset::width]
            counts[: len(more)] = map(operator.add, counts, more)
        edges: Any = [*(all_edges := bins.edges())[:-1:width].tolist(), float(all_edges[-1])]
        return wandb.Histogram(np_histogram=(cast(Any, counts), edges))

    def _file(self, data: bytes, suffix: str) -> str:
        self._count += 1
        path = self._folder / f"{self._count}{suffix}"
        path.write_bytes(data)
        return str(path)

    def _reduced(self, key: str, kept: str) -> None:
        self._warn_once((key, "limit"), f"W&B gets {kept} for {key!r}, which is its limit.")


def _distinct(columns: list[str]) -> list[str]:
    names: dict[str, None] = {}
    for name in columns:
        while name in names:
            name += "_"
        names[name] = None
    return list(names)
