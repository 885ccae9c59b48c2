"""`Sender`: one round of sending a run's record, as the next pieces."""

import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from writers.bucket import contents, generations, restoring, turns
from writers.bucket.contents import Found, Kind
from writers.bucket.logs import Logs, Sight
from writers.bucket.packing import ATTEMPT, Change, Packer
from writers.bucket.pieces import Draft, Entry
from writers.bucket.plain import Unsettled
from writers.bucket.replica import Replica
from writers.bucket.store import Outage
from writers.bucket.turns import Taken
from writers.record import layout
from writers.record.facts import claim, read_facts
from writers.record.lock import describe_holder

_SIGN_EVERY_S, _SAFE_FOR_S = 10.0, 30.0  # no other job takes the URL so soon after a signature
_FEEDS_FOR_S = 30.0  # after a guest has last asked to
_TRIES = 20

Role = Literal["new", "resume", "guest"]
Stage = Literal["going", "leaving", "packing"]  # the last is to leave, and lay out for readers


class Sender:
    """An owner may change anything. A guest adds, and feeds dashboards while nobody else does.

    Attributes:
        wants_a_number: the next round takes one for an attempt, and notes it as `number`.
        saved, removed: the names of plain files that the next round is to note.
        feeds: whether the dashboards' files are this machine's to send.
    """

    def __init__(self, replica: Replica, role: Role) -> None:
        self.replica, self._role, self.is_owner = replica, role, role != "guest"
        self._packer, self.logs = Packer(replica.pieces), Logs(replica.logs, self.check_the_turn)
        self.saved, self.removed = set[str](), set[str]()
        self.wants_a_number = self.feeds = self._has_taken = False
        self.number: int | None = None
        self.wanted_to_feed = self._safe_until = -math.inf
        self.on_progress: Callable[[], object] = bool

    def check_the_turn(self) -> None:
        """A plain file is overwritten with no condition, so only while the URL is surely ours."""
        if time.time() > self._safe_until:
            raise Unsettled(f"{self.replica.url} may have been taken")

    def wants_to_feed(self) -> bool:
        return time.monotonic() < self.wanted_to_feed + _FEEDS_FOR_S

    def push(self, stage: Stage = "going", holds_the_index: bool = False) -> None:
        """Send what the record has now, and then show `logs` the back ends' files."""
        replica, standing, pieces = self.replica, self.replica.standing, self.replica.pieces
        with replica.locked():
            standing.is_ahead = True
            replica.state.save()
            for _ in range(_TRIES):
                began = time.time()
                pieces.catch_up()
                try:
                    self._push(stage, holds_the_index)
                except Unsettled:
                    time.sleep(0.05)
                    continue
                pieces.point_to_the_last(is_final=stage != "going")
                standing.is_ahead, standing.sent = stage == "going", began
                self._safe_until = began + _SAFE_FOR_S
                return
            raise Outage(f"{replica.url} or its local folder keeps changing")

    def _push(self, stage: Stage, holds_the_index: bool) -> None:
        replica, earlier = self.replica, contents.earlier_runs(self.replica.folder)
        self._check_that_nothing_has_moved(earlier)
        self._check_the_run()
        replica.take_the_news()
        draft, saved, removed = Draft(replica.pieces, replica.me), {*self.saved}, {*self.removed}
        feeds, notes = self._take_a_turn(draft, stage), contents.notes_of(replica.folder)
        files, changes = self._scan(draft, holds_the_index, with_journals=bool(saved))
        logs = [each for each in files if each.kind in (Kind.EVENTS, Kind.LOG) and feeds]
        for name in {*saved, *replica.standing.adopted, *(e.name for e in logs)}:  # for a resume
            if draft.entries.get(name, Entry()).size < 0:
                draft.write(name, 0, (), is_plain=True)
        for name in removed:
            draft.remove(name)
        for full in self._packer.pack([*changes, *self._changed_notes()], draft):
            self._add(full, earlier)
        for full in self._packer.pack_for_readers(files, draft) if stage == "packing" else ():
            self._add(full, earlier)
        self._add_the_last(draft, earlier, is_whole=stage == "packing")
        replica.standing.adopted = []
        self.saved -= saved
        self.removed -= removed
        self.feeds, moving = feeds, replica.pieces.facts.get("moving", 0)
        if feeds:
            replica.standing.files = replica.pieces.last
        names = replica.plain_names(f"previous/{moving}/") if moving else ()
        self.logs.see(Sight(logs, notes, moving, names) if feeds else None)

    def _add_the_last(self, draft: Draft, earlier: list[str], is_whole: bool) -> None:
        """With an attempt's number, if one is wanted, so that no other machine takes that."""
        run, number = self.replica.folder, None
        if self.wants_a_number and layout.attempt_numbers(run):
            number = claim(run, {})
            draft.put(layout.facts_file(Path(), number).as_posix(), b"{}")
        try:
            if draft.has_changes:
                self._add(draft, earlier, is_whole)
        except BaseException:
            if number is not None:
                layout.facts_file(run, number).unlink()
            raise
        self.wants_a_number, self.number = False, self.number if number is None else number

    def _add(self, draft: Draft, earlier: list[str], is_whole: bool = False) -> None:
        self._check_that_nothing_has_moved(earlier)
        if not self.replica.pieces.add(draft, is_whole):
            raise Unsettled("another process has added a piece")
        self.replica.note_the_level()
        self._has_taken = self.is_owner
        self.logs.earn(len(draft.body))
        self.on_progress()
        draft.begin_after(self.replica.pieces)

    def _check_that_nothing_has_moved(self, earlier: list[str]) -> None:
        run = self.replica.folder
        if layout.moving_folder(run).exists() or earlier != contents.earlier_runs(run):
            raise Unsettled("a run is being moved aside")

    def _check_the_run(self) -> None:
        """Raise unless this may add to what the URL has, which may first have to move aside."""
        replica, standing = self.replica, self.replica.standing
        if not self.is_owner:
            is_same = (standing.log, standing.generation) == (replica.pieces.id, replica.generation)
            if not is_same or replica.has_a_clash():
                self._safe_until = -math.inf
                raise Taken(f"Another run has started at {replica.url}.")
            if replica.unknown_earlier_runs():
                raise Unsettled("the owner, which has the same folder, has yet to tell of a move")
            return
        if not self._has_taken and (rival := replica.rival()):
            raise turns.in_use(replica.url, rival)
        relation, other = replica.relation(), replica.anothers("owner")
        has_moved = bool(replica.unknown_earlier_runs())
        if relation == "level" and not has_moved:
            return
        self._safe_until = -math.inf
        self.logs.see(None)
        self._packer.passed.clear()
        is_new = self._role == "new" or has_moved or relation == "unrelated"
        if other and relation not in ("level", "clashing") and (self._has_taken or not is_new):
            raise Taken(f"{replica.url} has been taken by {describe_holder(other)}.")
        if relation == "clashing":
            generations.replace_the_run(replica, "had a copy with a joiner that this one lacks")
        elif relation != "level":
            generations.replace_the_run(replica, "had another run")
        generations.follow_the_moves(replica)

    def _take_a_turn(self, draft: Draft, stage: Stage) -> bool:
        """Whether it feeds the dashboards. A guest does if it wants to, and nobody else is."""
        replica, role = self.replica, "owner" if self.is_owner else "feeder"
        if not self.is_owner:
            if replica.is_owned_here():
                return True  # the folder's own locks decide
            if replica.rival() or replica.rival(role) or not (self.feeds or self.wants_to_feed()):
                return False
            if not self.feeds:
                restoring.take_the_files(replica, with_the_saved=False)
            stage = stage if self.wants_to_feed() else "leaving"
        turn, has_left = draft.facts.get(role), stage != "going"
        is_mine = turns.is_of_this_process(turn) and not replica.anothers(role)
        signed = turn["signed"] if turn and is_mine and turn["has_left"] == has_left else 0
        draft.has_changes |= time.time() >= signed + _SIGN_EVERY_S
        draft.facts[role] = turns.my_turn(replica.me, draft.number, has_left)
        if self.logs.moved and self.logs.moved == draft.facts.get("moving"):
            draft.facts["moving"], draft.has_changes = 0, True
        return not has_left

    def _scan(
        self, draft: Draft, holds_the_index: bool, with_journals: bool
    ) -> tuple[list[Found], list[Change]]:
        """A journal goes up after a kill, and before a checkpoint. Or else a batch will do."""
        me, files, changes = self.replica.me, [], []
        held = {Kind.NOTE, Kind.EVENTS, Kind.LOG, Kind.SAVED, *[Kind.INDEX] * holds_the_index}
        for prefix, run in self.replica.runs().items():
            for found in contents.walk(run, prefix, self._packer.passed):
                entry = draft.entries.get(found.name)
                if prefix and entry and entry.by != me and not entry.is_plain:
                    continue  # another's, which this has stopped following
                files.append(found)
                is_held = found.kind in held or (not with_journals and contents.is_live(found))
                if not is_held and (change := self._packer.change_of(found)):
                    changes.append(change)
            self._note_removals(draft, prefix, run)
        return files, changes

    def _note_removals(self, draft: Draft, prefix: str, run: Path) -> None:
        """Only of attempts that this library has removed, never of a folder that is deleted."""
        if not (run.is_dir() and self.replica.state.path.exists()):
            return
        last, me = max(layout.attempt_numbers(run), default=-1), self.replica.me
        names = [name for name in draft.entries if name.startswith(f"{prefix}record/attempt-")]
        numbers = {int(found[1]) for name in names if (found := ATTEMPT.search(name))}
        gone = {
            number
            for number in numbers
            if not (layout.attempt_file(run, number).exists() or read_facts(run, number))
            if number > last or layout.facts_file(run, number).exists()
        }
        for name, entry in list(draft.entries.items()) if gone else ():
            found = ATTEMPT.fullmatch(own := name.removeprefix(prefix))
            is_mine = name.startswith(prefix) and entry.by == me and entry.size >= 0
            if found and int(found[1]) in gone and is_mine and not (run / own).exists():
                draft.remove(name)

    def _changed_notes(self) -> list[Change]:
        """Those that the logs in the bucket have caught up with."""
        changes = [
            self._packer.change_of(Found(name, Path(name), Kind.NOTE, len(data), 0), data)
            for name, data in self.logs.notes.items()
        ]
        return [*filter(None, changes)]
