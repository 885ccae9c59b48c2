"""Alerts under a trainer, which can tell a step that stalls from a long evaluation."""

import threading
import time

from writers.engine.hooks.base import HookBase, is_complete
from writers.run.alerts import ValueWatch, alert
from writers.run.run import Output, Run


class Alerts(HookBase):
    """Each alert is a warning, a text event under ``alerts/``, and an alert in W&B."""

    def __init__(self, spike_factor: float, stall_seconds: float) -> None:
        self._spike_factor, self._stall_seconds = spike_factor, stall_seconds
        self._running_step: tuple[int, float] | None = None
        self._watch: tuple[Run, Output] | None = None

    def before_train(self) -> None:
        run, self._ended = Run.of(self.trainer.storage), threading.Event()
        self._watch = run, run.watch(ValueWatch(run, self._spike_factor))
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
                alert(run, "stall", step, f"{message} {run.where_ranks_are()}".rstrip())
                run.write_in_background()  # the training thread can't
