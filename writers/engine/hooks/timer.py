"""The hook that times steps."""

import datetime
import logging
import time

from writers.engine.hooks.base import HookBase

logger = logging.getLogger(__name__)


class IterationTimer(HookBase):
    """Puts how many seconds each step took as ``time``, and logs the total at the end::

        trainer.register_hooks([IterationTimer(), EvalHook(100, evaluate)])

    Register it first, so that the other hooks' `after_step`, such as an evaluation, isn't timed.

    Args:
        warmup_iter: the first step to time, counting from 1 at each start or resume. The steps
            before it are often much slower than the rest.
    """

    def __init__(self, warmup_iter: int = 3) -> None:
        self._warmup_iter = warmup_iter
        self.before_train()

    def before_train(self) -> None:
        """Start the clock for the whole of training, and forget any earlier timings."""
        self._train_start = self._step_start = time.perf_counter()
        self._timed_steps, self._timed_seconds = 0, 0.0

    def before_step(self) -> None:
        """Start the clock for this step."""
        self._step_start = time.perf_counter()

    def after_step(self) -> None:
        """Put the seconds since `before_step` as ``time``, once the warm-up is over."""
        seconds = time.perf_counter() - self._step_start
        if self.trainer.iter - self.trainer.start_iter + 1 >= self._warmup_iter:
            self.trainer.storage.put_scalar("time", seconds)
            self._timed_steps += 1
            self._timed_seconds += seconds

    def after_train(self) -> None:
        """Log the total training time and the mean time of a step, if any step was timed."""
        if self._timed_steps:
            total = datetime.timedelta(seconds=int(time.perf_counter() - self._train_start))
            pace = self._timed_seconds / self._timed_steps
            logger.info(f"Total training time: {total} ({pace:.4f} s / it, without hooks)")
