"""Which process of a distributed job this is."""

import os
import sys


def get_rank() -> int:
    """From torch.distributed or, before that is set up, from torchrun's variables."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank()
    return int(os.environ.get("RANK") or 0) if "WORLD_SIZE" in os.environ else 0


def get_world_size() -> int:
    """1 until torch.distributed is set up."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_world_size()
    return 1
