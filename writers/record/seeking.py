"""The rule for ``resume=True``: finding out from an attempt's puts whether it trains, and whence.

The evidence is the names that the run has logged most often, less its scores. An attempt trains
from the step at which they start again and then go on without skipping any earlier value. All that
the run had put since then is hidden. Until that is seen, each value replaces only its own name and
step.
"""

import math
from functools import cache
from itertools import pairwise
from statistics import median

import numpy as np

from writers.events.chunk import Chunk
from writers.events.names import WIDE, Series
from writers.events.scalars import Scalars
from writers.record.attempt import RecordedAttempt
from writers.record.habits import FEW_STEPS, MANY_STEPS, SOME_STEPS, Habits
from writers.record.marks import LAST, PEER, Key, Mark, Span
from writers.record.resume import STILL_THERE, Replacing, standing_steps, steps_by_name
from writers.record.source import Extent, Place, Source, extents_of

_EARLY = 0.05  # of a run whose steps are irregular: the part in which a new one's first step falls


class Seeking(Replacing):
    """One that is told its `point`, by ``start_iter``, trains, and is no new run.

    One whose command says that it `evaluates` trains only if it goes past the run's end.
    """

    def __init__(
        self,
        earlier: Source,
        point: int | None = None,
        evaluates: bool = False,
        may_be_new: bool = True,
    ) -> None:
        super().__init__(Source([each for each in earlier.attempts if each.join in (None, PEER)]))
        self._point, self._evaluates, is_told = point, evaluates, point is not None
        told = _telling(self._extents, earlier.series())
        self._habits = habits = Habits(self._attempts, told)
        self._highest |= dict.fromkeys(habits.cycling, -LAST)  # their steps don't tell values apart
        self._frequent, self._first = habits.frequent, habits.first
        self._end = earlier.next_step()
        has_its_start = earlier.own[0].start_iter == 0 or self._first <= 1
        self._may_be_new = may_be_new and has_its_start and not is_told
        self._rising: dict[str, list[int]] = {}
        mute = self._extents.keys() - told.keys()
        self._enough = cache(lambda name: 0 if name in mute else habits.steps_that_are_enough(name))
        self._trains, self._has_decided, self._has_left_the_start = is_told, False, False
        self.is_deciding = True

    def is_new_if_it_ends_here(self) -> bool:
        """A new run may get no further than its first row."""
        return self.looks_new and bool(self._habits.plain & self._rising.keys())

    def _mark(self, chunk: Chunk) -> Mark | None:
        spans = self._replaced(chunk)
        if not self._has_decided:
            self._note(chunk.scalars())
            if starts := self._starts():
                return self._decide(starts, spans)
        self._tell_of({key: each for key, each in spans.items() if key[0] not in self._frequent})
        return Mark(spans) if spans else None

    def _note(self, scalars: Scalars) -> None:
        self._has_left_the_start |= bool((scalars.steps > self._first).any())
        telling = scalars.take(scalars.rows_of(lambda each: bool(self._enough(each.name))))
        for (name, _), steps in steps_by_name(telling):
            rising = self._rising.setdefault(name, [])
            for step in map(int, steps):
                if rising and step < rising[-1]:
                    rising.clear()
                if len(rising) == MANY_STEPS:
                    break
                rising += [step] * (step not in rising[-1:])
            reached = rising[-1] - 1 if self._evaluates and name in self._frequent else rising[0]
            self._trains |= len(rising) > 1 and reached >= self._end
        seen = {name: self._rising[name][0] for name in self._frequent if name in self._rising}
        self._trains |= self._habits.are_all(seen) and not self._evaluates
        self.looks_new = self._may_be_new and bool(seen) and not self._has_left_the_start
        self.only_scores = self._has_left_the_start and not self._trains
        is_telling = not self._evaluates and (seen or self._rising.keys() - self._extents.keys())
        self.is_deciding = bool(is_telling) or not self._has_left_the_start

    def _starts(self) -> dict[str, int]:
        """Where the names have started again, once that is enough to show training."""
        if self._evaluates and not self._trains:
            return {}
        names = [name for name in self._frequent if name in self._rising]
        is_long = any(map(self._is_long, names))
        are_all = self._habits.are_all({name: self._rising[name][-1] for name in names})
        if is_long or are_all:
            found = {name: self._start_of(name, are_all) for name in names}
            starts = {name: step for name, step in found.items() if step is not None}
            return starts if is_long or self._habits.are_all(starts) else {}
        new = [name for name in self._rising if not names and self._is_long(name)]
        return {name: self._rising[name][0] for name in new}

    def _is_long(self, name: str) -> bool:
        steps, enough = self._rising[name], self._enough(name)
        has_passed_the_end = name in self._frequent and steps[0] < self._end <= steps[-1] - 1
        is_plain = name in self._habits.plain and (has_passed_the_end or self._has_begun_anew(name))
        return len(steps) >= enough or is_plain

    def _has_begun_anew(self, name: str) -> bool:
        """It has gone from its first step on at an even pace, which a baseline doesn't."""
        gaps = np.diff((steps := self._rising[name])[:FEW_STEPS])
        is_even = len(steps) >= FEW_STEPS and gaps.max() <= 2 * gaps.min()
        return is_even and self._may_be_new and self._is_the_start(name, steps[0])

    def _is_the_start(self, name: str, step: int) -> bool:
        """A new run may log less often than the last, or at steps that chance decides."""
        _, first, last = self._extents.get(name, (0, max(self._first, 1), 0))
        if name in self._extents and self._habits.is_a_later_phase(name):
            return False
        if step <= first or (first > 0 and 2 * step in self._rising[name][1:2]):
            return True
        if step > first + _EARLY * (last - first):
            return False
        return step not in self._old_steps(name, (step, step))

    def _old_steps(self, name: str, span: Span) -> np.ndarray:
        """Before this attempt replaced any."""
        found = standing_steps(Source(self._attempts), [name], span)
        return found.get((name, "scalar"), np.empty(0))

    def _start_of(self, name: str, may_be_sparser: bool) -> int | None:
        steps = self._rising[name]
        if self._point in steps[:2]:
            return self._point
        if steps[0] > self._extents[name].highest or self._has_begun_anew(name):
            return steps[0]
        pairs = list(pairwise(steps[: SOME_STEPS + 1]))
        usual = median(b - a for a, b in pairs) if len(pairs) == SOME_STEPS else 0
        usual *= may_be_sparser
        start = None  # of the latest pairs that skip a few values, as steps that chance decides do
        for a, b in pairs:
            old = self._old_steps(name, (a, b)) if b > a + 1 else np.empty(0)
            skipped = ((a < old) & (old < b)).sum()
            start = a if start is None else start
            if b - a <= 2 * usual or not skipped:
                return start
            start = start if skipped < FEW_STEPS and a not in old else None
        return None

    def _decide(self, starts: dict[str, int], spans: dict[Key, list[Span]]) -> Mark | None:
        self._has_decided, self.only_scores, self.is_deciding = True, False, False
        is_at_the_start = all(self._is_the_start(*each) for each in starts.items())
        self.is_new_run = self.looks_new = self.is_deciding = is_at_the_start and self._may_be_new
        if self.is_new_run or starts.keys() - self._extents:  # a new name may count something else
            return Mark(spans) if spans else None
        starts = {n: step for n, step in starts.items() if step > self._extents[n].lowest} or starts
        leader, point = next(iter(starts.items()))
        retrained = point + 1, self._extents[leader].highest + 1
        first_steps, last = self._put_since(starts, retrained)
        first_steps |= {(name, "scalar"): step for name, step in starts.items()}
        for name in self._rising.keys() & self._extents.keys() - self._frequent.keys():
            if len(steps := self._rising[name]) >= FEW_STEPS:  # as in a warm-up with no loss
                has_a_baseline = steps[1] - steps[0] > 3 * max(np.diff(steps[1:]))
                step = steps[1] if has_a_baseline else steps[0]
                first_steps[name, "scalar"] = min(step, first_steps.get((name, "scalar"), LAST))
        for (name, kind), step in first_steps.items():
            spans.setdefault((name, kind), []).append((step, LAST))
            if kind == "scalar":
                self._highest[name] = min(step - 1, self._highest[name])
        if last is not None:
            self._say(
                f"This resume trains steps {point} to {last} again, so all that the run had logged "
                f"since step {point} is hidden. {STILL_THERE}"
            )
        self._media = None
        return Mark(spans, retrained=retrained)

    def _put_since(self, starts: dict[str, int], again: Span) -> tuple[dict[Key, int], int | None]:
        """For each name, the step from which it was put after the frequent names got to `starts`.

        So a name whose step is an epoch or a token count is cut at the same moment as the rest.
        Also returns the last step of the first name in `starts` that was put since.
        """
        leader, point = next(iter(starts.items()))
        source = Source(self._attempts)
        before: dict[Key, int] = {}  # the highest steps
        after: dict[Key, int] = {}  # the lowest
        last, hidden, has_peers = None, source.hidden(), source.own != source.attempts

        def sort(key: Key, steps: tuple[int, int], is_after: bool, is_aside: bool) -> None:
            """What an attempt puts aside from training, such as a score, goes by its step."""
            if is_after or (is_aside and steps[1] >= again[0] and steps[0] <= again[1]):
                first = steps[0] if is_after else max(steps[0], again[0])
                after[key] = min(first, after.get(key, LAST))
            elif not is_aside:
                before[key] = max(steps[1], before.get(key, -LAST))

        for attempt in self._attempts:
            is_beside = attempt.only_scores or (has_peers and leader not in attempt.extents())
            is_aside, moment = last is not None or is_beside, math.inf
            place, passed = Place(), dict[str, Extent]()
            if isinstance(attempt, RecordedAttempt) and not is_aside:  # its index saves the reading
                place, passed = attempt.place_of(leader, point)
            for name, extent in passed.items():
                sort((name, "scalar"), extent[1:], False, False)
            for _, chunk, _ in source.standing({attempt.number: place}):
                scalars, row = self.delegates.among(chunk.scalars()), 0
                if moment == math.inf:
                    wanted = np.array([starts.get(each.name, LAST) for each in scalars.series])
                    rows = np.flatnonzero(scalars.steps >= wanted[scalars.ids])
                    row = int(rows[0]) if rows.size and not is_beside else scalars.size
                    moment = scalars.times[row] if row < scalars.size else moment
                for is_after, part in enumerate([slice(row), slice(row, None)]):
                    for name, extent in extents_of(scalars.take(part)).items():
                        sort((name, "scalar"), extent[1:], bool(is_after), is_aside)
                        if is_after and name in starts:
                            last = max(last or point, extent.highest if name == leader else point)
            for event in attempt.media():
                if not hidden[attempt.number].has(event):  # a scalar's time is in milliseconds
                    is_after = event.wall_time >= moment + 0.001 * (event.step < point)
                    sort((event.name, event.kind), (event.step,) * 2, is_after, is_aside)
        return {key: max(step, before.get(key, -LAST) + 1) for key, step in after.items()}, last


def _telling(extents: dict[str, Extent], series: dict[str, Series]) -> dict[str, Extent]:
    """Of very many names, the members of families say nothing that the others and a few don't."""
    members = [name for name, each in series.items() if each.family]
    if len(members) <= WIDE:
        return extents
    firsts = {series[name].family: name for name in sorted(members, reverse=True)}
    kept = [name for name, each in series.items() if not each.family] or [*firsts.values()]
    return {name: extents[name] for name in kept if name in extents} or extents
