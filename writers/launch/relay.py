"""The process that passes a command's output on, and stores it. It outlives the launcher.

It tells the launcher things by single bytes: the number of each signal that reaches it too, that a
stream's reader has gone, and that all output so far is stored.
"""

import json
import os
import select
import shutil
import signal
import time
from contextlib import suppress
from pathlib import Path

from writers.launch import ending
from writers.launch.keeper import Keeper
from writers.launch.stand_in import Command
from writers.record import launched
from writers.run.notifier import Notifier

_NAMES = "SIGINT SIGTERM SIGHUP SIGQUIT SIGUSR1 SIGUSR2 SIGALRM SIGXCPU SIGURG"
PASSED_ON = [getattr(signal, name) for name in _NAMES.split()]
STORED, READER_GONE = 0, 200  # the second is added to the stream's number
_DRAIN_S, _PATIENCE_S = 2.0, 5.0


class Relay:
    """`streams` has, for each file descriptor to read, the one to write to."""

    def __init__(self, command: Command, control: int, streams: dict[int, int]) -> None:
        self._command, self._control, self._streams = command, control, streams
        self._keeper, self._has_ended, self._is_dropping = Keeper(command), False, False

    def work(self) -> None:
        listened = [self._control]
        while self._streams or listened:
            ready = select.select([*self._streams, *listened], [], [])[0]
            for each in ready:
                if each != self._control:
                    self._pass_on(each)
            if self._control in ready:
                listened = listened if self._obey() else []
        self._keeper.finish()
        if not self._has_ended:  # the launcher has died
            attempts = ending.record(self._command, None, False)
            if urls := launched.urls(Path(self._command.launch)):
                ending.tell(attempts, notifier := Notifier(urls))
                notifier.close()
            shutil.rmtree(self._command.launch, ignore_errors=True)

    def _obey(self) -> bool:
        """The launcher's one request says that the command has ended."""
        with suppress(OSError):
            if os.read(self._control, 1):
                self._has_ended, deadline = True, time.monotonic() + _DRAIN_S
                while ready := select.select(self._streams, [], [], 0.01)[0]:
                    waited = sum(map(self._pass_on, ready))
                    if time.monotonic() > (deadline := deadline + waited):  # a child goes on
                        break
                self._keeper.finish()
                os.write(self._control, bytes([STORED]))
                return True
        return False

    def _pass_on(self, stream: int) -> float:
        """Returns how long its reader took."""
        data, start, target = b"", time.monotonic(), self._streams[stream]
        with suppress(OSError):  # a terminal's way to end
            data = os.read(stream, 1 << 16)
        is_over, rest = not data, data
        try:
            while rest and select.select([], [target], [])[1]:
                with suppress(BlockingIOError):
                    rest = rest[os.write(target, rest) :]
        except BrokenPipeError:  # the command must meet it too, as into `head`
            is_over = True
            with suppress(OSError):
                os.write(self._control, bytes([READER_GONE + target]))
        except OSError:  # its terminal has gone, or its disk is full
            pass
        waited = time.monotonic() - start
        self._keep(data, stream)
        if is_over:
            os.close(stream)
            del self._streams[stream]
        return waited

    def _keep(self, data: bytes, stream: int) -> None:
        """A flood is slowed, as by a terminal. For a disk that hangs, the command doesn't wait."""
        deadline = time.monotonic() + _PATIENCE_S * (not self._is_dropping)
        while self._keeper.is_behind() and time.monotonic() < deadline:
            time.sleep(0.01)
        was_dropping, self._is_dropping = self._is_dropping, self._keeper.is_behind()
        if not was_dropping or not self._is_dropping:
            gap = b"\n[Output is left out here, since it could not be stored in time.]\n"
            self._keeper.add(gap if self._is_dropping else data, stream)


def main() -> None:
    fields, control, streams = json.loads(os.environ.pop("WRITERS_RELAY"))
    os.set_blocking(control, False)
    signal.set_wakeup_fd(control, warn_on_full_buffer=False)
    for number in PASSED_ON:
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, PASSED_ON)
    Relay(Command(*fields), control, dict(streams)).work()
