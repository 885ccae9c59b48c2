"""What went wrong first: the series around a run's first trouble, by when each left its range."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from writers.events.names import WITHOUT_A_RANK
from writers.read.attempts import training
from writers.read.ends import Ends
from writers.read.sheets import Sheet
from writers.read.stored_run import StoredRun
from writers.read.story import last_output
from writers.read.sweep import QueryError
from writers.read.trouble import Lookout, in_words, is_the_loss, order_of, rank_in
from writers.read.unusual import LAG, WINDOW, Departure
from writers.record import load
from writers.record.grids import grids
from writers.urls import as_typed

COLUMNS = ["name", "step", "value", "usual"]

_NEAR_FACTOR = 3.0  # around the trouble, less counts
_MAX_OTHERS, _OUTPUT_LINES = 3, 10
_MAX_SPACING = 10_000


class Survey(NamedTuple):
    """Of a whole run. `spacing` is the most steps between two values of a series with many."""

    troubles: list[Departure]  # the earliest first
    spacing: int
    ends: Ends


class Explanation(NamedTuple):
    """`step` is what it is about, or None if nothing stands out. `lines` say it in words."""

    step: int | None
    departures: list[Departure]
    lines: list[str]

    def rows(self) -> list[list[Any]]:
        return [[e.series.name, e.step, e.value, e.usual] for e in self.departures]


def survey(run: StoredRun) -> Survey:
    def read() -> Survey:
        lookout, found, gaps = _lookout(run), dict[int, Departure](), [1]
        ends = Ends(len(run.series))
        for grid in grids(run.source, None):
            ends.add(grid)
            found |= {id(each): each for each in lookout.feed(grid)}
            if len(grid.clocks) > LAG:
                gaps.append(int(np.median(np.diff(grid.clocks))))
        troubles = [each for each in found.values() if lookout.is_trouble(each)]
        troubles += lookout.slow_ranks([*grids(run.source, _of_slow_ranks(run))][::-1])
        return Survey(sorted(troubles, key=order_of), min(max(gaps), _MAX_SPACING), ends)

    return run.once("survey", read)


def _lookout(run: StoredRun, least: float | None = None) -> Lookout:
    (lookout := Lookout(least=least)).note_names(run.series)
    return lookout


def _of_slow_ranks(run: StoredRun) -> list[str]:
    found = filter(None, map(WITHOUT_A_RANK.fullmatch, [n for n in run.series if "/without_" in n]))
    return [name for each in found for name in (each[0], f"{each[1]}/rank{each[2]}")]


def explain(run: StoredRun, step: int | None = None) -> Explanation:
    if not run.series:
        raise QueryError(f"no scalar has been recorded in {as_typed(run.folder)} yet")
    if step is not None and not 0 <= step <= (run.step or 0):
        raise QueryError(f"{run.name} has no step {step:,}: it ends at {run.step or 0:,}")
    troubles, spacing, _ = survey(run)
    first = None if step is not None else _first_trouble(troubles)
    ending = _bad_ending(run)
    if first is None and step is None and not ending:
        return Explanation(None, [], [f"Nothing stands out in its {len(run.series):,} series."])
    clock = first.clock if first else (run.step or 0) if step is None else step
    near = _around(run, clock, spacing, troubles)
    lines = [in_words(first)] if first else []
    if not first and step is None:
        lines.append(f"It {ending} at step {clock}.")
    if not near:
        lines.append(f"No series leaves its usual range around step {clock}.")
    elif not first or (near[0].series.name, near[0].clock) != (first.series.name, first.clock):
        lines.append(f"First to leave its usual range: {in_words(near[0])}")
    lines += _of_ranks(run, near)
    named = {(each.series.name, each.clock) for each in near}
    others = [e for e in troubles if (e.series.name, e.clock) not in named]
    earlier = {e.clock: e for e in others[::-1] if e.clock < clock - WINDOW * spacing}
    later = [e for e in others if e.clock > clock + WINDOW * spacing]
    lines += [f"Earlier: {in_words(each)}" for each in [*earlier.values()][::-1][:_MAX_OTHERS]]
    lines += [f"Later: {in_words(each)}" for each in later[:1]]
    return Explanation(clock, near, lines)


def _bad_ending(run: StoredRun) -> str | None:
    if run.status != "finished" and any(each["stalled"] for each in training(run.attempts)[-1:]):
        return "hung"
    return {"failed": "failed", "killed": "was killed"}.get(run.status)


def _first_trouble(troubles: Sequence[Departure]) -> Departure | None:
    """A layer's blip that the loss never feels must not stand in front of one that it does."""
    felt = (each for each in troubles if each.way == "broken" or is_the_loss(each.series))
    return next(felt, troubles[0] if troubles else None)


def _around(
    run: StoredRun, clock: int, spacing: int, troubles: Sequence[Departure]
) -> list[Departure]:
    """Each series' first departure that is trouble, or that lasts until the moment."""
    first, last = clock - WINDOW * spacing, clock + LAG * spacing
    lookout, found = _lookout(run, _NEAR_FACTOR), dict[int, Departure]()
    for grid in grids(run.source, None, (first - (WINDOW + LAG) * spacing, last)):
        found |= {id(each): each for each in lookout.feed(grid)}

    def counts(each: Departure) -> bool:
        if each.way == "broken":  # it may only have been so since before these grids
            return False
        lasts = each.clock + each.count * spacing > clock
        is_near = lasts and each.size >= _NEAR_FACTOR and lookout.may_matter(each)
        return is_near or lookout.is_trouble(each)

    kept = [each for each in found.values() if each.clock >= first and counts(each)]
    kept += [e for e in troubles if e.way == "slow" and e.clock <= last]
    kept += [e for e in troubles if e.way == "broken" and first <= e.clock <= last]
    kept += [e for e in found.values() if e.clock == clock and lookout.is_routine(e)]
    by_name: dict[str, Departure] = {}
    for each in sorted(kept, key=order_of):
        by_name.setdefault(each.series.name, each)
    for name, each in by_name.items():  # a rank's own series may have started only now
        if math.isnan(each.usual) and (whole := by_name.get(name.rpartition("/rank")[0])):
            by_name[name] = replace(each, usual=whole.usual)
    return [*by_name.values()]


def _of_ranks(run: StoredRun, near: Sequence[Departure]) -> list[str]:
    ranks = [rank for each in near[:1] if (rank := rank_in(each.series.name)) is not None]
    lines = [f"It began on rank {rank}." for rank in ranks if near[0].way != "slow"]
    for attempt in training(run.attempts)[-1:]:
        lines += [f"Rank {attempt['rank']} failed first."] * (attempt["rank"] is not None)
        lines += filter(None, [attempt["stalled"] and attempt["stalled_ranks"], attempt["cause"]])
    return lines


def surroundings(run: StoredRun, step: int) -> tuple[list[str], list[str]]:
    """The machine's state at that step, in a line, and the run's last output."""
    samples = [s for each in training(run.attempts) for s in load.read(run.folder, each["attempt"])]
    state = []
    if sample := min(samples[::-1], key=lambda each: abs(each["step"] - step), default=None):
        shown = [f"{k} {v:g}" for k, v in sample.items() if k not in ("step", "wall_time")]
        state.append(f"The machine at step {sample['step']}: {', '.join(shown)}.")
    return state, last_output(run, _OUTPUT_LINES)


def as_sheet(run: StoredRun, found: Explanation) -> Sheet:
    state, output = ([], []) if found.step is None else surroundings(run, found.step)
    rows = [[*row, rank_in(row[0])] for row in found.rows()]
    about = {"run": run.name, "status": run.status, "step": found.step, "output": output}
    return Sheet([*COLUMNS, "rank"], rows, [*found.lines, *state], about)
