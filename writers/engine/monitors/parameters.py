"""Norms and histograms of the weights and their gradients, computed where they are."""

import torch

from writers.engine.hooks.base import HookBase, bare_model, ends_period
from writers.events.snapshots import numeric
from writers.events.storage import pin

_BINS = 64


class Parameters(HookBase):
    """Puts ``norm/weight`` and ``norm/gradient``, and ``weight/*`` and ``gradient/*`` by layer."""

    def __init__(self, norm_period: int, histogram_period: int) -> None:
        self._norm_period, self._histogram_period = norm_period, histogram_period

    def after_step(self) -> None:
        norms = ends_period(self.trainer, self._norm_period)
        histograms = ends_period(self.trainer, self._histogram_period)
        if not (norms or histograms):
            return
        storage = self.trainer.storage
        trained = {n: p for n, p in bare_model(self.trainer).named_parameters() if p.requires_grad}
        gradients = {name: p.grad for name, p in trained.items() if p.grad is not None}
        for kind, tensors in (("weight", trained), ("gradient", gradients)):
            if norms and tensors:
                each = [torch.linalg.vector_norm(numeric(t).float()) for t in tensors.values()]
                together = torch.stack([norm.to(each[0].device) for norm in each])
                pin(storage, f"norm/{kind}", reduce="all")
                storage.put_scalar(f"norm/{kind}", together.norm(), smoothing_hint=False)
            for name, tensor in tensors.items() if histograms else ():
                storage.put_histogram(f"{kind}/{name}", tensor, _BINS)
