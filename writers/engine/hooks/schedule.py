"""The hook that moves the learning rate."""

from collections import Counter
from typing import Any

from fvcore.common.param_scheduler import ParamScheduler

from writers.engine.hooks.base import HookBase


class LRScheduler(HookBase):
    """Steps a torch scheduler, or follows an fvcore one as a multiplier, and puts ``lr``.

    Both arguments default to the trainer's attributes of the same names.
    """

    def __init__(self, optimizer: Any = None, scheduler: Any = None) -> None:
        self._optimizer = optimizer
        self._scheduler = scheduler
        self._shown_group = 0

    @property
    def scheduler(self) -> Any:
        return self._scheduler or self.trainer.scheduler

    @staticmethod
    def get_best_param_group_id(optimizer: Any) -> int:
        """The largest group or, if each has one parameter, the first with the commonest rate."""
        groups = optimizer.param_groups
        sizes = [len(group["params"]) for group in groups]
        if max(sizes) > 1:
            return sizes.index(max(sizes))
        rates = [float(group["lr"]) for group in groups]
        return rates.index(Counter(rates).most_common(1)[0][0])

    def before_train(self) -> None:
        self._optimizer = self._optimizer or self.trainer.optimizer
        self._shown_group = self.get_best_param_group_id(self._optimizer)

    def before_step(self) -> None:
        if isinstance(self.scheduler, ParamScheduler):
            multiplier = self.scheduler(self.trainer.iter / self.trainer.max_iter)
            for group in self._optimizer.param_groups:
                group["lr"] = group.setdefault("initial_lr", group["lr"]) * multiplier

    def after_step(self) -> None:
        rate = self._optimizer.param_groups[self._shown_group]["lr"]
        self.trainer.storage.put_scalar("lr", rate, smoothing_hint=False)
        if not isinstance(self.scheduler, ParamScheduler):
            self.scheduler.step()

    def state_dict(self) -> dict[str, Any]:
        return {} if isinstance(self.scheduler, ParamScheduler) else self.scheduler.state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if not isinstance(self.scheduler, ParamScheduler):
            self.scheduler.load_state_dict(state_dict)
