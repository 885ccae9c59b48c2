"""`read_run` and `read_runs`."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from writers.analysis import frames
from writers.analysis.attempts import ATTEMPT_COLUMNS, parsed
from writers.analysis.find import Finder, one_run
from writers.analysis.stored_run import StoredRun
from writers.analysis.sweep import Sweep
from writers.files import PathLike
from writers.record import layout


def read_run(path: PathLike) -> "RecordedRun":
    """Open a run's folder or log: finished, live or killed, and ours or another tool's.

    Its `scalars`, `curves` and `media` are DataFrames::

        >>> read_run("output/run").scalars("val/*")
                   name  step  value  wall_time  attempt
        0  val/accuracy    99  0.942  1.766e+09        0
        1  val/accuracy   199  0.975  1.766e+09        1
    """
    return RecordedRun(one_run(path))


def read_runs(path: PathLike) -> "RecordedRuns":
    """Open every run under a folder, whoever logged it::

    >>> read_runs("output/sweep").table("val/accuracy")
      run    status  step  SOLVER.BASE_LR  val/accuracy  val/accuracy:best
    0   a  finished   599            0.05         0.975              0.981
    1   b   running   219            0.01         0.914              0.914
    """
    return RecordedRuns(path)


class RecordedRun:
    """Each call takes in what is new in the folder. Damage is left out, with a warning."""

    def __init__(self, run: StoredRun) -> None:
        self.path: Path = run.folder
        self._run = run

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy, as for another process, opens the run again."""
        given, number = self._run.stored.given, self._run.number
        return read_run, (given if number is None else f"{given}@{number}",)

    def scalars(self, pattern: str = "*", superseded: bool = False) -> pd.DataFrame:
        """``name, step, value, wall_time, attempt`` of the names that match a glob, in step order.

        `superseded` adds the values that a resume replaced.
        """
        return frames.frame([frames.scalars(self._run.refresh(), [pattern], superseded)])

    def curves(self, pattern: str = "*") -> pd.DataFrame:
        """``name, step, x, value``, with the values of one step combined by their `reduce`.

        ``x`` is the place on the name's own axis, such as the epoch, or else the step.
        """
        return frames.frame([frames.curves(self._run.refresh(), [pattern])])

    def media(self) -> pd.DataFrame:
        """``name, step, kind, path`` of each media event whose checksum is right, in step order.

        Small events share a file in the record, so this unpacks them into ``record/cache``.
        Those of another tool's log go to a temporary folder, which lasts as long as the process.
        """
        unpacked = layout.cache_folder(self.path)
        rows = [
            (event.name, event.step, event.kind, str(event.content.as_file(event.data, unpacked)))  # type: ignore[attr-defined]
            for event in self._run.refresh().stored.with_media(self._run.source).media()
            if event.content.encoded()
        ]
        rows.sort(key=lambda row: row[1])
        return pd.DataFrame(rows, columns=["name", "step", "kind", "path"])

    @cached_property
    def config(self) -> dict[str, Any]:
        """The config that the run was given, with whatever `put_hparams` has added.

        For a folder that this library doesn't own, it is that folder's ``config.yaml`` or
        ``hparams.yaml``, with what its log says.
        """
        return self._run.refresh().read_config()

    @property
    def status(self) -> str:
        """How its last attempt stands.

        One of ``running``, ``finished``, ``failed``, ``stopped`` (by a signal), ``killed``, and
        ``unknown`` for a run that doesn't say.
        """
        return self._run.refresh().status

    @property
    def attempts(self) -> pd.DataFrame:
        """A row for each start of the run: what made it, and how it ended::

            >>> read_run("output/run").attempts[["attempt", "start_iter", "status"]]
               attempt  start_iter    status
            0        0           0    killed
            1        1         200  finished

        The other columns are ``command``, ``folder``, ``commit``, ``dirty``, ``host``,
        ``versions``, ``started``, ``ended``, ``signal``, ``traceback``, ``config`` and ``parent``.
        """
        rows = [row | {"config": parsed(row["config"])} for row in self._run.refresh().attempts]
        return pd.DataFrame(rows, columns=ATTEMPT_COLUMNS)


class RecordedRuns(Mapping[str, RecordedRun]):
    """The runs by their paths under the folder. Each DataFrame takes in new runs and values."""

    def __init__(self, path: PathLike) -> None:
        self._path, self._finder = path, Finder([path])
        self._look()

    def __reduce__(self) -> tuple[Any, ...]:
        return read_runs, (self._path,)

    def scalars(self, pattern: str = "*", superseded: bool = False) -> pd.DataFrame:
        """Every run's `RecordedRun.scalars`, with the column ``run``."""
        parts = [frames.scalars(run, [pattern], superseded) for run in self._look()]
        return frames.frame(parts, list(self))

    def curves(self, pattern: str = "*") -> pd.DataFrame:
        """Every run's `RecordedRun.curves`, with the column ``run``."""
        return frames.frame([frames.curves(run, [pattern]) for run in self._look()], list(self))

    def table(self, pattern: str = "*") -> pd.DataFrame:
        """A row for each run: ``run``, ``status``, ``step`` and each config key that differs.

        For each metric that matches, ``NAME`` is its last value and ``NAME:best`` its best.
        """
        return frames.table(Sweep(self._look()), pattern)

    def __getitem__(self, name: str) -> RecordedRun:
        return RecordedRun(self._runs[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._runs)

    def __len__(self) -> int:
        return len(self._runs)

    def _look(self) -> list[StoredRun]:
        self._runs = {run.name: run for run in self._finder.look()}
        return list(self._runs.values())
