"""A run's folder as it is at each file operation of its start: what a reader or a kill finds."""

import shutil
import threading

import pytest

from tests.support.faults import Faults
from writers import open_run, read_run
from writers.record.layout import RecordError


class Copies(Faults):
    """Where a fault would strike, it copies the folder."""

    def __init__(self, folder):
        super().__init__(folder)
        self.folder, self.made, self._copying = folder, [], threading.Lock()
        self._paused.add("writers-lock")  # it acts by the clock

    def is_due(self):
        if threading.current_thread().name not in self._paused and self.folder.exists():
            with self._copying, self.paused():
                target = self.folder.with_name(f"copy{len(self.made)}")
                # Another thread may be in mid-operation, and take these away.
                skip = shutil.ignore_patterns(".holder", "*.draft")
                self.made.append(shutil.copytree(self.folder, target, ignore=skip))
        return False


def train(folder, value, **options):
    with open_run(folder, ["record"], cfg={"value": value}, **options) as run:
        while run.iter < 4:
            run.put_scalar("x", value)
            run.put_text("note", str(value))
            run.step()


def values(folder):
    return list(read_run(folder).scalars().value)


def sizes(folder):
    return frozenset((path.relative_to(folder), path.stat().st_size) for path in folder.rglob("*"))


def moments(folder, monkeypatch, **options):
    """A copy of each state that the folder goes through."""
    copies = Copies(folder)
    with monkeypatch.context() as patches:
        copies.install(patches)
        train(folder, 2, **options)
    assert len(copies.made) > 10
    return list({sizes(copy): copy for copy in copies.made}.values())


@pytest.mark.parametrize("start", ["first", "over another", "resume", "fork"])
def test_a_starting_run_opens_once_it_has_a_record_and_is_never_called_damaged(
    tmp_path, monkeypatch, warnings, start
):
    folder, parent = tmp_path / "run", tmp_path / "parent"
    train(folder if start in ("over another", "resume") else parent, 1)
    options = {"resume": {"start_iter": 2}, "fork": {"start_iter": 2, "parent": parent}}
    copies = moments(folder, monkeypatch, **options.get(start, {}))
    warnings.clear()
    whole = [1, 1, 2, 2] if start in options else [2] * 4
    for copy in copies:
        if (copy / "record").exists():
            found = values(copy)
            assert found in ([1] * 4, whole[: len(found)])
        else:
            with pytest.raises(RecordError, match="is not a run"):
                read_run(copy)
    assert values(copies[-1]) == whole and not warnings


def test_a_fork_that_is_killed_at_any_moment_gets_its_parents_history(tmp_path, monkeypatch):
    train(tmp_path / "parent", 1)
    fork = {"start_iter": 2, "parent": tmp_path / "parent", "resume": True}
    for copy in moments(tmp_path / "run", monkeypatch, **fork):
        train(copy, 2, **fork)
        assert values(copy) == [1, 1, 2, 2], copy
        assert list(read_run(copy).media().step) == [0, 1, 2, 3], copy


def test_a_record_that_begins_in_mid_read_is_not_called_damaged(tmp_path, monkeypatch, warnings):
    def begin():
        with faults.paused():
            shutil.copytree(tmp_path / "whole", folder, dirs_exist_ok=True)

    train(tmp_path / "whole", 1)
    for number in range(1, 99):
        (folder := tmp_path / f"run{number}").joinpath("record").mkdir(parents=True)
        faults = Faults(folder, "MainThread", number)
        faults.strike = lambda faults=faults: faults.is_due() and begin()
        with monkeypatch.context() as patches:
            faults.install(patches)
            assert values(folder) in ([], [1] * 4) and not warnings
        if not faults.has_struck:
            break
    assert 10 < number < 98
