"""One writing process for a run's folder, also where the file system has no locks.

`flock` on ``.lock`` settles it where it works. But a cluster's file system may refuse that call, or
honour it within one node only. So the holder also signs ``.holder`` every two seconds, and a
process on another node watches that file before it takes the folder.
"""

import errno
import json
import os
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from writers.files import patiently
from writers.locks import Lock, in_forked_children
from writers.notices import logger
from writers.record.layout import RecordError

_SIGN_EVERY_S = 2.0
_WATCH_S = 10.0  # for a new signature
_LONG_DEAD_S = 120.0  # by two nodes' clocks, which may differ
_SETTLE_S = 0.2  # for a process that took the folder at the same moment

Holder = dict[str, Any]

_claims: dict[Path, "_Claim"] = {}
_lock = Lock()


@contextmanager
def lock_folder(run: Path, role: str) -> Iterator[None]:
    """Keep other processes out of a run's folder, and others with this `role` in this process."""
    run = patiently(run.resolve)
    with _lock:
        claim = _claims.setdefault(run, _Claim(run))
        if role in claim.roles:
            raise _refusal(run, "this same process")
        claim.roles.add(role)
    try:
        claim.take()  # outside the lock, which would hold back Ctrl-C
        yield
    finally:
        with _lock:
            if _claims.get(run) is claim:  # not in a forked child
                claim.roles.remove(role)
                if not claim.roles:
                    _claims.pop(run).give_up()


def watch_for_a_taker(run: Path) -> Callable[[], bool]:
    """For a folder that this process has locked: a quick test of whether it has lost it."""
    claim = _claims.get(patiently(run.resolve))
    return claim.is_taken if claim else lambda: False


def is_signed(run: Path) -> bool:
    """Whether a process has the folder, or had it when it died or was suspended."""
    return patiently(_Claim(run).read) is not None


def is_held(run: Path) -> bool:
    """Whether a process that seems to live has the folder. It waits for nothing."""
    if not (holder := patiently(_Claim(run).read)):
        return holder is not None
    if holder.get("host") == socket.gethostname():
        return (
            holder.get("folder") == str(run.resolve()) and birth(holder["pid"]) == holder["birth"]
        )
    return time.time() - holder["signed"] < _LONG_DEAD_S


class FolderInUse(RecordError):
    pass


class _Claim:
    def __init__(self, run: Path) -> None:
        self.roles: set[str] = set()
        self._run, self._path = run, run / ".holder"
        self._me: Holder = {}
        self._earlier: str | None = None  # the token of the holder before
        self._taker: str | None = None
        self._last_look, self._has_signed = time.time(), False
        self._descriptor: int | None = None
        self._has_ended, self._signing = threading.Event(), threading.Lock()

    def take(self) -> None:
        if self._me:
            return
        has_flock = self._flock()
        earlier = patiently(self.read)
        if earlier is not None and self._is_alive(earlier):
            raise _refusal(self._run, describe_holder(earlier))
        self._earlier, self._last_look = (earlier or {}).get("token"), time.time()
        self._me = this_process() | {"token": os.urandom(8).hex(), "folder": str(self._run)}
        if earlier is not None:
            with suppress(OSError):  # if its holder was only suspended, that signs the old file
                self._path.unlink()
        with suppress(OSError):  # a full disk must not stop the job. The thread tries again
            patiently(self._sign)
        if not has_flock:
            time.sleep(_SETTLE_S)
            if rival := patiently(self._rival):
                raise _refusal(self._run, describe_holder(rival))
        with suppress(RuntimeError):  # no thread can start at interpreter exit
            threading.Thread(target=self._keep_signing, name="writers-lock", daemon=True).start()

    def give_up(self) -> None:
        self._has_ended.set()
        if self._me and self._signing.acquire(timeout=_SIGN_EVERY_S):
            with suppress(Exception):
                if not (self._taker or self._rival()):
                    self._unlink()
            self._signing.release()
        self.close_descriptor()

    def _unlink(self) -> None:
        """Or other processes of this node would be refused for as long as this one lives."""
        for delay in (0.05, 0.2, 0.5):
            with suppress(OSError):
                return self._path.unlink(missing_ok=True)
            time.sleep(delay)

    def close_descriptor(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            with suppress(OSError):
                os.close(descriptor)

    def _flock(self) -> bool:
        """Says whether the file system could lock."""
        if sys.platform == "win32":
            return False
        import fcntl

        try:
            self._descriptor = os.open(self._run / ".lock", os.O_RDWR | os.O_CREAT, 0o666)
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno != errno.EWOULDBLOCK:
                return False
            holder = patiently(self.read)
            who = describe_holder(holder) if holder else "a process that has locked the file .lock"
            raise _refusal(self._run, who) from None
        return True

    def _is_alive(self, holder: Holder) -> bool:
        if holder.get("host") == socket.gethostname():
            is_a_copy = holder.get("folder") != str(self._run)
            is_left_over = holder.get("pid") == os.getpid()  # `_claims` would know of a live one
            return not (is_a_copy or is_left_over) and birth(holder.get("pid")) == holder.get(
                "birth", 0
            )
        if time.time() - (holder.get("signed") or self._changed_at()) > _LONG_DEAD_S:
            return False
        logger.warning(
            f"{self._run} was in use by {describe_holder(holder)}. Waiting {_WATCH_S:g} s, to see "
            "whether that is still alive."
        )
        deadline = time.monotonic() + _WATCH_S
        while time.monotonic() < deadline:
            time.sleep(_SIGN_EVERY_S / 10)
            if (now := patiently(self.read)) is None:
                return False
            if now and now != holder:
                holder.update(now)
                return True
        return False

    def _changed_at(self) -> float:
        with suppress(OSError):
            return self._path.stat().st_mtime
        return time.time()

    def read(self) -> Holder | None:
        """None if there is no holder. One that is in mid-signature is an empty dict."""
        try:
            holder = json.loads(self._path.read_bytes())
            return holder if isinstance(holder["signed"], float) else {}
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return None
        except (ValueError, TypeError, KeyError):
            return {}

    def _rival(self) -> Holder | None:
        holder = self.read()
        return holder if holder and holder.get("token") != self._me["token"] else None

    def _sign(self, opened: BinaryIO | None = None) -> None:
        """In place, since a rename may be missing too."""
        with opened or self._path.open("wb") as file:
            file.write(json.dumps(self._me | {"signed": time.time()}).encode())
            if opened:
                file.truncate()
        self._has_signed = True

    def is_taken(self) -> bool:
        if self._me and not self._taker and time.time() - self._last_look > 2 * _SIGN_EVERY_S:
            self._look()
        return self._taker is not None

    def _keep_signing(self) -> None:
        while not (self._taker or self._has_ended.wait(_SIGN_EVERY_S)):
            self._look()

    def _look(self) -> None:
        """Sign again, unless another process has taken the folder while this one was silent.

        The job may be suspended at any line. So the file is opened before it is read: a late
        signature then goes to a file that the taker has removed.
        """
        with self._signing, suppress(Exception), ExitStack() as stack:
            if self._has_ended.is_set() or self._taker:
                return
            began, file = time.time(), None
            with suppress(OSError):
                file = stack.enter_context(os.fdopen(os.open(self._path, os.O_WRONLY), "wb"))
            holder, was_away = self.read(), time.time() - self._last_look > _WATCH_S
            known = self._me["token"], self._earlier  # a full disk may keep a dead one in place
            if holder and holder.get("token") not in known:
                self._taker = describe_holder(holder)
            elif not holder and was_away and self._has_signed and self._run.is_dir():
                self._taker = "another process" + ", which has ended since" * (holder is None)
            else:
                self._last_look = began
                return self._sign(file)
            logger.warning(
                f"{self._run} has been taken by {self._taker}, while this process gave no sign of "
                "life. This process writes nothing more there."
            )


def this_process() -> Holder:
    born = birth(os.getpid())
    return {
        "host": socket.gethostname(),
        "pid": os.getpid(),
        "birth": born,
        "job": os.environ.get("SLURM_JOB_ID") or os.environ.get("PBS_JOBID"),
        "since": time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(born)),
    }


def birth(pid: Any) -> float | None:
    """When a live process of this machine started. A process id alone may have been used again."""
    import psutil

    with suppress(psutil.Error, TypeError, ValueError):
        process = psutil.Process(pid)
        if process.status() != psutil.STATUS_ZOMBIE:
            return process.create_time()
    return None


def describe_holder(holder: Holder) -> str:
    if not holder:
        return "an unknown process"
    job = f"job {holder['job']}, " if holder.get("job") else ""
    return f"process {holder.get('pid')} on {holder.get('host')} ({job}since {holder.get('since')})"


def _refusal(run: Path, who: str) -> RecordError:
    return FolderInUse(
        f"Another run is writing to {run}: {who}. Stop it, choose another folder, or add to "
        "that run with open_run(join=...)."
    )


def _forget_in_child() -> None:
    """Or a data loader's worker that outlives a kill would keep the lock."""
    while _claims:
        _claims.popitem()[1].close_descriptor()


in_forked_children(_forget_in_child)
