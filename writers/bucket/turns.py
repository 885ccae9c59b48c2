"""Whose turn it is at a URL. Each piece says who owns the run, and who feeds its dashboards."""

import os
import socket
import time
from typing import Any

from writers.bucket.store import BucketError
from writers.record.lock import birth, describe_holder, this_process

SILENT_S = 45.0  # then a process is taken for dead

Turn = dict[str, Any]


class Taken(BucketError):
    """Another job has the URL, or has gone on with its run."""


class InUse(Taken):
    """That job may end."""


def my_turn(copy: str, piece: int, has_left: bool) -> Turn:
    known = this_process()
    return known | {"copy": copy, "piece": piece, "signed": time.time(), "has_left": has_left}


class Watch:
    """Tells whether a turn's process lives, also if its machine's clock is ahead of ours."""

    def __init__(self) -> None:
        self._first_seen: dict[float, float] = {}

    def is_alive(self, turn: Turn | None) -> bool:
        if not turn or turn["has_left"]:
            return False
        if is_here(turn):
            return birth(turn["pid"]) == turn["birth"]
        first = self._first_seen.setdefault(turn["signed"], time.monotonic())
        return max(time.time() - turn["signed"], time.monotonic() - first) < SILENT_S


def is_here(turn: Turn) -> bool:
    return turn["host"] == socket.gethostname()


def is_of_this_process(turn: Turn | None) -> bool:
    return bool(turn and is_here(turn) and turn["pid"] == os.getpid())


def in_use(url: str, turn: Turn) -> InUse:
    return InUse(
        f"Another run is writing to {url}: {describe_holder(turn)}. Stop it, choose another URL, "
        "or add to that run with open_run(join=...)."
    )
