"""PNG, in a few calls that each release the interpreter lock. It takes a sixth of Pillow's time."""

import struct

import numpy as np

_COLOUR_TYPES = {1: 0, 3: 2, 4: 6}  # by the number of channels
_UP = 2  # the filter that stores each byte less the one above it


def encode(pixels: np.ndarray) -> bytes:
    """`pixels` is HWC uint8, with any strides."""
    from isal import isal_zlib

    height, width, channels = pixels.shape
    lines = np.empty((height, 1 + width * channels), np.uint8)
    lines[:, 0] = _UP
    filtered = lines[:, 1:].reshape(pixels.shape)
    filtered[0] = pixels[0]
    # NumPy is slow over a short last axis, unless it can merge that with the one before.
    is_interleaved = pixels.strides[1:] == (channels, 1)
    for part in [slice(None)] if is_interleaved else range(channels):
        np.subtract(pixels[1:, :, part], pixels[:-1, :, part], out=filtered[1:, :, part])
    header = struct.pack(">IIBBBBB", width, height, 8, _COLOUR_TYPES[channels], 0, 0, 0)
    parts = [b"\x89PNG\r\n\x1a\n"]
    for kind, data in [(b"IHDR", header), (b"IDAT", isal_zlib.compress(lines, 1)), (b"IEND", b"")]:
        checksum = isal_zlib.crc32(data, isal_zlib.crc32(kind))
        parts += [struct.pack(">I", len(data)), kind, data, struct.pack(">I", checksum)]
    return b"".join(parts)
