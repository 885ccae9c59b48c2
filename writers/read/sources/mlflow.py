"""MLflow's runs: in the folders of ``mlruns``, or in a SQLite database."""

import json
import math
import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import IO, Any

import yaml

from writers.read import configs
from writers.read.sources.imported import Place, as_step
from writers.read.sources.log_file import Log, LogFile
from writers.record.layout import RecordError

MLFLOW = "MLflow"

_AS_PYTHON_PRINTS = re.compile(r"-?(0|[1-9][0-9]{0,18})(\.[0-9]*[1-9]|\.0)?(e[-+][0-9]+)?")
_STATUSES = {3: "finished", 4: "failed", 5: "stopped"}  # "running" is also what a kill leaves
_STATUSES |= {"FINISHED": "finished", "FAILED": "failed", "KILLED": "stopped"}  # type: ignore[dict-item]


def log_in_folder(folder: Path) -> Log:
    paths = sorted(path for path in (folder / "metrics").rglob("*") if path.is_file())
    files: Any = {path: lambda each: _MetricFile(each, folder / "metrics") for path in paths}
    return Log(MLFLOW, {folder / "meta.yaml": _MetaFile} | files, True, True)


def _describe(log: LogFile, params: dict[str, str], tags: dict[str, str], facts: Any) -> None:
    log.config = {key: _as_typed(text) for key, text in params.items()}
    log.title = tags.get("mlflow.runName") or str(facts.get("run_name") or "")
    log.status = _STATUSES.get(facts.get("status"), "")
    log.notes = tags.get("mlflow.note.content", "")
    log.is_deleted = facts.get("lifecycle_stage") == "deleted"


def _as_typed(text: str) -> Any:
    """MLflow keeps every parameter as its text."""
    if _AS_PYTHON_PRINTS.fullmatch(text):
        return json.loads(text)
    return {"True": True, "False": False, "None": None}.get(text, text)


class _MetaFile(LogFile):
    is_provisional = True

    def read(self, file: IO[bytes]) -> int:
        def texts(folder: Path) -> dict[str, str]:
            paths = sorted(path for path in folder.rglob("*") if path.is_file())
            return {
                p.relative_to(folder).as_posix(): p.read_text("utf-8", "replace") for p in paths
            }

        try:
            facts = dict(configs.load_yaml(file.read()))
        except (yaml.YAMLError, TypeError, ValueError):
            facts, self.complaint = {}, "It is not MLflow's YAML, so how the run ended is unknown."
        _describe(
            self, texts(self.path.with_name("params")), texts(self.path.with_name("tags")), facts
        )
        return file.tell()


class _MetricFile(LogFile):
    """A line has the time in milliseconds, the value and the step."""

    may_restart = True

    def __init__(self, path: Path, root: Path) -> None:
        self._name = path.relative_to(root).as_posix()
        super().__init__(path)

    def read(self, file: IO[bytes]) -> int:
        offset = file.tell()
        for line in file:
            if not line.endswith(b"\n"):
                break
            offset += len(line)
            try:
                when, value, step = map(float, [*line.split(), b"0"][:3])
                self.parts[0].add(Place(int(step), int(step), when / 1000), {self._name: value})
            except (ValueError, OverflowError):
                self.complaint = "Lines that aren't a time, a value and a step are left out."
        return offset


@contextmanager
def _opened(path: Path) -> Iterator[sqlite3.Connection]:
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as store:
            yield store
    except sqlite3.Error as error:
        raise RecordError(f"{path} can't be read as MLflow's database: {error}") from None


def runs_in_database(path: Path) -> list[Path]:
    """Each run's path is the file's, and then the run's id. Another database has none."""
    with open(path, "rb") as file:
        if file.read(15) != b"SQLite format 3":
            return []
    try:
        with _opened(path) as store:
            tables = {name for (name,) in store.execute("SELECT name FROM sqlite_master")}
            if not {"runs", "metrics", "params", "experiments"} <= tables:
                return []
            keys = store.execute("SELECT run_uuid FROM runs ORDER BY start_time")
            return [path / key for (key,) in keys]
    except RecordError:
        return [path / "*"]  # opening that says what is wrong


def log_in_database(run: Path) -> Log | None:
    return Log(MLFLOW, {run.parent: lambda path: _DatabaseRun(path, run.name)}, is_one_run=True)


class _DatabaseRun(LogFile):
    may_restart = is_provisional = True

    def __init__(self, path: Path, key: str) -> None:
        self._key = key
        super().__init__(path)

    def read(self, file: IO[bytes]) -> int:
        with _opened(self.path) as store:

            def rows(query: str, order: str = "") -> Any:
                return store.execute(f"SELECT {query} WHERE run_uuid = ? {order}", [self._key])

            if (found := rows("status, lifecycle_stage, name FROM runs").fetchone()) is None:
                raise RecordError(f"{self.path} has no run {self._key}")
            facts = dict(zip(("status", "lifecycle_stage", "run_name"), found, strict=True))
            _describe(
                self,
                dict(rows("key, value FROM params")),
                dict(rows("key, value FROM tags")),
                facts,
            )
            values = rows(
                "key, value, is_nan, step, timestamp FROM metrics", "ORDER BY timestamp, rowid"
            )
            for name, value, is_nan, step, when in values:
                step = as_step(step) or 0
                self.parts[0].add(
                    Place(step, step, when / 1000), {name: math.nan if is_nan else value}
                )
        return 0
