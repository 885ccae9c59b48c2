"""`Keeper`: the relay's thread that stores output, so that no disk can hold up a `print`."""

import math
import os
import threading
import time
from collections import Counter, deque
from contextlib import closing, suppress
from pathlib import Path

from writers.launch import stand_in
from writers.launch.inside import FOR_STACKS
from writers.launch.stand_in import Command
from writers.launch.transcript import Transcript
from writers.masking import secrets_in
from writers.record import launched, layout
from writers.record.facts import SILENT_S, amend, is_running
from writers.record.launched import Begun
from writers.urls import url_of

_SAVE_EVERY_S, _WAIT_S, _PATIENCE_S = 0.5, 30, 60
_RECENT_READS = 500  # of what lies between two runs
_MAX_WAITING_BYTES = 16 << 20
_LOOKS_AT_A_SILENT_ONE = 6  # a job that was suspended has woken by then


class Keeper:
    def __init__(self, command: Command) -> None:
        self._command, self._launch = command, Path(command.launch)
        self._secrets = [*secrets_in(command.words, os.environ), *launched.urls(self._launch)]
        self._is_left_to_us = stand_in.is_left_to_us(command)
        self._transcript, self._attempts = Transcript(self._secrets), list[Begun]()
        self._count = 0  # of the attempts that it has heard of
        self._silent: Counter[tuple[Begun, float]] = Counter()  # how often each was seen so
        self._waiting: deque[tuple[float, bytes, int]] = deque()
        self._recent: deque[tuple[float, bytes, int]] = deque(maxlen=_RECENT_READS)
        self._added = self._taken = 0  # bytes
        self._has_ended, self._sending = False, threading.Lock()
        self._woken, self._awaited = threading.Event(), list[threading.Event]()
        threading.Thread(target=self._work, daemon=True).start()

    def add(self, data: bytes, stream: int) -> None:
        self._added += len(data)
        self._waiting.append((time.time(), data, stream))

    def is_behind(self) -> bool:
        return self._added - self._taken > _MAX_WAITING_BYTES

    def finish(self) -> None:
        """The command has ended. Wait until all that it has printed is stored."""
        self._has_ended = True
        self._awaited.append(done := threading.Event())
        self._woken.set()
        done.wait(_WAIT_S)
        if self._count and self._sending.acquire(timeout=_WAIT_S):  # the stand-in has left its URL
            self._sending.release()

    def _work(self) -> None:
        while True:
            awaited, self._awaited = self._awaited, []
            until = time.time()
            with suppress(Exception):
                self._find_the_attempts()
            self._take(until)
            with suppress(Exception):
                self._save()
            for each in awaited:
                each.set()
            self._woken.wait(_SAVE_EVERY_S / (50 if self._waiting else 1))
            self._woken.clear()

    def _take(self, until: float) -> None:
        while self._waiting and self._waiting[0][0] <= until:
            self._recent.append(piece := self._waiting.popleft())
            self._transcript.add(*piece[1:])
            self._taken += len(piece[1])

    def _find_the_attempts(self) -> None:
        for attempt in launched.begun(self._launch)[self._count :]:
            launched.make_way(self._launch)
            earlier = [facts for each in self._attempts if self._count and (facts := each.facts())]
            end = max((each["alive"] for each in earlier), default=math.inf)
            if end <= attempt.started and not any(map(is_running, earlier)):  # a sweep's next trial
                self._take(attempt.started)
                self._save_all()
                self._transcript, self._attempts = Transcript(self._secrets), []
                for _, data, stream in [each for each in self._recent if each[0] > end]:
                    self._transcript.add(data, stream)
            self._attempts = [*(self._attempts if self._count else ()), attempt]
            self._count += 1
        if not self._count and (self._has_ended or (not self._attempts and self._is_due())):
            stand_in.make(self._command, self._has_ended)
            self._attempts = launched.begun(self._launch, "stand-in")
            for each in [e for e in self._attempts if url_of(e.run) and not self._has_ended]:
                threading.Thread(target=self._send_on, args=[each.run], daemon=True).start()

    def _send_on(self, run: Path) -> None:
        """A stand-in at a URL, until the command opens a run. The launcher sends the end."""
        from writers.bucket.opening import Hold

        with suppress(Exception):
            hold = Hold(run, None, "resume")  # it may wait for a job that has gone silent
            with self._sending, closing(hold):
                if not self._count:
                    hold.begin()
                while not self._count:
                    time.sleep(_SAVE_EVERY_S)

    def _is_due(self) -> bool:
        return self._is_left_to_us or time.time() > self._command.started + _PATIENCE_S

    def _save(self) -> None:
        self._save_all()
        for each in self._attempts if self._count and not self._has_ended else ():
            with suppress(OSError):
                self._ask_a_silent_one(each)

    def _save_all(self) -> None:
        for each in self._attempts:
            self._transcript.save(each)

    def _ask_a_silent_one(self, attempt: Begun) -> None:
        """One that hangs with the interpreter lock can't write its stacks. `faulthandler` can."""
        facts, stacks = attempt.facts(), self._launch / f"stacks-{attempt.pid}"
        if time.time() < (since := facts.get("alive", 0)) + SILENT_S or not is_running(facts):
            return
        self._silent[attempt, since] += 1
        if self._silent[attempt, since] == _LOOKS_AT_A_SILENT_ONE:
            start = stacks.stat().st_size  # it has the handler
            os.kill(attempt.pid, FOR_STACKS)
            time.sleep(0.2)
            if text := stacks.read_bytes()[start:]:
                layout.side_file(attempt.run, attempt.number, "stacks").write_bytes(text)
                amend(attempt.run, attempt.number, {"stalled": since})
