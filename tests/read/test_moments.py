"""A run's folder as it is at each file operation of its start: what a reader or a kill finds."""

import errno
import os
import shutil
import threading

import pytest

from tests.support.faults import Faults
from writers import open_run, read_run, read_runs
from writers.read.find import Finder
from writers.record.layout import RecordError

pytestmark = pytest.mark.faults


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


def train(folder, value, stop=4, cfg=None, **options):
    with open_run(folder, ["record"], cfg=cfg or {"value": value}, **options) as run:
        while run.iter < stop:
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


def test_a_restart_never_shows_the_run_that_it_has_replaced(tmp_path, monkeypatch):
    cfg = {"WRITERS": {"TENSORBOARD": {"SUBFOLDER": "tb"}}}
    with open_run(tmp_path / "run", ["record", "tensorboard"], cfg=cfg) as run:
        run.put_scalar("x", 1)
    copies = moments(tmp_path / "run", monkeypatch, cfg=cfg)
    assert not [name for name in read_runs(tmp_path) if "previous" in name]
    for copy in filter(lambda copy: (copy / "previous" / "1").exists(), copies):
        assert copy / "previous/1" in [run.folder for run in Finder([copy], earlier=True).look()]
        if (copy / "record").exists():
            assert 1 not in values(copy) and copy.name in read_runs(tmp_path)
        else:
            with pytest.raises(RecordError, match=r"Earlier ones are in .*previous"):
                read_run(copy)


def test_a_users_folder_that_is_named_previous_holds_runs_like_any_other(tmp_path):
    for name in ("a/previous", "b/previous/baseline"):
        train(tmp_path / name, 1)
    assert list(read_runs(tmp_path)) == ["a/previous", "b/previous/baseline"]


def no_rename(*_):
    raise OSError(errno.ENOSYS, "Function not implemented")


@pytest.mark.parametrize("replace", [os.replace, no_rename])
@pytest.mark.parametrize("parents_steps", [0, 1])
def test_a_fork_that_is_killed_at_any_moment_ends_as_if_it_had_not_been(
    tmp_path, monkeypatch, replace, parents_steps
):
    folder, parent = tmp_path / "run", tmp_path / "parent"
    train(parent, 1, parents_steps)
    folder.mkdir()
    (folder / "last_checkpoint").write_text("model_1.pth")
    fork = {"start_iter": 2, "parent": parent, "resume": True}
    monkeypatch.setattr(os, "replace", replace)
    for copy in moments(folder, monkeypatch, **fork):
        train(copy, 2, **fork)
        run, steps = read_run(copy), [0] * parents_steps + [2, 3]
        assert values(copy) == [1] * parents_steps + [2, 2], copy
        assert list(run.scalars().step) == list(run.media().step) == steps, copy
        assert run.attempts.parent.iloc[-1] == {"path": str(parent), "step": 2}, copy
        assert (copy / "last_checkpoint").exists() and not (copy / "previous").exists(), copy


def test_a_run_that_was_started_over_a_killed_fork_is_resumed_with_a_warning(
    tmp_path, monkeypatch, warnings
):
    train(tmp_path / "parent", 1)
    fork = {"start_iter": 2, "parent": tmp_path / "parent", "resume": True}
    copies = moments(tmp_path / "run", monkeypatch, **fork)
    for copy in filter(lambda copy: (copy / ".inheriting").exists(), copies):
        train(copy, 3, 3)
        warnings.clear()
        train(copy, 2, **fork)
        assert values(copy) == [3, 3, 3, 2] and "is no fork" in "".join(warnings), copy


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
