"""`Outlet`: one back end, with its names, its retries and its count of losses."""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any, TypeVar

from writers.checks import whole_number
from writers.delivery.backend import Backend
from writers.delivery.batch import Batch, Point, halves, refusals
from writers.delivery.batcher import Batcher
from writers.delivery.losses import Losses
from writers.delivery.naming import Naming
from writers.delivery.retry import TRIES, Retry
from writers.notices import describe, logger
from writers.rules import Rules, check_rules

T = TypeVar("T")


class Outlet:
    """
    Args:
        window: a noisy scalar is shown as the median of this many steps.
        rules: None means the back end's own.
        sync_name: what ``writers sync --to`` calls the back end.
    """

    def __init__(
        self,
        backend: Backend,
        label: str,
        window: int = 20,
        rules: Rules | None = None,
        sync_name: str | None = None,
    ) -> None:
        self.backend, self.label, self.sync_name = backend, label, sync_name
        self.window = whole_number("window_size", window)
        checked = check_rules(backend.default_rules if rules is None else rules)
        self.naming = Naming(label, checked, backend.legal_name, tuple(backend.reserved_names))
        self.retry, self.losses = Retry(label), Losses(label)
        self.is_replaced: Callable[[], bool] = lambda: False
        self.delivered = 0

    def call(self, action: Callable[[], T], **options: Any) -> T:
        return self.retry.run(action, unless=self.is_replaced, **options)

    def batcher(self) -> Batcher:
        return Batcher(self.window, self.naming, self.losses)

    def open(self, resuming: bool) -> None:
        self.call(partial(self.backend.open, resuming))

    def write_config(self, config: Mapping[str, Any]) -> None:
        try:
            if config:
                write = partial(self.backend.write_config, config)
                self.call(write, is_final=self.backend.is_refusal, tries=TRIES)
        except Exception as error:  # the events must go out all the same
            logger.warning(f"{self.label} goes on without the config. {describe(error)}")

    def write(self, batch: Batch) -> None:
        """One event that the back end refuses costs that event alone."""
        if not (count := len(batch)):
            return
        try:
            self.call(partial(self.backend.write, batch), is_final=self.backend.is_refusal)
        except Exception as error:
            if count > 1:
                for half in halves(batch):
                    self.write(half)
                return
            batch.refuse([*batch.rows, *batch.media][0], describe(error))  # type: ignore[arg-type]
        refused = refusals(batch)
        for name, step, cause in refused:
            self.losses.add(1, cause, f"{name!r} at step {step}")
        self.delivered += count - len(refused)

    def rewind(self, points: Collection[Point]) -> bool:
        """Says whether the back end can."""
        try:
            rewind = partial(self.backend.rewind, points)
            self.call(rewind, is_final=lambda error: isinstance(error, NotImplementedError))
        except NotImplementedError:
            return False
        return True

    def flush(self) -> None:
        try:
            self.call(self.backend.flush, is_final=self.backend.is_refusal, tries=TRIES)
        except Exception as error:
            if not (self.retry.closing and self.backend.is_refusal(error)):
                raise  # or else `close` has the last word
