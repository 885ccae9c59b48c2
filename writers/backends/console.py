"""`CommonMetricPrinter`: detectron2's line of progress."""

import datetime
import logging
import math
import sys
import time
from collections.abc import Iterator, Mapping

from writers.backends.delivery import Origin
from writers.backends.queued import QueuedWriter
from writers.checks import whole_number
from writers.events.cut import Cut
from writers.events.feed import Feed
from writers.events.history import Histories, History

LOGGER_NAME = "detectron2.utils.events"
_ETA_WINDOW = 1000


class CommonMetricPrinter(QueuedWriter):
    """Logs the ETA, the losses, the timing and the learning rate::

         eta: 0:00:04  iter: 19  total_loss: 1.923    time: 0.0071  last_time: 0.0069 ...

    The line is out before `write` returns, unless its values are on a device or on other ranks.
    Then it follows when they arrive.

    Args:
        max_iter: the length of the run, for the ETA.
        window_size: a noisy loss is shown as the median of this many iterations.
    """

    _takes_media = False
    _takes_every_cut = True

    def __init__(self, max_iter: int | None = None, window_size: int = 20) -> None:
        self.logger = logging.getLogger(LOGGER_NAME)
        self._max_iter = None if max_iter is None else whole_number("max_iter", max_iter, 0)
        self._window_size = whole_number("window_size", window_size)
        self._last_write: tuple[int, float] | None = None
        self._pace: float | None = None  # seconds an iteration
        self._arrived = Histories(max(_ETA_WINDOW, window_size))
        super().__init__()

    def write(self) -> None:
        delivery = self._delivery
        if delivery is None or delivery.closed:
            return
        self._before_write()
        if delivery.origin is None:
            delivery.write()  # raises: there is no storage
            return
        feed = delivery.origin.feed
        step = feed.step
        if step == self._max_iter:  # training is over, and only the last evaluation is new
            return
        if feed.uses_device or feed.across_ranks:
            eta = self._eta(feed)
            delivery.write()
            delivery.submit(lambda: self._print(self._arrived.read(), feed, step, eta))
        else:
            histories = feed.histories.read()
            self._measure_pace(histories)
            eta = self._eta(feed)
            try:
                self._print(histories, feed, step, eta)
            except OSError as error:  # a closed pipe
                delivery.retry.report(error)

    def _follow(self, origin: Origin) -> None:
        super()._follow(origin)
        self._last_write = self._pace = None

    def _deliver(self, origin: Origin, cuts: Iterator[Cut]) -> None:
        if origin.feed.uses_device or origin.feed.across_ranks:
            for cut in cuts:
                self._arrived.add(cut.columns, 0)
            self._measure_pace(self._arrived.read())

    def _measure_pace(self, histories: Mapping[str, History]) -> None:
        if "time" in histories:
            self._pace = histories["time"].median(_ETA_WINDOW)

    def _eta(self, feed: Feed) -> float | None:
        """Seconds to go. If the run times its steps, this also puts ``eta_seconds``."""
        if self._max_iter is None:
            return None
        steps_left = self._max_iter - feed.step - 1
        if self._pace is not None:
            feed.put_unsmoothed("eta_seconds", self._pace * steps_left)
            return self._pace * steps_left
        last, self._last_write = self._last_write, (feed.step, time.perf_counter())
        if last is None or last[0] == feed.step:
            return None
        return (self._last_write[1] - last[1]) / (feed.step - last[0]) * steps_left

    def _print(
        self, histories: Mapping[str, History], feed: Feed, step: int, eta: float | None
    ) -> None:
        hints, window = feed.definitions.hints, self._window_size

        def shown(marker: str) -> str:
            return "  ".join(
                f"{name}: {history._shown(hints.get(name, True), window)[0]:.4g}"
                for name, history in histories.items()
                if marker in name
            )

        line = " "
        if eta is not None and math.isfinite(eta):
            line += f"eta: {datetime.timedelta(seconds=int(eta))}  "
        losses = shown("loss")
        line += f"iter: {step}  {losses}  {shown('[metric]')}  "
        if timing := histories.get("time"):
            line += f"time: {timing.global_avg():.4f}  last_time: {timing.latest():.4f}  "
        if loading := histories.get("data_time"):
            average = loading.avg(loading._count_since(window))
            line += f"data_time: {average:.4f}  last_data_time: {loading.latest():.4f}  "
        line += f" lr: {histories['lr'].latest():.5g}  " if "lr" in histories else " lr: N/A  "
        torch = sys.modules.get("torch")
        if torch and torch.cuda.is_available():
            line += f"max_mem: {torch.cuda.max_memory_allocated() / 2**20:.0f}M"
        if self.logger.hasHandlers():
            self.logger.info(line, extra={"losses": losses})  # for the progress bar
        else:  # nobody has set up logging, which would swallow the line
            print(line, flush=True)
