"""Which of a run's files go to a bucket, and in which form."""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

from writers.record import layout
from writers.record.facts import is_running, read_facts
from writers.urls import url_of

STATE = ".bucket"  # the folder in which a run notes what a bucket has of it
POINTER = "last_checkpoint"


class Kind(Enum):
    """The first four go into pieces. The rest are objects of their own, for other tools."""

    GROWING = auto()  # only ever appended to
    INDEX = auto()
    REWRITTEN = auto()
    NOTE = auto()  # of a back end's state, which must not be newer than the back end's files
    EVENTS = auto()  # TensorBoard's
    LOG = auto()
    SAVED = auto()


_KINDS = {
    r"(.*/)?(\.lock|\.holder|[^/]*\.draft)|mlflow\.db-.*": None,
    r"record/(attempt-\d+\.(arrows|system)|media/[^/]+|cache/\w+/bookmarks)": Kind.GROWING,
    r"wandb/(ledger-[^/]+|offline-run-[^/]+/(run-[^/]+|files/.+))": Kind.GROWING,
    r"record/cache/[^/]+\.index": Kind.INDEX,
    r"record/(seen-\w+|cache/\w+/owner)": Kind.NOTE,
    r"record/(attempt-\d+\.\w+|(manifest|labels)\.json)": Kind.REWRITTEN,
    r"\.config\.yaml|mlflow-run-id|wandb/classes-[^/]+": Kind.REWRITTEN,
    r"record/cache/.*|wandb/.*": None,
    r"(.*/)?[^/]*tfevents[^/]*": Kind.EVENTS,
    r"metrics[^/]*\.json|.*\.(iterations|events|log)|(.*/)?log\.txt[^/]*": Kind.LOG,
    r".*": Kind.SAVED,
}
_KIND = re.compile("|".join(f"(?P<k{n}>{pattern})" for n, pattern in enumerate(_KINDS)), re.S)
_EARLIER = re.compile(r"previous/\d+/")
_DASHBOARDS = (
    r"\.?metrics(\.events)?(\.superseded)?\.json(\.iterations)?|projector_config\.pbtxt"
    r"|(.*/)?(events\.out\.tfevents\.[^/]+|superseded\.events)|projector/[^/]+"
)
DASHBOARDS = re.compile(_DASHBOARDS)
# What a run of ours, or of detectron2, has if its folder was copied to a URL as it is.
OF_A_RUN = re.compile(
    rf"{_DASHBOARDS}|\.?config\.yaml|log\.txt|{POINTER}|model_\w+\.(pth|json)"
    r"|record/(attempt-[^/]+|(manifest|labels)\.json|seen-\w+|media/[^/]+)"
)
_PLAIN = (Kind.EVENTS, Kind.LOG, Kind.SAVED)
_CHECKPOINT = re.compile(r"[^/]+\.(pt|pth|ckpt|safetensors)|checkpoint[^/]*/.+")
_NUMBERED_FOLDER = re.compile(
    r"(.*?(?:checkpoint|ckpt|step|iter|iteration|epoch)[-_=]?\d+(?:\.ckpt)?)/", re.I
)
_MANY = 200


def kind_of(name: str) -> Kind | None:
    found = _KIND.fullmatch(own_name(name))
    assert found and found.lastgroup
    return [*_KINDS.values()][int(found.lastgroup[1:])]


def of_the_run(known: Collection[str]) -> re.Pattern[str]:
    """Its files, beside those that its pieces name. One that was copied to its URL has none."""
    return OF_A_RUN if known else re.compile(f"{OF_A_RUN.pattern}|{_CHECKPOINT.pattern}")


def own_name(name: str) -> str:
    """Within its run, which may be an earlier one."""
    return name[found.end() :] if (found := _EARLIER.match(name)) else name


class Found(NamedTuple):
    """`name` is that in the bucket."""

    name: str
    path: Path
    kind: Kind
    size: int
    time: int

    def is_as_found(self, status: os.stat_result) -> bool:
        return (status.st_size, status.st_mtime_ns) == (self.size, self.time)


def walk(run: Path, prefix: str, passed: set[str]) -> Iterator[Found]:
    """Each file comes before those that it depends on, so that none is seen ahead of them.

    Of a folder that is the user's, only a run's own files count. `passed` are names that need no
    look, and gains the user's large folders.
    """
    takes_all = bool(url_of(run))

    def inside(folder: str) -> Iterator[Found]:
        entries: list[os.DirEntry[str]] = []
        with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            entries = [
                e for e in os.scandir(run / folder) if prefix + folder + e.name not in passed
            ]
        names = {each.name for each in entries}
        if folder and (STATE in names or (not takes_all and layout.attempt_numbers(run / folder))):
            return  # another run
        is_the_users = not (takes_all or folder.startswith(("record/", "wandb/", "checkpoint")))
        if is_the_users and folder and len(names) > _MANY and "tfevents" not in "".join(names):
            passed.add(prefix + folder[:-1])
            return
        for entry in sorted(entries, key=lambda each: _order(folder + each.name)):
            name = folder + entry.name
            if entry.is_dir(follow_symlinks=False):
                if _is_entered(name) and not (is_the_users and name.count("/") > 1):
                    yield from inside(f"{name}/")
            elif (kind := kind_of(name)) and entry.is_file():
                with suppress(FileNotFoundError):
                    if takes_all or kind not in _PLAIN or _is_ours(run, name):
                        status = entry.stat()
                        own = status.st_size, status.st_mtime_ns
                        yield Found(prefix + name, run / name, kind, *own)

    return inside("")


def _is_entered(name: str) -> bool:
    is_of_wandb = name.startswith("wandb/") and not name.startswith("wandb/offline-run-")
    return not (is_of_wandb or name in (STATE, "previous", ".inheriting", "datasets"))


def _is_ours(run: Path, name: str) -> bool:
    """detectron2's copy of the config, and its log, have the config's secrets."""
    if name == "config.yaml":
        return (run / name).read_bytes() == (run / ".config.yaml").read_bytes()
    return name != "log.txt" and bool(OF_A_RUN.fullmatch(name) or _CHECKPOINT.fullmatch(name))


def _order(name: str) -> tuple[int, str]:
    """Notes, dashboards, the index, facts, the stream, and the media that it names."""
    if name.startswith("record/"):
        return (name != "record/cache") + name.endswith(".arrows") + 2 * name.endswith(
            "/media"
        ), name
    return {"record": 1, "wandb": 2}.get(name, 0), name


def notes_of(run: Path) -> dict[str, bytes]:
    found = {}
    for path in [*run.glob("record/seen-*"), *run.glob("record/cache/*/owner")]:
        with suppress(FileNotFoundError):
            found[path.relative_to(run).as_posix()] = path.read_bytes()
    return found


def earlier_runs(run: Path) -> list[str]:
    with suppress(FileNotFoundError, NotADirectoryError):
        found = [e.name for e in os.scandir(run / "previous") if e.name.isdecimal() and e.is_dir()]
        return sorted(found, key=int)
    return []


def signs_of_news(run: Path) -> object:
    """It changes with what should go up at once: an attempt, or a dashboard's run."""
    names = [*run.glob("record/attempt-*.json"), *run.glob("wandb/ledger-*")]
    names += run.glob("mlflow-run-id")
    return sorted(names), earlier_runs(run)


def pointer_of(run: Path) -> tuple[str, int] | None:
    """The checkpoint to resume from, and when it became that."""
    with suppress(OSError), open(run / POINTER, errors="replace") as file:
        return file.read().strip(), os.fstat(file.fileno()).st_mtime_ns
    return None


def named_by(run: Path, pointer: str, copy: Path | None = None) -> str:
    """The name of the weights beside a pointer."""
    last = (copy or run / pointer).read_text(errors="replace").strip()
    return pointer.removesuffix(POINTER) + Path(last).name


def checkpoint_folder(name: str) -> str | None:
    """Such as ``checkpoint-500``, whose files are of no use apart. Not ``fold_1``."""
    return found[1] if (found := _NUMBERED_FOLDER.match(name)) else None


def is_live(found: Found) -> bool:
    """Whether it is the journal of an attempt that goes on."""
    if found.path.suffix != ".journal":
        return False
    number = int(found.path.stem.removeprefix("attempt-"))
    return is_running(read_facts(found.path.parents[1], number))
