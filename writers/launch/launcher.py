"""Running a command as if nothing stood around it.

The command keeps the standard input, the terminal and the process group. So Ctrl-C, Ctrl-Z and a
debugger work with no help. Only its output goes through the relay.
"""

import fcntl
import json
import os
import resource
import select
import signal
import socket
import subprocess
import sys
import tempfile
import termios
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from writers.bucket.contents import STATE
from writers.launch import ending, relay
from writers.launch.stand_in import Command
from writers.process import LAUNCH, own_python
from writers.record import layout
from writers.record.launched import Begun
from writers.run.notifier import Notifier
from writers.urls import as_typed, url_of

_LOOK_S = 10
_TOGETHER_S = 0.1  # a signal that reaches the relay within so long was sent to the command too


def launch(words: list[str], folder: str | None, to: list[str], urls: list[str]) -> NoReturn:
    with tempfile.TemporaryDirectory(prefix="writers-launch-", ignore_cleanup_errors=True) as own:
        Path(own, "urls").write_text(" ".join(urls))
        notifier = Notifier(urls) if urls else None
        launcher = _Launcher(words, {"launch": own, "dir": folder, "to": to})
        code = launcher.wait()
        attempts = ending.record(launcher.command, code, launcher.memory.was_short())
    if notifier:
        ending.tell(attempts, notifier)
    if not attempts:
        print(f"writers: no run could be kept in {as_typed(folder or 'runs')}.", file=sys.stderr)
    elif (
        folder
        and not url_of(Path(folder))
        and not any(each.run.is_relative_to(folder) for each in attempts)
    ):
        print(
            f"writers: the run is in {as_typed([*attempts][-1].run)}, and not in --dir.",
            file=sys.stderr,
        )
    for attempt in [each for each, was_left_open in attempts.items() if was_left_open]:
        _bring_level(attempt, to)
    for run in {each.run for each in attempts}:
        if url_of(run) or (run / STATE).exists():
            from writers.bucket.opening import send_again

            send_again(run)
    if notifier:
        notifier.close()
    if code < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(OSError):
            signal.signal(-code, signal.SIG_DFL)
        signal.raise_signal(-code)
    sys.exit(code if code >= 0 else 128 - code)


def _bring_level(attempt: Begun, to: list[str]) -> None:
    """The back ends of an attempt that could not close them."""
    if layout.attempt_file(attempt.run, attempt.number).exists():
        command, environment = own_python("writers.cli.rescue", [*attempt[:2], *to])
        subprocess.call(
            command, env=environment, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL
        )


class _Launcher:
    def __init__(self, words: list[str], options: dict[str, Any]) -> None:
        self.memory = ending.Memory()
        self._streams: dict[int, int] = {}  # for each of ours, the end from which the relay reads
        is_one = os.path.samestat(os.fstat(1), os.fstat(2))  # then their order is kept
        ends = [self._stream(number) for number in ([1] if is_one else [1, 2])]
        self._resize()
        self._signals, woken = os.pipe()
        os.set_blocking(woken, False)
        signal.set_wakeup_fd(woken)
        for number in [*relay.PASSED_ON, signal.SIGCHLD, signal.SIGWINCH]:
            if signal.getsignal(number) != signal.SIG_IGN or number == signal.SIGCHLD:
                signal.signal(number, lambda *_: None)  # the command inherits an ignored one
        paths = [str(Path(__file__).with_name("site")), os.environ.get("PYTHONPATH")]
        own = {LAUNCH: json.dumps(options), "PYTHONPATH": os.pathsep.join(filter(None, paths))}
        if any(map(os.isatty, ends)):  # a pager would wait for keys on the terminal of the output
            own |= dict.fromkeys(["PAGER", "GIT_PAGER", "MANPAGER"], "cat")
        started = time.time()
        shell = ["env"] * ("=" not in words[0])  # it takes a script with no #! as a shell does
        self._process = subprocess.Popen(
            [*shell, *words], stdout=ends[0], stderr=ends[-1], env=os.environ | own, close_fds=False
        )
        for end in ends:
            os.close(end)
        self.command = Command(options["launch"], words, self._process.pid, started, options["dir"])
        self._start_the_relay()
        self._seen: dict[int, float] = {}  # when the relay last had each signal
        self._due: list[tuple[float, int]] = []  # ours, which may have to be passed on

    def _stream(self, number: int) -> int:
        self._streams[number], end = os.openpty() if os.isatty(number) else os.pipe()
        if os.isatty(end):
            modes = termios.tcgetattr(number)
            modes[1] &= ~termios.OPOST  # the real terminal does that
            termios.tcsetattr(end, termios.TCSANOW, modes)
        return end

    def _resize(self) -> None:
        for number, stream in self._streams.items():
            with suppress(OSError):  # it is no terminal
                size = fcntl.ioctl(number, termios.TIOCGWINSZ, bytes(8))
                fcntl.ioctl(stream, termios.TIOCSWINSZ, size)

    def _start_the_relay(self) -> None:
        self._control, theirs = socket.socketpair()
        command, environment = own_python(relay.__name__)
        streams = [(stream, number) for number, stream in self._streams.items()]
        environment["WRITERS_RELAY"] = json.dumps([self.command, theirs.fileno(), streams])
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, relay.PASSED_ON)
        with theirs:
            files = [theirs.fileno(), *self._streams.values()]
            self._relay = subprocess.Popen(
                command, env=environment, stdin=subprocess.DEVNULL, pass_fds=files
            )
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def wait(self) -> int:
        """Until the command has ended and its output is stored."""
        while (code := self._process.poll()) is None:
            self._listen()
        for _ in range(3):
            with suppress(OSError):
                self._control.send(b"e")
            asked = self._relay
            while asked is self._relay:
                if relay.STORED in self._listen():
                    break
            if asked is self._relay:
                break
        signal.set_wakeup_fd(-1)
        for number in relay.PASSED_ON:
            if callable(signal.getsignal(number)):
                signal.signal(number, signal.SIG_DFL)
        return code

    def _listen(self) -> bytes:
        """Returns what the relay has said."""
        files: list[Any] = [self._signals, self._control]
        ready = select.select(files, [], [], _TOGETHER_S / 4 if self._due else _LOOK_S)[0]
        self.memory.was_short()
        now, said = time.monotonic(), b""
        for number in os.read(self._signals, 256) if self._signals in ready else ():
            if number == signal.SIGWINCH:
                self._resize()
            self._due += [(now, number)] * (number != signal.SIGCHLD)
        if self._control in ready:
            with suppress(ConnectionError):
                said = self._control.recv(256)
            if not said:
                self._relay.wait()
                time.sleep(_TOGETHER_S)
                self._start_the_relay()
        for number in said:
            self._seen[number] = now
            if (stream := self._streams.pop(number - relay.READER_GONE, None)) is not None:
                os.close(stream)
        while self._due and now > self._due[0][0] + _TOGETHER_S:
            when, number = self._due.pop(0)
            if self._seen.get(number, 0) < when - _TOGETHER_S:
                self._process.send_signal(number)
        return said
