"""Alerts for a non-finite value, a loss spike and a stalled step."""

import math
import statistics
import threading
import time
from collections import defaultdict, deque
from collections.abc import Iterator

import numpy as np

from writers.backends.delivery import Origin
from writers.backends.queued import QueuedWriter
from writers.engine.hooks.base import HookBase, is_complete
from writers.events.cut import Cut
from writers.events.media.text import Alert
from writers.events.names import NAMES, name_id
from writers.events.storage import EventStorage
from writers.notices import logger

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


def _alert(storage: EventStorage, kind: str, step: int, message: str) -> None:
    logger.warning(f"Alert: {message}")
    storage._put_media(storage._content(Alert, f"alerts/{kind}", message), step, may_cut=False)


class _ValueWatch(QueuedWriter):
    """Sees every raw value, on its own thread."""

    _takes_media = False
    _takes_every_cut = True

    def __init__(self, storage: EventStorage, spike_factor: float) -> None:
        self._storage = storage
        self._spikes: dict[str, Spikes] = defaultdict(lambda: Spikes(spike_factor))
        self._reported: set[int] = set()
        super().__init__()
        self._adopt(storage._feed)

    def _deliver(self, origin: Origin, cuts: Iterator[Cut]) -> None:
        for cut in cuts:
            columns = cut.columns()
            finite = np.isfinite(columns.values)
            for key, value, step, *_ in zip(*columns.take(~finite), strict=True):
                # COCO's evaluation gives NaN for an empty class, in healthy runs too.
                name, is_evaluation = NAMES[key], cut.definitions[key].reduce == "all"
                is_expected = is_evaluation and "loss" not in name and not name.startswith("norm/")
                if key not in self._reported and not is_expected:
                    self._reported.add(key)
                    _alert(
                        self._storage, "non_finite", step, f"{name} is {value} at iteration {step}."
                    )
            for name in _WATCHED_FOR_SPIKES:
                rows, spikes = finite & (columns.ids == name_id(name)), self._spikes[name]
                for value, step in zip(
                    columns.values[rows].tolist(), columns.steps[rows], strict=True
                ):
                    if spikes.starts_at(value):
                        change = (
                            f"to {value:.4g} at iteration {step}, from about {spikes.usual:.4g}"
                        )
                        _alert(self._storage, "spike", step, f"{name} jumped {change}.")


class Alerts(HookBase):
    """Each alert is a warning, a text event under ``alerts/``, and an alert in W&B."""

    def __init__(self, spike_factor: float, stall_seconds: float) -> None:
        self._spike_factor, self._stall_seconds = spike_factor, stall_seconds
        self._running_step: tuple[int, float] | None = None
        self._values: _ValueWatch | None = None

    def before_train(self) -> None:
        storage, self._ended = self.trainer.storage, threading.Event()
        self._values = _ValueWatch(storage, self._spike_factor)
        threading.Thread(target=self._watch_steps, args=(storage, self._ended), daemon=True).start()

    def before_step(self) -> None:
        self._running_step = self.trainer.iter, time.monotonic()

    def after_step(self) -> None:
        self._running_step = None

    def after_train(self) -> None:
        if self._values:
            self._ended.set()
            if is_complete(self.trainer):
                # The last step was written. A cut now would wait for ranks that are evaluating.
                self._values._running.unfollow()
            self._values.close()

    def _watch_steps(self, storage: EventStorage, ended: threading.Event) -> None:
        reported = None
        while not ended.wait(min(self._stall_seconds / 4, 5)):
            running = self._running_step
            if (
                running
                and running != reported
                and time.monotonic() - running[1] > self._stall_seconds
            ):
                reported, step = running, running[0]
                _alert(
                    storage,
                    "stall",
                    step,
                    f"time: iteration {step} has run for over {self._stall_seconds:g} s.",
                )
                storage._feed.write_all()  # the training thread can't
