"""One run, as everything that reads runs sees it."""

from collections.abc import Callable, Collection, Hashable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from writers.events.media.base import Media
from writers.events.names import WIDE, Series, families_among
from writers.events.scalars import Scalars, join
from writers.masking import mask_config
from writers.notices import Notices
from writers.read import configs, labels
from writers.read.attempts import describe_attempts, training, with_hparams
from writers.read.curves import Curve, Score, as_curve, by_name, mean_of, score
from writers.read.labels import Labels
from writers.read.names import folds_among
from writers.read.sources.kinds import HUGGING_FACE
from writers.read.sources.stored import RECORD, Stored
from writers.record.facts import read_facts
from writers.record.layout import RecordError, attempt_numbers, record_folder, record_state
from writers.record.lock import is_held
from writers.record.source import Source, resume_point

T = TypeVar("T")

_LENGTH_KEYS = ("SOLVER.MAX_ITER", "train.max_iter", "max_steps", "train_cfg.max_iters")
_WITH_NO_OTHER = (RECORD, HUGGING_FACE)  # whose config.json is a model's
_FINAL = ("finished", "failed", "stopped")
_NAMES_AT_ONCE, _TRIES = 64, 20


class Mark(NamedTuple):
    iteration: int
    kind: str  # resume, fork or alert
    text: str
    time: float | None = None


class Parent(NamedTuple):
    path: str
    step: int
    line: list[str]  # its name, and then those of its own parent and so on


class StoredRun:
    """What the files held at the last `refresh`.

    Args:
        number: which of the runs in its log, from 1. By default the latest, with a warning if
            there are others.
    """

    def __init__(self, name: str, stored: Stored, number: int | None = None) -> None:
        self.name, self.stored, self.number = name, stored, number
        self.is_earlier = False  # a new start has replaced it, and it wasn't asked for by name
        self._notices = Notices()
        self._known: dict[Hashable, Any] = {}
        self._version: Hashable = None
        self._at_rest: object = None  # the state of a record in which no attempt goes on

    @property
    def folder(self) -> Path:
        return self.stored.folder

    @property
    def is_latest(self) -> bool:
        """Of its log. The folder's config and checkpoints are the latest run's."""
        return self.number in (None, len(self.stored.runs))

    @property
    def source(self) -> Source:
        return self.stored.runs[(self.number or 0) - 1]

    def refresh(self) -> "StoredRun":
        self._labels: Labels | None = None
        if (state := record_state(self.folder)) and state == self._at_rest:
            return self
        for _ in range(_TRIES):  # a new start may replace the files while they are looked at
            before = self._generation()
            self.stored.refresh()
            self.attempts = describe_attempts(self.folder) if self.stored.has_attempts else []
            may_be_ours = not self.attempts and (before[0] or self.stored.tool == RECORD)
            self._is_starting = bool(may_be_ours and is_held(self.folder))
            if before == self._generation():
                break
        count, path = len(self.stored.runs), self.stored.given
        if self.number is not None and not 0 < self.number <= count:
            raise RecordError(f"{path} has no run {self.number}: they count from 1 to {count}")
        for loss in self.losses():
            self._notices.warn_once(loss, f"{path}: {loss}")
        if self._version != (version := (self.stored.version, self.status)):
            self._version, self._known = version, {}
        is_over = self.attempts and all(each["status"] in _FINAL for each in self.attempts)
        self._at_rest = state if is_over and self.stored.tool == RECORD else None
        return self

    def _generation(self) -> tuple[int, list[int]]:
        with suppress(OSError):
            return record_folder(self.folder).stat().st_ino, attempt_numbers(self.folder)
        return 0, []

    def losses(self) -> list[str]:
        """What its attempts say that they could not record."""
        return [
            f"Attempt {each['attempt']} lost {'; '.join(each['lost'])}."
            for each in self.attempts
            if each["lost"]
        ]

    def warn_of_earlier_runs(self) -> None:
        if self.number is None and (earlier := self.stored.runs[:-1]):
            ends = [each.last_step() or 0 for each in earlier]
            longest, path = int(np.argmax(ends)), self.stored.given
            self._notices.warn_once(
                len(earlier),
                f"{path} also holds {len(earlier)} earlier run(s), which are left out. The "
                f"longest, to step {ends[longest]:,}, opens as {path}@{longest + 1}.",
            )

    @property
    def status(self) -> str:
        if self.attempts:
            return training(self.attempts)[-1]["status"]
        if self._is_starting:
            return "running"
        return self.stored.status if self.is_latest else "unknown"

    @property
    def step(self) -> int | None:
        return self.once("step", self.source.last_step)

    @property
    def progress(self) -> float | None:
        """As a share of the steps that its config asks for."""
        length = next((self.settings[key] for key in _LENGTH_KEYS if key in self.settings), None)
        if self.step is None or not isinstance(length, int) or length <= 0:
            return None
        return 1 if self.step + 1 >= length else self.step / length  # it may count from 0 or 1

    @property
    def series(self) -> dict[str, Series]:
        """With the means of its `folds`."""

        def read() -> dict[str, Series]:
            own = self.source.series()
            singles = [k for k, each in own.items() if not (each.family or each.best)]
            for title, members in families_among(singles if len(singles) >= WIDE else ()).items():
                own |= {name: own[name]._replace(family=title) for name in members}
            return own | {k: own[each[0]]._replace(name=k) for k, each in self.folds.items()}

        return self.once("series", read)

    @property
    def folds(self) -> dict[str, list[str]]:
        """Such as ``fold0/acc`` and ``fold1/acc``, under the name of their mean: ``acc``."""
        return self.once("folds", lambda: folds_among(self.source.series()))

    @property
    def labels(self) -> Labels:
        if self._labels is None:
            given = self.stored.labels()
            for each in self.attempts:
                given = Labels(tuple(each["tags"] or given.tags), each["notes"] or given.notes)
            self._labels = labels.read(*self.labels_place(), given)
        return self._labels

    def labels_place(self) -> tuple[Path, str]:
        """The file for changes to its labels, and its key in there."""
        if self.stored.tool == RECORD:
            return record_folder(self.folder) / labels.IN_A_RECORD, ""
        given = self.stored.given
        given = given.parent if given.is_file() and self.stored.is_the_folders() else given
        folder = next(each for each in (given, *given.parents) if each.is_dir())
        key = f"{given.relative_to(folder).as_posix()}@{self.number or len(self.stored.runs)}"
        return folder / labels.BESIDE_A_LOG, key

    def read_config(self) -> dict[str, Any]:
        if not self.is_latest:
            return {}
        config = configs.read_config(
            configs.config_file(self.folder, self.stored.tool in _WITH_NO_OTHER)
        )
        config |= mask_config(self.stored.config())
        return with_hparams(config, self.folder) if self.stored.tool == RECORD else config

    @property
    def settings(self) -> configs.Flat:
        """Its config by dotted key. One that can't be read costs a warning, and not the run."""

        def read() -> configs.Flat:
            try:
                return configs.flat(self.read_config())
            except (RecordError, OSError) as error:
                self._notices.warn_once("config", f"{error}. The run is shown without it.")
                return {}

        return self.once("settings", read)

    def curves(self, names: Collection[str]) -> dict[str, Curve]:
        """Of those names that have values which stand."""
        found = dict(by_name(join([each for each, _ in self._parts(names)])))
        curves = {name: self._curve(name, found[name]) for name in names if name in found}
        for name in [each for each in names if each in self.folds]:
            if (mean := mean_of(name, [*self.curves(self.folds[name]).values()])) is not None:
                curves[name] = mean
        return curves

    def superseded(self, name: str) -> list[Curve]:
        """A curve for each stretch that a resume has replaced."""
        return [self._curve(name, gone) for _, gone in self._parts([name]) if gone and gone.size]

    @property
    def parent(self) -> Parent | None:
        def read() -> Parent | None:
            if not (self.attempts and (found := read_facts(self.folder, 0).get("parent"))):
                return None
            paths = [found["path"], *found.get("ancestors", ())]
            return Parent(found["path"], found["step"], [*map(self._name_of, paths)])

        return self.once("parent", read)

    def _name_of(self, path: str) -> str:
        """Another run's: from the same folder as this one's name if it is in there, or its last."""
        own, other = self.folder.resolve(), Path(path)
        depth = len(Path(self.name).parts)
        root = own.parents[depth - 1] if own.as_posix().endswith(f"/{self.name}") else own.parent
        return other.relative_to(root).as_posix() if root in other.parents else other.name

    def _own_part(self, curve: Curve) -> Curve:
        if self.parent is None:
            return curve
        own = {each["attempt"] for each in self.attempts}  # a resume may go back before the fork
        first = min([self.parent.step, *(v for k, v in self.starts().items() if k in own)])
        is_own = curve.clocks >= first
        return Curve(curve.series, *(column[is_own] for column in curve[1:]))

    def scores(self, names: Collection[str]) -> dict[str, Score]:
        """A fork's are of its own steps: it must not win with its parent's best."""
        known: dict[str, Score | None] = self.once("scores", dict)
        missing = [name for name in names if name not in known and name in self.series]
        for start in range(0, len(missing), _NAMES_AT_ONCE):
            some = missing[start : start + _NAMES_AT_ONCE]
            own = {name: self._own_part(each) for name, each in self.curves(some).items()}
            known |= dict.fromkeys(some) | {k: score(v) for k, v in own.items() if v.steps.size}
        return {name: found for name in names if (found := known.get(name))}

    def began(self) -> float:
        """The wall time of its first value."""

        def read() -> float:
            first = self.curves(list(self.series)[:1]).values()
            return min((float(np.fmin.reduce(each.times)) for each in first), default=np.nan)

        return self.once("began", read)

    def media(self) -> dict[tuple[str, str], list[Media]]:
        """By name and kind, each in step order."""

        def read() -> dict[tuple[str, str], list[Media]]:
            found: dict[tuple[str, str], list[Media]] = {}
            for event in sorted(self.stored.with_media(self.source).media(), key=lambda e: e.step):
                found.setdefault((event.name, event.kind), []).append(event)
            return found

        return self.once("media", read)

    def hidden_values(self) -> int:
        """How many of another tool's values were logged again."""
        if self.stored.tool == RECORD or len(self.source.attempts) < 2:
            return 0

        def count() -> int:
            found = self.source.scalars(self.source.series())
            return sum(int(gone.sum()) for _, _, gone in found if gone is not None)

        return self.once("hidden", count)

    def starts(self) -> dict[int, int]:
        """The iteration at which each attempt began, by its number, where that is known."""
        found = {}
        for each in self.source.own:
            if each.only_scores:
                continue
            if (point := resume_point(each)) is not None:
                found[each.number] = point
            elif each.start_iter is not None:
                found[each.number] = each.start_iter
            elif self.stored.tool == RECORD and (clocks := each.outline().clocks):
                found[each.number] = clocks[0]  # with resume=True, it is its first step
        return found

    def marks(self) -> list[Mark]:
        """Where it was resumed or forked."""

        def read() -> list[Mark]:
            later = [each for each in self.source.own[1:] if each.outline().clocks]
            starts = self.starts()
            times = {each["attempt"]: each["started"] for each in self.attempts}
            resumes = [e.number for e in later if e.number in starts and e.start_iter != 0]
            found = {
                starts[n]: Mark(starts[n], "resume", f"Resumed at {starts[n]:,}", times.get(n))
                for n in sorted(resumes, key=starts.__getitem__)
            }
            if parent := self.parent:
                step = parent.step
                text = f"Forked from {parent.path} at {step:,}"
                found[step] = Mark(
                    step, "fork", text, min(filter(None, times.values()), default=None)
                )
            return list(found.values())

        return self.once("marks", read)

    def alerts(self) -> list[Mark]:
        def read() -> list[Mark]:
            found = self.media() if self.stored.tool == RECORD else {}
            own = [key for key in found if key[0].startswith("alerts/") and key[1] == "text"]
            return [
                Mark(
                    event.iteration or event.step,
                    "alert",
                    event.data.decode()[:200],
                    event.wall_time,
                )
                for key in own
                for event in found[key]
                if event.content.encoded()
            ]

        return self.once("alerts", read)

    def _parts(self, names: Collection[str]) -> list[tuple[Scalars, Scalars | None]]:
        """For each attempt, the values that stand and those that don't."""
        return [
            (each, None) if gone is None else (each.take(~gone), each.take(gone))
            for _, each, gone in self.source.scalars(dict.fromkeys(names))
        ]

    def _curve(self, name: str, scalars: Scalars) -> Curve:
        series, axis = self.series[name], None
        if series.axis in self.series and np.isnan(scalars.xs).any():
            values = join([each for each, _ in self._parts([series.axis])])
            axis = as_curve(Series(series.axis, "last"), values) if values.size else None
        return as_curve(series, scalars, axis)

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """What `make` gives, until the files change."""
        if key not in self._known:
            self._known[key] = make()
        return self._known[key]
