"""`Recording`: the attempt under way, as the recorder and the followers share it."""

import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, cast

from writers.delivery.retry import Retry, insist
from writers.events.chunk import Chunk
from writers.notices import describe, logger
from writers.record.attempt import Record, RecordedAttempt, read_chunks
from writers.record.delegates import Delegates
from writers.record.facts import training_facts
from writers.record.habits import is_an_evaluation
from writers.record.marks import HELPERS, PEER, Mark
from writers.record.resume import FromPoint, Replacing, Rule, Unrecorded
from writers.record.seeking import Seeking
from writers.record.source import Place, Source

if TYPE_CHECKING:
    from writers.record.append import AttemptFile

HUNG_AFTER_S = 30.0  # with no progress
_DISK_HUNG_AFTER_S = 5.0  # in one file operation
_DECIDING_S = 60.0  # after the first event, the longest that back ends wait for the rule


class Recording:
    """
    Attributes:
        first: the number of its first chunk.
        stored: the chunks before this one would survive a kill.
        busy_since, writing_since: when the recorder last made progress, and began a file
            operation. Each is None while it has nothing of the kind to do.
        followers: those that follow it, each with whether it has let go of the run's files.
        is_moving: the last run is about to be moved aside, once they all have.
    """

    def __init__(
        self, run: Path, start_iter: int | None, join: str | None, first: int, retry: Retry
    ) -> None:
        self.run, self.start_iter, self.join, self.retry = run, start_iter, join, retry
        self.first = self.stored = self._decided = first
        self.file: AttemptFile | None = None
        self.started = 0.0  # as its facts have it
        self.record = Record(run)
        self.busy_since: float | None = time.monotonic()
        self.writing_since: float | None = None
        self.followers: dict[object, bool] = {}
        self.has_ended = self.is_moving = False
        self.rule: Rule | None = Rule() if start_iter == 0 else None  # made at the first event
        self._started, self._deciding_ends = time.time(), float("inf")
        self._marks: dict[int, list[Mark]] = {}  # by chunk
        self._changed, self._deciding = threading.Condition(), threading.Lock()

    @property
    def number(self) -> int | None:
        return self.file.number if self.file else None

    @property
    def is_deciding(self) -> bool:
        """Whether back ends should wait, as what the attempt hides or is may be about to show."""
        rule = self.rule
        is_open = rule is None or rule.is_deciding or self._deciding.locked()
        return is_open and time.monotonic() < self._deciding_ends

    def others(self) -> Source:
        """The attempts of other processes."""
        return self.record.read(self.number, only_joiners=True)

    def is_healthy(self) -> bool:
        is_hung = _lasts(self.busy_since, HUNG_AFTER_S)
        return not (is_hung or self.has_ended or self.retry.error)

    def announce(self, stored: int | None = None) -> None:
        with self._changed:
            self.stored = self.stored if stored is None else stored
            self._changed.notify_all()

    def wait_for(self, is_done: Callable[[], bool]) -> None:
        """Unless the disk fails: then the followers go on from the tail."""
        with self._changed:
            while not (is_done() or self.has_ended or self.retry.stuck or self.retry.abandoned):
                if _lasts(self.writing_since, min(_DISK_HUNG_AFTER_S, HUNG_AFTER_S)):
                    return
                self._changed.wait(0.2)

    def with_marks(self, chunk: Chunk) -> Chunk:
        """The first thread to ask about a chunk decides what it hides. Ask in their order."""
        if self.start_iter == 0:
            return chunk
        with self._deciding:
            if chunk.number >= self._decided and chunk.brings_events():
                self._deciding_ends = min(self._deciding_ends, time.monotonic() + _DECIDING_S)
                if marks := self._decide(chunk):
                    self._marks[chunk.number] = marks
                self._decided = chunk.number + 1
        return replace(chunk, marks=found) if (found := self._marks.get(chunk.number)) else chunk

    @property
    def marks(self) -> list[Mark]:
        return [mark for marks in list(self._marks.values()) for mark in marks]

    def become_a_new_run(self, file: "AttemptFile") -> None:
        self.start_iter, self.rule, self._marks = 0, Rule(), {}
        self.file, self.record = file, Record(self.run)

    def read_back(self, first: int, on_damage: Callable[[int, int], None]) -> Iterator[Chunk]:
        """Its chunks from `first` on, as far as its files have them."""
        if file := self.file:
            place = Place(file.offset_of(first), first)
            for stored, _ in read_chunks(file.run, file.number, place, on_damage):
                yield from stored.pieces()

    def _decide(self, chunk: Chunk) -> list[Mark]:
        def take() -> list[Mark]:
            if self.rule is None:
                delegates = Delegates({} if self.join in HELPERS else self.others().series())
                self.rule = self._choose_a_rule()
                self.rule.delegates = delegates
            self.rule.started = self._started
            return self.rule.take(chunk)

        try:
            return insist(take)
        except Exception as error:
            logger.warning(f"The run's history can't be read. {describe(error)}")
        unrecorded = FromPoint(self.start_iter) if self.start_iter else Unrecorded()
        self.rule = Rule() if self.join else unrecorded
        self.rule.started = self._started
        return self.rule.take(chunk)

    def _is_an_evaluation(self) -> bool:
        return is_an_evaluation(training_facts(self.run, self.number).get("command", ()))

    def _choose_a_rule(self) -> Rule:
        if self.join in HELPERS:
            return Rule()
        earlier = self.others()
        attempts = cast(list[RecordedAttempt], earlier.attempts)
        if self.join:
            ended = [e for e in attempts if self.join == PEER and not e.join and e.has_ended]
            replaced = [each for each in attempts if each.join == self.join or each in ended]
            return Replacing(Source(replaced), self.join)
        is_sought = self.start_iter is None or any(e.is_by_steps() for e in attempts if not e.join)
        has_scalars = any(e.outline().series for e in attempts if e.join in (None, PEER))
        is_sought = is_sought and has_scalars and bool(earlier.own)
        if self.start_iter is None:
            return (
                Seeking(earlier, None, self._is_an_evaluation()) if is_sought else FromPoint(None)
            )
        last = earlier.last_iteration()
        was_stepped = all(each.start_iter != last for each in earlier.own)
        if last is not None and was_stepped and self.start_iter > last + 1:
            logger.warning(
                f"This resume starts at iteration {self.start_iter}, but the history in {self.run} "
                f"ends at {last}. It will have a gap between the two."
            )
        return Seeking(earlier, self.start_iter) if is_sought else FromPoint(self.start_iter, last)


def _lasts(since: float | None, seconds: float) -> bool:
    return since is not None and time.monotonic() - since > seconds
