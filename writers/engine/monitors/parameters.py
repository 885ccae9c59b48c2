"""Norms and histograms of the weights and their gradients, computed where they are."""

from typing import Any

import torch

from writers.engine.hooks.base import HookBase, bare_model, ends_period
from writers.events.shards import count_shards
from writers.events.snapshots import numeric
from writers.events.storage import buffer_of, pin, scoped
from writers.process import get_rank, get_world_size

_BINS = 64


class Parameters(HookBase):
    """Puts ``norm/weight`` and ``norm/gradient``, and ``weight/*`` and ``gradient/*`` by layer."""

    def __init__(self, norm_period: int, histogram_period: int) -> None:
        self._norm_period, self._histogram_period = norm_period, histogram_period

    def after_step(self) -> None:
        norms = ends_period(self.trainer, self._norm_period)
        histograms = get_rank() == 0 and ends_period(self.trainer, self._histogram_period)
        if not (norms or histograms):
            return
        storage = self.trainer.storage
        trained = {n: p for n, p in bare_model(self.trainer).named_parameters() if p.requires_grad}
        gradients = {name: p.grad for name, p in trained.items() if p.grad is not None}
        for kind, tensors in (("weight", trained), ("gradient", gradients)):
            if norms and tensors:
                _put_norm(storage, f"norm/{kind}", list(tensors.values()))
            for name, tensor in tensors.items() if histograms else ():
                storage.put_histogram(f"{kind}/{name}", tensor, _BINS)


def _put_norm(storage: Any, name: str, tensors: list[torch.Tensor]) -> None:
    """Rank 0's own or, if the model is sharded, each rank's part of the whole."""
    shards = [count_shards(tensor) for tensor in tensors]
    if max(shards) > 1:
        buffer_of(storage).note_part(scoped(storage, name), "norm 2", get_world_size())
    elif get_rank() != 0:
        return
    norms = [torch.linalg.vector_norm(numeric(tensor).float()) for tensor in tensors]
    scaled = [norm if n == 1 else norm * n**0.5 for norm, n in zip(norms, shards, strict=True)]
    together = torch.stack([norm.to(norms[0].device) for norm in scaled])
    pin(storage, name, reduce="all")
    storage.put_scalar(name, together.norm(), smoothing_hint=False)
