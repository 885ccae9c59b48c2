"""Embeddings, as the TSV files and the list of them that TensorBoard's projector reads."""

import re
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf import text_format
from tensorboard.plugins.projector.projector_config_pb2 import ProjectorConfig

from writers.backends.held import Held
from writers.backends.resume import Superseded
from writers.events.media import embedding
from writers.events.media.base import Media
from writers.files import replacing

_CONFIG = "projector_config.pbtxt"


def add(folder: Path, event: Media, step: int) -> None:
    """It is listed as ``name:step``. A repeat replaces it."""
    vectors, labels = embedding.decode(event.data)
    title = f"{event.name}:{step:05d}"
    stem = f"projector/{event.step}_{zlib.crc32(title.encode()):08x}"
    (folder / "projector").mkdir(exist_ok=True)
    np.savetxt(folder / f"{stem}.tsv", vectors, "%.8g", "\t")
    lines = [
        re.sub(r"[\t\r\n]", " ", label).strip() or "-" for label in labels
    ]  # none may be empty
    (folder / f"{stem}.labels.tsv").write_text("\n".join(lines) + "\n", "utf-8")
    config = _read(folder)
    _keep(config, [entry for entry in config.embeddings if entry.tensor_name != title])
    config.embeddings.add(
        tensor_name=title,
        tensor_path=f"{stem}.tsv",
        metadata_path=f"{stem}.labels.tsv",
        tensor_shape=vectors.shape,
    )
    _write(folder, config)


def rewind(folder: Path, superseded: Superseded | None, held: Held) -> None:
    """Unlist superseded embeddings, and note in `held` those that stay."""
    config, kept = _read(folder), []
    for entry in config.embeddings:
        if ours := re.match(r"projector/(-?\d+)_", entry.tensor_path):
            name, iteration = entry.tensor_name.rpartition(":")[0], int(ours[1])
            if superseded and superseded.covers(name, iteration):
                continue
            held.note(name, iteration)
        kept.append(entry)
    if len(kept) < len(config.embeddings):
        _keep(config, kept)
        _write(folder, config)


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
