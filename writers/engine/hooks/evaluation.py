"""The hook that evaluates."""

from collections.abc import Callable, Mapping
from typing import Any

from writers.checks import whole_number
from writers.engine.hooks.base import HookBase, is_complete, is_due
from writers.events.names import flatten
from writers.events.storage import EventStorage, pin


class EvalHook(HookBase):
    """Calls `eval_function` every `eval_period` iterations, if that isn't 0, and at the end.

    It returns a nested dict of numbers, or None. Each is kept at its own step, unsmoothed, under
    its keys joined by slashes.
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
        if is_due(self.trainer, self._period):
            self._evaluate()

    def after_train(self) -> None:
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
