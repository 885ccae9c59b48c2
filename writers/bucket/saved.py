"""When checkpoints and other saved files go up: each whole, and after the record."""

import math
import os
import re
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from writers.bucket import contents
from writers.bucket.contents import POINTER, Found, Kind
from writers.bucket.plain import Unsettled
from writers.bucket.sender import Sender
from writers.bucket.threads import in_parallel
from writers.bucket.wholeness import cut_short_mark, is_torn, open_for_writing
from writers.notices import Notices
from writers.record.facts import Ending

EVERY_S = 15.0
# Since the last write: of a file that is closed, a checkpoint's folder, and a file that is open.
_SETTLED_S, _FOLDER_S, _IDLE_S = 0.5, 10.0, 30.0
_TORN_S, _BEHIND_S = 2, 300
_SMALL_BYTES = 1 << 20
_OF_A_SAVE = re.compile(r"(save\w*|dump|\.write)(\(|\n)")
_TABLES = (".csv", ".tsv", ".jsonl", ".txt", ".out", ".err")
_ONLY_AT_THE_END = "mlflow.db"  # it changes at every write


class Saved:
    """`push` sends the record, or raises."""

    def __init__(self, sender: Sender, push: Callable[[], object]) -> None:
        self._sender, self._push, self._replica = sender, push, sender.replica
        self._files, self._notices = sender.replica.saved, Notices()
        self._next_look = self._next_send = 0.0
        self._passed = {"record", "wandb"}
        self._known: dict[str, Found] = {}  # those that this process has seen in this run
        self._generation: int | None = None
        self._waiting_since: dict[str, float] = {}
        self._volatile = {POINTER}  # they may change while they are sent
        self._unheard_of = set[str]()  # the URL may have another file of such a name
        self._folder_s = _FOLDER_S
        self._files.state.load()

    def is_due(self) -> bool:
        if (start := time.monotonic()) < self._next_look:
            return False
        ready, pruned = self._changed(None)
        self._next_look = start + 20 * (time.monotonic() - start)
        begun = set(map(contents.checkpoint_folder, list(self._files.sent))) - {None}
        is_urgent = any(
            e.name == POINTER or contents.checkpoint_folder(e.name) in begun for e in ready
        )
        return is_urgent or (start >= self._next_send and bool(ready or pruned))

    def send(self, ending: Ending | None = None) -> None:
        """With an `ending`, for the last time."""
        self._next_send = time.monotonic() + EVERY_S
        copies = self._files.state.path.with_suffix(f".{os.getpid()}")
        try:
            with self._files.locked():
                ready, pruned = self._changed(ending)
                sources = self._copied(ready, copies)
            if not (sources or pruned):
                return
            generation, self._sender.saved = self._replica.generation, {e.name for e in sources}
            with self._replica.locked():
                heard_of = self._replica.plain_names() | {*self._files.sent}
            self._unheard_of |= self._sender.saved - heard_of
            self._push()
            self._check(generation)
            with self._files.locked():
                self._send_in_order(sources, lambda: self._check(generation), ending is not None)
                if len(sources) == len(ready):
                    self._remove(pruned & self._gone(), generation)
        except Unsettled:
            self._next_send = 0
            raise
        finally:
            shutil.rmtree(copies, ignore_errors=True)

    def _check(self, generation: int) -> None:
        self._sender.check_the_turn()
        if generation != self._replica.generation or self._replica.pieces.facts.get("moving"):
            raise Unsettled("a run is being moved aside")

    def _changed(self, ending: Ending | None) -> tuple[list[Found], set[str]]:
        """Those that are whole, and the deleted ones that nothing held back may have replaced."""
        gone = self._gone()  # before the walk, which so finds whatever has taken their place
        runs, now = self._replica.runs().items(), time.time()
        files = [e for prefix, run in runs for e in contents.walk(run, prefix, self._passed)]
        files = [
            e for e in files if e.kind is Kind.SAVED and (ending or e.name != _ONLY_AT_THE_END)
        ]
        # As when the whole cache is deleted.
        is_cleared = not any(os.path.lexists(e.path) for e in self._known.values())
        if is_cleared or self._generation != self._replica.generation:
            self._generation, self._known = self._replica.generation, {}
        self._known |= {e.name: e for e in files if e.name == contents.own_name(e.name)}
        changed = [*filter(self._files.has_changed, files)]
        run = self._replica.folder
        torn = [each for each in changed if is_torn(each) or cut_short_mark(run, each).exists()]
        for each in [e for e in torn if ending or now - e.time / 1e9 > _BEHIND_S]:
            what = contents.checkpoint_folder(each.name) or "it"
            self._notices.warn_once(each, f"{each.path} is half written, so {what} is not sent.")
        if ending and not ending.signal:
            waiting = self._cut_short(changed, ending)
        else:
            waiting = self._not_at_rest(changed, now, bool(ending))
        held = _held_back(changed, torn, waiting)
        deleted = [each for name, each in self._known.items() if name in gone]
        pruned = {old.name for old in deleted if not any(_may_replace(new, old) for new in held)}
        return [each for each in changed if each not in held], pruned

    def _not_at_rest(self, changed: list[Found], now: float, is_last: bool) -> list[Found]:
        in_use = open_for_writing() if changed else set()
        unsent = set(map(contents.checkpoint_folder, self._waiting_since))
        if any(name and not (self._replica.folder / name).exists() for name in unsent):
            self._folder_s = _SETTLED_S  # or each would be pruned before its turn
        late = [name for name, since in self._waiting_since.items() if now > since + _IDLE_S]
        overdue = set(map(contents.checkpoint_folder, late))  # such a folder may never be at rest

        def needed_s(each: Found) -> float:
            if str(each.path) in in_use:
                return _IDLE_S
            if is_last:
                return -math.inf
            folder = contents.checkpoint_folder(each.name)
            return self._folder_s if folder and folder not in overdue else _SETTLED_S

        waiting = [each for each in changed if now - each.time / 1e9 <= needed_s(each)]
        self._warn_of_those_behind(changed, waiting, now)
        return waiting

    def _cut_short(self, files: list[Found], ending: Ending) -> list[Found]:
        """An exception in mid-save leaves a file that is closed, and broken."""
        is_in_a_save = bool(_OF_A_SAVE.search(ending.traceback or "")) and ending.exit_code is None
        since = (ending.time or 0) - _TORN_S if is_in_a_save else math.inf
        last = max(files, key=lambda each: each.time, default=None)
        if last and last.time / 1e9 > since and last.name != POINTER and is_torn(last) is None:
            self._notices.warn_once(last, f"{last.path} may be half written, so it is not sent.")
            with suppress(OSError):
                cut_short_mark(self._replica.folder, last).touch()
            return [last]
        return []

    def _warn_of_those_behind(self, changed: list[Found], waiting: list[Found], now: float) -> None:
        self._waiting_since = {e.name: self._waiting_since.get(e.name, now) for e in changed}
        for each in [e for e in waiting if now > self._waiting_since[e.name] + _BEHIND_S]:
            self._notices.warn_once(
                "behind", f"{each.path} is never at rest, so it is sent only at the close."
            )

    def _copied(self, files: list[Found], folder: Path) -> dict[Found, Path]:
        """A file that is saved again and again is sent from a copy, however slow the link."""
        sources = {}
        for place, each in enumerate(files):
            if each.name not in self._files.sent and each.name not in self._volatile:
                sources[each] = each.path
                continue
            folder.mkdir(exist_ok=True)
            with suppress(FileNotFoundError):
                shutil.copy2(each.path, copy := folder / str(place))
                if each.is_as_found(os.stat(each.path)):
                    sources[each] = copy
        return sources

    def _send_in_order(
        self, sources: dict[Found, Path], check: Callable[[], object], is_last: bool
    ) -> None:
        """First what a resume needs: weights, and then their pointer. Then the oldest."""
        failed = set[str]()

        def send(each: Found) -> None:
            check()
            try:
                if each.name in self._unheard_of:
                    self._files.make_way_for(each.name)
                    self._unheard_of.remove(each.name)
                self._files.send(each, sources[each], check)
                self._waiting_since.pop(each.name, None)
            except Unsettled:
                failed.add(each.name)
                self._volatile.add(each.name)

        rest = {each.name: each for each in sorted(sources, key=lambda each: each.time)}
        for pointer in [each for each in rest.values() if each.path.name == POINTER]:
            name = contents.named_by(self._replica.folder, pointer.name, sources[pointer])
            if weights := rest.pop(name, None):
                send(weights)
            del rest[pointer.name]
            if name in failed or not (name in self._files.sent or is_last):
                failed.add(pointer.name)
            else:
                send(pointer)
        small = {k: each for k, each in rest.items() if "/" in k and each.size < _SMALL_BYTES}
        in_parallel(send, small.values())
        first = contents.pointer_of(self._replica.folder)
        for each in [each for name, each in rest.items() if name not in small]:
            if not is_last and contents.pointer_of(self._replica.folder) != first:
                raise Unsettled("a newer checkpoint comes first")
            send(each)
        if failed:
            raise Unsettled(f"{self._replica.url}/{min(failed)} keeps changing")

    def _gone(self) -> set[str]:
        """From a working folder, unless all have."""
        if not (self._replica.is_home and self._sender.is_owner):
            return set()
        gone = {name for name, each in self._known.items() if not os.path.lexists(each.path)}
        return gone if len(gone) < len(self._known) else set()

    def _remove(self, gone: set[str], generation: int) -> None:
        run = self._replica.folder
        if not (self._replica.unknown_earlier_runs() or (run / "previous/.moving").exists()):
            for name in gone:
                self._check(generation)
                self._files.remove(name)
                self._sender.removed.add(name)
                del self._known[name]


def _held_back(changed: list[Found], torn: list[Found], waiting: list[Found]) -> set[Found]:
    """With the rest of their checkpoints. A file saved long after a torn one is no part of that."""
    until = {_unit(e): e.time + _IDLE_S * 1e9 for e in sorted(torn, key=lambda e: e.time)}
    until |= dict.fromkeys(map(_unit, waiting), math.inf)
    return {*torn, *(e for e in changed if e.time <= until.get(_unit(e), -1))}


def _may_replace(new: Found, old: Found) -> bool:
    """A table may grow all the time, and takes the place only of another of its kind."""
    is_a_table = new.path.suffix in _TABLES and not contents.checkpoint_folder(new.name)
    return new.time >= old.time and (not is_a_table or new.path.suffix == old.path.suffix)


def _unit(file: Found) -> str:
    return contents.checkpoint_folder(file.name) or file.name
