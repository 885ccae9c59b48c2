"""Four ways into detectron2, for release 0.6 and for its main branch.

1. ``class Trainer(WritersMixin, DefaultTrainer)``: this library's storage stands in for its own.
2. ``attach(trainer, cfg)``: the same for any of its trainers, and for a LazyConfig.
3. Any writer of this module, returned from ``build_writers`` beside detectron2's.
4. ``trainer.register_hooks([PeriodicWriter(build_writers(cfg))])`` on any of its trainers.
"""

import importlib.util

if importlib.util.find_spec("detectron2") is None:
    raise ModuleNotFoundError(
        "detectron2 is not installed, and it isn't on PyPI. Install it with "
        "'conda install -c conda-forge detectron2' or with 'pip install --no-build-isolation "
        "git+https://github.com/facebookresearch/detectron2.git'. In a clone of event-writers, "
        "'make train-detectron2' does it all.",
        name="detectron2",
    )

from writers.config import add_writers_config, setup_wandb
from writers.detectron2.trainer.attachment import attach
from writers.detectron2.trainer.errors.evaluator import ErrorAnalysis
from writers.detectron2.trainer.forms import (
    CommonMetricPrinter,
    JSONWriter,
    TensorboardWriter,
    WandbWriter,
    build_writers,
)
from writers.detectron2.trainer.hooks import PeriodicWriter
from writers.detectron2.trainer.mixin import WritersMixin
from writers.engine.evaluations import keep_evaluation
from writers.rules import BaseRule, IsIn, Prefix

TensorboardXWriter = TensorboardWriter

__all__ = [
    "BaseRule",
    "CommonMetricPrinter",
    "ErrorAnalysis",
    "IsIn",
    "JSONWriter",
    "PeriodicWriter",
    "Prefix",
    "TensorboardWriter",
    "TensorboardXWriter",
    "WandbWriter",
    "WritersMixin",
    "add_writers_config",
    "attach",
    "build_writers",
    "keep_evaluation",
    "setup_wandb",
]
