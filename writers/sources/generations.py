"""Telling the runs in one log apart. A program that starts anew often just appends to the log."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from writers.events.scalars import NO_SCALARS
from writers.sources.imported import ImportedAttempt
from writers.sources.source import Source


def split_into_runs(attempts: Sequence[ImportedAttempt]) -> list[list[ImportedAttempt]]:
    """A new run begins where the commonest name of the last one goes back to its start."""
    runs: list[list[ImportedAttempt]] = [[]]
    counts: Counter[str] = Counter()
    for attempt in attempts:
        if counts and _starts_anew(attempt, runs[-1], counts.most_common(1)[0][0]):
            began = np.fmin.reduce(attempt.values.times)
            beside = [each for each in runs[-1] if _is_beside(each, attempt, began)]
            runs[-1] = [each for each in runs[-1] if each not in beside]
            runs.append(beside)
            counts = sum(map(_counts, beside), Counter())
        runs[-1].append(attempt)
        counts += _counts(attempt)
    return runs


def latest_run(attempts: Sequence[ImportedAttempt]) -> Source:
    return Source(split_into_runs(attempts)[-1])


def media_only(number: int, run: Source, before: float = math.inf) -> list[ImportedAttempt]:
    """The media that stand in an imported run, up to a wall time, as one attempt or none."""
    standing = {(e.name, e.step, e.wall_time) for e in run.media() if e.wall_time < before}
    found = [f for each in run.attempts if isinstance(each, ImportedAttempt) for f in each.found]
    kept = [(0, p, f) for _, p, f in found if (f.name, p.step, p.wall_time) in standing]
    return [ImportedAttempt(number, 0, NO_SCALARS, kept)] if kept else []


def _counts(attempt: ImportedAttempt) -> Counter[str]:
    sizes = np.bincount(attempt.values.ids).tolist()
    return Counter({each.name: n for each, n in zip(attempt.values.series, sizes, strict=True)})


def _starts_anew(attempt: ImportedAttempt, run: list[ImportedAttempt], name: str) -> bool:
    """The first row may come one period after the start, and the period may have changed."""
    steps = np.unique(attempt.scalars({name}, False).steps)
    if not steps.size:
        return False
    holder = next(each for each in run if name in each.outline().series)
    first = holder.scalars({name}, False).steps.min()
    goes_back = steps[0] <= max(each.last_iteration() for each in run)
    return bool(steps[0] <= first or (goes_back and steps[0] < np.diff(steps[:2]).sum()))


def _is_beside(other: ImportedAttempt, attempt: ImportedAttempt, began: float) -> bool:
    """Whether it is another file of the new run, such as that of its evaluations."""
    shares_names = other.outline().series.keys() & attempt.outline().series.keys()
    return not shares_names and bool((other.values.times >= began).any())
