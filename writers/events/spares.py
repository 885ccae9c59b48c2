"""Memory that is ready for the next large snapshot.

Most of the time that it takes to copy an image goes to the page faults of new memory. So when a
writer's thread reads a snapshot, it also touches as much memory for the next one.
"""

from collections import defaultdict

import numpy as np

from writers.locks import Lock

_UNIT = 1 << 19
_MAX_BYTES = 64 << 20

_spares: dict[int, list[np.ndarray]] = defaultdict(list)  # by size in units, the newest size last
_lock = Lock()


def _units(nbytes: int) -> int:
    return -(-nbytes // _UNIT) if _UNIT <= nbytes <= _MAX_BYTES else 0


def take(nbytes: int) -> np.ndarray | None:
    """That many bytes, if they are ready."""
    try:
        return _spares.get(_units(nbytes), []).pop()[:nbytes]  # atomic, so a put takes no lock
    except IndexError:
        return None


def prepare(nbytes: int) -> None:
    if units := _units(nbytes):
        spare = np.ones(units * _UNIT, np.uint8)
        with _lock:
            _spares[units] = _spares.pop(units, [])
            _spares[units].append(spare)
            while sum(size * len(ready) for size, ready in _spares.items()) * _UNIT > _MAX_BYTES:
                oldest = next(iter(_spares))
                if len(_spares[oldest]) > 1:
                    del _spares[oldest][-1:]
                else:
                    del _spares[oldest]
