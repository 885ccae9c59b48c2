"""`CommonMetricPrinter`: detectron2's line of progress."""

import datetime
import logging
import math
import sys
import time

from writers.checks import whole_number
from writers.delivery.assignment import Assignment, Owner
from writers.delivery.worker import Watcher
from writers.detectron2.shell import Shell, bind, binding_of
from writers.events.buffer import Buffer
from writers.events.chunk import Chunk
from writers.events.history import Histories
from writers.notices import describe

LOGGER_NAME = "detectron2.utils.events"
_ETA_WINDOW = 1000


class CommonMetricPrinter(Shell):
    """Logs the ETA, the losses, the timing and the learning rate::

         eta: 0:00:04  iter: 19  total_loss: 1.923    time: 0.0071  last_time: 0.0069 ...

    The line is out before `write` returns, unless its values are on a device or on other ranks.
    Then it follows when they arrive.

    Args:
        max_iter: the length of the run, for the ETA.
        window_size: a noisy loss is shown as the median of this many iterations.
    """

    def __init__(self, max_iter: int | None = None, window_size: int = 20) -> None:
        self.logger = logging.getLogger(LOGGER_NAME)
        # Subclasses written for detectron2 read these two.
        self._max_iter = None if max_iter is None else whole_number("max_iter", max_iter, 0)
        self._window_size = whole_number("window_size", window_size)
        bind(self, lambda: _Lines(self._max_iter, self._window_size))

    def write(self) -> None:
        """Log one line. Nothing is logged once training is over, at `max_iter`."""
        binding = binding_of(self)
        if binding is None or binding.is_closed:
            return
        run, lines = binding.find_run(), binding.worker
        assert isinstance(lines, _Lines)
        run.fetch()
        buffer, step = run.buffer, run.clock.iteration
        if step == lines.max_iter:  # only the last evaluation is new
            return
        if buffer.arrives_later:
            eta = lines.eta(buffer)
            run.hand_over([lines])
            lines.submit(lambda: lines.log(self.logger, lines.arrived, buffer, step, eta))
            return
        lines.confirm()
        lines.measure_pace(buffer.histories)
        eta = lines.eta(buffer)
        try:
            lines.log(self.logger, buffer.histories, buffer, step, eta)
        except OSError as error:  # a closed pipe
            buffer.notices.warn_once("printer", f"The printer can't print. {describe(error)}")


class _Lines(Watcher):
    """Makes the line. Values of devices and of other ranks arrive on its thread."""

    def __init__(self, max_iter: int | None, window_size: int) -> None:
        self.max_iter, self._window_size = max_iter, window_size
        self.arrived = Histories(max(_ETA_WINDOW, window_size))
        self._last_write: tuple[int, float] | None = None
        self._pace: float | None = None  # seconds an iteration
        super().__init__("CommonMetricPrinter")

    def begin(self, run: Owner, start_iter: int | None) -> Assignment:
        self._last_write = self._pace = None
        return super().begin(run, start_iter)

    def wants(self, buffer: Buffer) -> bool:
        return buffer.arrives_later

    def process(self, chunk: Chunk) -> None:
        self.arrived.add(chunk.scalars, 0)
        if chunk.reason != "time":
            self.measure_pace(self.arrived)

    def measure_pace(self, histories: Histories) -> None:
        if timing := histories.get("time"):
            self._pace = timing.median(_ETA_WINDOW)

    def eta(self, buffer: Buffer) -> float | None:
        """Seconds to go. If the run times its steps, this also puts ``eta_seconds``."""
        if self.max_iter is None:
            return None
        step = buffer.clock.iteration
        steps_left = self.max_iter - step - 1
        if self._pace is not None:
            hint = buffer.catalog.hints.get("eta_seconds", False)
            buffer.add_scalars({"eta_seconds": self._pace * steps_left}, hint, None, 1.0)
            return self._pace * steps_left
        last, self._last_write = self._last_write, (step, time.perf_counter())
        if last is None or last[0] == step:
            return None
        return (self._last_write[1] - last[1]) / (step - last[0]) * steps_left

    def log(
        self,
        logger: logging.Logger,
        source: Histories,
        buffer: Buffer,
        step: int,
        eta: float | None,
    ) -> None:
        histories, hints, window = source.read(False), buffer.catalog.hints, self._window_size

        def shown(marker: str) -> str:
            names = [name for name in histories if marker in name]
            smooth = {n: hints.get(n, True) and n not in buffer.catalog.as_it_is for n in names}
            return "  ".join(f"{n}: {source.shown(n, smooth[n], window)[0]:.4g}" for n in names)

        line = " "
        if eta is not None and math.isfinite(eta):
            line += f"eta: {datetime.timedelta(seconds=int(eta))}  "
        losses = shown("loss")
        line += f"iter: {step}  {losses}  {shown('[metric]')}  "
        if timing := histories.get("time"):
            line += f"time: {timing.global_avg():.4f}  last_time: {timing.latest():.4f}  "
        if loading := histories.get("data_time"):
            average = loading.avg(source.count_since("data_time", window))
            line += f"data_time: {average:.4f}  last_data_time: {loading.latest():.4f}  "
        line += f" lr: {histories['lr'].latest():.5g}  " if "lr" in histories else " lr: N/A  "
        torch = sys.modules.get("torch")
        if torch and torch.cuda.is_available():
            line += f"max_mem: {torch.cuda.max_memory_allocated() / 2**20:.0f}M"
        if logger.hasHandlers():
            logger.info(line, extra={"losses": losses})  # for the progress bar
        else:  # nobody has set up logging, which would swallow the line
            print(line, flush=True)
