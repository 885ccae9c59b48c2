"""Hooks with the arguments of detectron2's."""

from writers.engine.hooks.base import HookBase
from writers.engine.hooks.checkpoints import BestCheckpointer, PeriodicCheckpointer
from writers.engine.hooks.evaluation import EvalHook
from writers.engine.hooks.schedule import LRScheduler
from writers.engine.hooks.timer import IterationTimer
from writers.engine.hooks.writer import PeriodicWriter

__all__ = [
    "BestCheckpointer",
    "EvalHook",
    "HookBase",
    "IterationTimer",
    "LRScheduler",
    "PeriodicCheckpointer",
    "PeriodicWriter",
]
