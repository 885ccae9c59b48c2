"""A thin trainer with detectron2's interface, for projects that don't have detectron2."""

from writers.engine import hooks
from writers.engine.hooks import (
    BestCheckpointer,
    EvalHook,
    HookBase,
    IterationTimer,
    LRScheduler,
    PeriodicCheckpointer,
    PeriodicWriter,
)
from writers.engine.monitors import build_monitors
from writers.engine.trainer import SimpleTrainer, TrainerBase

__all__ = [
    "BestCheckpointer",
    "EvalHook",
    "HookBase",
    "IterationTimer",
    "LRScheduler",
    "PeriodicCheckpointer",
    "PeriodicWriter",
    "SimpleTrainer",
    "TrainerBase",
    "build_monitors",
    "hooks",
]
