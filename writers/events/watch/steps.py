"""Where a watched model's steps are shown, in a loop that may say so late, seldom or never."""

from writers.events.clock import Clock, ends_period

Moment = tuple[bool, int]  # whether the clock follows the steps that are logged, and its iteration


class Steps:
    """A loop that steps its storage has said so by the forward pass.

    One that gives `log` its steps says so afterwards, and maybe only now and then. Between those,
    steps count on by one, unless the loop's own are coarser, as epochs are: they get its next.
    """

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._last: int | None = None  # the number of the step before
        self._told: int | None = None  # the last step that the loop has been seen to log
        self._count = self._count_when_told = 0
        self._is_coarse = False

    @property
    def is_known(self) -> bool:
        """Whether the loop has shown how it counts."""
        return self._clock.follows_steps or self._clock.is_stepped

    def now(self) -> Moment:
        return self._clock.follows_steps, self._clock.iteration

    def is_due(self, period: int) -> bool:
        """Whether a period ends with the step under way."""
        if period < 2 or self._clock.follows_steps or not self.is_known:
            return ends_period(self._count, period)
        iteration = self._clock.iteration
        before = iteration - 1 if self._last is None else min(self._last, iteration)
        return (iteration + 1) // period > (before + 1) // period

    def end(self, at_forward: Moment) -> int | None:
        """The number of the step that has just ended. If that is None, ask `settle` later."""
        self._count += 1
        if not self._clock.follows_steps:
            self._last = at_forward[1] if self.is_known else None
        elif self._told is None and not at_forward[0]:
            return None
        else:
            told, last = self._clock.iteration, self._last
            is_new = self._hear(self._count - (at_forward == self.now()))
            if at_forward != self.now():
                self._last = told
            else:
                self._last = told + 1 if is_new or self._is_coarse or last is None else last + 1
        return self._last

    def settle(self, count: int) -> list[int]:
        """The numbers of the last steps, which ended before the loop had shown how it counts."""
        clock = self._clock
        if not clock.follows_steps:
            first = clock.start + self._count - count
            return [clock.start] * count if self.is_known else [*range(first, first + count)]
        self._is_coarse, self._last = clock.iteration + 1 < self._count, clock.iteration
        if clock.start:  # so that periods end where they did before the resume
            self._count = clock.iteration + 1
        self._told, self._count_when_told = clock.iteration, self._count
        return [clock.iteration - back * (not self._is_coarse) for back in range(count)][::-1]

    def _hear(self, count: int) -> bool:
        """Whether the loop has logged a new step. `count` steps have ended before that."""
        if (told := self._clock.iteration) == self._told:
            return False
        if self._told is not None and told > self._told:
            self._is_coarse = told - self._told < count - self._count_when_told
        self._told, self._count_when_told = told, count
        return True
