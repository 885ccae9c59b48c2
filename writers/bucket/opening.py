"""The ways in for a run with a URL: restoring its folder, and beginning to send it."""

import os
import time
from concurrent.futures import wait
from pathlib import Path
from typing import Any

from writers.bucket import contents, turns
from writers.bucket.plain import PlainFiles
from writers.bucket.replica import Replica
from writers.bucket.restoring import Wanted, fill
from writers.bucket.sender import Role
from writers.bucket.shipper import START_S, Shipper, stops_a_start
from writers.bucket.state import standings_of
from writers.bucket.store import BucketError, Outage, Store
from writers.bucket.threads import started
from writers.files import PathLike, writable_folder
from writers.locks import Lock, in_forked_children
from writers.notices import logger
from writers.process import run_first_at_exit
from writers.record import layout
from writers.record.lock import describe_holder
from writers.urls import cache_folder, local_path, under, url_of

RESUME_S = 30.0  # for the store's first answer


_shippers: dict[Path, Shipper] = {}
_handed_out: dict[Path, Any] = {}  # with the files that each had when its run was closed
_failed_at: dict[str, float] = {}  # by URL, so that one start waits once
_lock = Lock()
in_forked_children(_shippers.clear)
in_forked_children(_handed_out.clear)


def local_folder(url: PathLike) -> str:
    """The local folder of the run at a URL, for code that needs a path, such as a checkpointer::

        folder = writers.local_folder("s3://bucket/run")
        checkpointer = Checkpointer(model, folder)  # or torch.save(state, f"{folder}/last.pt")

    The folder first gets the run's files from the bucket, less fvcore's older checkpoints.
    If this process opens the run, whatever it saves there goes up in the background. A local path
    is returned as it is.
    """
    if not url_of(folder := local_path(url)):
        return os.fspath(url)
    restore(folder, is_needed=True)
    _handed_out.setdefault(folder, None)
    run_first_at_exit(_send_what_came_after_the_close)
    return str(writable_folder(folder))


def local_file(url: str) -> str:
    """A copy of an object, such as a model's weights."""
    folder, name = (path := under(cache_folder() / "files", url)).parent, path.name
    files = PlainFiles(store := Store(url.rpartition("/")[0]), folder)
    if not (stored := store.list(name).files.get("")):
        raise BucketError(f"there is no {url}")
    with files.locked():
        files.receive({name: {0: stored}})
    return str(folder / name)


def restored(path: PathLike) -> Path:
    """The folder of a run that is about to be looked at, and then resumed."""
    restore(folder := local_path(path))
    return folder


def restore(
    folder: Path,
    url: str | None = None,
    what: Wanted = "all",
    is_needed: bool = False,
) -> None:
    """Have a folder hold what its URL does, without taking the run. Without a URL, nothing.

    Args:
        is_needed: an outage raises, unless the folder has a run to go on from.
    """
    if (url := url or url_of(folder)) and not shipper_of(folder):
        replica, has_a_run = Replica(folder.resolve(), url), layout.has_our_run(folder)
        if not (trouble := _reach(replica, START_S if has_a_run else RESUME_S)):
            fill(replica, what)
        elif is_needed and not has_a_run:
            raise type(trouble)(f"{trouble}. This machine has no copy of the run to go on from.")


def is_owned(folder: Path) -> bool:
    """Whether a live process with another working folder has the run."""
    replica = Replica(folder, url) if (url := url_of(folder)) else None
    return bool(replica and not _reach(replica, START_S) and replica.rival())


def shipper_of(folder: Path) -> Shipper | None:
    return _shippers.get(folder.resolve()) if _shippers else None


def shippers_under(folder: Path) -> list[Shipper]:
    return [each for path, each in list(_shippers.items()) if path.is_relative_to(folder)]


def send_again(folder: Path) -> bool:
    """What has changed since its run was closed, to each URL that it has been sent to."""
    urls = {url_of(folder), *(each.url for each in standings_of(folder))} - {None}
    try:
        return all([Hold(folder, url, "resume").begin().close() for url in urls])
    except BucketError as error:
        logger.warning(f"What is new in '{folder}' has not been sent. {error}")
        return False


def _files_in(folder: Path) -> set[contents.Found]:
    return {each for each in contents.walk(folder, "", set()) if each.kind is contents.Kind.SAVED}


def _send_what_came_after_the_close() -> None:
    for folder, files in list(_handed_out.items()):
        if files is not None and not shipper_of(folder) and _files_in(folder) - files:
            send_again(folder)


def _reach(replica: Replica, seconds: float) -> BucketError | None:
    """Returns the trouble, if a run can start in spite of it."""
    has_just_failed = time.monotonic() < _failed_at.get(replica.url, -RESUME_S) + START_S
    deadline = time.monotonic() + (START_S / 5 if has_just_failed else seconds)
    error: Any = Outage(f"{replica.url} doesn't answer")
    while wait([answer := started(replica.look)], max(deadline - time.monotonic(), 0)).done:
        if (error := answer.exception()) is None:
            return None
        if stops_a_start(replica, error):
            raise error
        if seconds <= START_S or not isinstance(error, Outage) or time.monotonic() > deadline - 1:
            break
        time.sleep(1)
    _failed_at[replica.url] = time.monotonic()
    return error


def _wait_for_the_rival(replica: Replica) -> None:
    """One that was killed can't be told from one that lives, but by its silence."""
    if (first := replica.rival()) and not turns.is_here(first):
        logger.warning(
            f"{replica.url} was in use by {describe_holder(first)}. Waiting up to "
            f"{turns.SILENT_S:g} s, to see whether that is still alive."
        )
    while first and (rival := replica.rival()):
        if turns.is_here(rival) or rival["signed"] != first["signed"]:
            raise turns.in_use(replica.url, rival)
        time.sleep(min(1, turns.SILENT_S / 10))
        replica.look()


def _shipper(folder: Path, url: str, role: Role) -> Shipper:
    replica = Replica(folder, url)
    needs_the_run = role != "new" and not layout.has_our_run(folder)
    if not (trouble := _reach(replica, RESUME_S if needs_the_run else START_S)):
        if role != "guest":
            _wait_for_the_rival(replica)
        fill(replica, "nothing" if role == "new" else "logs" if role == "guest" else "all")
    elif role == "guest":
        raise trouble
    return Shipper(replica, role, trouble)


class Hold:
    """A claim on a folder's shipper, which ends with the last. It does nothing without a URL.

    Take it before the folder is read or changed. For a new run, `begin` once the last is aside.
    """

    def __init__(self, folder: Path, url: str | None, role: Role) -> None:
        self.shipper: Shipper | None = None
        if url := url or url_of(folder):
            shipper = shipper_of(folder) or _shipper(folder.resolve(), url, role)
            with _lock:
                self.shipper = _shippers.setdefault(shipper.folder, shipper)
                self.shipper.holds += 1

    def begin(self, wants_a_number: bool = False) -> "Hold":
        try:
            if self.shipper:
                self.shipper.begin(wants_a_number)
        except BaseException:
            self.close()
            raise
        return self

    def close(self) -> bool:
        """False if this was the last, and the bucket lacks something."""
        with _lock:
            shipper, self.shipper = self.shipper, None
            if shipper is None or _shippers.get(shipper.folder) is not shipper:
                return True  # as in a forked child
            shipper.holds -= 1
            if shipper.holds:
                return True
            del _shippers[shipper.folder]
        if shipper.folder in _handed_out:
            _handed_out[shipper.folder] = _files_in(shipper.folder)
        return shipper.close()
