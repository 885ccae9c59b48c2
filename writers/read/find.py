"""Finding the runs under some paths."""

import os
import re
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from writers.bucket.pieces import FOLDER
from writers.bucket.tree import FRESH_S, catch_up, readable
from writers.files import PathLike, find
from writers.notices import Notices
from writers.read import configs
from writers.read.configs import sort_key
from writers.read.sources import mlflow, texts
from writers.read.sources.kinds import DETECTRON2, KNOWN, WANDB, Folder
from writers.read.sources.stored import Stored
from writers.read.stored_run import StoredRun
from writers.record.layout import RecordError
from writers.urls import as_typed

_MAX_FOLDERS = 50_000
_URLS_APART_S = 10  # for a reader that looks again and again
_NUMBERED = re.compile(r"(.+)@([0-9]{1,9})")


Place = tuple[str, Path, int | None]  # a run's name, its path, and its number in its log


class _NoRuns(RecordError):
    pass


class Finder:
    """Each `look` takes in what is new.

    Args:
        earlier: whether runs that a new start has moved aside, or followed in one log, count.
        nested: whether to look inside a path that is itself one of our runs, or detectron2's.
        may_write: whether reading may add to a record's index.
        patient: whether runs may be yet to come. If so, nothing raises or warns.
        hidden: whether runs that the user has hidden count, other than by their own path.
        attempts: whether a folder whose steps go on from the one before it is of that run.

    Attributes:
        problems: for each run or folder that was found and can't be read, why not.
    """

    def __init__(
        self,
        paths: Sequence[PathLike],
        earlier: bool = False,
        nested: bool = True,
        may_write: bool = True,
        patient: bool = False,
        hidden: bool = False,
        attempts: bool = False,
    ) -> None:
        self._patient, self._hidden, self._attempts = patient, hidden, attempts
        self._before: dict[Path, list[Path]] = {}
        self._roots = list(dict.fromkeys(_with_number(each, earlier) for each in paths))
        self.roots = [path for path, _ in self._roots]
        self._earlier, self._nested, self._may_write = earlier, nested, may_write
        self._stored: dict[Path, Stored] = {}
        self._runs: dict[tuple[Path, int | None], StoredRun] = {}
        self._notices = Notices()
        self.problems: dict[str, str] = {}
        self.is_one_run = False  # one path was given, and it is the only run

    def look(self) -> list[StoredRun]:
        """A run that can't be read is left out with a warning, unless it is the only one."""
        found: list[StoredRun] = []
        self.problems, errors = {}, []
        for root, _ in self._roots:
            try:
                catch_up(root, _URLS_APART_S if self._patient else FRESH_S)
            except RecordError as error:
                if not self._patient:
                    raise
                self.problems[f"What is new at {as_typed(root)}"] = str(error)
        places = list(self._places())
        places = self._joined(places) if self._attempts else places
        for name, path, number in places:
            try:
                found += self._open(name, path, number)
            except (RecordError, OSError) as error:
                if (path, number) in self._roots and len(self._roots) > 1 and not self._patient:
                    raise
                errors.append(error)
                self.problems[name] = str(error)
        if not found and not self._patient:
            raise errors[0]
        for name, problem in () if self._patient else self.problems.items():
            self._notices.warn_once(problem, f"{name} is left out: {problem}")
        _use_titles(found)
        self._stored = {run.stored.given: run.stored for run in found}
        self._runs = {(run.stored.given, run.number): run for run in found}
        self.is_one_run = len(found) == 1 and [each[1:] for each in places] == self._roots
        return found if self._hidden else self._less_the_hidden(found)

    def forget(self, run: StoredRun) -> None:
        """The next look reads it anew."""
        self._stored.pop(run.stored.given, None)

    def _less_the_hidden(self, found: list[StoredRun]) -> list[StoredRun]:
        shown = [
            r for r in found if (r.stored.given, r.number) in self._roots or not r.labels.hidden
        ]
        if not shown and found:
            raise RecordError(f"all {len(found):,} run(s) are hidden; --hidden shows them")
        if count := len(found) - len(shown):
            self._notices.warn_once(count, f"{count:,} hidden run(s) are left out; see --hidden.")
        return shown

    def _joined(self, places: list[Place]) -> list[Place]:
        """Less those that a later one goes on from: the last with its config, or else the last."""
        kept: list[Place] = []
        settings = cache(_settings)
        for name, path, number in places:
            near = [e for e in kept if e[1].parent == path.parent or len(self._roots) > 1]
            alike = [each for each in near if settings(each[1]) == settings(path)]
            if near and number is None:
                last = (alike or near)[-1]
                before = [*self._before.get(last[1], ()), last[1]]
                with suppress(RecordError, OSError):  # as where one has a record
                    if _goes_on_from(path, before):
                        self._before[path] = before
                        kept.remove(last)
            kept.append((name, path, number))
        for name, path, _ in [] if self._patient else kept:
            if before := self._before.get(path, []):
                keys = ", ".join(configs.differing_keys([*map(settings, [*before, path])]))
                text = f"{name} is read as a resume of {', '.join(each.name for each in before)}"
                self._notices.warn_once(
                    text, text + f", though they differ in {keys}" * bool(keys) + "."
                )
        return kept

    def _open(self, name: str, path: Path, number: int | None) -> list[StoredRun]:
        def run(name: str, number: int | None) -> StoredRun:
            known = self._runs.get((path, number))
            opened = known if known and known.stored is stored else StoredRun(name, stored, number)
            opened.name = name
            is_replaced = number is not None or path.parent.name == "previous"
            opened.is_earlier = is_replaced and (path, number) not in roots
            return opened.refresh()

        roots = self._roots
        stored = self._stored.get(path) or Stored(path, self._may_write, self._before.get(path, ()))
        latest = run(name, number)
        if number is not None or not self._earlier:
            latest.warn_of_earlier_runs()
            return [latest]
        return [*(run(f"{name}@{n}", n) for n in range(1, len(stored.runs))), latest]

    def _places(self) -> Iterator[Place]:
        """Each run's name, path and number. One that two paths lead to comes once."""
        ends = [f"@{number}" if number is not None else "" for _, number in self._roots]
        labels = [_short_name(path) + end for (path, _), end in zip(self._roots, ends, strict=True)]
        if len(set(labels)) < len(labels):
            labels = [
                as_typed(os.path.normpath(p)) + e
                for (p, _), e in zip(self._roots, ends, strict=True)
            ]
        seen = set()
        for (root, number), label in zip(self._roots, labels, strict=True):
            try:
                search = self._walk if root.is_dir() else _in_a_file
                paths = search(root) if number is None else [root]
            except (RecordError, OSError) as error:
                if not self._patient:
                    raise
                self.problems |= {} if isinstance(error, _NoRuns) else {label: str(error)}
                continue
            for path in paths or [root]:  # opening it says what is wrong with its log
                parts = path.relative_to(root).parts
                is_labelled = len(self._roots) > 1 or paths[:1] == [root] or not parts
                if (key := (os.path.realpath(path), number)) not in seen:
                    seen.add(key)
                    yield "/".join([label] * is_labelled + list(parts)), path, number

    def _walk(self, root: Path) -> list[Path]:
        """Links are followed last, so that a run has the name of its real folder."""
        top = Folder(root)
        is_alone = top.has_record or (top.log is not None and top.log.tool == DETECTRON2)
        if is_alone and not (self._nested or self._earlier):
            return [root]
        found, loose, seen, failures = [], [], set(), dict[str, Exception]()
        pending, links, unread = deque([top]), deque[Folder](), []
        while pending or links:
            folder = (pending or links).popleft()
            if (real := os.path.realpath(folder.path)) in seen:
                continue
            seen.add(real)
            if len(seen) > _MAX_FOLDERS:
                raise RecordError(f"{root} has over {_MAX_FOLDERS:,} folders; name one nearer")
            if folder.failure:
                failures[str(folder.path)] = folder.failure
                continue
            if FOLDER in folder.folders:
                self._notices.warn_once(
                    FOLDER,
                    f"{root} has runs that were copied from a bucket. Only their other logs are "
                    f"read; for their records, name it as file://{root.absolute()}",
                )
            try:
                is_run, names = folder.is_run(), folder.others()
                names += ["previous"] * (self._earlier and folder.has_replaced_runs)
                loose += (own := [] if folder.has_record else folder.loose_runs())
                if not (is_run or own or folder is top):
                    unread += texts.surely_logs(folder.path, folder.files)
            except OSError:  # opening it will say why
                is_run, names = True, []
            if is_run:
                found.append(folder)
            for child in map(folder.child, names):
                (links if child.path.is_symlink() else pending).append(child)
        loose += [path for path in unread if path.stat().st_size]  # opening it says what is wrong
        if not (found or loose) and not Stored.may_be_in(top):
            is_replaced = top.has_replaced_runs and not self._earlier
            hint = (
                f"Earlier ones are in {root / 'previous'}" if is_replaced else f"A run has {KNOWN}"
            )
            nothing = _NoRuns(f"{root} is not a run, and has none under it. {hint}")
            raise next(iter(failures.values()), nothing)
        self.problems |= {name: str(error) for name, error in failures.items()}
        paths = _less_the_copies_in_wandb(found) + loose
        return sorted(paths, key=lambda path: [sort_key(part) for part in path.parts])


def _in_a_file(path: Path) -> list[Path]:
    return (path.is_file() and mlflow.runs_in_database(path)) or [path]


def _settings(folder: Path) -> configs.Flat:
    with suppress(RecordError, OSError):
        return configs.flat(configs.read_config(configs.config_file(folder)))
    return {}


def _goes_on_from(path: Path, before: list[Path]) -> bool:
    alone, together = Stored(path), Stored(path, before=before)
    for each in (alone, together):
        each.refresh()
    return len(together.runs[-1].attempts) > len(alone.whole.attempts)


def one_run(path: PathLike | Sequence[PathLike]) -> StoredRun:
    """The run at a path or, if that is no run, the only one under it. Several are its attempts."""
    if not (paths := [path] if isinstance(path, str | os.PathLike) else path):
        raise RecordError("the list of a run's folders is empty")
    *before, last = paths
    given, number = _with_number(last)
    catch_up(given)
    is_a_store = given.is_file() and _in_a_file(given) != [given]
    if number is None and (is_a_store or (given.is_dir() and not Folder(given).is_run())):
        first, *others = Finder([given]).look()
        if others:
            raise RecordError(
                f"{given} holds {len(others) + 1} runs; name one, as {first.stored.given}"
            )
        return first
    run = StoredRun(
        _short_name(given), Stored(given, before=[*map(readable, before)]), number
    ).refresh()
    run.warn_of_earlier_runs()
    return run


def _less_the_copies_in_wandb(found: list[Folder]) -> list[Path]:
    """A run of the `wandb` drop-in has a link to each of W&B's own folders for it."""
    ours = [each.path for each in found if "wandb" in each.folders and each.has_record]
    linked = {each.resolve() for path in ours for each in find(path, "wandb/*")}

    def is_a_copy(folder: Folder) -> bool:
        with suppress(OSError):
            log = None if folder.has_record else folder.log
            files = log.files if log and log.tool == WANDB else ()
            return any(path.resolve().parent in linked for path in files)
        return False

    return [each.path for each in found if not (linked and is_a_copy(each))]


def _use_titles(runs: list[StoredRun]) -> None:
    """W&B and MLflow name folders by ids. A run's own name stands for it, if no other has that."""
    titled = {
        run: "/".join([*run.name.split("/")[:-1], run.stored.title])
        for run in runs
        if run.stored.title and run.number is None and _has_an_id_for_a_name(run)
    }
    counts = Counter([*titled.values(), *(run.name for run in runs)])
    for run, name in titled.items():
        run.name = name if counts[name] == 1 else run.name


def _has_an_id_for_a_name(run: StoredRun) -> bool:
    return run.stored.tool == mlflow.MLFLOW or run.stored.files[-1].parent.name in run.name


def _with_number(given: PathLike, with_earlier: bool = False) -> tuple[Path, int | None]:
    path = readable(given, with_earlier)
    if not path.exists() and (found := _NUMBERED.fullmatch(str(path))):
        return Path(found[1]), int(found[2])
    return path, None


def _short_name(path: Path) -> str:
    path = Path(os.path.abspath(path))
    is_inside = path.is_file() or (path / "manifest.json").exists()
    return Path(as_typed(path.parent if is_inside else path)).name or str(path)
