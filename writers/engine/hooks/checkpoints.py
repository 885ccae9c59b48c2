"""The hooks that save checkpoints."""

import logging
import math
from typing import Any

from fvcore.common import checkpoint

from writers.checks import one_of, whole_number
from writers.engine.hooks.base import HookBase, is_complete, is_due

logger = logging.getLogger(__name__)


class PeriodicCheckpointer(checkpoint.PeriodicCheckpointer, HookBase):
    """fvcore's, as a hook: saves every `period` iterations, and ``model_final`` at the last."""

    def before_train(self) -> None:
        whole_number("the checkpoint period", self.period)
        self.max_iter = self.trainer.max_iter

    def after_step(self) -> None:
        self.step(self.trainer.iter)


class BestCheckpointer(HookBase):
    """Saves `file_prefix` whenever `val_metric` is at its best. Register it after `EvalHook`."""

    def __init__(
        self,
        eval_period: int,
        checkpointer: Any,
        val_metric: str,
        mode: str = "max",
        file_prefix: str = "model_best",
    ) -> None:
        self._period = whole_number("eval_period", eval_period, 0)
        self._checkpointer = checkpointer
        self._val_metric = val_metric
        self._sign = 1 if one_of("mode", mode, ("max", "min")) == "max" else -1
        self._file_prefix = file_prefix
        self.best_metric: float | None = None
        self.best_iter: int | None = None

    def after_step(self) -> None:
        if is_due(self.trainer, self._period):
            self._save_if_best()

    def after_train(self) -> None:
        if is_complete(self.trainer):
            self._save_if_best()

    def _save_if_best(self) -> None:
        latest = self.trainer.storage.latest().get(self._val_metric)
        if latest is None:
            logger.warning(f"No best model is saved: {self._val_metric!r} has not been put.")
            return
        value, step = latest
        is_best = self.best_metric is None or self._sign * (value - self.best_metric) > 0
        if math.isfinite(value) and is_best:
            self.best_metric, self.best_iter = value, step
            self._checkpointer.save(self._file_prefix, iteration=step)
            logger.info(f"Best {self._val_metric} so far: {value:.5g}, at iteration {step}")
