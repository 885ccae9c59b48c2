"""Why an attempt has ended, in a sentence."""

import re
from collections.abc import Mapping
from typing import Any

FATAL = "Fatal Python error: "
_MAX_MESSAGE = 300
_FRAME = re.compile(r'File "([^"\n]+)", line (\d+),? in ')
_RAISED = re.compile(r"^Traceback \(most recent call last\):\n(?:[ \t].*\n)*(\S.*)", re.M)


def cause_of(facts: Mapping[str, Any]) -> str | None:
    """`facts` have the status that readers give it. None if it runs, or has finished."""
    status, signal, code = facts["status"], facts.get("signal"), facts.get("exit_code")
    who = "It" if facts.get("rank") is None else f"Rank {facts['rank']}"
    text = facts.get("traceback") or ""
    if status in ("running", "finished", "unknown"):
        return None
    if facts.get("out_of_memory"):
        return "The kernel killed it, or one of its processes, for lack of memory."
    if text.startswith(FATAL):
        what, thread = text.removeprefix(FATAL).partition("\n")[0], text.partition("Current thread")
        return f"{who} crashed{_place(_FRAME.findall(thread[2]))}: {what}."
    if raised := _RAISED.findall(text) or re.findall(r"\A\S.*", text):
        place = _place(_FRAME.findall(text)[::-1])
        kind, _, message = raised[-1][:_MAX_MESSAGE].partition(": ")
        if kind == "SystemExit":
            return f"{who} called sys.exit({message}){place}."
        if kind == "KeyboardInterrupt":
            return f"{who} was interrupted{place}, as by Ctrl-C."
        return f"{who} raised {kind}{place}{': ' * bool(message)}{message.rstrip('.')}."
    if status == "killed":
        if signal == "SIGKILL":
            return "It was killed by SIGKILL, as by kill -9 or at a scheduler's limit."
        return "It vanished with no last word, as by SIGKILL or a crash."
    if signal:
        return f"{who} was {'stopped' if status == 'stopped' else 'ended'} by {signal}."
    return f"It exited with the code {code}." if code else "It ended before its work was done."


def _place(frames: list[tuple[str, str]]) -> str:
    """The newest comes first. One in the user's own code says more than a library's."""
    own = [each for each in frames if not re.search(r"/lib/python|/writers/|^<frozen", each[0])]
    return "".join(f" at {file.rpartition('/')[2]}:{line}" for file, line in (own or frames)[:1])
