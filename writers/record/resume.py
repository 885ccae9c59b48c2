"""Deciding what an attempt hides, as its chunks come. Each rule turns them into marks."""

import logging
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import filterfalse

import numpy as np

from writers.events.chunk import Chunk
from writers.events.media.base import Media
from writers.events.scalars import Scalars, runs
from writers.record.delegates import Delegates
from writers.record.marks import LAST, Key, Mark, Span
from writers.record.source import Extent, Source

logger = logging.getLogger("writers.resume")

STILL_THERE = "read_run(folder).scalars(superseded=True) still has them."


class Rule:
    """That of a new run, which hides nothing.

    Attributes:
        is_deciding: what comes next may change what the attempt is, so back ends should wait.
        is_new_run: it has turned out to train from the start again.
        looks_new: it is a new run, or has got no further than a new run's first step.
        only_scores: it has added values to the run, and has not been seen to train.
    """

    is_deciding = is_new_run = looks_new = only_scores = False

    def __init__(self) -> None:
        self.marks: list[Mark] = []
        self.started = time.time()  # the attempt did
        self.is_quiet, self.delegates = False, Delegates()
        self._said: set[bool] = set()

    def take(self, chunk: Chunk) -> list[Mark]:
        """The marks that the next chunk brings. No two of an attempt have the same time."""
        if not chunk.brings_events():
            return []
        scalars = self.delegates.among(chunk.scalars())
        mark = self._mark(replace(chunk, scalars=lambda: scalars))
        if (mark := self.delegates.speaking_for_all(mark)) is None:
            return []
        self.marks.append(
            replace(mark, time=int(self.started * 1000) / 1000 - 1e-6 * len(self.marks))
        )
        return self.marks[-1:]

    def _mark(self, chunk: Chunk) -> Mark | None:
        return None

    def _say(self, message: str, is_of_training: bool = True) -> None:
        """Once for a stretch that is trained again, and once before that for single values."""
        if not (self.is_quiet or self._said & {True, is_of_training}):
            self._said.add(is_of_training)
            logger.warning(message)


class FromPoint(Rule):
    """For ``start_iter``. With no `point`, each name hides its own steps from its first on.

    No mark covers an earlier put of this attempt. `last` is where the history ends, if known.
    """

    def __init__(self, point: int | None, last: int | None = None) -> None:
        super().__init__()
        self._point, self._last = point, last
        self._first_steps: dict[Key, int] = {}
        self._again: set[Key] = set()
        self._lowest: tuple[object, np.ndarray] = (None, np.empty(0))

    def _mark(self, chunk: Chunk) -> Mark | None:
        spans: dict[Key, list[Span]] = {}
        again, point = set(), self._point
        for key, steps in steps_by_name(self._news(chunk.scalars()), chunk):
            if (step := int(steps.min())) < (before := self._first_steps.get(key, LAST + 1)):
                spans[key], self._first_steps[key] = [(step, before - 1)], step
                self._lowest = None, np.empty(0)
            if key not in self._again and (steps == point).any():
                again.add(key)
        self._again |= again
        if self.marks or point is None:
            return Mark(spans, point, frozenset(again)) if spans or again else None
        if (last := self._last) is not None and last > point:
            self._say(
                f"This resume trains iterations {point} to {last} again, so their earlier values "
                f"are hidden. {STILL_THERE}"
            )
        retrained = point + 1, LAST if last is None else last + 1
        return Mark(spans, point, frozenset(again), True, retrained)

    def _news(self, scalars: Scalars) -> Scalars:
        """The few values that are below their name's lowest step so far, or at the point."""
        if self._lowest[0] != scalars.series:
            keys = [(series.name, "scalar") for series in scalars.series]
            self._lowest = scalars.series, np.array([self._first_steps.get(k, LAST) for k in keys])
        is_lower = scalars.steps < self._lowest[1][scalars.ids]
        return scalars.take(is_lower | (scalars.steps == self._point))


class Unrecorded(Rule):
    """For ``resume=True`` with no record to look at.

    A name's first value may be a baseline, and replaces only itself. Its next higher step hides
    all of that name from there on.
    """

    def __init__(self) -> None:
        super().__init__()
        self._steps: dict[Key, set[int]] = {}
        self._going: set[Key] = set()

    def _mark(self, chunk: Chunk) -> Mark | None:
        spans: dict[Key, list[Span]] = {}
        scalars = chunk.scalars()
        scalars = scalars.take(scalars.rows_of(lambda s: (s.name, "scalar") not in self._going))
        for key, steps in steps_by_name(scalars, chunk):
            known = self._steps.setdefault(key, set())
            for step in map(int, steps):
                if key in self._going:
                    break
                if step not in known:
                    self._going |= {key} if known and step > max(known) else set()
                    spans.setdefault(key, []).append((step, LAST if key in self._going else step))
                    known.add(step)
        return Mark(spans) if spans else None


class Replacing(Rule):
    """Each event replaces those of its own name and step in `earlier`, and nothing else."""

    def __init__(self, earlier: Source, join: str | None = None) -> None:
        super().__init__()
        self._attempts, self._join = earlier.attempts, join
        self._extents: dict[str, Extent] = {}
        for attempt in earlier.attempts:
            own, known = attempt.extents(), self._extents
            union = cache(Extent.__or__)  # the names of a block share theirs
            known |= own | {name: union(known[name], own[name]) for name in own.keys() & known}
        self._highest = {name: extent.highest for name, extent in self._extents.items()}
        self._media: set[tuple[Key, int]] | None = None

    @property
    def _earlier(self) -> Source:
        """Less what this attempt has hidden so far."""
        return Source(self._attempts, self.marks, self._join)

    def _mark(self, chunk: Chunk) -> Mark | None:
        spans = self._replaced(chunk)
        self._tell_of(spans)
        return Mark(spans) if spans else None

    def _tell_of(self, spans: dict[Key, list[Span]]) -> None:
        for (name, kind), steps in spans.items():
            if kind == "scalar":
                self._say(
                    f"{name!r} at step {steps[0][0]} replaces the run's earlier value there, as "
                    f"will any other that is logged again. {STILL_THERE}",
                    False,
                )

    def _replaced(self, chunk: Chunk) -> dict[Key, list[Span]]:
        scalars, found = chunk.scalars(), dict[Key, set[int]]()
        highest = np.array([self._highest.get(series.name, -LAST) for series in scalars.series])
        if (doubtful := scalars.take(scalars.steps <= highest[scalars.ids]).compact()).size:
            span = int(doubtful.steps.min()), int(doubtful.steps.max())
            old = standing_steps(self._earlier, [series.name for series in doubtful.series], span)
            for key, steps in steps_by_name(doubtful):
                found[key] = set(np.intersect1d(steps, old.get(key, [])).astype(int).tolist())
        if chunk.media and self._media is None:
            self._media = {((e.name, e.kind), e.step) for e in self._earlier.media()}
        for event in filterfalse(_is_a_note, chunk.media):
            if self._media and (place := ((event.name, event.kind), event.step)) in self._media:
                self._media.remove(place)
                found.setdefault(place[0], set()).add(event.step)
        return {key: _as_spans(steps) for key, steps in found.items() if steps}


def _is_a_note(event: Media) -> bool:
    """`add_text` with no step says something of each start, and replaces nothing."""
    is_text = event.kind == "text" and not event.step and event.content.encoded()
    return bool(is_text and event.info.get("like_torch"))


def standing_steps(source: Source, names: list[str], span: Span) -> dict[Key, np.ndarray]:
    """They may go beyond the span."""
    found: dict[Key, np.ndarray] = {}
    for _, scalars, gone in source.scalars(dict.fromkeys(names), steps=span):
        for key, steps in steps_by_name(scalars if gone is None else scalars.take(~gone)):
            found[key] = np.append(found.get(key, steps[:0]), steps)
    return found


def steps_by_name(scalars: Scalars, chunk: Chunk | None = None) -> Iterator[tuple[Key, np.ndarray]]:
    """Of some scalars and a chunk's media, in the order of their puts."""
    if scalars.size:
        order = np.argsort(scalars.ids, kind="stable")
        starts = runs(ids := scalars.ids[order])
        for start, steps in zip(starts, np.split(scalars.steps[order], starts[1:]), strict=True):
            yield (scalars.series[ids[start]].name, "scalar"), steps
    media: dict[Key, list[int]] = {}
    for event in chunk.media if chunk else ():
        media.setdefault((event.name, event.kind), []).append(event.step)
    yield from ((key, np.array(steps)) for key, steps in media.items())


def _as_spans(steps: set[int]) -> list[Span]:
    spans: list[Span] = []
    for step in sorted(steps):
        first = spans.pop()[0] if spans and spans[-1][1] == step - 1 else step
        spans.append((first, step))
    return spans
