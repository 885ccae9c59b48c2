"""The interface of hooks."""

from typing import Any

import torch

from writers.events import clock


class HookBase:
    """Code that a trainer runs around its loop and around each step. Override what you need::

        class PutTemperature(HookBase):
            def after_step(self):
                self.trainer.storage.put_scalar("temperature", self.trainer.model.temperature)

        trainer.register_hooks([PutTemperature()])

    Attributes:
        trainer: a weak reference to the trainer, set by `register_hooks`.
    """

    trainer: Any = None

    def before_train(self) -> None:
        """Called once before the first step, when ``trainer.storage`` is ready for puts."""

    def before_step(self) -> None:
        """Called before each step. ``trainer.iter`` is the iteration that is about to run."""

    def after_backward(self) -> None:
        """Called when the gradients are ready and the optimiser has not yet used them."""

    def after_step(self) -> None:
        """Called after each step. ``trainer.iter`` is still the iteration that has just run."""

    def after_train(self) -> None:
        """Called once when training ends, even if it ends with an exception.

        If the loop ran to its end, ``trainer.iter`` has reached ``trainer.max_iter``.
        """

    def state_dict(self) -> dict[str, Any]:
        """What to save of this hook in the trainer's checkpoint. By default, nothing.

        A hook that returns anything here must also define ``load_state_dict(state_dict)``.
        """
        return {}


def is_due(trainer: Any, period: int) -> bool:
    """Whether a period ends with this step. The last step is left to `after_train`."""
    return ends_period(trainer, period) and trainer.iter + 1 != trainer.max_iter


def is_complete(trainer: Any) -> bool:
    """In `after_train`: whether the loop ran to its end."""
    return trainer.iter >= trainer.max_iter


def ends_period(trainer: Any, period: int) -> bool:
    return clock.ends_period(trainer.iter, period)


def bare_model(trainer: Any) -> torch.nn.Module:
    """Without its DDP wrapper, whose forward pass would talk to the other ranks."""
    model = trainer.model
    return model.module if isinstance(model, torch.nn.parallel.DistributedDataParallel) else model
