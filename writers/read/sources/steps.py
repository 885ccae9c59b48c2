"""Which column of a log counts its rows, and how a count that starts again is counted on."""

from collections.abc import Iterable

import numpy as np

from writers.read.sources.table import word
from writers.read.sources.tools import Tool

# The likeliest comes first.
_STEPS = (
    *("globalstep", "trainerglobalstep", "trainglobalstep", "step", "trainstep", "iteration"),
    *("iter", "trainingiteration", "timetotaltimesteps", "totaltimesteps", "totalenvinteracts"),
    *("timesteps", "timestep", "envsteps", "numupdates", "update", "batchidx", "batch"),
    *("episode", "epoch", "trainepoch", "epochs", "round", "generation"),
    *("steps", "totalsteps", "iterations", "episodes"),  # beside those, they may be a row's length
)


def steps_among(names: Iterable[str], tool: Tool) -> list[str]:
    """Those that may be the step, by their names alone. The likeliest comes first."""
    found = [name for name in names if name == tool.step or word(name) in _STEPS]
    return sorted(found, key=lambda name: -1 if name == tool.step else _STEPS.index(word(name)))


def filled(column: np.ndarray) -> np.ndarray:
    """Each NaN becomes the last number before it, if there is one."""
    return column[np.maximum.accumulate(np.where(np.isnan(column), 0, np.arange(len(column))))]


def counts_instead(other: np.ndarray, column: np.ndarray) -> bool:
    """Whether `column` only describes what `other` counts, as an episode's length does."""
    with np.errstate(invalid="ignore"):
        rises, gaps = np.diff(filled(column)) > 0, np.diff(filled(other))
    alone, others_alone = (rises & ~(gaps > 0)).sum(), (~rises & (gaps > 0)).sum()
    is_a_count = 4 * (gaps < 0).sum() <= (gaps > 0).sum()
    return bool(is_a_count and others_alone > max(2 * alone, rises.sum() / 10))


def counted_on(steps: np.ndarray, epochs: np.ndarray) -> np.ndarray | None:
    """None unless the steps start again with each epoch."""
    starts = np.flatnonzero(np.diff(epochs, prepend=np.nan) != 0)
    now, before = starts[1:], starts[:-1]
    is_next = epochs[now] > epochs[before]
    is_as_before = (steps[now] <= steps[before]) & (np.floor(epochs[now]) == epochs[now])
    if not (is_next & ((steps[now] < steps[now - 1]) | is_as_before)).any():
        return None
    offsets: dict[float, float] = {}  # by epoch, for a resume that goes back to one
    shifts = [0.0]
    for row, follows in zip(now.tolist(), is_next.tolist(), strict=True):
        if follows:
            offsets[epochs[row]] = shifts[-1] + steps[row - 1] + (steps[row] == 0)
        shifts.append(offsets.get(epochs[row], 0))
    return steps + np.repeat(shifts, np.diff(starts, append=len(steps)))
