"""Norms of many tensors, taken where they are. Nothing here waits for a device."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch

from writers import internals
from writers.events.shards import count_shards, is_dtensor


class Norms(NamedTuple):
    names: list[str]
    values: torch.Tensor

    def __or__(self, other: "Norms | None") -> "Norms":
        if other is None or not set(self.names).isdisjoint(other.names):
            return self
        return Norms(other.names + self.names, in_one_place([other.values, self.values], torch.cat))


def own_part(tensor: Any) -> torch.Tensor:
    """This rank's values. Call it without gradients."""
    tensor = tensor.to_local() if is_dtensor(tensor) else tensor
    tensor = tensor.coalesce().values() if tensor.is_sparse else tensor
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def in_one_place(tensors: list[torch.Tensor], join: Any = torch.stack) -> torch.Tensor:
    """On the first one's device or, if that is the host, on any other: such a copy never waits."""
    if len({(each.device, each.dtype) for each in tensors}) > 1:
        device = next((each.device for each in tensors if not each.is_cpu), tensors[0].device)
        tensors = [each.to(device, torch.float32, non_blocking=True) for each in tensors]
    return join(tensors)


def by_kind(tensors: list[torch.Tensor]) -> list[list[int]]:
    """Their places, in groups that one fused call takes."""
    groups = defaultdict(list)
    for place, each in enumerate(tensors):
        groups[each.device, each.dtype].append(place)
    return [*groups.values()]


def norms_of(named: Mapping[str, Any], like: Mapping[str, Any]) -> Norms:
    """Each is sharded `like` the parameter of its name.

    A shard's norm is scaled, so that the root of the ranks' mean square is the whole's norm.
    """
    tensors, found = [*map(own_part, named.values())], dict[int, torch.Tensor]()
    for places in by_kind(tensors):
        own = [tensors[place] for place in places]
        norms = map(norm_of, own) if own[0].is_cpu else internals.norms_of(own)
        found.update(zip(places, norms, strict=True))
    for place, name in enumerate(named):
        if is_dtensor(like[name]):
            found[place] = found[place] * count_shards(like[name]) ** 0.5
    return Norms([*named], in_one_place([found[place] for place in range(len(tensors))]))


def norm_of(tensor: torch.Tensor) -> torch.Tensor:
    """In single precision at least, since the squares of halves overflow at 256."""
    if tensor.element_size() < 4:
        return torch.linalg.vector_norm(tensor, dtype=torch.float32)
    return torch.linalg.vector_norm(tensor)


def first_floats(output: Any) -> torch.Tensor | None:
    """A module's output or, of several, the first tensor of real numbers."""
    if isinstance(output, torch.Tensor):
        return output if output.is_floating_point() else None
    if isinstance(output, tuple | list | Mapping):
        for each in output.values() if isinstance(output, Mapping) else output:
            if isinstance(each, torch.Tensor) and each.is_floating_point():
                return each
    return None
