"""Which files of text in a folder are logs, and whose."""

import re
from collections.abc import Callable, Collection
from contextlib import suppress
from fnmatch import filter as matching
from functools import partial
from pathlib import Path
from typing import NamedTuple

from writers.read.sources import csv_log, json_log, tools
from writers.read.sources.log_file import Log, LogFile
from writers.read.sources.steps import steps_among
from writers.read.sources.table import TIMES, word
from writers.read.sources.tools import ANY, TOOLS, Tool

_HEAD_BYTES, _MAX_HEAD_BYTES = 1 << 14, 1 << 22
_MAX_MISSES = 20  # a dataset's folder has thousands of files, and no log
_WORDS = r"metric|result|summary|progress|histor|log|stats|scalars|train|loss|curve|val|test"
_CANDIDATE = re.compile(rf".*\.(csv|tsv|jsonl|ndjson)|.*({_WORDS}).*\.(json|txt)|.*\.log", re.I)
_SURELY = re.compile(r"(metrics|scalars|progress|history|trainer_state)\.(csv|tsv|jsonl?)", re.I)
_PHASE = re.compile(r"(?<![a-z])(train(?:ing)?|val(?:id|idation)?|eval|test|dev)(?![a-z])", re.I)


class Head(NamedTuple):
    """`names` are None if the file is empty."""

    shape: type[csv_log.CsvLog] | type[json_log.JsonLog]
    names: Collection[str] | None


def _head(path: Path, tool: Tool) -> Head:
    with suppress(FileNotFoundError):  # a new start has just moved it aside
        return _read_the_head(path, tool)
    return Head(json_log.JsonLog, None)


def _read_the_head(path: Path, tool: Tool) -> Head:
    with open(path, "rb") as file:
        data = file.read(_HEAD_BYTES) + file.readline(_MAX_HEAD_BYTES)
        data += file.readline(_MAX_HEAD_BYTES)  # the first line may be a long config
        is_json = path.suffix.lower() in (".json", ".jsonl", ".ndjson")
        if not data.strip():
            return Head(json_log.JsonLog if is_json else csv_log.CsvLog, None)
        if is_json or re.search(rb'^\W{0,3}\{"', data, re.M):
            rows = json_log.rows_at_the_start(data, tool.under)
            if not rows and is_json and data.lstrip().startswith(b"{"):  # such as long columns
                rows = json_log.rows_at_the_start(data + file.read(_MAX_HEAD_BYTES), tool.under)
            if rows or is_json:
                return Head(json_log.JsonLog, {key for row in rows[:50] for key in row})
    found = csv_log.header_in(data.decode("utf-8-sig", "replace").splitlines(), tool)
    return Head(csv_log.CsvLog, found[2] if found else ())


def _is_an_export(names: Collection[str]) -> bool:
    """Of `writers export` or `writers runs`."""
    starts = (["run", "step"], ["run", "status"], ["runs", "status"])
    return {"name", "value", "attempt"} <= {*names} or [*names][:2] in starts


def reader(path: Path, tool: Tool, prefix: str = "") -> LogFile:
    return _head(path, tool).shape(path, tool, prefix)


def _log(tool: Tool, paths: list[Path]) -> Log:
    return Log(tool.name, dict.fromkeys(paths, partial(reader, tool=tool)))


def tools_log(folder: Path, files: Collection[str], among: Collection[Tool] = TOOLS) -> Log | None:
    """An empty file is a log that has no row yet, and doesn't count here."""
    for tool in among:
        for pattern in tool.files:
            paths = [folder / name for name in sorted(matching(files, pattern))]
            heads = {path: _head(path, tool).names or () for path in paths}
            if own := [p for p, n in heads.items() if tool.step in n and not _is_an_export(n)]:
                return _log(tool, own)
    return None


def _with_steps(folder: Path, files: Collection[str]) -> dict[Path, set[str]]:
    """The files that have a step's column, each with the words of its metrics."""
    found, misses = {}, 0
    for name in sorted(filter(_CANDIDATE.fullmatch, files), key=lambda n: not _SURELY.fullmatch(n)):
        names = _head(folder / name, ANY).names or ()
        if (steps := steps_among(names, ANY)) and len(names) > 1 and not _is_an_export(names):
            found[folder / name] = {word(each) for each in names if each not in steps} - {*TIMES}
        elif (misses := misses + 1) > _MAX_MISSES:
            break
    return dict(sorted(found.items()))


def other_logs(folder: Path, files: Collection[str]) -> list[Log]:
    """``train.csv`` and ``val.csv`` are one log, as are files that have no metric in common."""
    found, by_kind = _with_steps(folder, files), dict[str, list[Path]]()
    for path in found:
        by_kind.setdefault(_PHASE.sub("*", path.name, 1), []).append(path)
    tables: dict[str, list[Path]] = {}
    for kind, paths in by_kind.items():
        tables.setdefault(kind.rpartition(".")[0], paths)  # one table may be saved in two forms
    logs = [{path: _phased(path, len(paths) > 1) for path in paths} for paths in tables.values()]
    words = [each for log in logs for each in set().union(*map(found.__getitem__, log))]
    if logs and len({*words}) == len(words):
        logs = [{path: make for log in logs for path, make in log.items()}]
    return [Log(ANY.name, log, len(log) > 1) for log in logs]


def _phased(path: Path, has_others: bool) -> Callable[[Path], LogFile]:
    found = _PHASE.search(path.name) if has_others else None
    return partial(reader, tool=ANY, prefix=f"{found[1]}/" if found else "")


def unread(folder: Path, files: Collection[str], names: Collection[str]) -> list[Path]:
    """Those of the files that are logs, and have a metric which isn't among `names`."""
    copies = {name for tool in TOOLS if tool.has_text for name in tool.files}
    logs = _with_steps(folder, {*files} - copies)
    known = "".join(f"{word(name)} " for name in names) if logs else ""
    return [path for path, words in logs.items() if any(f"{e} " not in known for e in words)]


def stepless_log(folder: Path, files: Collection[str]) -> Log | None:
    """Final scores, or Keras's history, under a name that only a log has."""
    for path in surely_logs(folder, files):
        if (names := _head(path, ANY).names) and not _is_an_export(names):
            return _log(ANY, [path])
    return None


def surely_logs(folder: Path, files: Collection[str]) -> list[Path]:
    return [folder / name for name in sorted(filter(_SURELY.fullmatch, files))]


def log_in(path: Path) -> Log | None:
    """For a file that was asked for by name."""
    names = _head(path, ANY).names
    if "trainer_state" in path.name:
        return _log(tools.HUGGING_FACE, [path])
    if names is None or ("iteration" in names and path.suffix == ".json"):
        return _log(tools.DETECTRON2, [path])
    return tools_log(path.parent, [path.name]) or (_log(ANY, [path]) if names else None)


def why_not(path: Path) -> str:
    """For a file that should have been a log."""
    with open(path, "rb") as file:
        head = file.read(_HEAD_BYTES)
    if b"\0" in head:
        return f"{path} is not UTF-8 text. If a spreadsheet has saved it, save it as CSV UTF-8"
    return (
        f"{path} is not a log: it has neither JSON objects nor a header over rows of numbers, "
        "with commas, semicolons or tabs between them"
    )
