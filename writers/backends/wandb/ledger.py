"""What a W&B run really holds.

W&B can't be asked for the newest step of each name, and a kill loses the rows in its buffers. So
each row is noted in a ledger, with its ``_step``, before it is logged. W&B keeps rows in order, so
the last ``_step`` on the server, or in a local log, says how much of the ledger arrived.
"""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

import orjson

from writers.backends.wandb.local_log import last_row
from writers.backends.wandb.rows import Entry
from writers.bucket.state import standings_of, wait_until_sent
from writers.delivery.batch import Point
from writers.files import AppendFile, PathLike, find
from writers.notices import Notices
from writers.read.sources.metrics_file import parse_row
from writers.record.layout import attempt_numbers

Line = dict[str, Any]

_starting = set[str]()  # the ids of runs that have been announced, and have no session yet


class Ledger:
    """``wandb/ledger-<id>.jsonl``: a line for each start of the run, then one for each row.

    It is kept in `home`, the folder of our own run, even if W&B's files go elsewhere.

    Attributes:
        is_verbatim: the run's rows are a script's own calls, and have no key ``iteration``.
        first_row: the ``_step`` at which this start begins, if the ledger didn't know of it.
    """

    def __init__(self, run: Any, home: Path | None, is_verbatim: bool = False) -> None:
        folder, name = Path(run.dir).parent, f"ledger-{run.id}.jsonl"
        self.path = folder.parent / name
        if home and not self.path.exists():
            self.path = home / "wandb" / name
        self.classes_file = self.path.with_name(f"classes-{run.id}.json")
        is_beside = folder.parent.resolve() == self.path.parent.resolve()
        self._start = {
            "folder": folder.name if is_beside else str(folder),
            "online": not run.offline,
            "id": run.id,
            "project": run.project,
            "entity": run.entity,
        }
        self._notices = Notices()
        self._has_record = bool(home and attempt_numbers(home))
        starts = [line for line in _read(self.path) if "folder" in line]
        is_here = any((self.path.parent / each["folder"]).exists() for each in starts[-1:])
        self._is_restored = bool(home and standings_of(home)) and not is_here
        self.is_verbatim = is_verbatim or any(each.get("verbatim") for each in starts)
        self.first_row = None
        if not any(each["folder"] == self._start["folder"] for each in starts):
            settings = run.settings
            is_new = is_verbatim and not (run.resumed or settings.resume_from or settings.fork_from)
            self.first_row = 0 if is_new else _next_step(run)
            line = self._start | {"first_row": self.first_row, "verbatim": self.is_verbatim}
            _append(self.path, [line])

    def note(self, entries: Sequence[Entry], steps: Sequence[int]) -> None:
        _append(
            self.path,
            [
                {"row": step, "step": each.step, "names": each.names, "put_at": each.put_at}
                for each, step in zip(entries, steps, strict=True)
            ],
        )

    def held(self) -> Iterator[Point]:
        for _, rows in self._by_start():
            yield from (point for row in rows for point in _points(row))

    def unnoted(self) -> range:
        """The steps that the server has, though their lines went with a machine's disk.

        That can be told only if ``_step`` has been keeping pace with the step.
        """
        if not (self._is_restored and self._start["online"] and self.first_row) or self.is_verbatim:
            return range(0)
        rows = [row for _, own in self._by_start() for row in own if "put_at" in row][-4:]
        lags = {row["row"] - row["step"] for row in rows} or {0}
        if len(lags) > 1 and min(lags):
            return range(0)
        return range(max([row["step"] + 1 for row in rows], default=0), self.first_row - min(lags))

    def note_as_there(self, entries: Sequence[Entry]) -> None:
        note_beside(self.path, [(0, each.step, each.names) for each in entries])

    def first_free_step(self) -> int:
        """Offline, W&B counts each start of a run from 0 again."""
        ends = [0]
        for limit, rows in [] if self._start["online"] else self._by_start():
            ends += [int(limit)] if math.isfinite(limit) else [row["row"] + 1 for row in rows[-1:]]
        return max(ends)

    def _by_start(self) -> Iterator[tuple[float, list[Line]]]:
        """For each start of the run: the first ``_step`` that it lost, and the rows before that."""
        starts = [line for line in _read(self.path) if "folder" in line]
        limits = {
            start["folder"]: self._arrived(start, starts[i + 1 :]) for i, start in enumerate(starts)
        }
        limit = 0.0
        rows: dict[object, Line] = {}  # a row that is noted again was not logged before
        for line in chain(_read(self.path), [{"folder": None}]):
            if "folder" in line:
                yield limit, list(rows.values())
                rows, limit = {}, limits.get(line["folder"], 0)
            elif line["row"] < limit:
                rows[(len(rows),) if "put_at" not in line else line["row"]] = line

    def _arrived(self, start: Line, later: list[Line]) -> float:
        if not later or start["first_row"] is None:  # this process, or a server that won't say
            return math.inf
        answers = [each["first_row"] for each in later if each["online"]]
        on_server = [step for step in answers if step is not None]
        folder = self.path.parent / start["folder"]
        if start["online"] and on_server:
            if not self._has_record and last_row(folder).step >= on_server[-1]:
                self._notices.warn_once(
                    folder,
                    "The last rows of an earlier attempt never reached W&B's server, and the run "
                    f"has no record to send them from. To upload them: wandb sync {folder}",
                )
            return min(on_server)
        if not folder.exists():  # ``wandb clean`` removes only what has been uploaded
            return on_server[-1] if on_server and self._start["online"] else math.inf
        end = last_row(folder).step + 1
        if end and self._start["online"] and not find(folder, "*.wandb.synced"):
            self._notices.warn_once(
                folder,
                f"{folder} was never uploaded, so W&B now gets its events from the record, if the "
                "run has one. 'wandb sync' of that folder would then double them.",
            )
            return 0
        return end


@contextmanager
def announced(home: Path) -> Iterator[str]:
    """The id for a run to start within, so that no kill can leave a run that is unknown."""
    _starting.add(run_id := os.urandom(4).hex())
    path = home / "wandb" / f"ledger-{run_id}.jsonl"
    try:
        with suppress(OSError):
            _append(path, [{"id": run_id, "row": 0}])
        wait_until_sent(home)
        yield run_id
    except Exception:
        with suppress(OSError):
            path.unlink()
        raise
    finally:
        _starting.discard(run_id)


def note_beside(path: Path, calls: Sequence[tuple[int, int, Sequence[str]]]) -> None:
    """A script's calls, of which a row may have several: the row, the step and the names."""
    lines = [{"row": row, "step": step, "names": names} for row, step, names in calls if names]
    with suppress(OSError):  # at worst, a resume sends them again
        _append(path, lines) if lines else None


def _append(path: Path, lines: list[Line]) -> None:
    with closing(AppendFile(path)) as file:  # each starts a line, whatever a kill left at the end
        file.append(b"".join([b"\n" + orjson.dumps(line) for line in lines]))


def _next_step(run: Any) -> int | None:
    if run.settings.mode == "shared":  # the server numbers its rows
        return None
    run.log({"_timestamp": {}}, commit=False)  # adds nothing. Until a log, a resume's step reads 0
    return run.step


def _points(line: Line) -> list[Point]:
    step, put_at = line["step"], line.get("put_at") or {}
    usual = step if "put_at" in line else None
    return [(name, step, put_at.get(name, usual)) for name in line["names"]]


def _ledgers(folder: PathLike | None) -> list[Path]:
    return find(Path(folder).expanduser(), "wandb/ledger-*.jsonl") if folder else []


def run_ids(folder: Path) -> list[str]:
    """Of the runs in ``folder/wandb`` that this library has logged to, less those now starting."""
    ids = [path.stem.removeprefix("ledger-") for path in _ledgers(folder)]
    return [each for each in ids if each not in _starting]


def last_run(*folders: PathLike | None) -> dict[str, str]:
    """The id, project and entity of the newest run in the first of the folders that has any.

    One that was only announced comes after those that are known to have started.
    """
    for folder in folders:
        paths = sorted(_ledgers(folder), key=lambda path: -path.stat().st_mtime_ns)
        lines = [line for path in paths for line in islice(_read(path), 2) if "id" in line]
        if line := max(lines, key=lambda line: "folder" in line, default=None):
            return {key: line[key] for key in ("id", "project", "entity") if line.get(key)}
    return {}


def offline_folders(folder: PathLike) -> list[Path]:
    """Those that wait for ``wandb sync``, of the runs in ``folder/wandb``."""
    starts = [(path, line) for path in _ledgers(folder) for line in _read(path) if "folder" in line]
    found = [path.parent / line["folder"] for path, line in starts if not line["online"]]
    return [each for each in found if each.exists() and not find(each, "*.wandb.synced")]


def _read(path: Path) -> Iterator[Line]:
    if path.exists():
        with open(path, "rb") as file:
            yield from filter(None, map(parse_row, file))
