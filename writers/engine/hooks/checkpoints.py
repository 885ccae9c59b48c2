"""The hooks that save checkpoints."""

import logging
import math
from typing import Any

from fvcore.common import checkpoint

from writers.checks import one_of, whole_number
from writers.engine.hooks.base import HookBase, is_complete, is_due

logger = logging.getLogger(__name__)


class PeriodicCheckpointer(checkpoint.PeriodicCheckpointer, HookBase):
    """Saves a checkpoint every `period` iterations, and ``model_final.pth`` after the last::

        checkpointer = fvcore.common.checkpoint.Checkpointer(model, "output", trainer=trainer)
        trainer.register_hooks([PeriodicCheckpointer(checkpointer, period=100)])
        trainer.train(0, 250)  # model_0000099.pth, model_0000199.pth, model_final.pth

    The arguments are those of fvcore's class of this name. Wherever you register this hook, it
    runs after the step's other hooks, and the storage is flushed before each save. A resume from
    the checkpoint then finds every event up to that step.
    """

    def before_train(self) -> None:
        """Check the period, and take `max_iter` from the trainer in place of any that was given."""
        whole_number("the checkpoint period", self.period)
        self.max_iter = self.trainer.max_iter

    def after_step(self) -> None:
        """Save a checkpoint if a period ends with this step, or if this step is the last."""
        self.step(self.trainer.iter)


class BestCheckpointer(HookBase):
    """Keeps the checkpoint with the best value of a metric. Register it after `EvalHook`::

        trainer.register_hooks([
            EvalHook(100, evaluate),
            BestCheckpointer(100, checkpointer, "val/accuracy"),  # saves model_best.pth
        ])

    The best value is stored beside the weights, in ``model_best.json``, so it survives a resume.
    A tie, a NaN or an infinite value never counts as better.

    Args:
        eval_period: how many iterations there are between comparisons. 0 compares only at the end.
        val_metric: the name of the scalar whose latest value is compared.
        mode: ``"max"`` if higher is better, ``"min"`` if lower is.
        file_prefix: the checkpoint's file name, without ``.pth``.
    """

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
        """At the end of a period, save if the metric has improved. Warn if it was never put."""
        if is_due(self.trainer, self._period):
            self._save_if_best()

    def after_train(self) -> None:
        """Compare once more, after the final evaluation, unless training stopped early."""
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
