"""The hook that evaluates."""

from collections.abc import Callable, Mapping
from typing import Any

from writers.checks import whole_number
from writers.engine.hooks.base import HookBase, is_complete, is_due
from writers.events.names import flatten
from writers.events.storage import EventStorage, pin


class EvalHook(HookBase):
    """Runs an evaluation at intervals and at the end of training, and puts its results::

        def evaluate():
            return {"val": {"accuracy": 0.93}}  # put as val/accuracy

        trainer.register_hooks([EvalHook(100, evaluate)])

    Every result is shown at its own step, unsmoothed, whatever the writers' period is.

    Args:
        eval_period: how many iterations there are between evaluations. 0 leaves only the final one.
        eval_function: returns a dict of numbers, which may be nested, or None. If it calls
            ``model.eval()``, it must call ``model.train()`` before it returns.
        eval_after_train: False skips the final evaluation.
    """

    def __init__(
        self,
        eval_period: int,
        eval_function: Callable[[], Mapping[str, Any] | None],
        eval_after_train: bool = True,
    ) -> None:
        self._period = whole_number("eval_period", eval_period, 0)
        self._func = eval_function
        self._eval_after_train = eval_after_train

    def after_step(self) -> None:
        """Evaluate if a period ends with this step. The last step is left to `after_train`."""
        if is_due(self.trainer, self._period):
            self._evaluate()

    def after_train(self) -> None:
        """Run the final evaluation, unless it is switched off or training stopped early."""
        if self._eval_after_train and is_complete(self.trainer):
            self._evaluate()

    def _evaluate(self) -> None:
        storage = self.trainer.storage
        for name, value in keep_every_value(storage, self._func()).items():
            storage.put_scalar(name, value, smoothing_hint=False)


def keep_every_value(storage: EventStorage, results: Mapping[str, Any] | None) -> dict[str, Any]:
    """Mark the names of an evaluation's results, and return them flat."""
    if results and not isinstance(results, Mapping):
        raise TypeError(f"an evaluation must return a dict of numbers, not {results!r:.60}")
    flat = flatten(results or {}, "/")
    for name in flat:
        pin(storage, name, reduce="all")
    return flat
