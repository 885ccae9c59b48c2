"""The hook that moves the learning rate."""

from collections import Counter
from typing import Any

from fvcore.common.param_scheduler import ParamScheduler

from writers.engine.hooks.base import HookBase


class LRScheduler(HookBase):
    """Changes the learning rate at every step, and puts it as ``lr``::

        scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=1000)
        trainer.register_hooks([LRScheduler(optimizer, scheduler)])

    Args:
        optimizer: by default ``trainer.optimizer``.
        scheduler: by default ``trainer.scheduler``. A torch scheduler is stepped after each
            iteration. An fvcore `ParamScheduler` is given the fraction of training that is done,
            and its result multiplies each parameter group's initial rate.
    """

    def __init__(self, optimizer: Any = None, scheduler: Any = None) -> None:
        self._optimizer = optimizer
        self._scheduler = scheduler
        self._shown_group = 0

    @property
    def scheduler(self) -> Any:
        """The scheduler given to this hook or, if none was, ``trainer.scheduler``."""
        return self._scheduler or self.trainer.scheduler

    @staticmethod
    def get_best_param_group_id(optimizer: Any) -> int:
        """The index of the parameter group whose rate is put as ``lr``.

        That is the group with the most parameter tensors. If no group has more than one, it is the
        first group with the most common rate.
        """
        groups = optimizer.param_groups
        sizes = [len(group["params"]) for group in groups]
        if max(sizes) > 1:
            return sizes.index(max(sizes))
        rates = [float(group["lr"]) for group in groups]
        return rates.index(Counter(rates).most_common(1)[0][0])

    def before_train(self) -> None:
        """Choose the parameter group whose rate is put as ``lr``."""
        self._optimizer = self._optimizer or self.trainer.optimizer
        self._shown_group = self.get_best_param_group_id(self._optimizer)

    def before_step(self) -> None:
        """With an fvcore scheduler, set every group's rate for the coming step."""
        if isinstance(self.scheduler, ParamScheduler):
            multiplier = self.scheduler(self.trainer.iter / self.trainer.max_iter)
            for group in self._optimizer.param_groups:
                group["lr"] = group.setdefault("initial_lr", group["lr"]) * multiplier

    def after_step(self) -> None:
        """Put the rate that this step used, then step a torch scheduler."""
        rate = self._optimizer.param_groups[self._shown_group]["lr"]
        self.trainer.storage.put_scalar("lr", rate, smoothing_hint=False)
        if not isinstance(self.scheduler, ParamScheduler):
            self.scheduler.step()

    def state_dict(self) -> dict[str, Any]:
        """A torch scheduler's state. Empty for an fvcore scheduler, which has no state."""
        return {} if isinstance(self.scheduler, ParamScheduler) else self.scheduler.state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore a torch scheduler from a checkpoint. An fvcore scheduler needs nothing."""
        if not isinstance(self.scheduler, ParamScheduler):
            self.scheduler.load_state_dict(state_dict)
