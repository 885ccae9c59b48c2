"""Finding the runs under some paths."""

import os
import re
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from pathlib import Path

from writers.analysis.configs import sort_key
from writers.analysis.stored_run import StoredRun
from writers.files import PathLike
from writers.notices import Notices
from writers.record.layout import RecordError
from writers.sources.kinds import DETECTRON2, KNOWN, Folder
from writers.sources.stored import Stored

_MAX_DEPTH, _MAX_FOLDERS = 8, 50_000
_NUMBERED = re.compile(r"(.+)@([0-9]{1,9})")


class _NoRuns(RecordError):
    pass


class Finder:
    """Each `look` takes in what is new.

    Args:
        earlier: whether runs that a new start has moved aside, or followed in one log, count.
        nested: whether to look inside a path that is itself one of our runs, or detectron2's.
        may_write: whether reading may add to a record's index.
        patient: whether runs may be yet to come. If so, nothing raises or warns.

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
    ) -> None:
        self._patient = patient
        self._roots = list(dict.fromkeys(map(_with_number, paths)))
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
        places = list(self._places())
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
        self._runs = {(run.stored.given, run.number): run for run in found}
        self._stored = {run.stored.given: run.stored for run in found}
        self.is_one_run = len(found) == 1 and [each[1:] for each in places] == self._roots
        return found

    def _open(self, name: str, path: Path, number: int | None) -> list[StoredRun]:
        def run(name: str, number: int | None) -> StoredRun:
            known = self._runs.get((path, number))
            opened = known if known and known.stored is stored else StoredRun(name, stored, number)
            opened.name = name
            is_replaced = number is not None or path.parent.name == "previous"
            opened.is_earlier = is_replaced and (path, number) not in roots
            return opened.refresh()

        roots = self._roots
        stored = self._stored.get(path) or Stored(path, self._may_write)
        latest = run(name, number)
        if number is not None or not self._earlier:
            latest.warn_of_earlier_runs()
            return [latest]
        return [*(run(f"{name}@{n}", n) for n in range(1, len(stored.runs))), latest]

    def _places(self) -> Iterator[tuple[str, Path, int | None]]:
        """Each run's name, path and number. One that two paths lead to comes once."""
        ends = [f"@{number}" if number is not None else "" for _, number in self._roots]
        labels = [_short_name(path) + end for (path, _), end in zip(self._roots, ends, strict=True)]
        if len(set(labels)) < len(labels):
            labels = [os.path.normpath(p) + e for (p, _), e in zip(self._roots, ends, strict=True)]
        seen = set()
        for (root, number), label in zip(self._roots, labels, strict=True):
            try:
                paths = [root] if number is not None or not root.is_dir() else self._walk(root)
            except (RecordError, OSError) as error:
                if not self._patient:
                    raise
                self.problems |= {} if isinstance(error, _NoRuns) else {label: str(error)}
                continue
            for path in paths or [root]:  # opening it says what is wrong with its log
                parts = path.relative_to(root).parts
                is_labelled = len(self._roots) > 1 or root in paths or not parts
                if (key := (os.path.realpath(path), number)) not in seen:
                    seen.add(key)
                    yield "/".join([label] * is_labelled + list(parts)), path, number

    def _walk(self, root: Path) -> list[Path]:
        """Links are followed last, so that a run has the name of its real folder."""
        top = Folder(root)
        is_alone = top.has_record or (top.log is not None and top.log.tool == DETECTRON2)
        if is_alone and not (self._nested or self._earlier):
            return [root]
        found, seen, failures = [], set(), {}
        pending, links = deque([(top, 0)]), deque[tuple[Folder, int]]()
        while pending or links:
            folder, depth = (pending or links).popleft()
            if (real := os.path.realpath(folder.path)) in seen:
                continue
            seen.add(real)
            if len(seen) > _MAX_FOLDERS:
                raise RecordError(f"{root} has over {_MAX_FOLDERS:,} folders; name one nearer")
            if folder.failure:
                failures[str(folder.path)] = folder.failure
                continue
            try:
                is_run, names = folder.is_run(), folder.others()
                names += ["previous"] * (self._earlier and folder.has_replaced_runs)
            except OSError:  # opening it will say why
                is_run, names = True, []
            if is_run:
                found.append(folder.path)
            for child in map(folder.child, names if depth < _MAX_DEPTH else ()):
                (links if child.path.is_symlink() else pending).append((child, depth + 1))
        if not found and not Stored.may_be_in(top):
            is_replaced = top.has_replaced_runs and not self._earlier
            hint = (
                f"Earlier ones are in {root / 'previous'}" if is_replaced else f"A run has {KNOWN}"
            )
            nothing = _NoRuns(f"{root} is not a run, and has none under it. {hint}")
            raise next(iter(failures.values()), nothing)
        self.problems |= {name: str(error) for name, error in failures.items()}
        return sorted(found, key=lambda path: [sort_key(part) for part in path.parts])


def one_run(path: PathLike) -> StoredRun:
    """The run at a path or, if that is no run, the only one under it."""
    given, number = _with_number(path)
    if number is None and given.is_dir() and not Folder(given).is_run():
        first, *others = Finder([given]).look()
        if others:
            raise RecordError(f"{given} holds {len(others) + 1} runs; name one, as {first.folder}")
        return first
    run = StoredRun(_short_name(given), Stored(given), number).refresh()
    run.warn_of_earlier_runs()
    return run


def _use_titles(runs: list[StoredRun]) -> None:
    """W&B names its folders by the time. A run's own name stands for that, if no other has it."""
    titled = {
        run: "/".join([*run.name.split("/")[:-1], run.stored.title])
        for run in runs
        if run.stored.title and run.number is None and run.stored.files[-1].parent.name in run.name
    }
    counts = Counter([*titled.values(), *(run.name for run in runs)])
    for run, name in titled.items():
        run.name = name if counts[name] == 1 else run.name


def _with_number(given: PathLike) -> tuple[Path, int | None]:
    path = Path(given).expanduser()
    if not path.exists() and (found := _NUMBERED.fullmatch(str(path))):
        return Path(found[1]), int(found[2])
    return path, None


def _short_name(path: Path) -> str:
    path = Path(os.path.abspath(path))
    is_inside = path.is_file() or (path / "manifest.json").exists()
    return (path.parent if is_inside else path).name or str(path)
