"""`Attendant`: the thread that notes an attempt's set-up, the machine's load, and a hang."""

import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from writers.delivery.assignment import Owner
from writers.files import replacing
from writers.masking import mask_text
from writers.notices import logger
from writers.record import layout, load, setup

FIRST_SAMPLE_S, _SAMPLE_S = 2.0, 10.0
_SAMPLES = 2000  # after so many, they come ever further apart
_WAIT_AT_THE_END_S = 1


class Attendant:
    """`note` changes the attempt's facts. Nothing depends on its work, so no failure counts."""

    def __init__(self, owner: Owner, run: Path, number: int, note: Callable[..., None]) -> None:
        self._owner, self._run, self._number, self._note = owner, run, number, note
        self._started = self._last_put = time.monotonic()
        self._longest_pause, self._is_stalled = 0.0, False
        self._is_left = False  # the run may have been moved since
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._work, name="writers-attendant", daemon=True)
        with suppress(RuntimeError):  # no thread can start at interpreter exit
            self._thread.start()

    def hear_of_a_put(self) -> None:
        before, self._last_put = self._last_put, time.monotonic()
        self._longest_pause = max(self._longest_pause, self._last_put - before)
        if self._is_stalled:
            self._is_stalled = False
            self._note(stalled=None)

    def end(self) -> None:
        self._ended.set()
        if self._thread.is_alive():
            self._thread.join(_WAIT_AT_THE_END_S)
        self._is_left = True

    def _work(self) -> None:
        with suppress(Exception):
            found = setup.collect()
            if not (self._is_left or self._owner.is_replaced()):
                setup.save(self._run, self._number, found)
        sample, due = load.Sampler(self._run), time.monotonic() + FIRST_SAMPLE_S
        while not self._ended.wait(min(due - time.monotonic(), self._owner.stall_s / 4)):
            if self._owner.is_replaced():
                return
            with suppress(Exception):
                self._look_for_a_stall()
            if (now := time.monotonic()) >= due:
                due = now + max(_SAMPLE_S, (now - self._started) / _SAMPLES)
                place = {"step": self._owner.buffer.clock.iteration, "wall_time": time.time()}
                with suppress(Exception):
                    load.add(self._run, self._number, place | sample())

    def _look_for_a_stall(self) -> None:
        """A job that logs once an epoch, or has long evaluations, shows that by its first pause."""
        pause = time.monotonic() - self._last_put
        if not self._is_stalled and pause > max(self._owner.stall_s, 2 * self._longest_pause):
            self._is_stalled = True
            self._owner.on_stall(pause)
            path = layout.side_file(self._run, self._number, "stacks")
            with replacing(path, "wb", durable=False) as file:
                file.write(mask_text(_stacks()).encode(errors="replace"))
            self._note(stalled=time.time() - pause, stalled_ranks=None)
            if ranks := self._owner.where_ranks_are():
                logger.warning(f"Nothing has been logged for {pause:.0f} s. {ranks}")
                self._note(stalled_ranks=ranks)


def _stacks() -> str:
    """The main thread's comes first, and those of this library last."""
    frames = sys._current_frames()  # noqa: SLF001
    threads = sorted(threading.enumerate(), key=lambda each: each.name.startswith("writers-"))
    names = {each.ident: each.name for each in threads}
    names |= {key: str(key) for key in frames if key not in names}
    return f"At {time.strftime('%Y-%m-%d %H:%M:%S')}:\n" + "".join(
        f"\nThread {name}:\n{''.join(traceback.format_stack(frames[key]))}"
        for key, name in names.items()
        if key in frames
    )
