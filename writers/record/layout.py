"""The files of a record, and its version."""

import json
import re
from pathlib import Path

from writers.files import find, replacing
from writers.notices import logger

VERSION = 2
_FORMAT = "event-writers record"
_OWN_NAMES = re.compile(
    r"\.?(manifest\.json|attempt-\d+\.(arrows|json)|seen-[0-9a-f]{8})(\.whole)?(\.draft)?|media|cache"
)


class RecordError(RuntimeError):
    """A run can't be opened or written. The message says why."""


def record_folder(run: Path) -> Path:
    return run / "record"


def attempt_file(run: Path, number: int) -> Path:
    return record_folder(run) / f"attempt-{number:04d}.arrows"


def facts_file(run: Path, number: int) -> Path:
    return attempt_file(run, number).with_suffix(".json")


def cache_folder(run: Path) -> Path:
    """For derived data, which is rebuilt when it is missing."""
    return record_folder(run) / "cache"


def config_copy(run: Path) -> Path:
    """The run's own config. ``config.yaml`` may be the user's, or be overwritten by detectron2."""
    return run / ".config.yaml"


def has_our_run(run: Path) -> bool:
    """Whether this library has owned the folder, or kept a record in it."""
    return config_copy(run).exists() or bool(attempt_numbers(run))


def attempt_numbers(run: Path) -> list[int]:
    """Of every attempt that has left either of its files."""
    names = [path.name for path in find(record_folder(run), "attempt-*")]
    found = [re.fullmatch(r"attempt-([0-9]+)\.(arrows|json)", name) for name in names]
    return sorted({int(match[1]) for match in found if match})


def own_files(run: Path) -> list[Path]:
    """The record's folder or, if the user keeps something in a folder of that name, our part."""
    entries = sorted(record_folder(run).iterdir(), key=lambda path: "attempt" in path.name)
    ours = [path for path in entries if _OWN_NAMES.fullmatch(path.name)]
    return ours if len(ours) < len(entries) else [record_folder(run)]


def check_manifest(run: Path) -> None:
    if attempt_numbers(run) and _version(run) is None:  # a live run writes its manifest first
        logger.warning(
            f"{_manifest(run)} is missing or damaged. The record is read by its batches' own seals."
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


def _manifest(run: Path) -> Path:
    return record_folder(run) / "manifest.json"


def _version(run: Path) -> int | None:
    try:
        manifest = json.loads(_manifest(run).read_bytes())
        version = manifest["version"]
        return version if manifest["format"] == _FORMAT and type(version) is int else None
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
        return None
