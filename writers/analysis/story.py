"""How a run ended and what made it, in words."""

import time
from typing import Any

from writers.analysis.stored_run import StoredRun
from writers.sources.stored import RECORD

_TRACEBACK_LINES = 6


def story(run: StoredRun, with_traceback: bool = True) -> list[str]:
    """The first line is how it stands."""
    reach = "with no value yet" if run.step is None else f"at step {run.step}"
    if run.progress is not None and run.progress < 1:
        reach += f" ({int(run.progress * 100)}%)"
    lines = [mark.text for mark in run.marks()[-3:]]
    if not run.attempts or run.status == "unknown":
        log = "a record" if run.stored.tool == RECORD else f"a log of {run.stored.tool}"
        if run.status != "unknown":
            return [f"{run.status} {reach}, says {log}", *lines]
        return [f"{log} that ends {reach}, and doesn't say how", *lines]
    last = run.attempts[-1]
    by = f" by {last['signal']}" if last["signal"] else ""
    if len(run.attempts) > 1:
        lines = [f"{len(run.attempts)} attempts: {_attempts(run.attempts)}", *lines]
    lines = [f"{run.status}{by} {reach}, {_when(last)}", *lines, f"Command: {last['command']}"]
    if last["commit"]:
        lines.append(f"Commit: {last['commit'][:12]}{', with changes' * bool(last['dirty'])}")
    return lines + (last["traceback"] or "").splitlines()[-_TRACEBACK_LINES:] * with_traceback


def _attempts(attempts: list[dict[str, Any]]) -> str:
    return "..., " * (len(attempts) > 6) + ", ".join(each["status"] for each in attempts[-6:])


def _when(attempt: dict[str, Any]) -> str:
    minutes, seconds = divmod(int((attempt["ended"] or time.time()) - attempt["started"]), 60)
    length = (
        f"{minutes // 60} h {minutes % 60} min" if minutes > 59 else f"{minutes} min {seconds} s"
    )
    start = time.strftime("%Y-%m-%d %H:%M", time.localtime(attempt["started"]))
    return f"{length.removeprefix('0 min ')} after its start on {attempt['host']} at {start}"
