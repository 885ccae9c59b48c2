"""Reducing scalars across the ranks of torch.distributed, off the training thread."""

from writers.ranks.exchange import across_ranks
from writers.ranks.process import get_rank, get_world_size

__all__ = ["across_ranks", "get_rank", "get_world_size"]
