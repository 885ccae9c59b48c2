"""``attempt-<n>.json``: what made an attempt, when it last lived, and how it ended."""

import json
import math
import os
import platform
import re
import socket
import sys
import threading
import time
import traceback
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

from writers.files import patiently, replacing
from writers.locks import in_forked_children
from writers.masking import mask_command, mask_text
from writers.record import layout
from writers.record.lock import birth
from writers.record.setup import printed_by

SIGN_OF_LIFE_S = 30  # how often a live attempt renews its facts

_PACKAGES = ("writers", "torch", "numpy", "detectron2", "lightning", "transformers", "wandb")
_MAX_ERRORS = 16
_GIT_WAIT_AT_THE_END_S = 1
SILENT_S = 4 * SIGN_OF_LIFE_S

reserved: dict[Path, int] = {}  # by run: a number that a bucket has granted to this process
in_forked_children(reserved.clear)


class Ending(NamedTuple):
    status: Literal["finished", "failed", "stopped"] = "finished"
    traceback: str | None = None
    signal: str | None = None
    time: float | None = None  # of the exception
    rank: int | None = None  # on which that was raised
    errors: dict[int, str] | None = None  # each rank's traceback
    exit_code: int | None = None

    @classmethod
    def of(cls, error: BaseException | None) -> "Ending":
        if error is None or (isinstance(error, SystemExit) and not error.code):
            return cls()
        status: Any = "stopped" if isinstance(error, KeyboardInterrupt) else "failed"
        text = mask_text("".join(traceback.format_exception(error)))
        code = error.code if isinstance(error, SystemExit) else None
        return cls(status, text, time=time.time(), exit_code=code if type(code) is int else None)

    def among(self, others: Mapping[int, "Ending"]) -> "Ending":
        """Rank 0's, beside other ranks' failures. The first is the cause of the rest."""
        failed = {
            r: each for r, each in ({0: self} | dict(others)).items() if each.status == "failed"
        }
        if not failed:  # but another may have been stopped, as by a signal
            stopped = [each._replace(rank=rank) for rank, each in others.items()]
            return stopped[0] if stopped and self.status == "finished" else self
        ranks = sorted(failed, key=lambda rank: failed[rank].time or math.inf)
        errors = {rank: failed[rank].traceback or "" for rank in ranks[:_MAX_ERRORS]}
        return failed[ranks[0]]._replace(signal=self.signal, rank=ranks[0], errors=errors)


class Facts:
    """Made on the record's thread. git is asked on yet another, since it may be slow."""

    def __init__(
        self,
        run: Path,
        start_iter: int | None,
        join: str | None,
        config: str | None,
        own: Mapping[str, Any] | None = None,
    ) -> None:
        self._run, self._number = run, -1
        self._facts: dict[str, Any] = {
            "start_iter": start_iter,
            "join": join,
            "parent": None,
            "config": config,
            "hparams": {},
            "command": mask_command([sys.executable, *_arguments()]),
            "folder": _working_folder(),
            "git": None,
            "host": socket.gethostname(),
            "pid": os.getpid(),
            "versions": _versions(),
            "started": time.time(),
            "status": "running",
        } | dict(own or {})
        self.started: float = self._facts["started"]
        self._git = threading.Thread(target=self._ask_git, name="writers-git", daemon=True)
        with suppress(RuntimeError):  # no thread can start at interpreter exit
            self._git.start()

    def claim(self) -> int:
        if self._number < 0 and reserved and self._run.resolve() in reserved:
            self._number = reserved.pop(self._run.resolve())
            self.save(0)
        elif self._number < 0:
            self._number = claim(self._run, self._facts | {"size": 0, "alive": time.time()})
        return self._number

    def save(self, size: int, **changes: Any) -> None:
        """Each call is a sign of life. `size` is how many bytes the attempt's file has."""
        self._facts.update(changes, size=size, alive=time.time())
        with replacing(layout.facts_file(self._run, self._number), "w", durable=False) as file:
            file.write(json.dumps(dict(self._facts), indent=1))

    def add_hparams(self, values: dict[str, Any]) -> None:
        """So that a reader need not search the events for them. They go with the next `save`."""
        self._facts["hparams"] = self._facts["hparams"] | values

    def end(self, size: int, ending: Ending, lost: list[str]) -> None:
        """On a disk that is too full to say what was `lost`, an empty file says that it was."""
        self.wait_for_git()
        changes = ending._asdict() | {"lost": lost or None, "time": None}
        try:
            self.save(size, **{key: value for key, value in changes.items() if value is not None})
        except OSError:
            if lost:
                loss_file(self._run, self._number).touch()
            raise

    def wait_for_git(self) -> None:
        if self._git.is_alive():
            self._git.join(_GIT_WAIT_AT_THE_END_S)

    def end_in(self, run: Path, size: int) -> None:
        """For a joiner whose run has been moved there."""
        self._run = run
        with suppress(OSError):
            self.end(size, Ending(), [])

    def _ask_git(self) -> None:
        options = ["--porcelain=v2", "--branch", "--untracked-files=no"]
        status = printed_by("git", "--no-optional-locks", "status", *options)
        if commit := re.match(r"# branch.oid ([0-9a-f]+)\n", status):
            is_dirty = bool(re.search("^[^#]", status, re.M))
            self._facts["git"] = {"commit": commit[1], "dirty": is_dirty}


def claim(run: Path, facts: dict[str, Any]) -> int:
    """Take the next attempt's number, which no other process can then have."""
    while True:
        layout.create(run)
        number = max(layout.attempt_numbers(run), default=-1) + 1
        with suppress(FileExistsError), open(layout.facts_file(run, number), "x") as file:
            with suppress(OSError):  # the number is this attempt's all the same
                file.write(json.dumps(facts))
                file.close()
            return number


def amend(run: Path, number: int, changes: dict[str, Any]) -> None:
    """For an attempt whose process has ended, or hangs."""
    if changes and (facts := read_facts(run, number)):
        with replacing(layout.facts_file(run, number), "w", durable=False) as file:
            file.write(json.dumps(facts | changes, indent=1))


def loss_file(run: Path, number: int) -> Path:
    return layout.facts_file(run, number).with_suffix(".lost")


def read_facts(run: Path, number: int) -> dict[str, Any]:
    """Empty for an attempt of version 1, and where the file can't be read."""
    try:
        facts = json.loads(patiently(layout.facts_file(run, number).read_bytes))
    except (OSError, ValueError):
        return {}
    return facts if isinstance(facts, dict) else {}


def is_running(facts: dict[str, Any]) -> bool:
    """Whether an attempt has neither ended nor been killed."""
    return facts.get("status") == "running" and is_alive(facts)


def is_alive(facts: dict[str, Any]) -> bool:
    """Whether an attempt's process lives. On another host, that shows by its signs of life."""
    if facts.get("host") != socket.gethostname():
        return time.time() - facts.get("alive", 0) < SILENT_S
    born = birth(facts.get("pid"))
    return born is not None and born < facts.get("started", 0) + 2  # or its id was used again


def has_ended(facts: dict[str, Any]) -> bool:
    """For certain: one that has gone silent on another host may wake."""
    is_here = facts.get("host") == socket.gethostname()
    return facts.get("status") != "running" or (is_here and not is_alive(facts))


def has_failed(run: Path, without: int | None = None) -> bool:
    """Whether the run's training has ended, and not by finishing."""
    facts = training_facts(run, without)
    return facts.get("status", "finished") != "finished" and not is_running(facts)


def training_facts(run: Path, without: int | None = None) -> dict[str, Any]:
    """Of the last attempt that neither has joined the run nor only scores it."""
    found = (read_facts(run, n) for n in reversed(layout.attempt_numbers(run)) if n != without)
    return next((e for e in found if e and not (e.get("join") or e.get("only_scores"))), {})


def _arguments() -> list[str]:
    return sys.orig_argv[1:] or sys.argv


def _working_folder() -> str | None:
    with suppress(OSError):  # it has been deleted
        return os.getcwd()
    return None


def _versions() -> dict[str, str]:
    """Of the packages that are loaded."""
    loaded = {name: vars(sys.modules[name]) for name in _PACKAGES if sys.modules.get(name)}
    found = {
        name: str(each["__version__"]) for name, each in loaded.items() if "__version__" in each
    }
    return {"python": platform.python_version()} | found
