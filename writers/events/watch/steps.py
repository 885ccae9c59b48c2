"""Where a watched model's steps are shown, in a loop that may say so late, seldom or never."""

from writers.events.clock import Clock, ends_period


class Steps:
    """A loop that steps its storage has said so by the forward pass. One that gives `log` its
    steps says so afterwards, and maybe only now and then: between those, steps count on by one.
    """

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._last: int | None = None  # that of the step before
        self._told: int | None = None  # the clock's iteration at the end of that step
        self._count = 0

    @property
    def is_known(self) -> bool:
        """Whether the loop has shown how it counts."""
        return self._clock.follows_steps or self._clock.is_stepped

    def is_due(self, period: int) -> bool:
        """Whether a period ends with the step under way."""
        if period < 2 or self._clock.follows_steps or not self.is_known:
            return ends_period(self._count, period)
        iteration = self._clock.iteration
        before = iteration - 1 if self._last is None else min(self._last, iteration)
        return (iteration + 1) // period > (before + 1) // period

    def end(self, at_forward: int) -> int:
        """The step that has just ended. `at_forward` was the iteration at its last forward pass."""
        told, last = self._clock.iteration, self._last
        if self._clock.follows_steps:
            is_new = told != at_forward or self._told is None
            has_gone_back = self._told is None or last is None or told < self._told
            step = told if is_new else told + 1
            if not (has_gone_back or last is None or (is_new and told >= last)):
                step = max(step, last + 1)
            self._told = told
        else:
            step = at_forward if self.is_known else at_forward + self._count
        self._last, self._count = step, self._count + 1
        return step
