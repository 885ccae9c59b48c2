"""Carrying scalars to rank 0 through torch.distributed's key-value store.

There is no collective, so no rank can hold up another. For each of its chunks, a thread of rank 0
posts an ask with the chunk's iteration. A thread of every other rank answers once its loop has
passed that iteration. Rank 0's workers get the chunk at once, and its scalars when the answers are
in.
"""

import os
import sys
from collections import Counter
from contextlib import suppress
from typing import Any

from writers.events.buffer import Buffer
from writers.process import get_rank, get_world_size
from writers.ranks.gatherer import Gatherer
from writers.ranks.sender import Sender

Side = Gatherer | Sender

_sessions: Counter[str] = Counter()


def join_ranks(buffer: Buffer, label: str) -> Side | None:
    """Until the side is closed, rank 0's chunks have reduced values. All ranks give one `label`."""
    if (size := get_world_size()) == 1:
        return None
    dist = sys.modules["torch.distributed"]
    _sessions[label] += 1
    prefix = f"writers/{os.environ.get('TORCHELASTIC_RESTART_COUNT')}/{label}/{_sessions[label]}"
    store = dist.distributed_c10d._get_default_store()  # noqa: SLF001
    # A client of its own, since a wait of the training thread blocks the one that they would share.
    store = dist.PrefixStore(prefix, store.clone() if hasattr(store, "clone") else store)
    store = complete(store)
    poll_s = max(0.02, size / 5000)  # all ranks together poll at most 5,000 times a second
    rank = get_rank()
    return Sender(buffer, store, rank, poll_s) if rank else Gatherer(buffer, store, size, poll_s)


def complete(store: Any) -> Any:
    """A store that has every call that the ranks need."""
    return store if hasattr(store, "check") and hasattr(store, "multi_get") else _OlderStore(store)


class _OlderStore:
    """Gives an older torch's store a `check` that doesn't wait, by a counter beside each key."""

    def __init__(self, store: Any) -> None:
        self._store, self.get = store, store.get

    def set(self, key: str, value: bytes | str) -> None:
        self._store.set(key, value)
        self._store.add(f"{key}/set", 1)

    def check(self, keys: list[str]) -> bool:
        return all(self._store.add(f"{key}/set", 0) for key in keys)

    def multi_get(self, keys: list[str]) -> list[bytes]:
        return list(map(self.get, keys))

    def delete_key(self, key: str) -> None:
        with suppress(RuntimeError):  # a store in a file may be unable to
            self._store.delete_key(key)
            self._store.delete_key(f"{key}/set")
