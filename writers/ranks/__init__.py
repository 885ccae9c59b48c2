"""Reducing scalars across the ranks of torch.distributed, off the training thread."""

from writers.ranks.exchange import Side, join_ranks

__all__ = ["Side", "join_ranks"]
