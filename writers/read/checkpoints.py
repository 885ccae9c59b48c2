"""Which weights in a run's folder go with its best score."""

import json
import re
from pathlib import Path
from typing import NamedTuple

from writers.files import find
from writers.read.curves import Point
from writers.read.stored_run import StoredRun
from writers.record.layout import best_models

# Of detectron2, Hugging Face's Trainer, mmengine and Lightning. Each has the step, or the next.
_NUMBERED = re.compile(r"(?:model_|checkpoint-|.*iter_|.*step=)(\d+)(?:\.pth|\.ckpt)?")


class Checkpoint(NamedTuple):
    path: Path
    is_the_best: bool  # or else it is only the last


def checkpoint_of(run: StoredRun, metric: str | None, best: Point | None) -> Checkpoint | None:
    """Weights that were kept as the best by `metric`, or else those of the step of `best`."""
    if not run.is_latest:
        return None
    saved = list(best_models(run.folder))
    for weights, facts in zip(saved[::2], saved[1::2], strict=True):
        if json.loads(facts.read_bytes())["metric"] == metric:
            return Checkpoint(weights, True)
    paths = [*find(run.folder, "*"), *find(run.folder, "checkpoints/*")]
    by_step = {int(found[1]): path for path in paths if (found := _NUMBERED.fullmatch(path.name))}
    if (final := run.folder / "model_final.pth") in paths and run.status in ("finished", "unknown"):
        by_step[max([run.step or 0, *by_step])] = final
    if best and not best.is_smoothed:
        for step in (best.step, best.step + 1, best.step - 1):
            if step in by_step:
                return Checkpoint(by_step[step], True)
    return Checkpoint(by_step[max(by_step)], False) if by_step else None
