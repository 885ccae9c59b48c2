"""`read_run` and `read_runs`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from writers.bucket.tree import catch_up
from writers.checks import whole_number
from writers.files import PathLike
from writers.read import explain, frames, names, sheets
from writers.read.attempts import ATTEMPT_COLUMNS, parsed, training
from writers.read.charts import Look
from writers.read.figure import figure_of, look_of
from writers.read.find import Finder, one_run
from writers.read.standings import Standings, listed
from writers.read.stored_run import StoredRun
from writers.read.story import story
from writers.read.sweep import Group, Sweep
from writers.record import layout, load, output, setup
from writers.urls import as_typed

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_ROWS = 50  # in a notebook
_PLOTS: dict[str, Any] = {
    "x": "axis",
    "smooth": 0,
    "log_x": False,
    "log_y": None,
    "xlim": None,
    "ylim": None,
}


def read_run(path: PathLike | Sequence[PathLike]) -> "RecordedRun":
    """Open a run's folder, URL or log: finished, live or killed, and ours or another tool's.

    Its `scalars`, `curves` and `media` are DataFrames::

        >>> read_run("output/run").scalars("val/*")
                   name  step  value  wall_time  attempt
        0  val/accuracy    99  0.942  1.766e+09        0
        1  val/accuracy   199  0.975  1.766e+09        1

    A list of another tool's folders, such as Lightning's ``version_0`` and ``version_1``, is read
    as the attempts of one run. A run that is open in this process has all that was logged so far.
    """
    return RecordedRun(one_run(path))


def read_runs(path: PathLike, hidden: bool = False, attempts: bool = False) -> "RecordedRuns":
    """Open every run under a folder or a URL, whoever logged it::

        >>> read_runs("output/sweep").table("val/accuracy")
          run    status  step  SOLVER.BASE_LR  val/accuracy  val/accuracy:best
        0   a  finished   599            0.05         0.975              0.981
        1   b   running   219            0.01         0.914              0.914

    It is a mapping from each run's path under the folder to what `read_run` gives. A run that
    can't be read is left out, with a warning.

    Args:
        hidden: also the runs that ``writers label --hide`` has hidden.
        attempts: another tool's folder whose steps go on from the folder before it is of that run.
    """
    return RecordedRuns(path, hidden, attempts)


class RecordedRun:
    """Each call takes in what is new in the folder. Damage is left out, with a warning."""

    def __init__(self, run: StoredRun) -> None:
        self.path: Path = run.folder
        self._run = run

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy, as for another process, opens the run again."""
        given, number = self._run.stored.given, self._run.number
        last = given if number is None else f"{given}@{number}"
        return read_run, ([*map(as_typed, [*self._run.stored.before, last])],)

    def _fresh(self) -> StoredRun:
        catch_up(self.path)
        return self._run.refresh()

    def __repr__(self) -> str:
        return f"<{self._run.name}: {story(self._fresh())[0]}>"

    def _repr_html_(self) -> str:
        sweep = Sweep([run := self._fresh()])
        metrics = names.pick(sweep.series, ["*"])
        sheet = sheets.of_metrics(sweep, [Group(run.name, [run])], metrics[: _MAX_ROWS + 1])
        notes = [f"{run.name}: {(lines := story(run, False))[0]}", *lines[1:]]
        rows = [row[1:] for row in sheet.rows[:_MAX_ROWS]]
        notes += [f"{len(metrics) - len(rows):,} more metrics."] * (len(metrics) > _MAX_ROWS)
        return sheets.as_html(sheets.Sheet(sheet.columns[1:], rows, notes), _MAX_ROWS)

    def plot(self, *patterns: str, **options: Any) -> "Figure":
        """A matplotlib figure of the names that match, or of the main ones, as ``writers plot``'s.

        The options are that command's: `x`, `smooth`, `log_x`, `log_y`, `xlim` and `ylim`.
        """
        return figure_of(Sweep([self._fresh()]), patterns or None, (), _look(options))[0]

    @property
    def tags(self) -> list[str]:
        """Those that the run was given, as ``writers label`` has changed them."""
        return list(self._fresh().labels.tags)

    @property
    def notes(self) -> str:
        """Likewise, its note."""
        return self._fresh().labels.notes

    def scalars(self, pattern: str = "*", superseded: bool = False) -> pd.DataFrame:
        """``name, step, value, wall_time, attempt`` of the names that match a glob, in step order.

        `superseded` adds the values that a resume replaced.
        """
        return frames.frame([frames.scalars(self._fresh(), [pattern], superseded)])

    def curves(self, pattern: str = "*") -> pd.DataFrame:
        """``name, step, x, value``, with the values of one step combined by their `reduce`.

        ``x`` is the place on the name's own axis, such as the epoch, or else the step.
        """
        return frames.frame([frames.curves(self._fresh(), [pattern])])

    def media(self) -> pd.DataFrame:
        """``name, step, kind, path`` of each media event whose checksum is right, in step order.

        Small events share a file in the record, so this unpacks them into ``record/cache``.
        Those of another tool's log go to a temporary folder, which lasts as long as the process.
        """
        unpacked = layout.cache_folder(self.path)
        rows = [
            (event.name, event.step, event.kind, str(event.content.as_file(event.data, unpacked)))  # type: ignore[attr-defined]
            for event in self._fresh().stored.with_media(self._run.source).media()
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
        return self._fresh().read_config()

    @property
    def status(self) -> str:
        """How its last attempt at training stands.

        One of ``running``, ``finished``, ``failed``, ``stopped`` (by a signal), ``killed``, and
        ``unknown`` for a run that doesn't say.
        """
        return self._fresh().status

    @property
    def attempts(self) -> pd.DataFrame:
        """A row for each start of the run: what made it, and how it ended::

            >>> read_run("output/run").attempts[["attempt", "start_iter", "status"]]
               attempt  start_iter    status
            0        0           0    killed
            1        1         200  finished

        The other columns are ``command``, ``folder``, ``commit``, ``dirty``, ``host``,
        ``versions``, ``started``, ``ended``, ``signal``, ``traceback``, ``config``, ``parent``,
        ``join``, ``only_scores``, ``lost``, ``tags`` and ``notes``. With several ranks, ``rank``
        is the one that failed first, and ``errors`` has the traceback of each that did.

        ``cause`` says in a sentence why it ended. ``exit_code`` is negative for a signal, and
        ``stalled`` is the time of its last value if it hangs, and ``stalled_ranks`` says where each
        rank is then. ``diff`` has the uncommitted code, and ``packages`` and ``hardware`` are
        dicts.
        """
        rows = [
            row | {"config": parsed(row["config"])} | setup.read(self.path, row["attempt"])
            for row in self._fresh().attempts
        ]
        return pd.DataFrame(rows, columns=[*ATTEMPT_COLUMNS, "diff", "packages", "hardware"])

    def explain(self, step: int | None = None) -> pd.DataFrame:
        """``name, step, value, usual`` of each series that left its usual range, earliest first::

            >>> read_run("output/run").explain().head(2)
                                    name  step   value  usual
            0    norm/update/blocks.3.weight   412  0.3100  0.003
            1       norm/activation/blocks.3   413  9.2000  0.710

        That is around `step` or, by default, around the run's first spike, non-finite value or
        crash. It is empty if nothing stands out.
        """
        step = None if step is None else whole_number("step", step, 0)
        table = pd.DataFrame(explain.explain(self._fresh(), step).rows(), columns=explain.COLUMNS)
        return table.astype({"step": "int64", "value": float, "usual": float})

    def system(self) -> pd.DataFrame:
        """``name, step, value, wall_time, attempt`` of the samples of CPU, memory, disk and GPU."""
        rows = [
            (name, sample["step"], value, sample["wall_time"], each["attempt"])
            for each in self._fresh().attempts
            for sample in load.read(self.path, each["attempt"])
            for name, value in sample.items()
            if name not in ("step", "wall_time")
        ]
        return pd.DataFrame(rows, columns=["name", "step", "value", "wall_time", "attempt"])

    def output(self, attempt: int | None = None) -> str:
        """What its command has printed under ``writers run``: in one attempt, or in all in turn."""
        attempts = [e for e in self._fresh().attempts if attempt in (None, e["attempt"])]
        parts = [output.read(self.path, each["attempt"]) for each in training(attempts)]
        return b"".join(e.removesuffix(b"\n") + b"\n" for e in parts if e).decode(errors="replace")


class RecordedRuns(Mapping[str, RecordedRun]):
    """The runs by their paths under the folder. Each DataFrame takes in new runs and values."""

    def __init__(self, path: PathLike, hidden: bool = False, attempts: bool = False) -> None:
        self._given = path, hidden, attempts
        self._finder = Finder([path], hidden=hidden, attempts=attempts)
        self._look()

    def __reduce__(self) -> tuple[Any, ...]:
        return read_runs, self._given

    def __repr__(self) -> str:
        return f"<{len(self):,} run(s) in {self._given[0]}: {listed(list(self))}>"

    def _repr_html_(self) -> str:
        return sheets.as_html(sheets.of_runs(Standings(Sweep(self._look()))), _MAX_ROWS)

    def plot(
        self,
        *patterns: str,
        where: Iterable[str] = (),
        group_by: Iterable[str] = (),
        **options: Any,
    ) -> "Figure":
        """As `RecordedRun.plot`, with the command's conditions and keys::

            runs.plot("val/*", where="lr<0.1", group_by=["lr", "model"], smooth=0.6)

        Each of the two is one text or several.
        """
        conditions, keys = ([e] if isinstance(e, str) else list(e) for e in (where, group_by))
        sweep = Sweep(self._look()).where(conditions)
        return figure_of(sweep, patterns or None, sweep.grouping(keys), _look(options))[0]

    def scalars(self, pattern: str = "*", superseded: bool = False) -> pd.DataFrame:
        """Every run's `RecordedRun.scalars`, with the column ``run``."""
        runs = self._look()
        return frames.frame((frames.scalars(e, [pattern], superseded) for e in runs), list(self))

    def curves(self, pattern: str = "*") -> pd.DataFrame:
        """Every run's `RecordedRun.curves`, with the column ``run``."""
        runs = self._look()
        return frames.frame((frames.curves(run, [pattern]) for run in runs), list(self))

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


def _look(options: dict[str, Any]) -> Look:
    if unknown := [key for key in options if key not in _PLOTS]:
        raise TypeError(f"plot() has no option {unknown[0]!r}; it has {', '.join(_PLOTS)}")
    return look_of(**(_PLOTS | options))
