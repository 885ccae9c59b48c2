"""`writers sync --to URL`."""

import time
from pathlib import Path

from writers.bucket.opening import Hold, restored
from writers.bucket.store import BucketError
from writers.config.settings import config_errors
from writers.notices import Notices
from writers.read.find import Finder
from writers.read.sources.stored import RECORD
from writers.read.stored_run import StoredRun
from writers.record.layout import record_state
from writers.urls import as_typed, as_url, local_path, url_of

_LOOK_EVERY_S = 2


def mirror(runs: str, url: str, follows: bool) -> bool:
    """A folder of runs keeps its paths under the URL. Says whether the URL has everything."""
    with config_errors():
        local_path(url)
    finder, notices = Finder([runs], patient=follows, hidden=True), Notices()
    holds, sent, is_whole = dict[Path, Hold](), dict[Path, object](), True
    if follows:
        print(f"Following the runs in {runs}. Ctrl-C ends this.", flush=True)
    try:
        while True:
            for found in finder.look():
                folder, state = found.folder, record_state(found.folder)
                try:
                    if state != sent.get(folder) and folder not in holds:
                        holds[folder] = _begin(found, finder.roots[0], url)
                except BucketError as error:
                    notices.warn_once(str(error), f"{found.name} is left out: {error}")
                    is_whole, sent[folder] = False, state
                if folder in holds and not (follows and found.status == "running"):
                    is_level = _end(found.name, holds.pop(folder))
                    is_whole, sent[folder] = is_whole and is_level, state if is_level else None
            if not follows:
                return is_whole
            time.sleep(_LOOK_EVERY_S)
    except KeyboardInterrupt:
        return follows and all([each.close() for each in holds.values()])


def _begin(found: StoredRun, root: Path, url: str) -> Hold:
    if found.stored.tool != RECORD:
        raise BucketError("it has no record. Copy its files with the store's own command")
    inside = found.folder.relative_to(root).parts if found.folder.is_relative_to(root) else ()
    source = as_url(as_typed(found.folder))
    folder = restored(source) if source and not url_of(found.folder) else found.folder
    return Hold(folder, "/".join([url, *inside]), "resume").begin()


def _end(name: str, hold: Hold) -> bool:
    url = hold.shipper.url if hold.shipper else ""
    if is_level := hold.close():
        print(f"{name}: {url} is up to date.", flush=True)
    return is_level
