"""Vectors and their labels, encoded as NumPy's NPZ."""

import io
import json
from typing import Any

import numpy as np

from writers.events.media.base import Content, Info
from writers.events.media.labels import Labels
from writers.events.media.text import to_json
from writers.events.snapshots import Snapshot


class Embedding(Content):
    kind, suffix = "embedding", ".npz"

    def __init__(self, vectors: Any, labels: Any) -> None:
        matrix = Snapshot(vectors)
        if len(matrix.shape) != 2 or 0 in matrix.shape:
            raise ValueError(f"needs N x D vectors, not shape {matrix.shape}")
        count = matrix.shape[0]
        self._labels = None if labels is None else Labels(labels, count)
        super().__init__(
            matrix, *(self._labels.snapshots if self._labels else ()), nbytes=64 * count
        )

    def encode(self) -> tuple[bytes, Info]:
        with np.errstate(over="ignore"):
            vectors = self.snapshots[0].numpy().astype(np.float32)
        if not np.isfinite(vectors).all():
            self.warn("finite", "has non-finite values, which are shown as 0")
            vectors = np.nan_to_num(vectors, posinf=0, neginf=0)
        labels = to_json(self._labels.texts() if self._labels else None)
        file = io.BytesIO()
        np.savez(file, vectors=vectors, labels=np.frombuffer(labels, np.uint8))
        return file.getvalue(), {}


def decode(data: bytes) -> tuple[np.ndarray, list[str]]:
    """Vectors without labels are numbered."""
    with np.load(io.BytesIO(data)) as file:
        vectors, labels = file["vectors"], json.loads(file["labels"].tobytes())
    return vectors, labels or [str(number) for number in range(len(vectors))]


def sprite(data: bytes) -> bytes:
    """A PNG with a picture of each vector, if the event's details have ``sprite``."""
    with np.load(io.BytesIO(data)) as file:
        return file["sprite"].tobytes()
