"""Giving a new run the history that another had before a step."""

import json
import os
import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from writers.files import move, sync_file
from writers.record import layout
from writers.record.attempt import RecordedAttempt
from writers.record.facts import read_facts
from writers.record.inherited import Share
from writers.record.media import StoredContent
from writers.record.source import Source
from writers.urls import as_typed


def is_cut_short(folder: Path) -> bool:
    """Whether a kill has left some of the history's files outside the record."""
    return bool(layout.attempt_numbers(layout.inheriting_folder(folder)))


def inherit(folder: Path, parent: Path, step: int) -> None:
    """The new run then needs nothing of the parent's folder. After a kill it can be done again."""
    from writers.read.sources.stored import Stored

    draft = layout.inheriting_folder(folder)
    shutil.rmtree(draft, ignore_errors=True)
    layout.create(draft)
    (stored := Stored(parent)).refresh()
    source, before = stored.runs[-1], read_facts(parent, 0).get("parent") or {}
    ancestors = [*filter(None, [before.get("path")]), *before.get("ancestors", ())]
    lineage = {"path": as_typed(parent), "step": step} | (
        {"ancestors": ancestors} if ancestors else {}
    )
    if source.attempts and all(isinstance(each, RecordedAttempt) for each in source.attempts):
        found = {
            e.number: _share(cast(RecordedAttempt, e), parent, draft, step) for e in source.attempts
        }
    else:
        found = {0: _copy(source, draft, step)}
    for number in range(max(found) + 1):
        facts = {"inherited": True, "parent": lineage} | found.get(number, {})
        layout.facts_file(draft, number).write_text(json.dumps(facts))
    # File by file, over what a kill may have left. Facts say how much of an attempt's file counts,
    # so they come before it.
    files = [path for path in layout.record_folder(draft).rglob("*") if path.is_file()]
    for path in sorted(
        files, key=lambda path: (path.suffix == ".arrows", path.name[:7] == "attempt")
    ):
        target = folder / path.relative_to(draft)
        target.parent.mkdir(parents=True, exist_ok=True)
        move(path, target)
    shutil.rmtree(draft)


def _share(attempt: RecordedAttempt, parent: Path, draft: Path, step: int) -> dict[str, Any]:
    """Link the attempt's files. Returns its facts, which say how much of them counts."""
    from writers.record.index import segment_path

    number = attempt.number
    with suppress(FileNotFoundError):  # first: what leaves it is in the other file by then
        shutil.copyfile(layout.journal_file(parent, number), layout.journal_file(draft, number))
    attempt.refresh()
    facts, segments = attempt.bequeath(step)
    file, share = layout.attempt_file(draft, number), Share.of(facts)
    # A live run knows by its file's count of links that the file was deleted, and puts it back.
    (_link if attempt.has_ended else _copy_the_start)(
        layout.attempt_file(parent, number), file, share.size
    )
    kept = [e.content for e in attempt.media() if share.has(e.kind, e.step, e.iteration)]
    media = {cast(StoredContent, each).path for each in kept}
    places = {path: layout.record_folder(draft) / "media" / path.name for path in media}
    places |= {path: segment_path(file, layout.cache_folder(draft), at) for path, at in segments}
    for path, target in places.items():
        with suppress(FileNotFoundError):  # it has been deleted, to free space
            _link(path, target, path.stat().st_size)
    return facts


def _link(path: Path, target: Path, size: int) -> None:
    """No file of a record changes, other than at its end."""
    target.parent.mkdir(exist_ok=True)
    try:
        os.link(path, target)
    except OSError:  # as across file systems
        _copy_the_start(path, target, size)


def _copy_the_start(path: Path, target: Path, size: int) -> None:
    with open(path, "rb") as old, open(target, "wb") as new:
        while size and (block := old.read(min(size, 1 << 22))):
            size -= new.write(block)
        new.flush()
        sync_file(new)


def _copy(source: Source, draft: Path, step: int) -> dict[str, Any]:
    """Another tool's log, as one attempt."""
    from writers.record.append import AttemptFile

    file, number = AttemptFile(draft, 0, 0), 0
    file.create()
    for _, chunk, _ in source.standing():
        part = Share(until=step).part_of(chunk)
        is_whole = [bool(event.content.encoded()) for event in part.media]
        if (part := part.select(part.scalars().ids >= 0, is_whole)).has_events:
            file.append([replace(part, number=number)])
            number += len(part.cuts)
    file.sync()
    file.close()
    return {}
