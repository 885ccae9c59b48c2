"""Fitting a name into a service's limit."""

import zlib


def shorten(name: str, max_bytes: int, mark: str, identity: str) -> str:
    """A name that is too long is cut, and ends in `mark` and a hash of `identity`."""
    if len(encoded := name.encode()) <= max_bytes:
        return name
    start = encoded[: max_bytes - 9].decode(errors="ignore")
    return f"{start}{mark}{zlib.crc32(identity.encode()):08x}"
