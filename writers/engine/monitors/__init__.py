"""The hooks that ``WRITERS.MONITORS`` switches on."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from writers.config.parse import ConfigError
from writers.config.settings import Settings, look_up
from writers.engine.hooks import HookBase
from writers.engine.monitors.alerts import Alerts
from writers.engine.monitors.parameters import Parameters
from writers.engine.monitors.progress import ProgressBar
from writers.engine.monitors.system import System
from writers.engine.monitors.validation import ValidationLoss
from writers.process import get_rank


def build_monitors(
    cfg: Mapping[str, Any], val_loader: Callable[[], Iterable[Any]] | None = None
) -> list[HookBase]:
    """Register these before `EvalHook`, so that a long evaluation doesn't count as a stall.

    `val_loader()` makes the held-out batches for the validation loss. It is called once, if needed.
    """
    on = Settings(cfg).monitors
    hooks: list[HookBase] = []
    if get_rank() == 0:
        if on.ALERTS:
            hooks.append(Alerts(on.SPIKE_FACTOR, on.STALL_SECONDS))
        if on.PROGRESS_BAR:
            hooks.append(ProgressBar())
        if on.SYSTEM_PERIOD:
            hooks.append(System(on.SYSTEM_PERIOD, look_up(cfg, "SOLVER", "IMS_PER_BATCH")))
        if on.NORM_PERIOD or on.HISTOGRAM_PERIOD:
            hooks.append(Parameters(on.NORM_PERIOD, on.HISTOGRAM_PERIOD))
    if on.VAL_LOSS_PERIOD:
        if val_loader is None:
            raise ConfigError("WRITERS.MONITORS.VAL_LOSS_PERIOD needs build_monitors' val_loader")
        hooks.append(ValidationLoss(on.VAL_LOSS_PERIOD, val_loader(), on.VAL_LOSS_BATCHES))
    return hooks
