"""Which events of earlier attempts a resume supersedes. docs/resume.md has the rule as a table."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

import numpy as np

from writers.events.chunk import Chunk
from writers.events.scalars import UNKNOWN, Scalars

Key = tuple[str, str]  # a raw name and its kind
Earlier = tuple[int | None, bool]  # a name's first step, and whether it was among those put again

_NEVER = 2**62


@dataclass
class Restart:
    """A resume, and what it has put so far.

    Attributes:
        point: the iteration at which it started, or None if that isn't known.
        first_steps: for each name that it has put, the lowest step.
        again: the names that it has put at the step `point`.
    """

    point: int | None
    has_put: bool = False
    first_steps: dict[Hashable, int] = field(default_factory=dict)
    again: set[Hashable] = field(default_factory=set)

    def note(self, chunk: Chunk) -> dict[Key, Earlier]:
        """Take in what the resume has put.

        Returns the names of which it now supersedes more, and how each of them stood before.
        """
        self.has_put |= chunk.brings_events()
        scalars = chunk.scalars()
        keys = [(series.name, "scalar") for series in scalars.series]
        lowest = np.array([self.first_steps.get(key, _NEVER) for key in keys], np.int64)
        lower = np.flatnonzero(scalars.steps < lowest[scalars.ids])
        np.minimum.at(lowest, scalars.ids[lower], scalars.steps[lower])
        puts = [(keys[i], int(lowest[i])) for i in np.unique(scalars.ids[lower]).tolist()]
        if self.point is not None:
            at_point = np.unique(scalars.ids[scalars.steps == self.point]).tolist()
            puts += [(keys[i], self.point) for i in at_point]
        puts += [((event.name, event.kind), event.step) for event in chunk.media]
        grown: dict[Key, Earlier] = {}
        for key, step in puts:
            first, is_again = self.first_steps.get(key), key in self.again
            if first is None or step < first or (step == self.point and not is_again):
                grown.setdefault(key, (first, is_again))
                self.first_steps[key] = step if first is None else min(first, step)
                self.again.update([key] if step == self.point else [])
        return grown

    def undoing(self, grown: dict[Key, Earlier]) -> "Restart":
        """A copy as it was before the calls of `note` that gave `grown`."""
        steps: dict[Hashable, int | None] = {**self.first_steps}
        steps.update((key, first) for key, (first, _) in grown.items())
        again = self.again - {key for key, (_, was_again) in grown.items() if not was_again}
        first_steps = {key: step for key, step in steps.items() if step is not None}
        return Restart(self.point, self.has_put, first_steps, again)

    def covers(self, key: Hashable, step: int, iteration: int | None) -> bool:
        """Whether it supersedes an event of an earlier attempt."""
        point = self.point
        if point is not None and iteration is not None:
            if iteration < point:
                return False
            if iteration > point and step > point:
                return self.has_put
            if iteration == step == point:
                return key in self.again
        return step >= self.first_steps.get(key, _NEVER)

    def may_cover(self, iteration: int | None) -> bool:
        """Whether an event of that iteration is superseded, or may yet be."""
        return self.point is None or iteration is None or iteration >= self.point

    def may_cover_rows(self, scalars: Scalars) -> np.ndarray:
        """`may_cover` for each scalar."""
        point = UNKNOWN if self.point is None else self.point
        return (scalars.iterations >= point) | (scalars.iterations == UNKNOWN)

    def covered_rows(self, chunk: Chunk) -> np.ndarray:
        """`covers` for each scalar of a chunk."""
        scalars, point = chunk.scalars(), self.point
        steps, iterations = scalars.steps, scalars.iterations
        if not self.may_cover_rows(scalars).any():
            return np.zeros(scalars.size, bool)
        keys = [(series.name, "scalar") for series in scalars.series]
        first = np.array([self.first_steps.get(key, _NEVER) for key in keys], np.int64)
        by_name = steps >= first[scalars.ids]
        if point is None:
            return by_name
        again = np.array([key in self.again for key in keys], bool)[scalars.ids]
        cases = [
            (iterations == UNKNOWN, by_name),
            (iterations < point, False),
            ((iterations > point) & (steps > point), self.has_put),
            ((iterations == point) & (steps == point), again),
        ]
        return np.select(*zip(*cases, strict=True), by_name)  # type: ignore[call-overload]

    def renamed(self, show: Callable[..., str | None]) -> "Restart":
        """A copy whose keys are one back end's names."""
        shown = {key: show(*key) for key in self.first_steps}  # type: ignore[misc]
        first_steps = {shown[key]: step for key, step in self.first_steps.items()}
        return Restart(self.point, self.has_put, first_steps, {shown[key] for key in self.again})  # type: ignore[arg-type]
