"""The files of a record, its version, and who may write to it."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from writers.files import replacing
from writers.locks import in_forked_children

VERSION = 1
_FORMAT = "event-writers record"


class RecordError(RuntimeError):
    """A run can't be opened or written. The message says why."""


def record_folder(run: Path) -> Path:
    return run / "record"


def attempt_file(run: Path, number: int) -> Path:
    return record_folder(run) / f"attempt-{number:04d}.arrows"


def attempt_numbers(run: Path) -> list[int]:
    names = [path.name for path in record_folder(run).glob("attempt-*")]
    found = [re.fullmatch(r"attempt-([0-9]+)\.arrows", name) for name in names]
    return sorted(int(match[1]) for match in found if match)


def check_manifest(run: Path) -> None:
    """Refuse a record that this release would misread."""
    path = record_folder(run) / "manifest.json"
    if not path.exists() and not attempt_numbers(run):
        return
    try:
        manifest = json.loads(path.read_bytes())
        version = manifest["version"]
        is_ours = manifest["format"] == _FORMAT and type(version) is int and version > 0
    except (OSError, ValueError, KeyError, TypeError):
        is_ours = False
    if not is_ours:
        raise RecordError(f"{path} is missing or damaged, so the record's format is unknown")
    if version > VERSION:
        raise RecordError(
            f"{path.parent} has format version {version}, and this release reads up to {VERSION}. "
            "Upgrade event-writers."
        )


def create(run: Path) -> None:
    path = record_folder(run) / "manifest.json"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path, "w") as file:
            json.dump({"format": _FORMAT, "version": VERSION}, file)


_claims: dict[Path, tuple[Any, set[str]]] = {}
in_forked_children(_claims.clear)


@contextmanager
def claim(run: Path, role: str) -> Iterator[None]:
    """Keep other processes out of a run's folder, and others with this `role` in this process.

    The operating system frees the lock when the process ends, however it ends.
    """
    import filelock

    run = run.resolve()
    lock, roles = _claims.get(run) or (filelock.FileLock(run / ".lock", thread_local=False), set())
    try:
        if role in roles:
            raise filelock.Timeout(lock.lock_file)
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise RecordError(
            f"Another run is writing to {run}. Stop it, or choose another folder."
        ) from None
    _claims[run] = lock, roles
    roles.add(role)
    try:
        yield
    finally:
        if run in _claims:  # not in a forked child
            roles.remove(role)
            lock.release()
            if not roles:
                del _claims[run]
