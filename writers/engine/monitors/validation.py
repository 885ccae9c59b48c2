"""The loss on held-out batches."""

import random
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch.nn.modules.batchnorm import _NormBase
from torch.nn.modules.dropout import _DropoutNd

from writers.engine.hooks.base import HookBase, bare_model, ends_period
from writers.events.snapshots import widened
from writers.events.storage import buffer_of, pin


class ValidationLoss(HookBase):
    """Puts ``val/total_loss`` and its parts. In TensorBoard they join the training curves."""

    def __init__(self, period: int, loader: Iterable[Any], batches: int) -> None:
        self._period, self._loader, self._count = period, loader, batches

    @cached_property
    def _batches(self) -> list[Any]:
        """Read once, so every point is of the same data.

        A second pass over a half-read loader of detectron2 0.6 would also never yield.
        """
        return list(islice(self._loader, self._count))

    def after_step(self) -> None:
        if not ends_period(self.trainer, self._period):
            return
        storage, model = self.trainer.storage, bare_model(self.trainer)
        sums: dict[str, Any] = {}
        count = 0
        # The model's own puts go to a storage that no writer follows.
        with type(storage)(storage.iter), torch.no_grad(), _leaving_no_trace(model):
            for batch in self._batches:
                output, count = model(batch), count + 1
                losses = {"total_loss": output} if isinstance(output, torch.Tensor) else output
                losses = {name: widened(loss) for name, loss in losses.items()}
                parts = losses if len(losses) > 1 else {}
                for name, loss in {"total_loss": sum(losses.values()), **parts}.items():
                    sums[name] = sums.get(name, 0) + loss
        if not count:
            buffer_of(storage).notices.warn_once(
                "val_loader", "The validation loader has no batches."
            )
        for name, total in sums.items():
            pin(storage, f"val/{name}", reduce="all", sub_run=True)
            storage.put_scalar(f"val/{name}", total / count, smoothing_hint=False, weight=count)


@contextmanager
def _leaving_no_trace(model: torch.nn.Module) -> Iterator[None]:
    """Training mode, in which models return losses, with batch norm and dropout as in evaluation.

    Afterwards the modules' attributes and buffers, and the random generators, are as they were.
    """
    attributes = [(module, dict(vars(module))) for module in model.modules()]
    buffers = [
        (module, name, buffer, buffer.clone())
        for module in model.modules()
        for name, buffer in module.named_buffers(recurse=False)
    ]
    python_state, numpy_state = random.getstate(), np.random.get_state()
    devices = {parameter.device for parameter in model.parameters() if parameter.is_cuda}
    try:
        for module in model.modules():
            if isinstance(module, _NormBase | _DropoutNd):
                module.eval()
        with torch.random.fork_rng(list(devices)):
            yield
    finally:
        for module, saved in attributes:
            vars(module).clear()
            vars(module).update(saved)
        for module, name, buffer, copy in buffers:
            setattr(module, name, buffer.copy_(copy))
        random.setstate(python_state)
        np.random.set_state(numpy_state)
