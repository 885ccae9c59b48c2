"""Embeddings, as the TSV files and the list of them that TensorBoard's projector reads."""

import re
import zlib
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf import text_format
from tensorboard.plugins.projector.projector_config_pb2 import ProjectorConfig

from writers.delivery.batch import Point
from writers.events.media import embedding
from writers.events.media.base import Media
from writers.files import find, replacing

_CONFIG = "projector_config.pbtxt"
_OURS = re.compile(r"projector/(-?\d+)_[0-9a-f]{8}(?:_at(-?\d+|None))?\.")


def add(folder: Path, event: Media, step: int) -> None:
    """It is listed as ``name:step``. A repeat replaces it."""
    vectors, labels = embedding.decode(event.data)
    title = f"{event.name}:{step:05d}"
    when = "" if event.iteration == event.step else f"_at{event.iteration}"
    stem = f"projector/{event.step}_{zlib.crc32(title.encode()):08x}{when}"
    (folder / "projector").mkdir(exist_ok=True)
    np.savetxt(folder / f"{stem}.tsv", vectors, "%.8g", "\t")
    header = [event.info["header"]] if "header" in event.info else []
    breaks = r"[\r\n]" if header else r"[\t\r\n]"
    lines = header + [
        re.sub(breaks, " ", label).strip(" ") or "-" for label in labels
    ]  # none empty
    (folder / f"{stem}.labels.tsv").write_text("\n".join(lines) + "\n", "utf-8")
    config = _read(folder)
    _keep(config, [entry for entry in config.embeddings if entry.tensor_name != title])
    entry = config.embeddings.add(
        tensor_name=title,
        tensor_path=f"{stem}.tsv",
        metadata_path=f"{stem}.labels.tsv",
        tensor_shape=vectors.shape,
    )
    if size := event.info.get("sprite"):
        (folder / f"{stem}.png").write_bytes(embedding.sprite(event.data))
        entry.sprite.image_path = f"{stem}.png"
        entry.sprite.single_image_dim.extend(size)
    _write(folder, config)


def held(folder: Path) -> list[Point]:
    return [point for entry in _read(folder).embeddings if (point := _point(entry))]


def rewind(folder: Path, points: Collection[Point]) -> None:
    """Unlist superseded embeddings."""
    config = _read(folder)
    kept = [entry for entry in config.embeddings if _point(entry) not in points]
    if len(kept) < len(config.embeddings):
        _keep(config, kept)
        _write(folder, config)


def files(folder: Path) -> Iterator[Path]:
    """The list counts as ours only if every embedding in it is."""
    tables = find(folder, "projector/*")
    yield from (path for path in tables if _OURS.match(f"projector/{path.name}"))
    with suppress(text_format.ParseError):
        if all(map(_point, _read(folder).embeddings)):
            yield folder / _CONFIG


def _point(entry: Any) -> Point | None:
    if not (ours := _OURS.match(entry.tensor_path)):
        return None
    step, when = int(ours[1]), ours[2] or ours[1]
    return entry.tensor_name.rpartition(":")[0], step, None if when == "None" else int(when)


def _keep(config: Any, entries: list[Any]) -> None:
    kept = ProjectorConfig(embeddings=entries)
    config.ClearField("embeddings")
    config.MergeFrom(kept)


def _read(folder: Path) -> Any:
    path = folder / _CONFIG
    return text_format.Parse(path.read_bytes() if path.exists() else b"", ProjectorConfig())


def _write(folder: Path, config: Any) -> None:
    with replacing(folder / _CONFIG, "w") as file:
        file.write(text_format.MessageToString(config))
