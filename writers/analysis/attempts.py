"""What a run's facts say: what made each attempt, how it ended, and its hyperparameters."""

import json
import shlex
import socket
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from writers.analysis.configs import load_yaml
from writers.events.names import flatten
from writers.record import layout
from writers.record.facts import SIGN_OF_LIFE_S, read_facts
from writers.record.lock import birth
from writers.sources.record import RecordedAttempt

ATTEMPT_COLUMNS = [
    *("attempt", "start_iter", "status", "command", "folder", "commit", "dirty", "host"),
    *("versions", "started", "ended", "signal", "traceback", "config", "parent"),
]

_SILENT_S = 4 * SIGN_OF_LIFE_S


def describe_attempts(run: Path) -> list[dict[str, Any]]:
    """A config is still its YAML, which `parsed` reads."""
    rows, numbers = [], layout.attempt_numbers(run)
    for number in numbers:
        if (facts := read_facts(run, number)).get("inherited"):
            continue
        status, git = facts.get("status", "unknown"), facts.get("git") or {}
        if status == "running" and not (number == numbers[-1] and _is_alive(facts)):
            status = "killed"
        row = {key: facts.get(key) for key in ATTEMPT_COLUMNS} | git
        row |= {"attempt": number, "status": status}
        if facts:
            row["command"] = shlex.join(facts.get("command", ()))
            row["ended"] = None if status == "running" else facts.get("alive")
            if status == "killed" and row["ended"]:  # a copy of the file has a later time
                with suppress(OSError):
                    written = layout.attempt_file(run, number).stat().st_mtime
                    row["ended"] += min(max(written - row["ended"], 0), SIGN_OF_LIFE_S)
        elif layout.attempt_file(run, number).exists():
            row["start_iter"] = RecordedAttempt(run, number).start_iter
        rows.append(row)
    return rows


def _is_alive(facts: dict[str, Any]) -> bool:
    if facts.get("host") != socket.gethostname():
        return time.time() - facts.get("alive", 0) < _SILENT_S
    born = birth(facts.get("pid"))
    return born is not None and born < facts.get("started", 0) + 2  # or its id was used again


def parsed(config: str | None) -> Any:
    with suppress(yaml.YAMLError):
        return load_yaml(config or "")
    return None


def with_hparams(config: dict[str, Any], run: Path) -> dict[str, Any]:
    """A dotted name goes back into its sections, unless a value stands in the way."""
    newest = flatten(config, ".")
    for number in layout.attempt_numbers(run):
        hparams = _hparams(run, number)
        then = parsed(read_facts(run, number).get("config")) if hparams else None
        then = flatten(then, ".") if then else newest
        for name, value in hparams.items():
            if name in newest and then.get(name) != newest[name]:
                continue  # a later attempt's config has changed it
            node, rest = config, name
            while rest not in node and "." in rest:
                head, _, tail = rest.partition(".")
                if not (head and tail and isinstance(node.setdefault(head, {}), dict)):
                    break
                node, rest = node[head], tail
            if str(node.get(rest)) != str(value) or rest not in node:  # a list was put as its text
                node[rest] = value
    return config


def _hparams(run: Path, number: int) -> dict[str, Any]:
    facts = read_facts(run, number)
    if (
        "hparams" in facts
        or facts.get("inherited")
        or not layout.attempt_file(run, number).exists()
    ):
        return facts.get("hparams", {})
    found: dict[str, Any] = {}
    for chunk in RecordedAttempt(run, number).chunks():  # version 1 has them only as events
        for event in chunk.media:
            if event.kind == "hparams" and event.content.encoded():
                found |= json.loads(event.data)
    return found
