"""A waveform, encoded as 16-bit WAV."""

import io
import wave
from typing import Any

import numpy as np

from writers.checks import whole_number
from writers.events.media.base import Content, Info
from writers.events.snapshots import Snapshot

_MAX_RATE = 768_000


class Audio(Content):
    kind, suffix = "audio", ".wav"

    def __init__(self, samples: Any, sample_rate: Any) -> None:
        is_whole = isinstance(sample_rate, float) and sample_rate.is_integer()
        self._rate = whole_number("sample_rate", int(sample_rate) if is_whole else sample_rate)
        if self._rate > _MAX_RATE:
            raise ValueError(f"a sample_rate of {self._rate:,} is over the limit of {_MAX_RATE:,}")
        snapshot = Snapshot(samples)
        shape = snapshot.shape
        if 0 in shape or not (len(shape) == 1 or (len(shape) == 2 and min(shape) <= 2)):
            raise ValueError(f"needs samples of one or two channels, not shape {shape}")
        super().__init__(snapshot)

    def encode(self) -> tuple[bytes, Info]:
        samples = np.atleast_2d(self.snapshots[0].numpy())
        if samples.shape[0] <= samples.shape[1]:
            samples = samples.T
        if samples.dtype != np.int16:
            samples = np.rint(self._to_unit(samples) * 32767)
        file = io.BytesIO()
        with wave.open(file, "wb") as writer:
            writer.setparams((samples.shape[1], 2, self._rate, len(samples), "NONE", ""))
            writer.writeframes(samples.astype(np.int16).tobytes())
        info = {"sample_rate": self._rate, "channels": samples.shape[1], "frames": len(samples)}
        return file.getvalue(), info

    def _to_unit(self, samples: np.ndarray) -> np.ndarray:
        if samples.dtype == np.uint8:
            return (samples / 128.0) - 1
        if not np.isfinite(samples).all():
            self.warn("finite", "has non-finite samples, which are silent")
        samples = np.nan_to_num(samples.astype(np.float64), posinf=0, neginf=0)
        if (peak := np.abs(samples).max()) > 1:
            self.warn("range", f"peaks at {peak:.4g}, past [-1, 1]; it is scaled down")
            samples /= peak
        return samples
