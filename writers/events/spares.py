"""Memory for large snapshots, which is used again once a snapshot is gone.

Most of the time that it takes to copy an image goes to the page faults of new memory. And large
blocks that come and go in the training thread's heap slow down each of its small allocations. So
these blocks are mapped apart from the heap, and kept.
"""

import mmap
import sys
from collections import deque
from typing import Any

import numpy as np

_MIN_BYTES, _MAX_BYTES = 16 << 10, 64 << 20
_WORTH_PREPARING = 512 << 10
_MAX_LEASES = 16_384  # the system limits how many mappings a process has
_PRIVATE: dict[str, Any] = {} if sys.platform == "win32" else {"flags": mmap.MAP_PRIVATE}

# By size. Each use of these is one atomic call, since a block may return in any code on any thread.
_spares: dict[int, deque[mmap.mmap]] = {}
_leased: set[int] = set()


class _Lease:
    """The base of the arrays in one block. When the last of them is gone, the block returns."""

    __slots__ = ("__array_interface__", "_block")

    def __init__(self, block: mmap.mmap, nbytes: int) -> None:
        self._block = block
        self.__array_interface__ = np.frombuffer(block, np.uint8, nbytes).__array_interface__
        _leased.add(id(self))

    def __del__(self) -> None:
        if _leased:  # or the interpreter is going down
            _leased.discard(id(self))
            _keep(self._block)


def _size(nbytes: int) -> int:
    """One of eight sizes between two powers of two."""
    unit = 1 << max(nbytes.bit_length() - 4, 12)
    return -(-nbytes // unit) * unit


def take(nbytes: int) -> np.ndarray | None:
    """That many bytes, unless it is a size that the heap serves better."""
    if not _MIN_BYTES <= nbytes <= _MAX_BYTES or len(_leased) >= _MAX_LEASES:
        return None
    try:
        block = _spares[_size(nbytes)].pop()
    except LookupError:
        block = mmap.mmap(-1, _size(nbytes), **_PRIVATE)
    return np.asarray(_Lease(block, nbytes))


def prepare(nbytes: int) -> None:
    """On a writer's thread: have a block of this size ready, with its pages in place."""
    if _WORTH_PREPARING <= nbytes <= _MAX_BYTES and not _spares.get(_size(nbytes)):
        block = mmap.mmap(-1, _size(nbytes), **_PRIVATE)
        np.frombuffer(block, np.uint8)[:: mmap.PAGESIZE] = 0
        _keep(block)


def _keep(block: mmap.mmap) -> None:
    """Past the limit, the sizes that have waited longest go."""
    ready = _spares.pop(len(block), None) or deque()
    ready.append(block)
    _spares[len(block)] = ready
    sizes = _spares.copy()
    excess = sum([size * len(blocks) for size, blocks in sizes.items()]) - _MAX_BYTES
    for size in sizes if excess > 0 else ():
        try:
            while excess > 0:
                sizes[size].pop()
                excess -= size
        except IndexError:
            _spares.pop(size, None)
