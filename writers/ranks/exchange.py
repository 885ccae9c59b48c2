"""Carrying scalars to rank 0 through torch.distributed's key-value store.

There is no collective, so no rank can hold up another. For each of its cuts, a thread of rank 0
posts an ask with the cut's step. A thread of every other rank answers once its loop has passed
that step. Rank 0's writers get the cut at once, and its columns when the answers are in.
"""

import os
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from writers.events.feed import Feed
from writers.ranks.gatherer import Gatherer
from writers.ranks.process import get_rank, get_world_size
from writers.ranks.sender import Sender

_sessions: Counter[str] = Counter()


@contextmanager
def across_ranks(feed: Feed, label: str) -> Iterator[None]:
    """Within the block, rank 0's writers get reduced values. All ranks give one `label`."""
    if (size := get_world_size()) == 1:
        yield
        return
    dist = sys.modules["torch.distributed"]
    _sessions[label] += 1
    prefix = f"writers/{os.environ.get('TORCHELASTIC_RESTART_COUNT')}/{label}/{_sessions[label]}"
    store = dist.distributed_c10d._get_default_store()
    # A client of its own, since a wait of the training thread blocks the one that they would share.
    store = dist.PrefixStore(prefix, store.clone() if hasattr(store, "clone") else store)
    poll_s = max(0.02, size / 5000)  # all ranks together poll at most 5,000 times a second
    rank = get_rank()
    side = Sender(feed, store, rank, poll_s) if rank else Gatherer(feed, store, size, poll_s)
    try:
        yield
    finally:
        side.close()
