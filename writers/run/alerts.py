"""Watching any run: alerts for a non-finite value, a spike and a stall, and the load."""

import math
import time
from typing import Any

from writers.delivery.worker import Watcher
from writers.events.chunk import Chunk
from writers.events.grids import grids_of
from writers.events.media.text import Alert
from writers.events.storage import EventStorage, pin
from writers.notices import logger
from writers.read import trouble
from writers.read.trouble import Lookout, in_words, order_of
from writers.read.unusual import LAG, WINDOW, Departure
from writers.record.load import Sampler
from writers.run.run import Run

_KINDS = {"broken": "non_finite", "slow": "slow_rank", "up": "spike", "down": "collapse"}


def alert(run: Run, kind: str, step: int, message: str) -> None:
    logger.warning(f"Alert: {message}")
    content = Alert(message)
    content.name = f"alerts/{kind}"
    run.buffer.add_media([content], step)
    for each in run.news if kind in ("non_finite", "stall") else ():
        each.alert(message)


class ValueWatch(Watcher):
    """Sees every raw value, on a thread. Of series that go wrong as one, it names the first."""

    def __init__(self, run: Run, spike_factor: float) -> None:
        self._run, self._lookout = run, Lookout(spike_factor)
        self._told: dict[tuple[str, str], int] = {}  # by name and way: the clock of the last
        self._quiet_until: dict[tuple[str, bool], int] = {}  # by way, and whether it is the loss's
        super().__init__("Alerts")

    def process(self, chunk: Chunk) -> None:
        lookout, grids = self._lookout, [*grids_of(chunk.scalars())]
        lookout.note_names(self._run.buffer.catalog)
        found = [each for grid in grids for each in lookout.feed(grid)]
        found += lookout.slow_ranks(grids) if self._run.buffer.across_ranks else []
        news = [e for e in sorted(found, key=order_of) if self._is_new(e) and lookout.is_trouble(e)]
        self._told |= {(each.series.name, each.way): each.clock for each in news}
        for each in news:
            is_the_loss = trouble.is_the_loss(each.series)
            if each.clock >= self._quiet_until.get((each.way, is_the_loss), each.clock):
                pause = LAG if is_the_loss or each.way in ("broken", "slow") else WINDOW
                self._quiet_until[each.way, is_the_loss] = each.clock + pause
                others = sum(e.way == each.way and e.clock == each.clock for e in news) - 1
                more = f" {others:,} more series do the same at that step." if others else ""
                alert(self._run, _KINDS[each.way], each.step, in_words(each, "iteration") + more)

    def _is_new(self, each: Departure) -> bool:
        """A series that isn't finite is told of once."""
        told = self._told.get((each.series.name, each.way))
        return told is None or (each.way != "broken" and told != each.clock)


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
        message = f"nothing has been logged for {seconds:.0f} s, since step {step}."
        alert(run, "stall", step, f"{message} {run.where_ranks_are()}".rstrip())
        run.write_in_background()

    if monitors.ALERTS or notifies:
        run.watch(ValueWatch(run, monitors.SPIKE_FACTOR if monitors.ALERTS else math.inf))
        run.on_stall = on_stall
    if monitors.SYSTEM_PERIOD:
        run.watch(_LoadWatch(run, monitors.SYSTEM_PERIOD))
