"""The interface of hooks."""

from typing import Any

import torch

from writers.pipeline import schedule


class HookBase:
    """Called around the loop and around each step. `trainer` is a weak reference."""

    trainer: Any = None

    def before_train(self) -> None:
        pass

    def before_step(self) -> None:
        pass

    def after_backward(self) -> None:
        pass

    def after_step(self) -> None:
        pass

    def after_train(self) -> None:
        """Also called after an exception."""

    def state_dict(self) -> dict[str, Any]:
        """A hook that returns anything here must have `load_state_dict`."""
        return {}


def is_due(trainer: Any, period: int) -> bool:
    """Whether a period ends with this step. The last step is left to `after_train`."""
    return ends_period(trainer, period) and trainer.iter + 1 != trainer.max_iter


def is_complete(trainer: Any) -> bool:
    """In `after_train`: whether the loop ran to its end."""
    return trainer.iter >= trainer.max_iter


def ends_period(trainer: Any, period: int) -> bool:
    return schedule.ends_period(trainer.iter, period)


def bare_model(trainer: Any) -> torch.nn.Module:
    """Without its DDP wrapper, whose forward pass would talk to the other ranks."""
    model = trainer.model
    return model.module if isinstance(model, torch.nn.parallel.DistributedDataParallel) else model
