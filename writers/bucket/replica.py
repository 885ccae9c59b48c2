"""`Replica`: a run's folder and its URL, and how the two stand to each other."""

import socket
import zlib
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path
from typing import Literal

from writers.bucket import contents, packing, turns
from writers.bucket.packing import ATTEMPT
from writers.bucket.pieces import Entry, Pieces
from writers.bucket.plain import PlainFiles
from writers.bucket.state import Standing, State
from writers.bucket.store import Store
from writers.files import fingerprint
from writers.record.facts import read_facts
from writers.urls import url_of

# How a folder stands to the bucket:
# - level: it has the bucket's run, less at most what guests have added
# - clashing: likewise, but a guest has taken the number of an attempt that it has yet to send
# - behind: another owner has gone on with the run
# - forked: likewise, and this folder may have more too
Relation = Literal["level", "clashing", "behind", "forked", "unrelated"]


class Replica:
    """Use it only while it is `locked`, but for its plain files, which have locks of their own.

    Attributes:
        is_home: the folder is the URL's working folder, and not one of the user's.
        logs, saved: the plain files that back ends write, and all others.
    """

    def __init__(self, folder: Path, url: str) -> None:
        self.folder, self.store, self.is_home = folder, Store(url), url_of(folder) == url
        self.url, self.pieces = self.store.url, Pieces(self.store)
        self.standing = Standing(self.url)
        self.state = State(folder, self.url, "record", vars(self.standing))
        self.logs, self.saved = (PlainFiles(self.store, folder, e) for e in ("logs", "saved"))
        self._watch = turns.Watch()

    def locked(self) -> AbstractContextManager[None]:
        return self.state.locked()

    def look(self) -> None:
        """Read the bucket's table."""
        with self.locked():
            self.pieces.catch_up()
            if not self.pieces.id:
                self.store.check_the_bucket()

    # Who has the run

    @cached_property
    def me(self) -> str:
        """A copy of the folder is another, and so is the same folder on another machine."""
        where = f"{self.state.path.parent.stat().st_ino} {socket.gethostname()}"
        return f"{self.standing.token}{zlib.crc32(where.encode()):08x}"

    def anothers(self, role: str) -> turns.Turn | None:
        """The last turn as ``owner`` or ``feeder``, if it was of another copy of the run."""
        turn = self.pieces.facts.get(role)
        return turn if turn and turn["copy"] != self.me else None

    def rival(self, role: str = "owner") -> turns.Turn | None:
        """Likewise, if its process lives. Within one copy, the folder's own lock decides."""
        return turn if self._watch.is_alive(turn := self.anothers(role)) else None

    def is_owned_here(self) -> bool:
        return not self.anothers("owner") and self._watch.is_alive(self.pieces.facts.get("owner"))

    # What each side has

    @property
    def generation(self) -> int:
        return self.pieces.facts.get("generation", 0)

    def relation(self) -> Relation:
        standing, other = self.standing, self.anothers("owner")
        is_mine = "owner" in self.pieces.facts and not other
        if not (is_mine or standing.log == self.pieces.id):
            return "unrelated"
        if not (self.is_owned_here() or self._holds_the_streams()):
            return "unrelated"
        if other and other["piece"] > standing.piece:
            is_behind = not standing.is_ahead and standing.generation == self.generation
            return "behind" if is_behind else "forked"
        return "clashing" if self.has_a_clash() else "level"

    def _holds_the_streams(self) -> bool:
        """Its notes say so, but files may have been deleted, or put back from a backup."""
        moved = [self.folder / "previous" / name for name in self.unknown_earlier_runs()]
        run, me = [*moved, self.folder][0], self.me
        for name, entry in self.pieces.files().items():
            is_known = entry.by == me or entry.changed <= self.standing.piece
            if is_known and name.startswith("record/") and name.endswith(".arrows"):
                try:
                    with open(run / name, "rb") as file:
                        if fingerprint(file, entry.size) != entry.mark:
                            return False
                except FileNotFoundError:
                    return False
        return True

    def has_a_clash(self) -> bool:
        new = {_attempt_of(name) for name in self._news()} - {None, *self.standing.attempts}
        return not self.unknown_earlier_runs() and any(read_facts(self.folder, n) for n in new)  # type: ignore[arg-type]

    def _news(self) -> dict[str, Entry]:
        me, since = self.me, self.standing.piece
        return {
            name: entry
            for name, entry in (self.pieces.entries.items() if since < self.pieces.last else ())
            if entry.changed > since and (entry.by != me or self.standing.log is None)
            if not (entry.is_plain or name.startswith("previous/"))
        }

    def take_the_news(self) -> None:
        """What other copies have added to the record."""
        packing.unpack(self.pieces, self._news(), self.folder, self.standing.piece)
        self.note_the_level()

    def note_the_level(self) -> None:
        standing, pieces = self.standing, self.pieces
        if (standing.log, standing.piece) != (pieces.id, pieces.last):
            standing.log, standing.piece = pieces.id, pieces.last
            names = [name for name in pieces.entries if name.startswith("record/attempt-")]
            standing.attempts = sorted({_attempt_of(name) or 0 for name in names})
            standing.generation = self.generation
            self.state.save()

    def forget(self) -> None:
        """All that the bucket was known to have."""
        fresh = Standing(self.url, self.standing.token)
        vars(self.standing).update(vars(fresh))
        for files in (self.logs, self.saved):
            with files.locked():
                files.sent.clear()

    def unknown_earlier_runs(self) -> list[str]:
        """Those in the folder's ``previous/`` that the bucket has yet to hear of."""
        return [e for e in contents.earlier_runs(self.folder) if e not in self.standing.earlier]

    def runs(self) -> dict[str, Path]:
        """Those that are sent, by their prefix in the bucket."""
        earlier = {f"previous/{n}/": name for name, n in self.standing.earlier.items() if n}
        return {k: self.folder / "previous" / v for k, v in earlier.items()} | {"": self.folder}

    def plain_names(self, prefix: str = "") -> set[str]:
        names = [name for name, each in self.pieces.files().items() if each.is_plain]
        return {own for name in names if name == prefix + (own := contents.own_name(name))}

    def last_earlier_run(self) -> int:
        """A run that was copied to the URL may have brought some along."""
        return max(self.generation, self.logs.last_earlier_run())

    def mark_the_earlier_runs(self) -> None:
        """So that the next to be moved aside gets the number that it has in the bucket."""
        number = self.is_home and self.last_earlier_run()
        if number and not (last := self.folder / "previous" / str(number)).exists():
            last.parent.mkdir(exist_ok=True)
            last.touch()


def _attempt_of(name: str) -> int | None:
    return int(found[1]) if (found := ATTEMPT.fullmatch(name)) else None
