"""Which tool's log a folder holds, and which files and sub-folders make it up."""

import os
import re
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

from writers.files import find
from writers.record import layout
from writers.sources import metrics_file
from writers.sources.lightning import MetricsTable
from writers.sources.log_file import LogFile
from writers.sources.metrics_file import MetricsFile
from writers.sources.mmengine import ScalarsFile
from writers.sources.transformers import TrainerState
from writers.sources.wandb import RunFile

KNOWN = (
    "record/, metrics.json, TensorBoard's event files, W&B's run-*.wandb, mmengine's scalars.json, "
    "Lightning's metrics.csv or Hugging Face's trainer_state.json"
)
TENSORBOARD, WANDB = "TensorBoard", "W&B"

_STATE = "trainer_state.json"
_CHECKPOINT = re.compile(r"checkpoint-(\d+)")
_WANDB_FILE, _WANDB_FOLDER = re.compile(r"run-.+\.wandb"), re.compile(r"run-\d+_\d+-(.+)")
_PROCESS = re.compile(r"tfevents\.\d+\.(.+?\.\d+)\.\d+")  # the host and the process id
_PHASES = ("train", "training", "validation", "val", "valid", "eval", "test")

Files = dict[Path, Callable[[Path], LogFile]]  # each with what reads it, the oldest first


class Log(NamedTuple):
    tool: str
    files: Files


class Folder:
    """What a folder held when it was first looked at."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.files: set[str] = set()
        self.folders: list[str] = []
        self._children: dict[str, Folder] = {}
        try:
            with os.scandir(path) as entries:
                for entry in entries:
                    if entry.is_dir():
                        self.folders.append(entry.name)
                    elif entry.is_file():
                        self.files.add(entry.name)
        except OSError:  # it is gone, or is somebody else's
            pass
        self.folders.sort()

    def child(self, name: str) -> "Folder":
        if name not in self._children:
            self._children[name] = Folder(self.path / name)
        return self._children[name]

    @cached_property
    def has_record(self) -> bool:
        """With an attempt in it."""
        return "record" in self.folders and bool(layout.attempt_numbers(self.path))

    def is_run(self) -> bool:
        return self.has_record or self.log is not None or self._awaits_its_record()

    def _awaits_its_record(self) -> bool:
        return "record" in self.folders and "manifest.json" in self.child("record").files

    @cached_property
    def log(self) -> Log | None:
        """The fullest of the other logs in it."""
        if names := sorted(filter(_WANDB_FILE.fullmatch, self.files)):
            return Log(WANDB, _wandb_files(self.path / names[0]))
        for folder in (self, *[self.child(n) for n in self.folders if n == "vis_data"]):
            if "scalars.json" in folder.files and ScalarsFile.recognises(
                path := folder.path / "scalars.json"
            ):
                return Log("mmengine", {path: ScalarsFile})
        if state := self._trainer_state():
            return Log("Hugging Face", {state: TrainerState})
        if "metrics.csv" in self.files and MetricsTable.recognises(
            path := self.path / "metrics.csv"
        ):
            return Log("Lightning", {path: MetricsTable})
        path = metrics_file.in_folder(self.path)
        has_metrics = path.name in self.files and MetricsFile.recognises(path)
        if has_metrics and (path.stat().st_size or not self.event_files):
            return Log("detectron2", {path: MetricsFile})
        if self.event_files:
            return Log(TENSORBOARD, self.event_files)
        if len(runs := self._wandb_runs()) == 1:
            return Log(WANDB, _wandb_files(runs[0]))
        return None

    @cached_property
    def event_files(self) -> Files:
        """Its own, and those of its sub-runs."""
        found = [(self.path / name, "") for name in self.own_event_files]
        for name, prefix in self._sub_runs.items():
            found += [
                (self.path / name / each, prefix) for each in self.child(name).own_event_files
            ]
        found.sort(key=lambda pair: pair[0].name)
        return {path: partial(_event_file, prefix, not self._sub_runs) for path, prefix in found}

    def side_event_files(self) -> Files:
        """Those that go with a log of another kind. They have its media."""
        if self.log is None or self.log.tool == "Hugging Face":
            paths = sorted(find(self.path, "runs/*/*tfevents*"), key=lambda path: path.name)
            return {path: partial(_event_file, "", False) for path in paths} or self.event_files
        return (
            self.child("vis_data").event_files if "vis_data" in self.folders else self.event_files
        )

    def others(self) -> list[str]:
        """The sub-folders that may hold other runs."""
        names = [name for name in self.folders if not name.startswith(".")]
        if not self.is_run():
            runs = {found[1]: name for name in names if (found := _WANDB_FOLDER.search(name))}
            if runs:  # a resumed run has several folders, and the last stands for all
                return [n for n in names if n in runs.values() or "run" not in n.split("-")]
            return names
        own = {"record", "previous", "vis_data", *self._sub_runs}
        tool = None if self.has_record or self.log is None else self.log.tool
        if tool != TENSORBOARD or len(self._wandb_runs()) == 1:
            own.add("wandb")
        own |= {"Hugging Face": {"runs"}, WANDB: {"files", "logs", "tmp"}}.get(tool or "", set())
        return [name for name in names if name not in own and not _CHECKPOINT.fullmatch(name)]

    @cached_property
    def own_event_files(self) -> list[str]:
        return sorted(n for n in self.files if "tfevents" in n and not n.endswith("profile-empty"))

    @cached_property
    def _sub_runs(self) -> dict[str, str]:
        """For each sub-folder whose events are this run's, what goes before its tags.

        That is one that the same process wrote, or that is named for a phase of training.
        `add_hparams` makes a folder at each call: one is part of the run, and several are runs.
        """
        processes = set(map(_process, self.own_event_files)) - {None}
        found, sessions = {}, []
        for name in self.folders:
            if not (files := (child := self.child(name)).own_event_files) or child.has_record:
                continue
            if files[0].endswith(".split") or (
                name in _PHASES and "metrics.json" not in child.files
            ):
                found[name] = f"{name}/"
            elif _process(files[0]) in processes:
                from writers.sources.tensorboard import has_hparams

                if has_hparams(child.path / files[0]):
                    sessions.append(name)
                else:
                    found[name] = f"{name}/"
        return found | dict.fromkeys(sessions if len(sessions) == 1 else (), "")

    def _trainer_state(self) -> Path | None:
        """That of the end of training, or else of the latest checkpoint: whichever is newer."""
        numbered = [(int(m[1]), n) for n in self.folders if (m := _CHECKPOINT.fullmatch(n))]
        paths = [self.path / name / _STATE for _, name in sorted(numbered, reverse=True)]
        latest = next(([path] for path in paths if path.is_file()), [])
        own = [self.path / _STATE] if _STATE in self.files else []
        return max(own + latest, key=lambda path: path.stat().st_mtime // 60, default=None)

    def _wandb_runs(self) -> list[Path]:
        """A file of each run in its ``wandb`` folder."""
        paths = find(self.path / "wandb", "*run-*/run-*.wandb") if "wandb" in self.folders else []
        return list({path.name: path for path in paths}.values())


def log_in_file(path: Path) -> Log | None:
    """For a file that was asked for by name."""
    if "tfevents" in path.name:
        return Log(TENSORBOARD, {path: partial(_event_file, "", True)})
    if path.suffix == ".wandb":
        return Log(WANDB, _wandb_files(path))
    if "trainer_state" in path.name:
        return Log("Hugging Face", {path: TrainerState})
    if MetricsFile.recognises(path):
        return Log("detectron2", {path: MetricsFile})
    if ScalarsFile.recognises(path):
        return Log("mmengine", {path: ScalarsFile})
    return Log("Lightning", {path: MetricsTable}) if MetricsTable.recognises(path) else None


def _process(name: str) -> str | None:
    found = _PROCESS.search(name)
    return found[1] if found else None


def _event_file(prefix: str, obeys_starts: bool, path: Path) -> LogFile:
    from writers.sources.tensorboard import EventFile  # which loads protobuf

    return EventFile(path, prefix, obeys_starts)


def _wandb_files(path: Path) -> Files:
    """Each start of a run has a folder of its own, beside the others."""
    folder = path.resolve().parent
    if not (found := _WANDB_FOLDER.search(folder.name)):
        return {path: RunFile}
    starts = [each / path.name for each in find(folder.parent, f"*run-*-{found[1]}")]
    ordered = sorted(starts, key=lambda each: each.parent.name.removeprefix("offline-"))
    return dict.fromkeys([each for each in ordered if each.is_file()] or [path], RunFile)
