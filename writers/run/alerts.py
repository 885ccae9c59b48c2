"""Watching any run: alerts for a non-finite value, a spike and a stall, and the load."""

import math
import statistics
import time
from collections import defaultdict, deque
from typing import Any

import numpy as np

from writers.delivery.worker import Watcher
from writers.events.chunk import Chunk
from writers.events.media.text import Alert
from writers.events.scalars import Scalars
from writers.events.storage import EventStorage, pin
from writers.notices import logger
from writers.record.load import Sampler
from writers.run.run import Run

_WATCHED_FOR_SPIKES = ("total_loss", "loss")
_WINDOW, _WARM_UP = 100, 10


class Spikes:
    """A spike stands `factor` times as far above the recent median as any recent value did.

    Mini-batch losses have heavy tails, so a bound in standard deviations would ring all day.
    """

    def __init__(self, factor: float) -> None:
        self._factor = factor
        self._recent: deque[float] = deque(maxlen=_WINDOW)
        self._run_length = 0
        self.usual = math.nan

    def starts_at(self, value: float) -> bool:
        """Whether `value` is the first of a spike."""
        is_spike = False
        if len(self._recent) >= _WARM_UP and value > (highest := max(self._recent)):
            self.usual = statistics.median(self._recent)
            reach = max(highest - self.usual, abs(self.usual) / 4)
            is_spike = value > self.usual + self._factor * reach
        self._run_length = self._run_length + 1 if is_spike else 0
        if not is_spike or self._run_length >= _WARM_UP:  # by then it is the new level
            self._recent.append(value)
        return self._run_length == 1


def alert(run: Run, kind: str, step: int, message: str) -> None:
    logger.warning(f"Alert: {message}")
    content = Alert(message)
    content.name = f"alerts/{kind}"
    run.buffer.add_media([content], step)
    for each in run.news if kind != "spike" else ():
        each.alert(message)


class ValueWatch(Watcher):
    """Sees every raw value, on its own thread."""

    def __init__(self, run: Run, spike_factor: float) -> None:
        self._run = run
        self._spikes: dict[str, Spikes] = defaultdict(lambda: Spikes(spike_factor))
        self._reported: set[str] = set()
        super().__init__("Alerts")

    def process(self, chunk: Chunk) -> None:
        scalars = chunk.scalars()
        finite = np.isfinite(scalars.values)
        self._check_non_finite(scalars.take(~finite))
        is_watched = scalars.rows_of(lambda series: series.name in _WATCHED_FOR_SPIKES)
        self._check_spikes(scalars.take(finite & is_watched))

    def _check_non_finite(self, bad: Scalars) -> None:
        for key, value, step in zip(bad.ids, bad.values, bad.steps.tolist(), strict=True):
            name, reduce, *_ = bad.series[key]
            # COCO's evaluation gives NaN for an empty class, in healthy runs too.
            is_expected = reduce == "all" and "loss" not in name and not name.startswith("norm/")
            if name not in self._reported and not is_expected:
                self._reported.add(name)
                alert(self._run, "non_finite", step, f"{name} is {value} at iteration {step}.")

    def _check_spikes(self, losses: Scalars) -> None:
        rows = zip(losses.ids, losses.values.tolist(), losses.steps.tolist(), strict=True)
        for key, value, step in rows:
            spikes = self._spikes[name := losses.series[key].name]
            if spikes.starts_at(value):
                change = f"to {value:.4g} at iteration {step}, from about {spikes.usual:.4g}"
                alert(self._run, "spike", step, f"{name} jumped {change}.")


class _LoadWatch(Watcher):
    """Puts ``system/*`` once in each period."""

    def __init__(self, run: Run, period: int) -> None:
        self._run, self._period, self._sample = run, period, Sampler()
        self._last: tuple[int, float] | None = None
        super().__init__("System")

    def process(self, chunk: Chunk) -> None:
        step, now = chunk.iteration, time.perf_counter()
        first, then = self._last = self._last or (step, now)
        if (step + 1) // self._period > (first + 1) // self._period and not self.is_closing:
            self._last, rate = (step, now), (step - first) / (now - then)
            put_load(self._run.storage, step, {"steps_per_sec": rate} | self._sample())


def put_load(storage: EventStorage, step: int, values: dict[str, float]) -> None:
    for name, value in values.items():
        pin(storage, f"system/{name}", reduce="all")
        storage.put_scalar(f"system/{name}", value, smoothing_hint=False, cur_iter=step)


def watch_a_loop(run: Run, monitors: Any, notifies: bool) -> None:
    """The monitors that need no trainer."""

    def on_stall(seconds: float) -> None:
        step = run.clock.iteration
        alert(
            run, "stall", step, f"nothing has been logged for {seconds:.0f} s, since step {step}."
        )
        run.write_in_background()

    if monitors.ALERTS or notifies:
        run.watch(ValueWatch(run, monitors.SPIKE_FACTOR if monitors.ALERTS else math.inf))
        run.on_stall = on_stall
    if monitors.SYSTEM_PERIOD:
        run.watch(_LoadWatch(run, monitors.SYSTEM_PERIOD))
