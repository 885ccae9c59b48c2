"""What a run's facts say: what made each attempt, how it ended, and its hyperparameters."""

import json
import shlex
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from writers.events.names import flatten
from writers.masking import mask_command, mask_config, mask_text
from writers.read.configs import load_yaml
from writers.record import layout
from writers.record.attempt import RecordedAttempt
from writers.record.causes import cause_of
from writers.record.facts import SIGN_OF_LIFE_S, is_alive, loss_file, read_facts

ATTEMPT_COLUMNS = [
    *("attempt", "start_iter", "status", "command", "folder", "commit", "dirty", "host"),
    *("versions", "started", "ended", "signal", "traceback", "config", "parent"),
    *("join", "only_scores", "lost", "rank", "errors", "tags", "notes"),
    *("exit_code", "cause", "stalled", "stalled_ranks"),
]


def describe_attempts(run: Path) -> list[dict[str, Any]]:
    """A config is still its YAML, which `parsed` reads."""
    rows, numbers = [], layout.attempt_numbers(run)
    found = {number: read_facts(run, number) for number in numbers}
    last = max(
        (number for number, facts in found.items() if facts and not facts.get("join")), default=-1
    )
    for number, facts in found.items():
        path = layout.attempt_file(run, number)
        if facts.get("inherited") or not (facts or path.exists()):  # it is starting, or has gone
            continue
        status, git = facts.get("status", "unknown"), facts.get("git") or {}
        if status == "running" and not ((number == last or facts.get("join")) and is_alive(facts)):
            status = "killed"
        row = {key: facts.get(key) for key in ATTEMPT_COLUMNS} | git
        row |= {"attempt": number, "status": status, "only_scores": bool(facts.get("only_scores"))}
        if status == "killed" and loss_file(run, number).exists():
            row |= {"status": "unknown", "lost": ["its last events (the disk was full)"]}
        row["errors"] = row["errors"] and {int(r): mask_text(e) for r, e in row["errors"].items()}
        if status == "killed" and row["errors"]:  # a launcher kills the ranks that are left
            row["status"] = "failed"
        if facts:
            row["command"] = shlex.join(mask_command(facts.get("command", ())))
            row["traceback"] = row["traceback"] and mask_text(row["traceback"])
            row["ended"] = None if status == "running" else facts.get("alive")
            if status == "killed" and row["ended"]:  # a copy of the file has a later time
                for file in (path, layout.journal_file(run, number)):
                    with suppress(OSError):
                        later = min(file.stat().st_mtime, facts["alive"] + SIGN_OF_LIFE_S)
                        row["ended"] = max(row["ended"], later)
        else:
            with suppress(FileNotFoundError):
                row["start_iter"] = RecordedAttempt(run, number).start_iter
        row["cause"] = cause_of(facts | row)
        rows.append(row)
    return rows if numbers == layout.attempt_numbers(run) else describe_attempts(run)


def training(attempts: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Less those that have joined the run or only scored it, if there are any others."""
    own = [each for each in attempts if not (each["join"] or each["only_scores"])]
    return own or attempts


def parsed(config: str | None) -> Any:
    with suppress(yaml.YAMLError):
        return load_yaml(config or "")
    return None


def with_hparams(config: dict[str, Any], run: Path) -> dict[str, Any]:
    """A dotted name goes back into its sections, unless a value stands in the way."""
    found = {number: _hparams(run, number) for number in layout.attempt_numbers(run)}
    newest = flatten(config, ".") if any(found.values()) else {}
    for number, hparams in [(n, mask_config(each)) for n, each in found.items() if each]:
        then = parsed(read_facts(run, number).get("config"))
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
    if facts.get("join") or facts.get("only_scores"):
        return {}
    if (
        "hparams" in facts
        or facts.get("inherited")
        or not layout.attempt_file(run, number).exists()
    ):
        return facts.get("hparams", {})
    found: dict[str, Any] = {}
    for chunk, _ in RecordedAttempt(run, number).chunks():  # version 1 has them only as events
        for event in chunk.media:
            if event.kind == "hparams" and event.content.encoded():
                found |= json.loads(event.data)
    return found
