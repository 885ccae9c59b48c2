"""Which tool's log a folder holds, and which files and sub-folders make it up."""

import errno
import os
import re
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

from writers.files import find, patiently
from writers.record import layout
from writers.sources import metrics_file
from writers.sources.lightning import MetricsTable
from writers.sources.log_file import Files, LogFile
from writers.sources.metrics_file import MetricsFile
from writers.sources.mmengine import ScalarsFile
from writers.sources.transformers import TrainerState
from writers.sources.wandb import RunFile

KNOWN = (
    "record/, metrics.json, TensorBoard's event files, W&B's run-*.wandb, mmengine's scalars.json, "
    "Lightning's metrics.csv or Hugging Face's trainer_state.json"
)
DETECTRON2, HUGGING_FACE, TENSORBOARD, WANDB = "detectron2", "Hugging Face", "TensorBoard", "W&B"

_STATE = "trainer_state.json"
_CHECKPOINT = re.compile(r"checkpoint-(\d+)")
_WANDB_FILE, _WANDB_FOLDER = re.compile(r"run-.+\.wandb"), re.compile(r"run-\d+_\d+-(.+)")
_PROCESS = re.compile(r"tfevents\.\d+\.(.+?\.\d+)\.\d+")  # the host and the process id
_DATED = re.compile(r"[A-Z][a-z]{2}\d\d_\d\d-\d\d-\d\d_.*")  # as a Trainer names its logs
_PHASES = ("train", "training", "validation", "val", "valid", "eval", "test")


class Log(NamedTuple):
    tool: str
    files: Files


class Folder:
    """What a folder held when it was first looked at.

    Attributes:
        failure: why it couldn't be listed. One that is gone is just empty.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.files: set[str] = set()
        self.folders: list[str] = []
        self.failure: OSError | None = None
        self._children: dict[str, Folder] = {}
        try:
            self.files, self.folders = patiently(partial(_list, path))
        except (FileNotFoundError, NotADirectoryError):
            pass
        except OSError as error:
            self.failure = error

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
        if "record" not in self.folders:
            return False
        record = self.child("record")
        is_bare = all(name.startswith(".") for name in (*record.files, *record.folders))
        is_ours = layout.config_copy(self.path).name in self.files
        return "manifest.json" in record.files or (is_bare and is_ours)

    @cached_property
    def has_replaced_runs(self) -> bool:
        """In ``previous``. The start that has moved them may have no files of its own yet."""
        if "previous" not in self.folders:
            return False
        if self.is_run():
            return True
        previous = self.child("previous")
        is_numbered = all(name.isdecimal() or name.startswith(".") for name in previous.folders)
        return is_numbered and not (previous.failure or previous.is_run())

    @cached_property
    def log(self) -> Log | None:
        """The fullest of the other logs in it."""
        if name := self.wandb_file():
            return Log(WANDB, _wandb_files(self.path / name))
        metrics = metrics_file.in_folder(self.path)
        has_metrics = metrics.name in self.files and MetricsFile.recognises(metrics)
        if has_metrics and metrics.stat().st_size:
            return Log(DETECTRON2, {metrics: MetricsFile})
        for folder in (self, *[self.child(n) for n in self.folders if n == "vis_data"]):
            if "scalars.json" in folder.files and ScalarsFile.recognises(
                path := folder.path / "scalars.json"
            ):
                return Log("mmengine", {path: ScalarsFile})
        if files := self._trainers_log():
            return Log(HUGGING_FACE, files)
        if "metrics.csv" in self.files and MetricsTable.recognises(
            path := self.path / "metrics.csv"
        ):
            return Log("Lightning", {path: MetricsTable})
        if self.event_files:
            return Log(TENSORBOARD, self.event_files)
        if has_metrics:
            return Log(DETECTRON2, {metrics: MetricsFile})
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
        found.sort(key=lambda pair: _age(pair[0]))
        return {path: partial(_event_file, prefix, not self._sub_runs) for path, prefix in found}

    def side_event_files(self) -> Files:
        """Those that go with a log of another kind. They have its media."""
        if self.log and self.log.tool == HUGGING_FACE:
            return dict.fromkeys(self._trainers_events, _trainers_event_file) or self.event_files
        return (
            self.child("vis_data").event_files if "vis_data" in self.folders else self.event_files
        )

    def others(self) -> list[str]:
        """The sub-folders that may hold other runs."""
        names = [name for name in self.folders if not name.startswith(".")]
        if self.has_replaced_runs:
            names.remove("previous")
        if not self.is_run():
            # A W&B run that was resumed has several folders, and the last stands for all.
            ids = {name: self.child(name).wandb_file() for name in names if "run" in name}
            last = {file: name for name, file in ids.items() if _WANDB_FOLDER.search(name)}
            return [n for n in names if not ids.get(n) or last.get(ids[n], n) == n]
        own = {"record", "vis_data", *self._sub_runs}
        tool = None if self.has_record or self.log is None else self.log.tool
        if tool != TENSORBOARD or len(self._wandb_runs()) == 1:
            own.add("wandb")
        own |= {HUGGING_FACE: {"runs"}, WANDB: {"files", "logs", "tmp"}}.get(tool or "", set())
        return [name for name in names if name not in own and not _CHECKPOINT.fullmatch(name)]

    def wandb_file(self) -> str | None:
        return min(filter(_WANDB_FILE.fullmatch, self.files), default=None)

    def trainer_arguments(self) -> dict[str, Any]:
        """Hugging Face's Trainer keeps them as text, at the start of each event file."""
        found = (_heads().trainer_arguments(path) for path in reversed(self._trainers_events))
        return next(filter(None, found), {})

    @cached_property
    def own_event_files(self) -> list[str]:
        return sorted(n for n in self.files if "tfevents" in n and not n.endswith("profile-empty"))

    @cached_property
    def _sub_runs(self) -> dict[str, str]:
        """For each sub-folder whose events are this run's, what goes before its tags.

        That is one of `add_scalars`, or one for a phase of training, unless it has other runs
        beside it. `add_hparams` makes a folder at each call: one is part of the run, and several
        are runs.
        """
        processes = set(map(_process, self.own_event_files)) - {None}
        children = {n: c for n in self.folders if (c := self.child(n)).own_event_files}
        has_phases = bool(self.own_event_files) or children.keys() <= set(_PHASES)
        found, sessions = {}, []
        for name, child in children.items():
            first = child.path / child.own_event_files[0]
            if child.has_record or "metrics.json" in child.files:
                continue
            if first.suffix == ".split" or (has_phases and name in _PHASES):
                found[name] = f"{name}/"
            elif _process(first.name) in processes:
                tag = _heads().first_tag(first)
                if tag.startswith("_hparams_/"):
                    sessions.append(name)
                elif name.startswith(tag.replace("/", "_") + "_"):
                    found[name] = f"{name}/"
        return found | dict.fromkeys(sessions if len(sessions) == 1 else (), "")

    def _trainers_log(self) -> Files:
        """The state at the end of training, or else the events, or else the latest checkpoint's."""
        numbered = [(int(m[1]), n) for n in self.folders if (m := _CHECKPOINT.fullmatch(n))]
        paths = [self.path / name / _STATE for _, name in sorted(numbered, reverse=True)]
        latest = next(([path] for path in paths if path.is_file()), [])
        own = [self.path / _STATE] if _STATE in self.files else []
        state = max(own + latest, key=lambda path: path.stat().st_mtime // 60, default=None)
        events = self._trainers_events
        folders = [*{path.parent.name for path in events}]
        is_one_run = state or (len(folders) == 1 and _DATED.fullmatch(folders[0]))
        if state not in own and is_one_run and self.trainer_arguments():
            return dict.fromkeys(events, _trainers_event_file)
        return {state: TrainerState} if state else {}

    @cached_property
    def _trainers_events(self) -> list[Path]:
        paths = find(self.path, "runs/*/*tfevents*") if "runs" in self.folders else []
        return sorted(paths, key=_age)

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
        return Log(HUGGING_FACE, {path: TrainerState})
    if MetricsFile.recognises(path):
        return Log(DETECTRON2, {path: MetricsFile})
    if ScalarsFile.recognises(path):
        return Log("mmengine", {path: ScalarsFile})
    return Log("Lightning", {path: MetricsTable}) if MetricsTable.recognises(path) else None


def _list(folder: Path) -> tuple[set[str], list[str]]:
    """Its files and folders. A link that can't be followed is a folder, whose listing says why."""
    files, folders = set(), []
    with os.scandir(folder) as entries:
        for entry in entries:
            try:
                if entry.is_dir():
                    folders.append(entry.name)
                elif entry.is_file():
                    files.add(entry.name)
            except OSError as error:
                if error.errno not in (errno.EACCES, errno.ELOOP):
                    raise
                folders.append(entry.name)
    return files, sorted(folders)


def _heads() -> Any:
    from writers.sources import event_heads  # which loads protobuf

    return event_heads


def _age(event_file: Path) -> str:
    """Its name has the second at which it was made, and a number that counts within a process."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), event_file.name)


def _process(name: str) -> str | None:
    found = _PROCESS.search(name)
    return found[1] if found else None


def _event_file(prefix: str, obeys_starts: bool, path: Path) -> LogFile:
    from writers.sources.tensorboard import EventFile  # which loads protobuf

    return EventFile(path, prefix, obeys_starts)


def _trainers_event_file(path: Path) -> LogFile:
    from writers.sources.tensorboard import TrainersEventFile

    return TrainersEventFile(path, obeys_starts=False)


def _wandb_files(path: Path) -> Files:
    """Each start of a run has a folder of its own, beside the others."""
    folder = path.resolve().parent
    if not (found := _WANDB_FOLDER.search(folder.name)):
        return {path: RunFile}
    starts = [each / path.name for each in find(folder.parent, f"*run-*-{found[1]}")]
    ordered = sorted(starts, key=lambda each: each.parent.name.removeprefix("offline-"))
    return dict.fromkeys([each for each in ordered if each.is_file()] or [path], RunFile)
