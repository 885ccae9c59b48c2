"""What a back end holds, in a few numbers for each name."""

from collections.abc import Sequence
from copy import copy

import numpy as np

from writers.events.media.base import Media
from writers.events.scalars import UNKNOWN, Scalars
from writers.pipeline.naming import Naming

_BEFORE_ALL, _AFTER_ALL = -(2**63), 2**63 - 1


class _Newest:
    """One name's highest step and latest iteration, and how many points it has at each."""

    __slots__ = ("at_iteration", "at_step", "is_by_step", "iteration", "step")

    def __init__(self) -> None:
        self.step = self.iteration = _BEFORE_ALL
        self.at_step = self.at_iteration = 0
        self.is_by_step = False  # the iteration of its highest step isn't known


class Held:
    """Events reach a back end in the order of their puts, so it lacks those after its newest."""

    def __init__(self, naming: Naming) -> None:
        self._naming = naming
        self._newest: dict[str | None, _Newest] = {}

    def __bool__(self) -> bool:
        return bool(self._newest)

    def note(self, name: str, step: int, iteration: int | None) -> None:
        newest = self._newest.get(name) or self._newest.setdefault(name, _Newest())
        if step > newest.step:
            newest.step, newest.at_step, newest.is_by_step = step, 1, iteration is None
        elif step == newest.step:
            newest.at_step += 1
        if iteration is not None:
            if iteration > newest.iteration:
                newest.iteration, newest.at_iteration = iteration, 1
            elif iteration == newest.iteration:
                newest.at_iteration += 1

    def note_all(self, scalars: Scalars, media: Sequence[Media]) -> None:
        """Raw events that are on their way to the back end."""
        columns = scalars.ids.tolist(), scalars.steps.tolist(), scalars.iterations.tolist()
        for key, step, iteration in zip(*columns, strict=True):
            if name := self._naming.show(scalars.series[key].name):
                self.note(name, step, None if iteration == UNKNOWN else iteration)
        for event in media:
            if name := self._naming.show(event.name, event.kind):
                self.note(name, event.step, event.iteration)

    def copy(self) -> "Held":
        twin = Held(self._naming)
        twin._newest = {name: copy(newest) for name, newest in self._newest.items()}
        return twin

    def new_scalars(self, scalars: Scalars, by_step: bool = False) -> np.ndarray:
        """For each value, whether the back end lacks it. Ask once for each, in their order."""
        steps, iterations = np.full((2, len(scalars.series)), _BEFORE_ALL)
        newests = {}
        for i in sorted(scalars.present(), key=lambda i: scalars.series[i].order):
            name = self._naming.show(scalars.series[i].name)
            if name is None:
                steps[i] = iterations[i] = _AFTER_ALL
            elif newest := self._newest.get(name):
                steps[i] = newest.step
                iterations[i] = _AFTER_ALL if by_step or newest.is_by_step else newest.iteration
                if scalars.series[i].reduce == "all":
                    newests[i] = newest
        steps, iterations = steps[scalars.ids], iterations[scalars.ids]
        is_new = (scalars.steps > steps) | (scalars.iterations > iterations)
        if newests:
            # Where every value is shown, the back end may have only the first few of its newest.
            goes_by_step = (iterations == _AFTER_ALL) | (scalars.iterations == UNKNOWN)
            ties = np.where(goes_by_step, scalars.steps == steps, scalars.iterations == iterations)
            for row in np.flatnonzero(ties & ~is_new).tolist():
                if (newest := newests.get(scalars.ids[row])) and goes_by_step[row]:
                    newest.at_step -= 1
                    is_new[row] = newest.at_step < 0
                elif newest:
                    newest.at_iteration -= 1
                    is_new[row] = newest.at_iteration < 0
        return is_new

    def new_media(self, media: Sequence[Media], by_step: bool = False) -> list[bool]:
        """Ties aren't counted, since a back end may show the events of one step as one."""
        return [self._is_new(event, by_step) for event in media]

    def _is_new(self, event: Media, by_step: bool) -> bool:
        name = self._naming.show(event.name, event.kind)
        if (newest := self._newest.get(name)) is None:
            return name is not None
        knows_both = not (by_step or newest.is_by_step)
        is_later = knows_both and event.iteration is not None and event.iteration > newest.iteration
        return is_later or event.step > newest.step
