"""`Mirror`: keeping a run's folder and its URL level, in either direction."""

import math
import shutil
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Literal

from writers.bucket import contents, packing, turns
from writers.bucket.contents import DASHBOARDS, OF_A_RUN, Found, Kind
from writers.bucket.dispatch import Dispatch, Sight
from writers.bucket.packing import ATTEMPT, Change, Packer
from writers.bucket.pieces import Draft, Entry, Pieces
from writers.bucket.plain import PlainFiles, Unsettled
from writers.bucket.state import State
from writers.bucket.store import Outage, Store
from writers.bucket.turns import Taken
from writers.files import move
from writers.notices import logger
from writers.record import layout
from writers.record.facts import claim, read_facts
from writers.record.lock import describe_holder
from writers.urls import cache_folder, url_of

SIGN_EVERY_S = 10.0
_TRIES = 20
_FEEDS_FOR_S = 30.0  # after a guest has last asked to

Stage = Literal["going", "leaving", "packing"]  # the last is to leave, and lay out for readers


class Mirror:
    """Its owner may change anything. A guest adds, and feeds dashboards while nobody else does.

    Attributes:
        state: ``log``, ``piece`` and ``generation`` say what the folder is level with, and
            ``files`` the piece as of which it has the plain files. ``is_ahead`` is true while it
            may have more. ``earlier`` has the bucket's number for each of its ``previous/``, or 0.
    """

    def __init__(self, folder: Path, url: str, is_owner: bool = True, is_new: bool = False) -> None:
        self.folder, self.store = folder, Store(url)
        self.is_owner, self._is_new, self._is_home = is_owner, is_new, url_of(folder) == url
        self.url, self.pieces = self.store.url, Pieces(self.store)
        self.state, self._packer = State(folder, self.url, "record"), Packer(self.pieces)
        self.files = PlainFiles(self.store, folder)
        self.dispatch = Dispatch(self.files, removes=self._is_home)
        self._watch, self.has_taken = turns.Watch(), False
        self._joined: list[int] = []
        self.feeds, self.wanted_to_feed = False, -math.inf
        self.on_progress: Callable[[], object] = bool

    # What the bucket says

    def look(self) -> None:
        """It changes nothing."""
        with self.state.locked():
            self.pieces.catch_up()
            if not self.pieces.id:
                self.store.check_the_bucket()

    def rival(self) -> turns.Turn | None:
        """The owner, if that is alive and has another copy. Within one, its lock decides."""
        owner = self.pieces.facts.get("owner")
        return owner if self._is_anothers(owner) and self._watch.is_alive(owner) else None

    def _is_anothers(self, turn: turns.Turn | None) -> bool:
        return bool(turn) and turn["copy"] != self.state.identity()  # type: ignore[index]

    def _goes_on(self) -> bool:
        """Whether the folder has the bucket's run, less at most what guests have added."""
        owner = self.pieces.facts.get("owner")
        if not self._is_anothers(owner) and owner:
            return True
        return self.state.get("log") == self.pieces.id and self.state["piece"] >= (
            owner["piece"] if owner else 0
        )

    # From the bucket

    def restore(self, what: Literal["nothing", "logs", "all"]) -> None:
        """After `look`: bring the folder level, or for a new run just clear it of an older one."""
        with self.state.locked():
            state, generation = self.state, self.pieces.facts.get("generation", 0)
            if not self._goes_on():
                is_behind = (state.get("log"), state.get("generation")) == (
                    self.pieces.id,
                    generation,
                )
                is_behind &= not state.get("is_ahead") and what != "nothing"
                if not self._is_home and not is_behind and layout.has_our_run(self.folder):
                    return  # the user's own run wins
                if self._is_home and not is_behind:
                    if state.get("is_ahead") and "log" not in state and not self.pieces.id:
                        return  # it has yet to go up
                    self._clear()
                if what == "nothing":
                    return
                if not is_behind:
                    state.update(piece=0, files=-1, earlier=self._none_of_the_earlier())
            if what != "nothing":
                self._take_the_news()
                self._take_the_files(what == "all")
                self._mark_the_earlier()

    def _clear(self) -> None:
        own = [each.path for each in contents.walk(self.folder, "", True, set())]
        if self.state.get("is_ahead") and layout.attempt_numbers(self.folder):
            kept = cache_folder() / "unsent" / f"{self.folder.name}-{time.time_ns()}"
            for path in own:
                (target := kept / path.relative_to(self.folder)).parent.mkdir(
                    parents=True, exist_ok=True
                )
                move(path, target)
            logger.warning(
                f"{self.url} has changed since this machine's last attempt, which may not have "
                f"sent everything. That attempt's copy is now in {kept}."
            )
        if "log" in self.state or layout.attempt_numbers(self.folder):  # or else they are new
            for path in own:
                path.unlink(missing_ok=True)
            for name in ("record", "previous"):
                shutil.rmtree(self.folder / name, ignore_errors=True)
        for key in self.state.keys() - {"copy", "inode"}:
            del self.state[key]
        self._forget_the_files()

    def _forget_the_files(self) -> None:
        self._packer.passed.clear()
        with self.files.sent.locked():
            self.files.sent.clear()

    def _none_of_the_earlier(self) -> dict[str, int]:
        return dict.fromkeys(contents.earlier_runs(self.folder), 0)

    def _mark_the_earlier(self) -> None:
        """So that the next to be moved aside gets the number that it has in the bucket."""
        last = self.folder / "previous" / str(self.pieces.facts.get("generation", 0))
        if self._is_home and last.name != "0" and not last.exists():
            last.parent.mkdir(exist_ok=True)
            last.touch()

    def _take_the_news(self) -> None:
        """What other copies have added. Of two attempts with one number, the owner's stays."""
        me, since = self.state.identity(), self.state["piece"]
        news = {
            name: entry
            for name, entry in self.pieces.entries.items()
            if entry.changed > since and (entry.by != me or not since)
            if not (entry.is_plain or name.startswith("previous/"))
        }
        numbers = {name: int(found[1]) for name in news if (found := ATTEMPT.fullmatch(name))}
        if set(self._joined) & {*numbers.values()}:
            raise Taken(f"{self.url} has given this attempt's number to another.")
        theirs = {*self.state.get("theirs", ()), *([] if self.has_taken else numbers.values())}
        claimed = {n for n in {*numbers.values()} - theirs if read_facts(self.folder, n)}
        self.state["theirs"] = sorted((theirs | {*numbers.values()}) - claimed)
        wanted = {name: entry for name, entry in news.items() if numbers.get(name) not in claimed}
        packing.unpack(self.pieces, wanted, self.folder, since)
        self._note_the_level()

    def _note_the_level(self) -> None:
        generation = self.pieces.facts.get("generation", 0)
        self.state.update(log=self.pieces.id, piece=self.pieces.last, generation=generation)

    def _take_the_files(self, takes_all: bool) -> None:
        """If another copy has written any. The record refills a log that the bucket lacks."""
        turns_ = [self.pieces.facts.get(key) for key in ("owner", "feeder")]
        theirs = max([e["piece"] for e in turns_ if e and self._is_anothers(e)], default=0)
        level = self.state.get("files", -1)
        has_news = theirs > level if self.pieces.id else not self.state.get("is_ahead")
        if self.pieces.facts.get("moving") or not (
            has_news or (takes_all and self.state.get("lacks"))
        ):
            return
        found = self.files.find(self._plain_names(self.pieces.entries), OF_A_RUN)
        logs = {name: parts for name, parts in found.items() if DASHBOARDS.fullmatch(name)}
        with self.files.sent.locked():
            for each in contents.walk(self.folder, "", self._is_home, set()) if level >= 0 else ():
                if theirs > level and DASHBOARDS.fullmatch(each.name) and each.name not in logs:
                    each.path.unlink()
                    self.files.sent.pop(each.name, None)
            self.files.receive(logs if has_news else {})
            self.files.restore({k: v for k, v in found.items() if takes_all and k not in logs})
        self.state.update(files=self.pieces.last, lacks=not takes_all)

    @staticmethod
    def _plain_names(entries: dict[str, Entry], prefix: str = "") -> set[str]:
        names = [name for name, each in entries.items() if each.is_plain and each.size >= 0]
        own = [name for name in names if name == prefix + contents.own_name(name)]
        return {name.removeprefix(prefix) for name in own}

    # To the bucket

    def join(self) -> int:
        """Take a number for an attempt, which no other machine can then have."""
        with self.state.locked():
            while True:
                self.pieces.catch_up()
                self._check_the_run()
                self._take_the_news()
                draft = Draft(self.pieces, self.state.identity())
                number = max(layout.attempt_numbers(self.folder), default=-1) + 1
                name = layout.facts_file(Path(), number).as_posix()
                draft.put(name, b"{}")
                if self.pieces.add(draft) and number == claim(self.folder, {}):
                    self._joined.append(number)
                    return number

    def push(self, stage: Stage = "going", holds_the_index: bool = False) -> None:
        """Send what the record has now, and then give the plain files to `dispatch`."""
        with self.state.locked():
            self.state.update(is_ahead=True, url=self.url)
            self.state.identity()
            self.state.save()
            for _ in range(_TRIES):
                self.pieces.catch_up()
                began = time.time()
                try:
                    if self._push(stage, holds_the_index):
                        self.pieces.point_to_the_last()
                        self.state.update(is_ahead=stage == "going", sent=began)
                        return
                except Unsettled:
                    time.sleep(0.1)
            raise Outage(f"{self.url} or its local folder keeps changing")

    def _push(self, stage: Stage, holds_the_index: bool) -> bool:
        """False if it must be done again."""
        self._check_the_run()
        earlier = contents.earlier_runs(self.folder)
        if layout.moving_folder(self.folder).exists() or not self._follow_the_moves(earlier):
            raise Unsettled("a run is being moved aside")
        self._take_the_news()
        draft = Draft(self.pieces, self.state.identity())
        feeds = self._take_a_turn(draft, stage)
        pointer, notes = contents.pointer_of(self.folder), contents.notes_of(self.folder)
        files, changes = self._scan(draft, holds_the_index)
        self._note_the_rest(draft, files if feeds else [])
        changes += self._changed_notes() if feeds or self.feeds else []
        for full in self._packer.pack(changes, draft):
            if not self._add(full, earlier):
                return False
        for full in self._packer.pack_for_readers(files, draft) if stage == "packing" else ():
            if not self._add(full, earlier):
                return False
        if draft.has_changes and not self._add(draft, earlier, stage == "packing"):
            return False
        self.feeds = feeds
        if not feeds:
            self.dispatch.see(None)
        else:
            moving = self.pieces.facts.get("moving", 0)
            names = self._plain_names(self.pieces.entries, f"previous/{moving}/") if moving else ()
            self.dispatch.see(
                Sight([e for e in files if e.is_plain], pointer, notes, moving, names)
            )
        return True

    def _add(self, draft: Draft, earlier: list[str], is_whole: bool = False) -> bool:
        is_moving = layout.moving_folder(self.folder).exists()
        if is_moving or earlier != contents.earlier_runs(self.folder):
            raise Unsettled("a run is being moved aside")
        if not self.pieces.add(draft, is_whole):
            return False
        self.dispatch.earn(len(draft.body))
        self.on_progress()
        self._note_the_level()
        self.has_taken = self.is_owner
        draft.begin_after(self.pieces)
        return True

    def _check_the_run(self) -> None:
        owner, state = self.pieces.facts.get("owner"), self.state
        if not self.is_owner:
            generation = self.pieces.facts.get("generation", 0)
            if (state.get("log"), state.get("generation")) != (self.pieces.id, generation):
                raise Taken(f"A new run has started at {self.url}.")
        elif not self.has_taken and (rival := self.rival()):
            raise turns.in_use(self.url, rival)
        elif not self._goes_on():
            has_begun_anew = self._is_new or self._unknown(contents.earlier_runs(self.folder))
            is_forked = state.get("log") == self.pieces.id and not has_begun_anew
            if owner and (self.has_taken or is_forked):
                raise Taken(f"{self.url} has been taken by {describe_holder(owner)}.")
            self._replace_the_run()
        state.setdefault("piece", 0)

    def _replace_the_run(self) -> None:
        """The folder's run has nothing to do with what the URL has, if anything."""
        self.state.update(
            log=None, piece=0, earlier={} if self._is_home else self._none_of_the_earlier()
        )
        self._forget_the_files()
        if self.pieces.files() or self.files.find((), OF_A_RUN):
            number = self._move_aside()
            logger.warning(
                f"{self.url} had another run, which is now in {self.url}/previous/{number}."
            )
            self._mark_the_earlier()
        self._note_the_level()

    def _unknown(self, earlier: list[str]) -> list[str]:
        return [name for name in earlier if name not in self.state.get("earlier", {})]

    def _follow_the_moves(self, earlier: list[str]) -> bool:
        for name in self._unknown(earlier):
            if not self.is_owner:
                return False  # the owner, which has the same folder, is about to
            number = self._move_aside()
            self.state["earlier"] = self.state.get("earlier", {}) | {name: number}
            self._packer.passed.clear()
            with self.files.sent.locked():
                for key in [key for key in self.files.sent if not key.startswith("previous/")]:
                    self.files.sent[f"previous/{number}/{key}"] = self.files.sent.pop(key)
            self.state.save()
        return True

    def _move_aside(self) -> int:
        """The record's files only get other names. `dispatch` moves the plain ones."""
        draft, facts = Draft(self.pieces, self.state.identity()), self.pieces.facts
        number = max(facts.get("generation", 0), self.files.last_earlier_run()) + 1
        draft.entries = {
            name if name.startswith("previous/") else f"previous/{number}/{name}": entry
            for name, entry in self.pieces.files().items()
        }
        draft.facts |= {
            "generation": number,
            "moving": facts.get("moving") or number,
            "feeder": None,
        }
        draft.facts["owner"] = turns.my_turn(self.state.identity(), draft.number, False)
        self.dispatch.see(None)
        if not self.pieces.add(draft, is_whole=True):
            raise Unsettled("another process has added a piece")
        self._note_the_level()
        self.state.update(files=self.pieces.last, theirs=[])
        return number

    def _take_a_turn(self, draft: Draft, stage: Stage) -> bool:
        """Whether it feeds the dashboards. A guest does if it wants to, and nobody else is."""
        key, owner = "owner" if self.is_owner else "feeder", draft.facts.get("owner")
        turn = draft.facts.get(key)
        if not self.is_owner:
            if not self._is_anothers(owner) and self._watch.is_alive(owner):
                return True  # the folder's own locks decide
            is_free = not any(
                self._is_anothers(e) and self._watch.is_alive(e) for e in (owner, turn)
            )
            is_wanted = self.wants_to_feed()
            if not (is_free and (is_wanted or self.feeds)):
                return False
            if not self.feeds:
                self._take_the_files(False)
            stage = stage if is_wanted else "leaving"
        has_left = stage != "going"
        is_mine = turn and turns.is_of_this_process(turn) and not self._is_anothers(turn)
        signed = turn["signed"] if turn and is_mine and turn["has_left"] == has_left else 0
        draft.has_changes |= time.time() >= signed + SIGN_EVERY_S
        draft.facts[key] = turns.my_turn(self.state.identity(), draft.number, has_left)
        if self.dispatch.moved and self.dispatch.moved == draft.facts.get("moving"):
            draft.facts["moving"], draft.has_changes = 0, True
        return not has_left

    def wants_to_feed(self) -> bool:
        return time.monotonic() < self.wanted_to_feed + _FEEDS_FOR_S

    def _scan(self, draft: Draft, holds_the_index: bool) -> tuple[list[Found], list[Change]]:
        me, earlier = self.state.identity(), self.state.get("earlier", {})
        runs = {
            f"previous/{n}/": self.folder / "previous" / name for name, n in earlier.items() if n
        }
        files, changes = [], []
        for prefix, run in (runs | {"": self.folder}).items():
            for found in contents.walk(run, prefix, self._is_home, self._packer.passed):
                entry = draft.entries.get(found.name)
                if prefix and entry and entry.by != me and not found.is_plain:
                    continue  # another's, which this has stopped following
                files.append(found)
                is_held = found.kind is Kind.NOTE or (found.kind is Kind.INDEX and holds_the_index)
                if not (found.is_plain or is_held) and (change := self._packer.change_of(found)):
                    changes.append(change)
            self._note_removals(draft, prefix, run)
        return files, changes

    def _note_removals(self, draft: Draft, prefix: str, run: Path) -> None:
        """Only of attempts that this library has removed, never of a folder that is deleted."""
        if not (run.is_dir() and self.state.path.exists()):
            return
        last, me = max(layout.attempt_numbers(run), default=-1), self.state.identity()
        facts = [n for n in draft.entries if n.startswith(f"{prefix}record/attempt-")]
        numbers = {int(found[1]) for name in facts if (found := ATTEMPT.search(name))}
        gone = {
            n for n in numbers if not (layout.attempt_file(run, n).exists() or read_facts(run, n))
        }
        gone = {n for n in gone if n > last or layout.facts_file(run, n).exists()}
        for name, entry in list(draft.entries.items()) if gone else ():
            found = ATTEMPT.fullmatch(own := name.removeprefix(prefix))
            is_mine = name.startswith(prefix) and entry.by == me and entry.size >= 0
            if found and int(found[1]) in gone and is_mine and not (run / own).exists():
                draft.remove(name)

    def _note_the_rest(self, draft: Draft, files: Iterable[Found]) -> None:
        """A plain file is named in a piece before it is sent, for a resume to find."""
        for found in files:
            if found.is_plain and draft.entries.get(found.name, Entry()).size < 0:
                draft.write(found.name, 0, (), is_plain=True)
        while self.dispatch.removed:
            draft.remove(self.dispatch.removed.pop())

    def _changed_notes(self) -> list[Change]:
        """Those that the plain files in the bucket have caught up with."""
        notes = self.dispatch.notes
        found = [
            (Found(name, self.folder / name, Kind.NOTE, len(e), 0), e) for name, e in notes.items()
        ]
        return [change for each in found if (change := self._packer.change_of(*each))]
