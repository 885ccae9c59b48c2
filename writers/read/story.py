"""How a run ended and what made it, in words."""

import shlex
import time
from itertools import takewhile
from typing import Any

from writers.read.attempts import training
from writers.read.sources.stored import RECORD
from writers.read.stored_run import StoredRun
from writers.record import output
from writers.record.causes import FATAL
from writers.urls import as_typed

_TRACEBACK_LINES = 6


def story(run: StoredRun, with_traceback: bool = True) -> list[str]:
    """The first line is how it stands."""
    reach = "with no value yet" if run.step is None else f"at step {run.step}"
    if run.progress is not None and run.progress < 1:
        reach += f" ({int(run.progress * 100)}%)"
    if any(each["lost"] for each in run.attempts):
        reach += " of a record that is incomplete"
    lines = [*run.losses(), *(mark.text for mark in run.marks()[-3:])]
    if count := run.hidden_values():
        lines.append(f"{count:,} value(s) are hidden, since their steps were logged again")
    tags, notes, _ = run.labels
    lines += [f"Tags: {', '.join(tags)}"] * bool(tags) + [f"Note: {notes}"] * bool(notes)
    if not run.attempts or run.status == "unknown":
        log = "a record" if run.stored.tool == RECORD else f"a log of {run.stored.tool}"
        if run.status != "unknown":
            return [f"{run.status} {reach}, says {log}", *lines]
        return [f"{log} that ends {reach}, and doesn't say how", *lines]
    attempts = training(run.attempts)
    last = attempts[-1]
    by = f" by {last['signal']}" if last["signal"] else ""
    by = by if last["rank"] is None else f" on rank {last['rank']}"
    if len(attempts) > 1:
        lines = [f"{len(attempts)} attempts: {_attempts(attempts)}", *lines]
    if others := len(run.attempts) - len(attempts):
        lines.append(f"{others} other process{'es have' if others > 1 else ' has'} added to it")
    if last["stalled"] and run.status != "finished":
        since = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(last["stalled"]))
        command = f"writers logs {shlex.quote(as_typed(run.folder))} --stacks"
        hang = f"It has logged nothing since {since}. To see where it hangs: {command}"
        lines = [hang, *filter(None, [last["stalled_ranks"]]), *lines]
    if run.status == "finished" and last["exit_code"]:
        lines = [f"Its command went on, and exited with the code {last['exit_code']}.", *lines]
    lines = [*filter(None, [last["cause"]]), *lines, f"Command: {last['command']}"]
    lines = [f"{run.status}{by} {reach}, {_when(last)}", *lines]
    if last["commit"]:
        lines.append(f"Commit: {last['commit'][:12]}{', with changes' * bool(last['dirty'])}")
    stack = (last["traceback"] or "").splitlines() if with_traceback else []
    if stack and stack[0].startswith(FATAL):  # its newest call comes first
        first = next((n for n, line in enumerate(stack) if line.startswith("Current thread")), 0)
        stack = [*takewhile(bool, stack[first:])][:_TRACEBACK_LINES]
    return lines + stack[-_TRACEBACK_LINES:]


def last_output(run: StoredRun, count: int) -> list[str]:
    """The last lines that its last attempt at training has printed."""
    data = [output.read(run.folder, e["attempt"], 1 << 16) for e in training(run.attempts)[-1:]]
    return b"".join(data).decode(errors="replace").rstrip().splitlines()[-count:]


def _attempts(attempts: list[dict[str, Any]]) -> str:
    return "..., " * (len(attempts) > 6) + ", ".join(each["status"] for each in attempts[-6:])


def _when(attempt: dict[str, Any]) -> str:
    minutes, seconds = divmod(int((attempt["ended"] or time.time()) - attempt["started"]), 60)
    length = (
        f"{minutes // 60} h {minutes % 60} min" if minutes > 59 else f"{minutes} min {seconds} s"
    )
    start = time.strftime("%Y-%m-%d %H:%M", time.localtime(attempt["started"]))
    return f"{length.removeprefix('0 min ')} after its start on {attempt['host']} at {start}"
