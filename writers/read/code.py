"""What code two runs ran, side by side."""

import difflib
import re
from collections.abc import Sequence
from typing import Any

from writers.read.attempts import training
from writers.read.stored_run import StoredRun
from writers.record import setup

_UNKNOWN = "unknown"


def setup_of(run: StoredRun) -> dict[str, Any]:
    """Of its last attempt at training, with its ``commit``."""
    last = [{"attempt": -1, "commit": None}, *training(run.attempts)][-1]
    return setup.read(run.folder, last["attempt"]) | {"commit": last["commit"]}


def _by_file(diff: str | None) -> dict[str, list[str]]:
    """The lines that are added and removed."""
    parts = re.split(r'^diff --git "?a/.* "?b/(.*?)"?\n', diff or "", flags=re.M)[1:]
    return {
        name: re.findall(r"^[-+].*", text.partition("\n@@")[2], re.M)
        for name, text in zip(parts[::2], parts[1::2], strict=True)
    }


def facts_of(found: dict[str, Any]) -> dict[str, str]:
    """`found` is from `setup_of`."""
    rows = {"commit": (found["commit"] or _UNKNOWN)[:12]}
    for name, lines in _by_file(found["diff"]).items():
        added = sum(line[0] == "+" for line in lines)
        rows[f"changes in {name}"] = f"+{added} -{len(lines) - added}"
    hardware = found["hardware"] or {}
    rows |= {key: str(hardware[key]) for key in ("cpu", "cores") if key in hardware}
    rows |= {"gpus": "; ".join(hardware["gpus"])} if hardware.get("gpus") else {}
    return rows | {f"package {name}": each for name, each in (found["packages"] or {}).items()}


def differences(runs: Sequence[StoredRun]) -> list[list[str]]:
    """A row for each thing in which their code, packages or hardware are known to differ."""
    setups = [*map(setup_of, runs)]
    facts = [*map(facts_of, setups)]
    changes, rows = [_by_file(each["diff"]) for each in setups], []
    kinds = {"commit": "commit", "changes": "diff", "package": "packages"}
    for key in sorted({k: 0 for each in facts for k in each}, key=lambda k: "package " in k):
        kind, name = kinds.get(key.partition(" ")[0], "hardware"), key.removeprefix("changes in ")
        known = [place for place, each in enumerate(setups) if each[kind] is not None]
        if len({(facts[n].get(key), *changes[n].get(name, ())) for n in known}) > 1:
            cells = [e.get(key, "-") if n in known else _UNKNOWN for n, e in enumerate(facts)]
            rows.append([key, *cells])
    return rows


def between(first: StoredRun, second: StoredRun) -> str:
    """From the first's uncommitted changes to the second's, as ``-`` and ``+`` lines."""
    old, new = (setup_of(run)["diff"] for run in (first, second))
    if old is None or new is None:
        return ""
    before, after, lines = _by_file(old), _by_file(new), []
    for name in before | after:
        ones, others, own = before.get(name, []), after.get(name, []), []
        for tag, a, b, c, d in difflib.SequenceMatcher(None, ones, others).get_opcodes():
            undone = [("-" if line[0] == "+" else "+") + line[1:] for line in ones[a:b]]
            own += [*sorted(undone, key=lambda e: e[0] == "+"), *others[c:d]] * (tag != "equal")
        lines += [f"{name}:", *own] * bool(own)
    return "\n".join(lines)
