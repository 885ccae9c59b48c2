"""The hooks that ``WRITERS.MONITORS`` switches on."""

import math
import sys
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Any

from writers.checks import ConfigError
from writers.config.forms import look_up
from writers.config.settings import Settings
from writers.engine.hooks import HookBase
from writers.engine.monitors.alerts import Alerts
from writers.engine.monitors.parameters import Parameters
from writers.engine.monitors.progress import ProgressBar
from writers.engine.monitors.system import System
from writers.engine.monitors.validation import ValidationLoss
from writers.events.storage import EventStorage
from writers.process import get_rank


def build_monitors(
    cfg: Mapping[str, Any], val_loader: Callable[[], Iterable[Any]] | None = None
) -> list[HookBase]:
    """Make the hooks that ``cfg.WRITERS.MONITORS`` switches on. By default there are none::

        cfg.merge_from_list(["WRITERS.MONITORS.NORM_PERIOD", 20, "WRITERS.MONITORS.ALERTS", True])
        trainer.register_hooks([*build_monitors(cfg), EvalHook(100, evaluate)])

    Register them before `EvalHook`, so that a long evaluation doesn't count as a stall. Call this
    on every rank: the validation loss and a sharded model's norms need all of them.

    Args:
        val_loader: a function that returns the held-out batches. It is needed only if
            ``VAL_LOSS_PERIOD`` is set, and is then called once.
    """
    settings = Settings(cfg)
    if settings.monitors.PREDICTION_PERIOD or settings.monitors.DATASET or settings.monitors.ERRORS:
        raise ConfigError(
            "WRITERS.MONITORS.PREDICTION_PERIOD, ERRORS and DATASET are for detectron2's data "
            "sets. They work under writers.integrations.detectron2.attach, and under the mixin"
        )
    return monitors_from(settings, val_loader)


def monitors_from(
    settings: Settings, val_loader: Callable[[], Iterable[Any]] | None
) -> list[HookBase]:
    on, cfg = settings.monitors, settings.source
    hooks: list[HookBase] = []
    if get_rank() == 0:
        if on.ALERTS or settings.notifies:
            hooks.append(Alerts(on.SPIKE_FACTOR if on.ALERTS else math.inf, on.STALL_SECONDS))
        if on.PROGRESS_BAR:
            hooks.append(ProgressBar())
        if on.SYSTEM_PERIOD:
            lazy = look_up(cfg, "dataloader", "train", "total_batch_size")
            hooks.append(System(on.SYSTEM_PERIOD, look_up(cfg, "SOLVER", "IMS_PER_BATCH") or lazy))
    if on.NORM_PERIOD or on.HISTOGRAM_PERIOD:
        hooks.append(Parameters(on.NORM_PERIOD, on.HISTOGRAM_PERIOD))
    if on.VAL_LOSS_PERIOD:
        if val_loader is None:
            raise ConfigError("WRITERS.MONITORS.VAL_LOSS_PERIOD needs build_monitors' val_loader")
        hooks.append(ValidationLoss(on.VAL_LOSS_PERIOD, val_loader, on.VAL_LOSS_BATCHES))
    if theirs := sys.modules.get("detectron2.engine"):
        for hook in hooks:
            kind: Any = type(hook)
            hook.__class__ = _for_their_trainer(kind, theirs.HookBase)
    return hooks


@cache
def _for_their_trainer(kind: Any, base: type) -> type:
    """detectron2's trainer asserts its own base class."""

    def before_train(hook: Any) -> None:
        if not isinstance(hook.trainer.storage, EventStorage):
            raise ConfigError(
                "Monitors need this library's storage. In place of build_monitors, call "
                "writers.integrations.detectron2.attach(trainer, cfg)"
            )
        kind.before_train(hook)

    return type(kind.__name__, (kind, base), {"before_train": before_train})
