"""Carrying scalars to rank 0 through torch.distributed's key-value store.

There is no collective, so no rank can hold up another. For each of its chunks, a thread of rank 0
posts an ask with the chunk's iteration. A thread of every other rank answers once its loop has
passed that iteration. Rank 0's workers get the chunk at once, and its scalars when the answers are
in.
"""

from collections.abc import Callable

from writers import internals
from writers.events.buffer import Buffer
from writers.process import get_rank, get_world_size
from writers.ranks.gatherer import Gatherer
from writers.ranks.meeting import Offer, Search
from writers.ranks.sender import Sender

Side = Gatherer | Sender


def join_ranks(
    buffer: Buffer, label: str, folder: str, on_failure: Callable[[], None]
) -> Side | None:
    """Until the side is closed, rank 0's chunks have reduced values. All ranks give one `label`."""
    if (size := get_world_size()) == 1:
        return None
    store, poll_s = internals.default_store(), max(0.02, size / 5000)  # 5,000 polls a second in all
    if rank := get_rank():
        return Sender(buffer, Search(store, label, folder, rank), rank, poll_s)
    offer = Offer(store, label, folder)
    return Gatherer(buffer, offer.store, size, poll_s, offer.withdraw, on_failure)
