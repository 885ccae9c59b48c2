"""Letting a worker's thread have the interpreter lock.

A loop of pure Python leaves it that lock only every 5 ms, which is too seldom to keep up.
"""

import sys
import threading
import time

_TURN_S, _WRITES_FOR_A_TURN, _MAX_TURNS = 60e-6, 64, 64
_TURNS_AT_ONCE = 32  # each time that the lock changes hands costs more than one short turn


class Turns:
    """One worker's. A back end that is slow or stuck uses no processor, and so gets none."""

    def __init__(self) -> None:
        self._clock: int | None = None
        self._owed = 0
        self._stuck_at = -1  # the write during which it had no use for a turn

    def note_the_thread(self) -> None:
        """Call it on the worker's thread."""
        if sys.platform == "linux":
            self._clock = time.pthread_getcpuclockid(threading.get_ident())

    def give(self, handed: int, done: int, writes_each: int) -> None:
        """After a write. The turns grow with the square of a worker's lag, up to 4 ms a write."""
        self._owed += min(((handed - done) * writes_each // _WRITES_FOR_A_TURN) ** 2, _MAX_TURNS)
        if self._owed >= _TURNS_AT_ONCE:
            owed, self._owed = self._owed, 0
            if done != self._stuck_at and not self.stand_back(owed * _TURN_S):
                self._stuck_at = done

    def stand_back(self, seconds: float) -> bool:
        """Sleep, and say whether the worker was seen to compute meanwhile."""
        before = self._cpu_time()
        time.sleep(seconds)
        return self._cpu_time() - before > seconds / 4

    def _cpu_time(self) -> float:
        try:
            return 0 if self._clock is None else time.clock_gettime(self._clock)
        except OSError:  # the thread has ended
            return 0
