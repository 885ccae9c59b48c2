"""`Tree`: all the runs under one URL, ours and other tools', as a folder that readers can walk."""

import math
import re
import shutil
import threading
import time
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

from writers import hollow, urls
from writers.bucket.opening import shippers_under
from writers.bucket.pieces import FOLDER
from writers.bucket.plain import PlainFiles, by_file
from writers.bucket.reading import RemoteRun
from writers.bucket.shipper import CLOSE_S
from writers.bucket.store import BucketError, Listing, Outage, Store
from writers.bucket.threads import in_parallel
from writers.files import PathLike
from writers.locks import in_forked_children
from writers.notices import Notices
from writers.record import live
from writers.record.facts import read_facts
from writers.record.layout import RecordError
from writers.record.media import scratch

FRESH_S = 1.0
_MAX_FOLDERS = 20_000
_WITHIN_A_RUN = re.compile(r"(/previous/\d+)?(/record)?$")
_A_LOG = re.compile(
    r"[^/]*(tfevents[^/]*|\.(json|jsonl|iterations|csv|tsv|txt|log|ya?ml|wandb|db|sqlite)|config\.py)$"
    r"|(^|/)(metrics|params|tags)/|(^|/)record/"
)
_NO_LOGS = re.compile(r"\.pieces|\.git|\.bucket|artifacts|datasets|media|projector|code")
_OUTPUTS = re.compile(r"checkpoints|inference\w*")  # outside a run, these may hold runs
_OF_A_RUN = re.compile(r"tfevents|^metrics\.|^log\.txt")

_trees: dict[Path, "Tree"] = {}
in_forked_children(_trees.clear)


def readable(path: PathLike, with_earlier: bool = False) -> Path:
    """For a URL, or a copy of a bucket's files, the folder that stands in. Or else the path."""
    if not (url := urls.as_url(path)):
        if not (local := Path(path).expanduser()).joinpath(FOLDER, "head").is_file():
            return local
        url = f"file://{local.absolute().as_posix()}"
    url, number = re.fullmatch(r"(.*?)(@\d{1,9})?", url).groups("")  # type: ignore[union-attr]
    top = _WITHIN_A_RUN.sub("", url)
    try:
        folder, given = (urls.under(_root(), each) for each in (top, url))
    except ValueError as error:
        raise RecordError(str(error)) from None
    if not (tree := _tree_of(folder)):
        tree = Tree(top, folder)
        for key in [each for each in _trees if each.is_relative_to(folder)]:
            tree.with_earlier |= _trees.pop(key).with_earlier  # a folder has one keeper
        _trees[folder] = tree
    tree.with_earlier |= with_earlier or "/previous/" in url[len(top) :]
    tree.refresh(folder, 0)
    return Path(f"{given}{number}")


def catch_up(path: Path, fresh_s: float = FRESH_S) -> None:
    """Wait until all that has been logged in a folder, or under it, can be read."""
    live.catch_up(path)
    if tree := _tree_of(path):
        tree.refresh(Path(_WITHIN_A_RUN.sub("", path.as_posix())), fresh_s)


def _tree_of(path: Path) -> "Tree | None":
    return next((each for key, each in list(_trees.items()) if path.is_relative_to(key)), None)


@cache
def _root() -> Path:
    urls.other_roots.append(root := (scratch() / "urls").resolve())
    return root


class Tree:
    def __init__(self, url: str, folder: Path) -> None:
        self._store, self._folder, self.with_earlier = Store(url), folder, False
        self._runs: dict[str, RemoteRun] = {}  # by their paths from here
        self._inside: dict[str, list[str]] = {}  # the folders in each that may have further runs
        self._logs: dict[str, set[str]] = {}  # other tools', in each folder
        self._walked: dict[str, float] = {}
        self._askers: dict[str, set[RemoteRun]] = defaultdict(set)
        self._lock, self._notices = threading.RLock(), Notices()

    def refresh(self, path: Path, fresh_s: float) -> None:
        """All that is under a path, unless that was just done."""
        top = "/".join(path.relative_to(self._folder).parts)
        working = urls.local_path(urls.as_typed(path))
        live.catch_up(working)
        for shipper in shippers_under(working):
            fresh_s = 0 if shipper.flush(time.monotonic() + CLOSE_S) else fresh_s
        with self._lock:
            above = [when for name, when in self._walked.items() if _is_within(top, name)]
            if time.monotonic() < max(above, default=-math.inf) + fresh_s:
                return
            level, seen = [top], set[str]()
            while level:
                if len(seen := seen | {*level}) > _MAX_FOLDERS:
                    raise RecordError(f"{path} has over {_MAX_FOLDERS:,} folders; name one nearer")
                level = [
                    name
                    for found in in_parallel(partial(self._try, top, not fresh_s), level)
                    for name in found
                ]
            self._forget(top, but=seen)
            self._walked[top] = time.monotonic()
            if not path.exists():
                self._store.check_the_bucket()

    def _forget(self, top: str, but: Collection[str] = ()) -> None:
        for name in [e for e in list(self._inside) if e not in but and _is_within(e, top)]:
            for known in (self._runs, self._inside, self._logs):
                known.pop(name, None)
            shutil.rmtree(self._folder / name, ignore_errors=True)

    def _try(self, top: str, is_thorough: bool, name: str) -> list[str]:
        """A run that is damaged or closed to this key stops no other."""
        try:
            return self._visit(name, is_thorough)
        except BucketError as error:
            if name == top or isinstance(error, Outage):
                raise
            self._notices.warn_once(str(error), f"{name} is left out: {error}")
            return []

    def _visit(self, name: str, is_thorough: bool) -> list[str]:
        """Returns the folders within. Unless it `is_thorough`, a run at rest is one request."""
        if (run := self._runs.get(name)) and not (run.refresh(self.with_earlier) or is_thorough):
            return self._inside[name]
        listing = self._store.list(name)
        folders = {each for each in listing.folders if not _NO_LOGS.fullmatch(each)}
        if FOLDER in listing.folders:
            if not run:
                if name in self._inside:  # as plain files, until now
                    self._forget(name)
                run = RemoteRun(self._store.at(name), self._folder / name, self._read_ahead)
                run.refresh(self.with_earlier)
                self._runs[name] = run
            own = run.pieces.files()
            folders -= {each.partition("/")[0] for each in own} | {"previous"}
            recorded = {e.partition("record/")[0] for e in own if e.endswith(".arrows")}
            first = read_facts(run.folder, 0)  # it may have gone on from another tool's log
            is_whole = "" in recorded and (first.get("start_iter") == 0 or "inherited" in first)
            self._take_logs(name, Listing({}, []) if is_whole else listing)
            if self.with_earlier and "previous" in listing.folders:
                earlier = self._store.at(name).list("previous").folders
                folders |= {f"previous/{n}" for n in earlier if f"previous/{n}/" not in recorded}
        else:
            self._runs.pop(name, None)
            folders |= {"media"} & {*listing.folders} if name.endswith("record") else set()
            self._take_logs(name, listing)
            recorded = set()
            if "previous" in folders and not self.with_earlier:
                folders.remove("previous")
                (self._folder / name / "previous").mkdir(parents=True, exist_ok=True)
        if recorded or any(map(_OF_A_RUN.search, listing.files)):
            folders = {each for each in folders if not _OUTPUTS.fullmatch(each)}
        self._inside[name] = [f"{name}/{each}".strip("/") for each in sorted(folders)]
        return self._inside[name]

    def _take_logs(self, name: str, listing: Listing) -> None:
        """They are read whole, so they are kept whole, in the cache."""
        is_a_file, store = "" in listing.files, self._store.at(name)
        if is_a_file:
            store = Store(store.url.rpartition("/")[0])
            listing = Listing({(self._folder / name).name: listing.files[""]}, [])
        folder = (self._folder / name).parent if is_a_file else self._folder / name
        found = by_file("", listing)
        found = {
            k: v
            for k, v in found.items()
            if is_a_file or _A_LOG.search(f"{store.url}/{k}"[len(self._store.url) :])
        }
        for gone in self._logs.get(name, set()) - found.keys():
            (folder / gone).unlink(missing_ok=True)
        known = {each for each in self._logs.get(name, ()) if (folder / each).exists()}
        self._logs[name] = set(found)
        if found:
            files = PlainFiles(store, kept := urls.under(urls.cache_folder() / "files", store.url))
            folder.mkdir(parents=True, exist_ok=True)
            hollow.keepers[folder] = partial(_keep_labels, store)
            with files.locked():
                for each in {*files.receive(found), *found.keys() - known}:
                    with suppress(FileNotFoundError):
                        shutil.copy2(kept / each, draft := folder / f".{each}.draft")
                        draft.replace(folder / each)

    def _read_ahead(self, asker: RemoteRun, names: Collection[str]) -> None:
        """A name that two runs are asked for will be wanted of all."""
        for name in names:
            self._askers[name].add(asker)
        if shared := [name for name in names if len(self._askers[name]) > 1]:
            with suppress(BucketError):  # each run says so when its turn comes
                in_parallel(lambda run: run.fetch(shared), list(self._runs.values()))


def _keep_labels(store: Store, path: Path) -> None:
    store.put(path.name, path.read_bytes())


def _is_within(name: str, folder: str) -> bool:
    return not folder or f"{name}/".startswith(f"{folder}/")
