"""The loss on held-out batches."""

from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any

import torch
from torch.nn.modules.batchnorm import _NormBase
from torch.nn.modules.dropout import _DropoutNd

from writers.engine.hooks.base import HookBase, bare_model, ends_period
from writers.engine.monitors.aside import leaving_no_trace, seeded_apart
from writers.events.snapshots import widened
from writers.events.storage import buffer_of, pin


class ValidationLoss(HookBase):
    """Puts ``val/total_loss`` and its parts. In TensorBoard they join the training curves."""

    def __init__(self, period: int, build_loader: Callable[[], Iterable[Any]], count: int) -> None:
        self._period, self._build_loader, self._count = period, build_loader, count
        self._batches: list[Any] | None = None

    def before_train(self) -> None:
        """Read the batches once, with a fixed seed, so that every point is of the same data."""
        if self._batches is None:
            with seeded_apart(bare_model(self.trainer)):
                self._batches = list(islice(self._build_loader(), self._count))

    def after_step(self) -> None:
        if not ends_period(self.trainer, self._period):
            return
        storage, model = self.trainer.storage, bare_model(self.trainer)
        sums: dict[str, Any] = {}
        count = 0
        with leaving_no_trace(model, storage):
            for module in model.modules():  # in training mode, which makes models return losses
                if isinstance(module, _NormBase | _DropoutNd):
                    module.eval()
            for batch in self._batches or ():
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
