"""From the rows of another tool's log to its runs and their attempts.

An attempt starts with a new file, or where a name's step goes back. What it hides, and whether it
is a new run, is decided by the rule of ``resume=True``, as if it were being logged now.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from writers.events.scalars import NO_SCALARS, Scalars, join
from writers.read.names import Rank, rank
from writers.read.sources.imported import Found, ImportedAttempt, Place
from writers.record.resume import Replacing
from writers.record.seeking import Seeking
from writers.record.source import Source

_MAX_STARTS = 200
_FEW_REPEATS = 3


class Piece(NamedTuple):
    """
    Attributes:
        found: its media, each with the number of scalars before it.
        point: the step from which it says that it supersedes what came before.
        began: when its file was made, if that is known.
        may_restart: several processes may have appended to it, one after the other.
        is_merged: several have written its parts at the same time.
    """

    scalars: Scalars
    found: Sequence[tuple[int, Place, Found]] = ()
    point: int | None = None
    began: float = math.nan
    may_restart: bool = False
    is_merged: bool = False


def runs_of(
    pieces: list[Piece], are_parallel: bool, are_one_run: bool, say: Callable[[str], None]
) -> list[list[ImportedAttempt]]:
    """The latest run comes last. Pieces that `are_parallel` each have some of the run's names.

    If they `are_one_run`, as MLflow's are, a step may also have several values: 0 is its default.
    """
    pieces = [_interleaved(pieces)] if are_parallel and pieces else _by_time(pieces)
    runs: list[list[ImportedAttempt]] = [[]]
    number = 0
    for piece in pieces:
        starts = _restarts(piece.scalars, are_one_run)
        if starts and (not piece.may_restart or len(starts) > _MAX_STARTS):
            if (starts := _restarts(piece.scalars, True)) and not piece.is_merged:
                name = piece.scalars.series[piece.scalars.ids[starts[0]]].name
                say(f"The step of {name!r} goes back with no new start, so its values are mixed.")
            starts = []
        for first, stop in zip([0, *starts], [*starts, math.inf], strict=True):
            scalars = piece.scalars.take(slice(first, None if stop == math.inf else int(stop)))
            found = [(n - first, *rest) for n, *rest in piece.found if first <= n < stop]
            attempt = ImportedAttempt(number, None if first else piece.point, scalars, found)  # type: ignore[arg-type]
            if not runs[-1] or _is_a_new_run(attempt, runs[-1], not are_one_run, say):
                attempt.start_iter = 0
                runs += [[]] * bool(runs[-1])
            runs[-1].append(attempt)
            number += 1
    return runs


def _is_a_new_run(
    attempt: ImportedAttempt, run: list[ImportedAttempt], may_be: bool, say: Callable[[str], None]
) -> bool:
    """If it isn't, it gets its marks."""
    if attempt.start_iter is not None:
        return attempt.start_iter == 0
    attempt.decided = []
    if len(run) > _MAX_STARTS:
        say(f"Of over {_MAX_STARTS} starts, the later ones hide nothing of the earlier.")
        return False
    earlier = Source(run)
    has_values = any(each.size for each in run)
    rule = Seeking(earlier, may_be_new=may_be) if has_values else Replacing(earlier)
    rule.is_quiet = True  # `writers show` says what is hidden
    for chunk, _ in attempt.chunks():
        rule.take(chunk)
        if rule.is_new_run:
            return True
    if isinstance(rule, Seeking) and rule.is_new_if_it_ends_here():
        return True
    attempt.only_scores = rule.only_scores
    attempt.decided = [m if m.spans else replace(m, retrained=None) for m in rule.marks]
    return False


def repeats_steps(scalars: Scalars) -> np.ndarray:
    """For each series, whether it is its habit to have several values at a step."""
    order = np.argsort(scalars.ids, kind="stable")
    ids, count = scalars.ids[order], len(scalars.series)
    is_again = (np.diff(ids) == 0) & (np.diff(scalars.steps[order]) == 0)
    repeats, sizes = (np.bincount(each, minlength=count) for each in (ids[1:][is_again], ids))
    return repeats >= np.maximum(_FEW_REPEATS, sizes / 10)


def _restarts(scalars: Scalars, only_back: bool = False) -> list[int]:
    """The rows at which a name's step goes back or, unless that is its habit, comes again."""
    order = np.argsort(scalars.ids, kind="stable")
    is_next = scalars.ids[order[1:]] == scalars.ids[order[:-1]]
    gaps, ids = np.diff(scalars.steps[order]), scalars.ids[order[1:]]
    if not (is_next & (gaps <= 0)).any():
        return []
    is_a_rate = [rank(each) == Rank.RATE for each in scalars.series]  # also logged at each epoch
    is_a_habit = only_back | repeats_steps(scalars) | is_a_rate
    places = np.flatnonzero(is_next & ((gaps < 0) | ((gaps == 0) & ~is_a_habit[ids])))
    rows, before, steps = order[places + 1], order[places], scalars.steps
    starts = [0]
    for row, earlier in sorted(zip(rows.tolist(), before.tolist(), strict=True)):
        if earlier >= starts[-1] and len(starts) <= _MAX_STARTS + 1:
            while steps[earlier] > steps[row] == steps[row - 1]:  # to the start of its line
                row -= 1
            starts.append(row)
    return starts[1:]


def _interleaved(pieces: list[Piece]) -> Piece:
    """By their times or else, counted from the last start of each, by their steps."""
    scalars = join([each.scalars for each in pieces])
    if np.isfinite(scalars.times).all():
        return Piece(scalars.take(np.argsort(scalars.times, kind="stable")), may_restart=True)
    files = [(each.scalars, _restarts(each.scalars)) for each in pieces]
    ages = np.concatenate(
        [len(at) - np.searchsorted(at, np.arange(e.size), "right") for e, at in files]
    )
    fullest, starts = max(files, key=lambda pair: (len(pair[1]), pair[0].size))
    for age, row in enumerate(reversed(starts)):  # a file may have had no row to do again
        ages[(ages == age) & (scalars.steps < fullest.steps[row])] += 1
    return Piece(scalars.take(np.lexsort([scalars.steps, -ages])), may_restart=True)


def _by_time(pieces: list[Piece]) -> list[Piece]:
    """Files that were written at the same time are one attempt, as two actors' are.

    One that outlives the largest of them, as an evaluator's may, also has a part in the next.
    """
    groups: list[list[Piece]] = []
    for piece in pieces:
        largest = max(groups[-1], key=lambda each: each.scalars.size) if groups else None
        if largest and not piece.point and largest.began <= piece.began < _end(largest):
            groups[-1].append(piece)
        else:
            groups.append([piece])
    merged, late = [], list[Piece]()
    for group, following in zip_longest(groups, groups[1:]):
        members, end = [*late, *group], following[0].began if following else math.inf
        if len(members) == 1:
            merged.append(group[0])
            continue
        whole, late = _between(members, -math.inf, end if end == end else math.inf), []
        if following and any(_end(each) >= end for each in members):
            late = [_between(members, end, math.inf)]
        merged.append(whole._replace(point=group[0].point, is_merged=True))
    return merged


def _end(piece: Piece) -> float:
    times = [place.wall_time for _, place, _ in piece.found]
    return max([np.fmax.reduce(piece.scalars.times, initial=-math.inf), *times])


def _between(pieces: list[Piece], start: float, end: float) -> Piece:
    scalars = join([each.scalars for each in pieces])
    scalars = scalars.take(np.argsort(scalars.times, kind="stable"))
    scalars = scalars.take(~(scalars.times < start) & ~(scalars.times >= end))
    found = [(p, f) for each in pieces for _, p, f in each.found if start <= p.wall_time < end]
    found.sort(key=lambda pair: pair[0].wall_time)
    return Piece(
        scalars, [(int(np.searchsorted(scalars.times, p.wall_time)), p, f) for p, f in found]
    )


def media_only(number: int, run: Source, before: float = math.inf) -> list[ImportedAttempt]:
    """The media that stand in an imported run, up to a wall time, as one attempt or none."""
    standing = {(e.name, e.step, e.wall_time) for e in run.media() if e.wall_time < before}
    found = [f for each in run.attempts if isinstance(each, ImportedAttempt) for f in each.found]
    kept = [(0, p, f) for _, p, f in found if (f.name, p.step, p.wall_time) in standing]
    return [ImportedAttempt(number, 0, NO_SCALARS, kept)] if kept else []
