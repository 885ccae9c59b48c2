"""The helper process, in which a run's back ends cost training no interpreter time.

It follows the record as ``writers sync`` does. If training dies, it delivers the rest, and ends.
"""

import json
import logging
import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

from writers import signals
from writers.delivery.guest import Guest, Host
from writers.notices import describe, logger
from writers.record import layout
from writers.record.attempt import Record
from writers.record.facts import Ending, has_failed

_AFTER_A_DEATH_S, _FLUSH_S = 300, 3600
_NICENESS = 10  # where cores are few, training goes first. W&B's process inherits it
_LAUNCHERS_WORD_S = 0.3  # by then it has noted how training ended


class Task(NamedTuple):
    """`recipe` is a pickled function that makes the outlet."""

    name: str
    recipe: bytes
    run: Path
    config: Mapping[str, Any]
    period: int | None
    host: Host


class _Server(logging.Handler):
    """Each request is a back end's key, a method's name and its arguments."""

    def __init__(self, connection: Connection) -> None:
        super().__init__()
        self._connection, self._sending = connection, threading.Lock()
        self._guests: dict[int, Guest] = {}
        self._tasks: dict[int, Task] = {}

    def emit(self, record: logging.LogRecord) -> None:
        if not self._send(None, (record.name, record.levelno, record.getMessage())):
            with suppress(OSError):
                print(record.getMessage(), file=sys.stderr)

    def _send(self, key: int | None, answer: object) -> bool:
        with self._sending, suppress(OSError):
            self._connection.send((key, answer))
            return True
        return False

    def serve(self, parent: int) -> None:
        with suppress(EOFError, OSError):
            while os.getppid() == parent:  # its forked children may keep the connection open
                if self._connection.poll(0.2):
                    key, name, arguments = self._connection.recv()
                    job = getattr(self, name), key, arguments
                    threading.Thread(target=self._answer, args=job, name="writers-task").start()
        self._connection.close()
        for thread in [each for each in threading.enumerate() if each.name == "writers-task"]:
            thread.join(_AFTER_A_DEATH_S / 10)
        time.sleep(_LAUNCHERS_WORD_S * bool(self._guests))
        for key, guest in self._guests.items():
            ending = Ending("failed" if has_failed(self._tasks[key].run) else "finished")
            guest.begin_close(ending, time.monotonic() + _AFTER_A_DEATH_S)
        for key, guest in self._guests.items():
            if guest.wait_until_closed() and not guest.is_retired:
                name, _, run, _, _, host = self._tasks[key]
                with suppress(OSError):
                    layout.rescued(run, host.number, name).touch()

    def _answer(self, method: Callable[..., object], key: int, arguments: Any) -> None:
        try:
            self._send(key, (True, method(key, *arguments)))
        except Exception as error:
            self._send(key, (False, describe(error)))

    def follow(self, key: int, task: Task) -> None:
        make, read = pickle.loads(task.recipe), Record(task.run).read
        guest = Guest(task.run, lambda: (make(), task.config), read, host=task.host)
        self._tasks[key] = task
        guest.period, self._guests[key] = task.period, guest
        guest.follow()

    def flush_one(self, key: int) -> str:
        """What has gone wrong, if anything."""
        guest = self._guests[key]
        if guest.flush(time.monotonic() + _FLUSH_S):
            return ""
        error = guest.retry.error or guest.failure
        return describe(error) if error else "some events were left out"

    def end(self, key: int, failed: bool, seconds: float, is_final: bool) -> tuple[list[str], bool]:
        """What it has not delivered, and whether a sync may. If not final, a thread goes on."""
        guest, ending = self._guests[key], Ending("failed" if failed else "finished")
        guest.is_retired |= not is_final
        guest.begin_close(ending, time.monotonic() + seconds)
        answer = guest.wait_for_the_end()
        del self._guests[key]
        return answer


def main() -> None:
    os.nice(_NICENESS)
    for number in [*signals.ENDING, signal.SIGTTOU]:  # a scheduler sends them to all
        signal.signal(number, signal.SIG_IGN)
    logger.addHandler(server := _Server(Connection(os.dup(0))))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    parent, (script, *sys.argv) = int(sys.argv[1]), json.loads(os.environ.pop("WRITERS_SCRIPT"))
    sys.modules["__main__"].__file__ = script  # W&B and MLflow note it with their runs
    server.serve(parent)
