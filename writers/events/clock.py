"""`Clock`: where a storage's loop is, and when its outputs are due."""

from collections.abc import Callable, Iterable
from typing import Any

DEFAULT_PERIOD = 20
NEVER = 2**63


def ends_period(iteration: int, period: int) -> bool:
    return period > 0 and (iteration + 1) % period == 0


class Clock:
    """A loop either steps it, or tells it the steps that it logs at, which it then follows.

    Attributes:
        has_loop: a loop will step it, even if that has made no step yet.
        follows_steps: the iteration is only the highest step, so it says nothing of when an event
            was put.
        counts_in_epochs: the steps have started again, and some name had just one step meanwhile.
        by_time: whether outputs are also due every few seconds, if they ever are.
    """

    def __init__(self, start: int) -> None:
        self.iteration = self.start = start
        self.has_loop = self.follows_steps = self.counts_in_epochs = False
        self.period = DEFAULT_PERIOD
        self.by_time: Callable[[], bool] | None = None
        self._periods: dict[Any, int] = {}
        self._distinct: set[int] = set()
        self._reached: int | None = None
        self._before_following = start
        self._moves: dict[str, int] = {}  # how often each name has been the first at a new step
        self._all_moves = 0
        self._behind: dict[str, int | None] = {}  # each other name's step, if it has had only one

    @property
    def is_stepped(self) -> bool:
        return self.has_loop or self.iteration != self.start

    @property
    def furthest(self) -> int:
        """The iteration, or a later one that a trainer has told of."""
        return self.iteration if self._reached is None else max(self.iteration, self._reached)

    # The iteration

    def follow_steps(self, first: int) -> None:
        """The first may be behind the iteration, as a resume goes back."""
        if not self.follows_steps:
            self._before_following = self.iteration
        self.follows_steps, self.iteration, self._reached = True, first, None
        self._moves, self._all_moves, self._behind = {}, 0, {}

    def stop_following(self) -> None:
        self.follows_steps, self.iteration = False, self._before_following

    def passes(self, iteration: int) -> bool:
        """For a loop that may skip iterations: whether it has now entered a later period."""
        before = iteration if self._reached is None else self._reached
        self._reached = max(before, iteration)
        return iteration // self.period > before // self.period

    def goes_back(self, step: int, name: str) -> bool:
        """Whether the name that has been moving the clock on is now logged at an earlier step."""
        if step > self.iteration:
            if len(self._moves) < 100 or name in self._moves:
                self._moves[name] = self._moves.get(name, 0) + 1
            self._all_moves += 1
        if step >= self.iteration:
            return False
        has_led = 2 * self._moves.get(name, 0) > max(self._all_moves, 2)
        if has_led:
            self.counts_in_epochs |= any(each is not None for each in self._behind.values())
        elif len(self._behind) < 100 or name in self._behind:
            self._behind[name] = step if self._behind.get(name, step) == step else None
        return has_led

    # The schedule

    @property
    def outputs(self) -> list[Any]:
        return list(self._periods)

    def add(self, output: object, period: int) -> None:
        self._periods = self._periods | {output: period}
        self._distinct.add(period)

    def remove(self, outputs: Iterable[object]) -> None:
        gone = set(outputs)
        self._periods = {each: period for each, period in self._periods.items() if each not in gone}

    def due(self, iteration: int) -> list[Any]:
        """The outputs whose period ends with this iteration."""
        for distinct in self._distinct:
            if (iteration + 1) % distinct == 0:
                return [each for each, n in self._periods.items() if ends_period(iteration, n)]
        return []
