"""The hook that times steps."""

import datetime
import logging
import time

from writers.engine.hooks.base import HookBase

logger = logging.getLogger(__name__)


class IterationTimer(HookBase):
    """Puts ``time``, in seconds, from step `warmup_iter` on. Register it before other hooks."""

    def __init__(self, warmup_iter: int = 3) -> None:
        self._warmup_iter = warmup_iter
        self.before_train()

    def before_train(self) -> None:
        self._train_start = self._step_start = time.perf_counter()
        self._timed_steps, self._timed_seconds = 0, 0.0

    def before_step(self) -> None:
        self._step_start = time.perf_counter()

    def after_step(self) -> None:
        seconds = time.perf_counter() - self._step_start
        if self.trainer.iter - self.trainer.start_iter + 1 >= self._warmup_iter:
            self.trainer.storage.put_scalar("time", seconds)
            self._timed_steps += 1
            self._timed_seconds += seconds

    def after_train(self) -> None:
        if self._timed_steps:
            total = datetime.timedelta(seconds=int(time.perf_counter() - self._train_start))
            pace = self._timed_seconds / self._timed_steps
            logger.info(f"Total training time: {total} ({pace:.4f} s / it, without hooks)")
