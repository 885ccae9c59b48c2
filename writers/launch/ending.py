"""Once a command has ended: what ended it, written into the facts of its attempts."""

import json
import re
import signal
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from writers.launch.stand_in import Command
from writers.masking import mask_text
from writers.record import launched
from writers.record.causes import FATAL
from writers.record.facts import amend, is_alive, is_running
from writers.record.launched import Begun
from writers.run.notifier import Notifier, ending_of

_RECENT_S = 60  # an error or a close so long before the command's end has a part in that
_JUST_NOW_S = 10
_STOPPING = ("SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGXCPU", "SIGPIPE")


class _Failure(NamedTuple):
    time: float
    pid: int
    rank: int | None
    text: str


def memory_kills(groups: Path = Path("/sys/fs/cgroup"), proc: Path = Path("/proc")) -> int:
    """How many processes of this one's control group the kernel has killed for lack of memory."""
    with suppress(OSError):
        lines = [each.split(":", 2) for each in (proc / "self/cgroup").read_text().splitlines()]
        files = [groups / f"memory{p}/memory.oom_control" for _, k, p in lines if "memory" in k]
        files += [groups / f".{path}/memory.events" for _, kind, path in lines if not kind]
        for file in filter(Path.exists, [*files, groups / "memory/memory.oom_control"]):
            return sum(map(int, re.findall(r"^oom_kill (\d+)", file.read_text(), re.M)))
    return 0


class Memory:
    """The control group may have other jobs too, so only a recent kill counts."""

    def __init__(self) -> None:
        self._kills, self._last = memory_kills(), 0.0

    def was_short(self) -> bool:
        """Ask now and then."""
        if (kills := memory_kills()) > self._kills:
            self._kills, self._last = kills, time.time()
        return time.time() < self._last + _RECENT_S


def _failures(launch: Path) -> list[_Failure]:
    """The first comes first."""
    found = []
    for path in launch.glob("error-*"):
        with suppress(ValueError, TypeError):
            found.append(_Failure(*json.loads(path.read_bytes())))
    for path in launch.glob("stacks-*"):
        rank, _, text = path.read_text(errors="replace").partition("\n")
        if FATAL in text:
            pid, text = int(path.name.partition("-")[2]), text[text.index(FATAL) :]
            text = text.partition("\nExtension modules:")[0]
            found.append(_Failure(path.stat().st_mtime, pid, json.loads(rank), text))
    return sorted(found, key=lambda each: each.time)


def record(command: Command, code: int | None, lacked_memory: bool) -> dict[Begun, bool]:
    """`code` is as `subprocess` has it, if it is known. Says which attempts were left open."""
    launch, found = Path(command.launch), {}
    attempts = launched.begun(launch) or launched.begun(launch, "stand-in")
    failures, known = _failures(launch), [(each, each.facts()) for each in attempts]
    known = [(attempt, facts) for attempt, facts in known if facts]
    last_start = max((attempt.started for attempt, _ in known), default=0)
    for attempt, facts in known:
        is_open = facts["status"] == "running"
        later = [f for e, f in known if e.run == attempt.run and e.number > attempt.number]
        is_replaced = not (facts["join"] or all(each["join"] for each in later))
        is_last = not is_replaced and (is_open or facts["alive"] >= last_start)
        if has_ended := not is_alive(facts):
            near = _to_blame(failures, facts, code if is_last else None)
            changes = _changes(facts, code if is_last else None, near, command)
            if lacked_memory and is_last and changes.get("status", facts["status"]) != "finished":
                changes["out_of_memory"] = True
            with suppress(OSError):
                amend(attempt.run, attempt.number, changes)
        found[attempt] = is_open and has_ended
    return found


def tell(attempts: Iterable[Begun], notifier: Notifier) -> None:
    """Of each run's last attempt, unless that has outlived the command."""
    for run, facts in {e.run: f for e in attempts if (f := e.facts()) and not f["join"]}.items():
        if not is_running(facts):
            notifier.send(*ending_of(run, facts))


def _to_blame(failures: list[_Failure], facts: dict[str, Any], code: int | None) -> list[_Failure]:
    """Its own and the ranks'. Any other process's may have been handled, unless it was the last."""
    now, own = time.time(), [each for each in failures if each.pid == facts["pid"]]
    if not code:
        return own if facts["status"] == "running" else []
    ranks = [e for e in failures if e.rank is not None and e.time > now - _RECENT_S]
    if own or ranks or code < 0 or facts.get("traceback") or facts.get("signal"):
        return [each for each in failures if each in own or (each in ranks and code > 0)]
    return [each for each in failures[-1:] if each.time > now - _JUST_NOW_S]


def _changes(
    facts: dict[str, Any], code: int | None, failures: list[_Failure], command: Command
) -> dict[str, Any]:
    changes: dict[str, Any] = {} if code is None else {"exit_code": code}
    is_open = facts["status"] == "running"
    if is_open and code is not None:
        changes["alive"] = time.time()
    elif not is_open and (facts.get("errors") or time.time() > facts["alive"] + _RECENT_S):
        return changes
    if name := _signal_of(code):
        changes["signal"] = facts.get("signal") if not is_open and facts.get("signal") else name
    if failures and not (facts.get("traceback") and failures[0].pid == facts["pid"]):
        _, _, rank, text = failures[0]
        status = "stopped" if text.endswith("\nKeyboardInterrupt\n") else "failed"
        return changes | {
            "status": status,
            "traceback": mask_text(text),
            "rank": rank,
            "signal": name,
        }
    if not (is_open or facts["status"] == "finished"):
        return changes
    if name:
        kinds = dict.fromkeys(_STOPPING, "stopped") | {"SIGKILL": "killed"}
        return changes | {"status": kinds.get(name, "failed")}
    if code == 0 and is_open and facts["pid"] == command.pid:
        return changes | {"status": "finished"}
    return changes | ({"status": "failed"} if code else {})


def _signal_of(code: int | None) -> str | None:
    """A shell adds 128 to the number of the signal that has ended its command."""
    with suppress(ValueError):
        return signal.Signals(-code if code < 0 else code - 128).name if code else None
    return None
