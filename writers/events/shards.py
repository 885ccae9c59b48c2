"""DTensors, of which each rank has only a part. Reading a whole one would take a collective.

So each rank puts its own part of a scalar, scaled to stand for the whole, and the ranks' values are
combined in the background like any others.
"""

import math
import sys
from typing import Any, NamedTuple


class Part(NamedTuple):
    value: Any  # None on a rank that has none of it
    across_ranks: str | None = None  # how the ranks' values make the whole, if they must
    ranks: int = 1  # how many it takes


def is_dtensor(value: object) -> bool:
    return type(value).__name__ == "DTensor" and hasattr(value, "placements")


def is_whole(value: Any) -> bool:
    return not is_dtensor(value) or all(each.is_replicate() for each in value.placements)


def count_shards(value: Any) -> int:
    """Into how many different parts it is cut."""
    placements = enumerate(value.placements if is_dtensor(value) else ())
    cuts = [dim for dim, each in placements if not (each.is_replicate() or each.is_partial())]
    return math.prod(value.device_mesh.size(dim) for dim in cuts)


def part_of_scalar(value: Any) -> Part:
    if value.numel() != 1:
        raise ValueError(f"needs one number, not shape {tuple(value.shape)}; try put_histogram")
    local, mesh = value.detach().to_local(), value.device_mesh
    pending = {dim: _power(each) for dim, each in enumerate(value.placements) if each.is_partial()}
    if not (local.numel() and pending):
        return Part(local if local.numel() else None)
    ways = {way for way, _ in pending.values()}
    if len(ways) > 1 or None in ways:
        raise ValueError(f"its parts are {value.placements}; put its full_tensor()")
    scale = math.prod(mesh.size(dim) ** exponent for dim, (_, exponent) in pending.items())
    return Part(local.to(sys.modules["torch"].float64) * scale, ways.pop(), mesh.size())


def _power(placement: Any) -> tuple[str | None, float]:
    """How parts are combined, and the power of their number by which each is scaled for that."""
    operation, norm = str(placement.reduce_op), getattr(placement, "norm_type", 1)
    if operation == "sum":
        return ("mean", 1) if norm in (0, 1) else (f"norm {norm}", 1 / norm)
    return {"avg": "mean", "min": "min", "max": "max"}.get(operation), 0
