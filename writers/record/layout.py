"""The files of a record, and its version."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from writers.files import find, replacing
from writers.notices import Notices
from writers.urls import as_typed

VERSION = 3
_remembered = lru_cache(maxsize=1 << 12)  # for a sweep, making paths costs more than reading
_FORMAT = "event-writers record"
_SIDE_FILES = ("setup", "system", "output", "stacks")
_ATTEMPT = re.compile(r"attempt-([0-9]+)\.(arrows|json)")
_OWN_NAMES = re.compile(
    r"\.?((manifest|labels)\.json|attempt-\d+\.(arrows|json|journal|lost|setup|system|output|stacks)|seen-[0-9a-f]{8})(\.whole)?(\.draft)?|media|cache"
)


class RecordError(RuntimeError):
    """A run can't be opened or written. The message says why."""

    def __str__(self) -> str:
        return as_typed(super().__str__())


@_remembered
def record_folder(run: Path) -> Path:
    return run / "record"


@_remembered
def attempt_file(run: Path, number: int) -> Path:
    return record_folder(run) / f"attempt-{number:04d}.arrows"


@_remembered
def facts_file(run: Path, number: int) -> Path:
    return attempt_file(run, number).with_suffix(".json")


def journal_file(run: Path, number: int) -> Path:
    return attempt_file(run, number).with_suffix(".journal")


def side_file(run: Path, number: int, kind: str) -> Path:
    """`kind` is one of `_SIDE_FILES`."""
    return attempt_file(run, number).with_suffix(f".{kind}")


def rescued(run: Path, number: int, backend: str) -> Path:
    """It is there once the helper has closed a back end whose attempt had died."""
    return cache_folder(run) / f"{attempt_file(run, number).stem}-rescued-{backend}"


def files_of(run: Path, number: int) -> list[Path]:
    """All that an attempt may have left, its facts last."""
    stem, folder = attempt_file(run, number).stem, record_folder(run)
    found = [*folder.glob(f"media/{number:04d}-*"), *cache_folder(run).glob(f"{stem}-*")]
    found += [side_file(run, number, kind) for kind in _SIDE_FILES]
    return found + [kind(run, number) for kind in (journal_file, attempt_file, facts_file)]


def remove_attempt(run: Path, number: int) -> None:
    """Before later attempts, empty facts stay: it is no hole in the history."""
    *others, facts = files_of(run, number)
    if number < max(attempt_numbers(run), default=0):
        facts.write_text("{}")
    else:
        others.append(facts)
    for path in others:
        path.unlink(missing_ok=True)


def remove_if_empty(run: Path) -> None:
    """A record with no attempt."""
    with suppress(OSError):
        if not attempt_numbers(run):
            _manifest(run).unlink()
            record_folder(run).rmdir()


def cache_folder(run: Path) -> Path:
    """For derived data, which is rebuilt when it is missing."""
    return record_folder(run) / "cache"


def config_copy(run: Path) -> Path:
    """The run's own config. ``config.yaml`` may be the user's, or be overwritten by detectron2."""
    return run / ".config.yaml"


def saved_config(run: Path) -> Path:
    """The file that holds a run's config."""
    copy = config_copy(run)
    return copy if copy.is_file() else run / "config.yaml"


def best_models(run: Path) -> Iterator[Path]:
    """The weights that a best-model hook has saved, and the score beside each."""
    for weights in find(run, "*.pth"):
        score = weights.with_suffix(".json")
        with suppress(FileNotFoundError, PermissionError, IsADirectoryError, ValueError, TypeError):
            if set(json.loads(score.read_bytes())) == {"metric", "value", "iteration"}:
                yield from (weights, score)


def has_our_run(run: Path) -> bool:
    """Whether this library has owned the folder, kept a record in it, or synced a run to it."""
    return config_copy(run).exists() or bool(attempt_numbers(run) or find(run, sync_note("*")))


def sync_note(backend: str) -> str:
    """The name of the file that says which run a back end in another folder has."""
    return f".synced-to-{backend}"


def moving_folder(run: Path) -> Path:
    """It is there while a new start moves the last run aside."""
    return run / "previous" / ".moving"


def inheriting_folder(run: Path) -> Path:
    """It is there while a fork's history is put in place."""
    return run / ".inheriting"


def attempt_numbers(run: Path) -> list[int]:
    """Of every attempt that has left either of its files."""
    try:
        names = os.listdir(os.path.join(run, "record"))  # readers of a sweep ask this very often
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return []
    return sorted({int(match[1]) for match in map(_ATTEMPT.fullmatch, names) if match})


def record_state(run: Path) -> set[tuple[object, ...]]:
    """It changes with any of the record's own files. Empty if they can't be listed."""
    with suppress(OSError), os.scandir(os.path.join(run, "record")) as entries:
        found = [(each.name, each.stat()) for each in entries if each.is_file()]
        return {(name, e.st_ino, e.st_size, e.st_ctime_ns) for name, e in found}
    return set()


def own_files(run: Path) -> list[Path]:
    """The record's folder or, if the user keeps something in a folder of that name, our part."""
    entries = sorted(record_folder(run).iterdir(), key=lambda path: "attempt" in path.name)
    ours = [path for path in entries if _OWN_NAMES.fullmatch(path.name)]
    return ours if len(ours) < len(entries) else [record_folder(run)]


def check_manifest(run: Path, notices: Notices) -> None:
    """A live run writes its manifest first, and a new start moves it with the attempts."""
    if _version(run) == VERSION:
        return
    if all(attempt_numbers(run) and _version(run) is None for _ in range(2)):
        notices.warn_once(
            "manifest",
            f"{_manifest(run)} is missing or damaged. The record is read by its batches' seals.",
        )
    refuse_newer(run)


def refuse_newer(run: Path) -> None:
    """Refuse a record that this release would misread."""
    if (version := _version(run) or 0) > VERSION:
        raise RecordError(
            f"{record_folder(run)} has format version {version}, and this release reads up to "
            f"{VERSION}. Upgrade event-writers."
        )


def create(run: Path) -> None:
    """Mark the record as this version's, so that an older release refuses it."""
    if _version(run) != VERSION:
        record_folder(run).mkdir(parents=True, exist_ok=True)
        with replacing(_manifest(run), "w") as file:
            json.dump({"format": _FORMAT, "version": VERSION}, file)


@_remembered
def _manifest(run: Path) -> Path:
    return record_folder(run) / "manifest.json"


def _version(run: Path) -> int | None:
    try:
        manifest = json.loads(_manifest(run).read_bytes())
        version = manifest["version"]
        return version if manifest["format"] == _FORMAT and type(version) is int else None
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
        return None
