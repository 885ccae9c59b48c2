"""Alerts for a non-finite value, a loss spike and a stalled step."""

import math
import statistics
import threading
import time
from collections import defaultdict, deque

import numpy as np

from writers.engine.hooks.base import HookBase, is_complete
from writers.events.chunk import Chunk
from writers.events.media.text import Alert
from writers.events.scalars import Scalars
from writers.notices import logger
from writers.pipeline.assignment import Assignment
from writers.pipeline.worker import Watcher
from writers.run.run import Output, Run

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


def _alert(run: Run, kind: str, step: int, message: str) -> None:
    logger.warning(f"Alert: {message}")
    content = Alert(message)
    content.name = f"alerts/{kind}"
    run.buffer.add_media([content], step)


class _ValueWatch(Watcher):
    """Sees every raw value, on its own thread."""

    def __init__(self, run: Run, spike_factor: float) -> None:
        self._run = run
        self._spikes: dict[str, Spikes] = defaultdict(lambda: Spikes(spike_factor))
        self._reported: set[str] = set()
        super().__init__("Alerts")

    def process(self, assignment: Assignment, chunks: list[Chunk]) -> None:
        for chunk in chunks:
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
                _alert(self._run, "non_finite", step, f"{name} is {value} at iteration {step}.")

    def _check_spikes(self, losses: Scalars) -> None:
        rows = zip(losses.ids, losses.values.tolist(), losses.steps.tolist(), strict=True)
        for key, value, step in rows:
            spikes = self._spikes[name := losses.series[key].name]
            if spikes.starts_at(value):
                change = f"to {value:.4g} at iteration {step}, from about {spikes.usual:.4g}"
                _alert(self._run, "spike", step, f"{name} jumped {change}.")


class Alerts(HookBase):
    """Each alert is a warning, a text event under ``alerts/``, and an alert in W&B."""

    def __init__(self, spike_factor: float, stall_seconds: float) -> None:
        self._spike_factor, self._stall_seconds = spike_factor, stall_seconds
        self._running_step: tuple[int, float] | None = None
        self._watch: tuple[Run, Output] | None = None

    def before_train(self) -> None:
        run, self._ended = Run.of(self.trainer.storage), threading.Event()
        self._watch = run, run.watch(_ValueWatch(run, self._spike_factor))
        threading.Thread(target=self._watch_steps, args=(run, self._ended), daemon=True).start()

    def before_step(self) -> None:
        self._running_step = self.trainer.iter, time.monotonic()

    def after_step(self) -> None:
        self._running_step = None

    def after_train(self) -> None:
        if self._watch:
            (run, output), self._watch = self._watch, None
            self._ended.set()
            if output.worker and is_complete(self.trainer):
                # The last step was written. A cut now would wait for ranks that are evaluating.
                run.detach(output.worker, last_write=False)
            run.close_outputs([output])

    def _watch_steps(self, run: Run, ended: threading.Event) -> None:
        reported = None
        while not ended.wait(min(self._stall_seconds / 4, 5)):
            running = self._running_step
            if (
                running
                and running != reported
                and time.monotonic() - running[1] > self._stall_seconds
            ):
                reported, step = running, running[0]
                message = f"time: iteration {step} has run for over {self._stall_seconds:g} s."
                _alert(run, "stall", step, message)
                run.write_in_background()  # the training thread can't
