"""The W&B runs that this process logs to, each of which it may share with the user's own code."""

import re
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any
from weakref import WeakSet

from writers import internals
from writers.backends.wandb.ledger import Ledger, announced, last_run, run_ids
from writers.backends.wandb.rows import Entry
from writers.backends.wandb.start import Arguments, default_settings, setting, start
from writers.files import find
from writers.locks import in_forked_children

_BACKLOG_S, _COUNTING_S = 0.01, 1.0

backends: "WeakSet[Any]" = WeakSet()  # that have been made, and not closed
_sessions: dict[int, "Session"] = {}  # by the identity of the run, until that is finished
_ending: "WeakSet[Any]" = WeakSet()  # runs that `wandb.run` may still be, while they finish
_joined: "WeakSet[Any]" = WeakSet()  # runs that a back end logs to, or has logged to
_lock = threading.RLock()


class Session:
    """One run object, from `wandb.init` to its `finish`. Hold `lock` while logging.

    Attributes:
        is_ours: this library started the run, so it sets the axis and ``_step``, and finishes it.
        users: for each back end that logs to it, the arguments that it would have started one with.
    """

    def __init__(
        self, run: Any, is_ours: bool, home: Path | None, ledger: Ledger | None = None
    ) -> None:
        """With a `ledger`, it only fills the gaps of a run that a script logs to by itself."""
        self.run, self.is_ours, self.home = run, is_ours, home
        self.users: dict[object, Arguments] = {}
        self.lock, self.is_finishing = threading.RLock(), False
        self.has_finished = threading.Event()
        self._log = run.log
        self._ledger = ledger
        self._is_shared = run.settings.mode == "shared"  # the server numbers its rows
        self._sets_steps = bool(is_ours or ledger) and not (self._is_shared or syncs_tensorboard())
        self._first_step = 0
        self._free_step = 0  # the lowest ``_step`` that W&B would still take, as far as we know
        self._users_last: tuple[int, int] | None = None  # the step given, and the one it became
        self._steps_lock = threading.RLock()
        self._counts_until = self._last_row_at = 0.0
        if run.disabled or ledger:
            return
        _sessions[id(run)] = self
        internals.around_finish(run, self._before_finish, self.has_finished.set)
        if not (self._is_shared or syncs_tensorboard()):
            run.log = self._log_for_the_user
            if (wandb := sys.modules["wandb"]).run is run:
                wandb.log = run.log  # type: ignore[attr-defined]

    def ledger(self) -> Ledger:
        if self._ledger is None:
            opened = Ledger(self.run, self.home)
            self._first_step = opened.first_free_step() if self._sets_steps else 0
            self._ledger = opened
        return self._ledger

    def plan(self, entries: Sequence[Entry]) -> list[tuple[int, bool]]:
        """Each row's ``_step``, and whether W&B's count must be moved on to reach it."""
        counted = self._count()
        planned = []
        for entry in entries:
            step = counted
            if self._sets_steps:
                step = max(step, self._first_step, entry.wanted_step)
            planned.append((step, step > counted))
            counted = step + 1
        return planned

    def _count(self) -> int:
        """To ask W&B takes as long as ten rows. In a backlog, our own count does for a while."""
        now = time.monotonic()
        if self._is_shared or (now < self._counts_until and now < self._last_row_at + _BACKLOG_S):
            return self._free_step
        counted = self.run.step
        if self.is_ours and self._sets_steps and counted == self._free_step:  # nobody else logs
            self._counts_until = now + _COUNTING_S
        return counted

    def move_to(self, step: int, is_ahead: bool) -> None:
        """Before a row. It is logged with no `step`, since W&B drops one whose step has passed."""
        with self._steps_lock:
            self._free_step = max(self._free_step, step)
            if is_ahead and self._sets_steps:
                self._log({}, step=step, commit=False)

    def log(self, fields: dict[str, Any], commit: bool = True) -> None:
        if self._users_last is None:
            self._log(fields, commit=commit)
            self._free_step += commit
            self._last_row_at = time.monotonic()
            return
        self._log(fields, commit=False)  # outside the lock, which the user's calls wait for
        if commit:
            with self._steps_lock:
                self._log({}, commit=True)
                self._free_step += 1

    def _log_for_the_user(
        self, data: Any, step: int | None = None, commit: bool | None = None, **options: Any
    ) -> None:
        """A user who gives steps keeps ``_step`` from then on, and loses no row to ours."""
        with self._steps_lock:
            self._counts_until = 0
            if step is not None:
                given, last = step, self._users_last
                step = max(given, self._free_step, last[1] + (given != last[0]) if last else 0)
                self._sets_steps, self._users_last, self._free_step = False, (given, step), step
            self._log(data, step=step, commit=commit, **options)
            self._free_step += step is None if commit is None else commit

    def _before_finish(self) -> None:
        with self.lock:
            self.is_finishing = True
        _ending.add(self.run)
        _sessions.pop(id(self.run), None)


def begin(
    arguments: Arguments, resuming: bool, home: Path | None, stays_online: bool = False
) -> Session:
    """Start a run. At a resume it is the one that `home` has had, unless the user names another."""
    arguments = dict(arguments)
    if resuming and not any(setting(arguments, key) for key in ("resume_from", "fork_from")):
        if not setting(arguments, "id", "run_id"):
            arguments = last_run(home, arguments.get("dir")) | arguments
        if setting(arguments, "id", "run_id") and not setting(arguments, "resume"):
            arguments["resume"] = "allow"  # offline too, for ``wandb sync``
    has_an_id = setting(arguments, "id", "run_id") or setting(arguments, "resume_from")
    has_an_id = has_an_id or setting(arguments, "resume") in (True, "auto")  # which finds one
    with ExitStack() as starting:
        if home and not has_an_id and setting(arguments, "mode") != "disabled":
            arguments["id"] = starting.enter_context(announced(home))
        has_others = sys.modules["wandb"].run is not None or bool(_sessions)
        session = Session(start(arguments, has_others, stays_online), True, home)
    if not session.run.disabled:
        with suppress(OSError):  # the back end tries again
            session.ledger()
    return session


def join_or_begin(
    user: object, arguments: Arguments, resuming: bool, home: Path | None, stays_online: bool
) -> Session:
    """The active run, unless another of our back ends is using that for something else."""
    import wandb

    with _lock:
        session = _sessions.get(id(wandb.run))
        others = [_identity(each) for each in session.users.values()] if session else []
        wanted = _identity(arguments | {"home": home})
        is_taken = others and wanted not in [{}, *others] and not syncs_tensorboard()
        is_taken = is_taken or wandb.run in _ending
        if wandb.run is None or is_taken or arguments.get("reinit") == "create_new":
            session = begin(arguments, resuming, home, stays_online)
        elif session is None:
            session = Session(wandb.run, False, home)
        session.users[user] = arguments | {"home": home}
        _joined.add(session.run)
        return session


def leave(session: Session, user: object) -> bool:
    """Says whether the run is now the caller's to finish. Then nobody joins it any more."""
    with _lock:
        session.users.pop(user, None)
        if is_last := session.is_ours and not (session.users or session.is_finishing):
            _ending.add(session.run)
        return is_last


def begin_again(finished: Session, user: object) -> Session:
    """Go on with a run that the user has finished."""
    import wandb

    run, settings = finished.run, finished.run.settings
    arguments = {
        "id": run.id,
        "name": run.name,
        "project": settings.project,
        "entity": settings.entity or None,
        "dir": settings.root_dir,
        "mode": settings.mode,
        "resume": "allow",
        "settings": default_settings() | {"base_url": settings.base_url, "silent": True},
    }
    if settings.api_key:
        arguments["settings"]["api_key"] = settings.api_key
    with _lock:
        has_others = wandb.run is not None or bool(_sessions)
        session = Session(start(arguments, has_others), finished.is_ours, finished.home)
    session.users[user] = {}
    return session


def _identity(arguments: Arguments) -> Arguments:
    keys = ("home", "dir", "id", "name", "project")
    return {key: arguments[key] for key in keys if arguments.get(key) is not None}


def is_live(run: Any) -> bool:
    """Whether a run that we have logged to has not been finished yet."""
    return id(run) in _sessions


def syncs_tensorboard() -> bool:
    wandb: Any = sys.modules.get("wandb")
    return bool(getattr(wandb, "patched", {}).get("tensorboard"))


def misses_tensorboard() -> bool:
    """Whether the user counts on ``sync_tensorboard``, which sees only the stock writers."""
    if backends or not syncs_tensorboard():
        return False
    return (run := sys.modules["wandb"].run) is not None and run not in _joined


def finished_files(folder: Path) -> list[Path]:
    """Our runs' files in ``folder/wandb``, less those of a run that has just been started."""
    ids = set(run_ids(folder))  # first: one that has just started is then among the active
    active = [getattr(sys.modules.get("wandb"), "run", None)]
    active += [session.run for session in list(_sessions.values())]
    ids -= {run.id for run in active if run is not None}
    entries = [path for path in find(folder, "wandb/*") if not path.is_symlink()]
    # W&B adds a number to the folder of a second start within one second.
    folders = [
        p for p in entries if any(re.search(rf"-{re.escape(i)}(-\d+)?$", p.name) for i in ids)
    ]
    names = [name for each in ids for name in (f"ledger-{each}.jsonl", f"classes-{each}.json")]
    return folders + [folder / "wandb" / name for name in names]


def _forget_in_child() -> None:
    global _lock
    _lock = threading.RLock()
    _sessions.clear()


in_forked_children(_forget_in_child)
