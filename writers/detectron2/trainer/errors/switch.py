"""What ``WRITERS.MONITORS.ERRORS`` does: each `inference_on_dataset` gains an `ErrorAnalysis`."""

import functools
import inspect
import sys
from collections.abc import Iterator, MutableSequence
from contextlib import contextmanager
from typing import Any

from detectron2.evaluation import DatasetEvaluators
from detectron2.evaluation import evaluator as theirs

from writers.config.forms import look_up
from writers.config.settings import Settings
from writers.detectron2.trainer.errors.evaluator import ErrorAnalysis
from writers.notices import logger

_NAME = "inference_on_dataset"


@contextmanager
def analysing_errors(settings: Settings) -> Iterator[None]:
    """The function is replaced in each module that has imported it, until the block ends."""
    original, on = theirs.inference_on_dataset, settings.monitors
    if not on.ERRORS or hasattr(original, "adds_error_analysis"):
        yield
        return
    lazy = look_up(settings.source, "dataloader", "test", "dataset", "names")
    configured = look_up(settings.source, "DATASETS", "TEST") or lazy or ()
    configured = [configured] if isinstance(configured, str) else list(configured)

    only = configured * (len(configured) == 1)

    @functools.cache
    def analysis_of(name: str, is_augmented: bool, distributed: bool) -> ErrorAnalysis:
        configured.extend(() if configured else [name])
        prefix = "errors" + "_TTA" * is_augmented + f"/{name}" * (configured != [name])
        rule = on.ERROR_MIN_SCORE, on.ERROR_IOU
        return ErrorAnalysis(name, on.ERROR_IMAGES, *rule, prefix, distributed)

    @functools.wraps(original)
    def ours(*arguments: Any, **options: Any) -> Any:
        call = inspect.signature(original).bind(*arguments, **options)
        given = call.arguments["evaluator"]
        every = list(_evaluators(given))
        if every and not any(isinstance(each, ErrorAnalysis) for each in every):
            if name := next(filter(None, [*map(_dataset_of, every), *only]), None):
                is_augmented = "TTA" in type(call.arguments["model"]).__name__
                distributed = all(getattr(each, "_distributed", True) for each in every)
                analysis = analysis_of(name, is_augmented, distributed)
                call.arguments["evaluator"] = _Beside(given, analysis)
            else:
                logger.warning(
                    f"{type(every[0]).__name__} doesn't say which data set it is of, so its errors "
                    "are not analysed. Add ErrorAnalysis(dataset_name) to the evaluators."
                )
        return original(*call.args, **call.kwargs)

    vars(ours)["adds_error_analysis"] = True
    _replace(original, ours)
    try:
        yield
    finally:
        _replace(ours, original)


def _replace(old: Any, new: Any) -> None:
    for module in list(sys.modules.values()):
        if type(module) is type(sys) and vars(module).get(_NAME) is old:
            setattr(module, _NAME, new)


def _evaluators(given: Any) -> Iterator[Any]:
    inner = given if isinstance(given, MutableSequence) else getattr(given, "_evaluators", None)
    if inner is None:
        yield from [] if given is None else [given]
    for each in inner or ():
        yield from _evaluators(each)


def _dataset_of(evaluator: Any) -> str | None:
    own = getattr(evaluator, "_dataset_name", None) or getattr(evaluator, "dataset_name", None)
    return own or getattr(getattr(evaluator, "_metadata", None), "name", None)


class _Beside:
    """The results are the evaluator's own, whatever their type.

    The analysis sees a batch first, since an evaluator may change it.
    """

    def __init__(self, given: Any, analysis: ErrorAnalysis) -> None:
        self._given = DatasetEvaluators(given) if isinstance(given, MutableSequence) else given
        self._analysis = analysis

    def reset(self) -> None:
        self._analysis.reset()
        self._given.reset()

    def process(self, inputs: Any, outputs: Any) -> None:
        self._analysis.process(inputs, outputs)
        self._given.process(inputs, outputs)

    def evaluate(self) -> Any:
        self._analysis.evaluate()
        return self._given.evaluate()
