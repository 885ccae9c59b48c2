"""Filling a run's folder from its URL."""

import re
import shutil
import time
from collections.abc import Collection
from pathlib import Path
from typing import Literal

from writers.bucket import contents
from writers.bucket.contents import DASHBOARDS, POINTER, Kind, kind_of
from writers.bucket.plain import Parts, by_file
from writers.bucket.replica import Replica
from writers.bucket.wholeness import cut_short_mark, is_torn, open_for_writing
from writers.files import move
from writers.notices import logger
from writers.record import layout
from writers.urls import cache_folder

_NUMBERED = re.compile(r"(.+_)\d{7,}\.pth")

Wanted = Literal["nothing", "logs", "all"]


def fill(replica: Replica, wanted: Wanted) -> None:
    """After a `look`. For a new run, which wants nothing, a working folder is only cleared."""
    with replica.locked():
        relation, standing = replica.relation(), replica.standing
        if relation == "clashing":
            return
        if relation != "level" and (relation != "behind" or wanted == "nothing"):
            is_unsent = standing.is_ahead and standing.log is None and not replica.pieces.id
            if is_unsent or (not replica.is_home and layout.has_our_run(replica.folder)):
                return  # the folder's run wins, and any in the bucket will move aside
            if replica.is_home:
                _clear(replica)
            replica.forget()
            standing.earlier = dict.fromkeys(contents.earlier_runs(replica.folder), 0)
            standing.lacks_saved_files = wanted != "nothing"
        if wanted != "nothing":
            replica.take_the_news()
            if wanted == "all" and replica.is_home and not replica.is_owned_here():
                _put_the_torn_aside(replica)
            take_the_files(replica, wanted == "all")
            replica.mark_the_earlier_runs()


def _clear(replica: Replica) -> None:
    folder, has_attempts = replica.folder, bool(layout.attempt_numbers(replica.folder))
    if replica.standing.log is None and not has_attempts:
        return  # its files have just been written, for the run that is starting
    own = [each.path for each in contents.walk(folder, "", set())]
    if replica.standing.is_ahead and has_attempts:
        kept = cache_folder() / "unsent" / f"{folder.name}-{time.time_ns()}"
        for path in own:
            (target := kept / path.relative_to(folder)).parent.mkdir(parents=True, exist_ok=True)
            move(path, target)
        logger.warning(
            f"{replica.url} has changed since this machine's last attempt, which may not have "
            f"sent everything. That attempt's copy is now in {kept}."
        )
    for path in own:
        path.unlink(missing_ok=True)
    for name in ("record", "previous"):
        shutil.rmtree(folder / name, ignore_errors=True)


def _put_the_torn_aside(replica: Replica) -> None:
    """After a kill in mid-save, this machine resumes from what any other would.

    In a checkpoint's folder that never went up, a torn file stays, and so holds the others back.
    """
    run, there = replica.folder, replica.plain_names()
    with (files := replica.saved).locked():
        torn = [
            each
            for each in contents.walk(run, "", set())
            if each.kind is Kind.SAVED and files.has_changed(each)
            if is_torn(each) or (each.name in there and cut_short_mark(run, each).exists())
            if each.name in files.sent or not contents.checkpoint_folder(each.name)
        ]
        in_use = open_for_writing(by_anybody=True) if torn else set()
        for each in [e for e in torn if str(e.path) not in in_use]:
            move(each.path, kept := each.path.with_name(f"{each.path.name}.torn.draft"))
            logger.warning(f"{each.path} was half written, and is now {kept.name}.")
            replica.standing.lacks_saved_files = True


def take_the_files(replica: Replica, with_the_saved: bool) -> None:
    """The plain files, if another copy of the run has written any."""
    standing, pieces = replica.standing, replica.pieces
    others = [turn["piece"] for role in ("owner", "feeder") if (turn := replica.anothers(role))]
    is_replaced = max(others, default=-1) > standing.files
    has_news = is_replaced or (standing.files < 0 if pieces.id else not standing.is_ahead)
    standing.lacks_saved_files |= has_news
    wants_the_saved = with_the_saved and standing.lacks_saved_files
    if pieces.facts.get("moving") or not (has_news or wants_the_saved):
        return
    found = replica.logs.find(names := replica.plain_names(), contents.of_the_run(names))
    saved = {name: parts for name, parts in found.items() if kind_of(name) is Kind.SAVED}
    standing.adopted = sorted(saved.keys() - names)
    if has_news:
        with replica.logs.locked():
            if is_replaced and standing.files >= 0:
                _drop_what_is_not_theirs(replica, found)
            replica.logs.receive({k: v for k, v in found.items() if k not in saved})
        standing.files = pieces.last
    if wants_the_saved:
        with replica.saved.locked():
            _take_the_saved(replica, _less_half_sent_folders(saved, names - found.keys()))
        standing.lacks_saved_files = False


def _drop_what_is_not_theirs(replica: Replica, theirs: Collection[str]) -> None:
    """Their dashboards go with their notes. The record refills what these had more."""
    for each in contents.walk(replica.folder, "", set()):
        is_theirs = each.name in theirs and not replica.logs.has_changed(each)
        is_ours = replica.is_home or each.name in replica.logs.sent
        if DASHBOARDS.fullmatch(each.name) and is_ours and not is_theirs:
            each.path.unlink()
            replica.logs.sent.pop(each.name, None)


def _less_half_sent_folders(found: dict[str, Parts], missing: set[str]) -> dict[str, Parts]:
    torn = {contents.checkpoint_folder(e) for e in missing if kind_of(e) is Kind.SAVED} - {None}
    return {k: v for k, v in found.items() if contents.checkpoint_folder(k) not in torn}


def _take_the_saved(replica: Replica, found: dict[str, Parts]) -> None:
    """Of fvcore's numbered checkpoints, the one that its pointer names, or else the last."""
    pointers = [Path(name) for name in found if Path(name).name == POINTER]
    numbered = {name: match[1] for name in sorted(found) if (match := _NUMBERED.fullmatch(name))}
    last = {stem: name for name, stem in numbered.items()}.values()
    last_ones = [name for name in last if Path(name).with_name(POINTER) not in pointers]
    replica.saved.receive({k: v for k, v in found.items() if k not in numbered or k in last_ones})
    for pointer in [each for each in pointers if (replica.folder / each).exists()]:
        name, folder = contents.named_by(replica.folder, pointer.as_posix()), pointer.parent.parts
        if not (there := found if name in found else None):  # it is newer than the listing
            there = by_file("/".join(folder), replica.store.list("/".join(folder)))
        replica.saved.receive({name: there[name]} if name in there else {})
