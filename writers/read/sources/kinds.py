"""Which tool's log a folder holds, and which files and sub-folders make it up."""

import errno
import os
import re
from contextlib import suppress
from functools import cached_property, partial, reduce
from pathlib import Path
from typing import Any

from writers.files import find, patiently
from writers.read import configs
from writers.read.sources import mlflow, texts, tools
from writers.read.sources.log_file import Files, Log, LogFile
from writers.read.sources.wandb import RunFile
from writers.record import layout
from writers.record.lock import is_held

KNOWN = (
    "record/, TensorBoard's event files, W&B's run-*.wandb, MLflow's folders or database, or a CSV "
    "or JSON log with a column for the step or the epoch"
)
DETECTRON2, HUGGING_FACE = tools.DETECTRON2.name, tools.HUGGING_FACE.name
TENSORBOARD, WANDB = "TensorBoard", "W&B"

_STATE = "trainer_state.json"
_CHECKPOINT = re.compile(r"checkpoint-(\d+)")
_WANDB_FILE, _WANDB_FOLDER = re.compile(r"run-.+\.wandb"), re.compile(r"run-\d+_\d+-(.+)")
_PROCESS = re.compile(r"tfevents\.\d+\.(.+?\.\d+)\.\d+")  # the host and the process id
_DATED = re.compile(r"[A-Z][a-z]{2}\d\d_\d\d-\d\d-\d\d_.*")  # as a Trainer names its logs
_NOT_OF_SCALARS = ("record", "previous", "wandb", "checkpoints")
_OWN_FOLDERS = {
    HUGGING_FACE: {"runs"},
    WANDB: {"files", "logs", "tmp"},
    mlflow.MLFLOW: {"metrics", "params", "tags", "artifacts", "inputs", "outputs"},
    tools.DVCLIVE.name: {"plots"},
}
_PHASES = ("train", "training", "validation", "val", "valid", "eval", "test")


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
        if self.has_record or self.log is not None or self._awaits_its_record():
            return True
        may_be_starting = "record" in self.folders or {"previous", ".holder"} <= {
            *self.folders,
            *self.files,
        }
        return may_be_starting and (is_held(self.path) or bool(layout.attempt_numbers(self.path)))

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
        if "meta.yaml" in self.files and {"metrics", "params"} & {*self.folders}:
            return mlflow.log_in_folder(self.path)
        if log := texts.tools_log(self.path, self.files, [tools.DETECTRON2]):
            return log
        inner = self.child("vis_data") if "vis_data" in self.folders else self
        if log := texts.tools_log(inner.path, inner.files, [tools.MMENGINE]):
            return log
        if files := self._trainers_log():
            return Log(HUGGING_FACE, files)
        if log := texts.tools_log(self.path, self.files, [tools.LIGHTNING]):
            return log
        if self.event_files:
            return Log(TENSORBOARD, self.event_files)
        if log := texts.tools_log(self.path, self.files) or self._dvclives_log():
            return log
        if len(self._other_logs) == 1:
            return self._other_logs[0]
        with suppress(FileNotFoundError):  # a new start has just moved it aside
            if "metrics.json" in self.files and not (self.path / "metrics.json").stat().st_size:
                return texts.log_in(self.path / "metrics.json")
        if len(runs := self._wandb_runs()) == 1:
            return Log(WANDB, _wandb_files(runs[0]))
        return (
            None if self.folders or self._other_logs else texts.stepless_log(self.path, self.files)
        )

    @cached_property
    def _other_logs(self) -> list[Log]:
        return texts.other_logs(self.path, self.files)

    def loose_runs(self) -> list[Path]:
        """Those that are files in it, or rows of one, and have no folder of their own."""
        stores = [self.path / n for n in sorted(self.files) if n.endswith((".db", ".sqlite"))]
        found = [run for each in stores for run in mlflow.runs_in_database(each)]
        has_several = not (self.has_record or self.log) and len(self._other_logs) > 1
        files = [path for log in self._other_logs for path in log.files] if has_several else []
        return found + files

    def _dvclives_log(self) -> Log | None:
        """A file for each name, whose folders are the name's first parts."""
        root = self.path / "plots/metrics"
        paths = sorted(root.rglob("*.tsv")) if "plots" in self.folders else []
        prefixes = {p: "".join(f"{n}/" for n in p.relative_to(root).parts[:-1]) for p in paths}
        files: Files = {
            path: partial(texts.reader, tool=tools.DVCLIVE, prefix=prefix)
            for path, prefix in prefixes.items()
        }
        return Log(tools.DVCLIVE.name, files, True) if files else None

    @cached_property
    def event_files(self) -> Files:
        """Its own, and those of its sub-runs."""
        found = [(self.path / name, "") for name in self.own_event_files]
        for name, prefix in self._sub_runs.items():
            child = self._descendant(name)
            found += [(child.path / each, prefix) for each in child.own_event_files]
        found.sort(key=lambda pair: _age(pair[0]))
        return {path: partial(_event_file, prefix, not self._sub_runs) for path, prefix in found}

    def side_events(self) -> Log:
        """The event files that go with a log of another kind. They have its media."""
        files = self.child("vis_data").event_files if "vis_data" in self.folders else {}
        if self.log and self.log.tool == HUGGING_FACE:
            files = dict.fromkeys(self._trainers_events, _trainers_event_file)
        return Log(TENSORBOARD, files or self.event_files)

    def _descendant(self, name: str) -> "Folder":
        return reduce(Folder.child, name.split("/"), self)

    def others(self) -> list[str]:
        """The sub-folders that may hold other runs."""
        if self.folders == ["record"] and self.has_record:
            return []
        names = [name for name in self.folders if not name.startswith(".")]
        if self.has_replaced_runs:
            names.remove("previous")
        if not self.is_run():
            # A W&B run that was resumed has several folders, and the last stands for all.
            ids = {name: self.child(name).wandb_file() for name in names if "run" in name}
            last = {file: name for name, file in ids.items() if _WANDB_FOLDER.search(name)}
            return [n for n in names if not ids.get(n) or last.get(ids[n], n) == n]
        own = {"record", "vis_data", *(name.partition("/")[0] for name in self._sub_runs)}
        tool = None if self.has_record or self.log is None else self.log.tool
        if tool != TENSORBOARD or len(self._wandb_runs()) == 1:
            own.add("wandb")
        own |= _OWN_FOLDERS.get(tool or "", set())
        if self.has_record and any(self.child(n).own_event_files for n in {*names} - own):
            with suppress(layout.RecordError, OSError):
                settings = configs.flat(configs.read_config(layout.saved_config(self.path)))
                own.add(str(settings.get("WRITERS.TENSORBOARD.SUBFOLDER")))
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
        has_phases &= bool(self.own_event_files) or len(children) > 1 or self._is_keras(children)
        found, sessions = {}, []
        for name, child in (children | _deeper_events(self) if processes else children).items():
            first = child.path / child.own_event_files[0]
            if child.has_record or "metrics.json" in child.files:
                continue
            if first.suffix == ".split" or (has_phases and name in _PHASES):
                found[name] = f"{name}/"
            elif _process(first.name) in processes or "/" in name:
                tag = _heads().first_tag(first)
                if tag.startswith("_hparams_/"):
                    sessions.append(name)
                elif tag and name.startswith((tag.replace("/", "_") + "_", f"{tag}/")):
                    found[name] = f"{name}/"
        return found | dict.fromkeys(sessions if len(sessions) == 1 else (), "")

    def _is_keras(self, children: dict[str, "Folder"]) -> bool:
        """Its ``train`` is a phase even with no other beside it. Ultralytics' is a run."""
        return all(
            name.endswith(".v2") for each in children.values() for name in each.own_event_files
        )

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
        return {state: partial(texts.reader, tool=tools.HUGGING_FACE)} if state else {}

    @cached_property
    def _trainers_events(self) -> list[Path]:
        paths = find(self.path, "runs/*/*tfevents*") if "runs" in self.folders else []
        return sorted(paths, key=_age)

    def _wandb_runs(self) -> list[Path]:
        """A file of each run in its ``wandb`` folder."""
        paths = find(self.path / "wandb", "*run-*/run-*.wandb") if "wandb" in self.folders else []
        return list({path.name: path for path in paths}.values())


def _deeper_events(folder: Folder, depth: int = 3) -> dict[str, Folder]:
    """The folders that `add_scalars` may have made of a tag or a key with a slash."""
    found: dict[str, Folder] = {}
    for name in [each for each in folder.folders if each not in _NOT_OF_SCALARS and depth]:
        child = folder.child(name)
        below = {n: c for n in child.folders if (c := child.child(n)).own_event_files}
        found |= {f"{name}/{n}": c for n, c in (below | _deeper_events(child, depth - 1)).items()}
    return found


def log_in_file(path: Path) -> Log | None:
    """For a file that was asked for by name."""
    if "tfevents" in path.name:
        return Log(TENSORBOARD, {path: partial(_event_file, "", True)})
    if path.suffix == ".wandb":
        return Log(WANDB, _wandb_files(path))
    return texts.log_in(path)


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
    from writers.read.sources import event_heads  # which loads protobuf

    return event_heads


def _age(event_file: Path) -> str:
    """Its name has the second at which it was made, and a number that counts within a process."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), event_file.name)


def _process(name: str) -> str | None:
    found = _PROCESS.search(name)
    return found[1] if found else None


def _event_file(prefix: str, obeys_starts: bool, path: Path) -> LogFile:
    from writers.read.sources.tensorboard import EventFile  # which loads protobuf

    return EventFile(path, prefix, obeys_starts)


def _trainers_event_file(path: Path) -> LogFile:
    from writers.read.sources.tensorboard import TrainersEventFile

    return TrainersEventFile(path, obeys_starts=False)


def _wandb_files(path: Path) -> Files:
    """Each start of a run has a folder of its own, beside the others."""
    folder = path.resolve().parent
    if not (found := _WANDB_FOLDER.search(folder.name)):
        return {path: RunFile}
    starts = [each / path.name for each in find(folder.parent, f"*run-*-{found[1]}")]
    ordered = sorted(starts, key=lambda each: each.parent.name.removeprefix("offline-"))
    return dict.fromkeys([each for each in ordered if each.is_file()] or [path], RunFile)
