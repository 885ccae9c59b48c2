"""Rank 0's side: ask for each chunk's iteration, wait a bounded time, and merge what came."""

import json
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from typing import Any

from writers.events.buffer import Buffer
from writers.events.chunk import Chunk
from writers.events.scalars import NO_SCALARS, Scalars
from writers.notices import describe, logger
from writers.ranks import messages, whereabouts
from writers.ranks.merge import Merger
from writers.ranks.whereabouts import listed
from writers.record.facts import Ending
from writers.record.source import extents_of

_PATIENCE_S = {"checkpoint": 25.0}
_USUAL_PATIENCE_S = 10.0
_MAX_CHUNKS_A_ROUND = 64
_JOINING_S, _LISTEN_EVERY_S = 1.0, 0.5

_Job = tuple[Chunk, Future[Scalars]]


class Gatherer:
    """`failures` are the endings of the ranks that have failed."""

    def __init__(
        self,
        buffer: Buffer,
        store: Any,
        size: int,
        poll_s: float,
        on_close: Callable[[], object] = bool,
        on_failure: Callable[[], object] = bool,
    ) -> None:
        self._on_close, self._on_failure = on_close, on_failure
        self.failures: dict[int, Ending] = {}
        self._unmet_at: int | None = None  # the last iteration whose values lack the absent ranks
        self._buffer, self._store, self._poll_s = buffer, store, poll_s / 2
        self._next_message = dict.fromkeys(range(1, size), 0)  # of the ranks that haven't closed
        self._late: set[int] = set()
        self._absent = set(self._next_message)  # they may never open this run
        self._joining_ends = time.monotonic() + _JOINING_S
        self._round = 0
        self._has_waited_at_close = self._is_ending = False
        self._size, self._has_closed = size, threading.Event()
        self._own, self._layouts = NO_SCALARS, dict[int, bytes]()  # of each rank's last values
        self._merger = Merger(
            buffer.catalog, buffer.warn_of_missing_parts, buffer.notices.warn_once
        )
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        threading.Thread(target=self._work, name="writers-ranks", daemon=True).start()
        threading.Thread(target=self._listen, name="writers-failures", daemon=True).start()
        buffer.across_ranks = self.reduced

    def expect_the_end(self) -> None:
        """The next chunk of a close is the run's last."""
        self._is_ending = True

    def begin_close(self, ending: Ending, deadline: float) -> None:
        """The last chunks are still to come."""

    def close(self) -> None:
        with self._buffer.lock:  # so that no chunk comes after the end
            self._buffer.across_ranks = None
            self._jobs.put(None)
        self._has_closed.set()
        self._on_close()
        if self._is_ending and (running := self._next_message.keys() - self._absent - self._late):
            logger.warning(
                f"{listed(running)} had not closed this run when rank 0 did. A later value or "
                "exception there is not recorded."
            )
        if (absent := set(self._absent)) and self._unmet_at is not None:
            logger.warning(
                f"{listed(absent)} never opened this run, so its values are without them."
            )

    def where_ranks_are(self) -> str:
        """For a run that hangs. It waits a few seconds at most."""
        ranks = set(self._next_message) - self._absent
        return whereabouts.ask(self._store, ranks, self._buffer.clock.iteration) if ranks else ""

    def reduced(self, chunk: Chunk) -> Chunk:
        """The chunk, with scalars that will be those of all ranks."""
        merged: Future[Scalars] = Future()
        self._jobs.put((chunk.without_media(), merged))
        return replace(chunk, scalars=merged.result)

    def _work(self) -> None:
        is_open = True
        while is_open:
            jobs, is_open = self._next_jobs()
            try:
                answers = self._gather(jobs[-1][0]) if jobs else []
            except Exception as error:
                logger.warning(
                    f"The other ranks' values are left out from here on. {describe(error)}"
                )
                answers, self._next_message = [], {}
            for chunk, merged in jobs:
                is_last = chunk.reason == "close" and (self._is_ending or not self._next_message)
                try:
                    self._merger.receive(answers)
                    iteration = None if is_last else chunk.iteration
                    self._look_for_early_ends(chunk.scalars(), is_last)
                    merged.set_result(self._merger.merge(chunk.scalars(), iteration))
                except Exception as error:
                    merged.set_exception(error)
                answers = []

    def _look_for_early_ends(self, own: Scalars, is_last: bool) -> None:
        """A rank that has closed is missing from the names that it was putting, at later steps."""
        self._own = own if own.size else self._own
        looked_at = self._layouts.keys() - (() if is_last else self._next_message.keys())
        lasts = {
            each: messages.decode_layout(each) for each in {self._layouts[r] for r in looked_at}
        }
        passed = {layout for layout, last in lasts.items() if _goes_beyond(own, last)}
        early = {r for r in looked_at - self._next_message.keys() if self._layouts[r] in passed}
        if is_last and any(_goes_beyond(last, self._own) for last in lasts.values()):
            early.add(0)
        if early:
            self._layouts = {rank: e for rank, e in self._layouts.items() if rank not in early}
            logger.warning(
                f"{listed(early)} has closed this run early. Later values are of the other ranks."
            )

    def _listen(self) -> None:
        """On a thread of its own: with a rank gone, rank 0's device may never answer again."""
        with suppress(RuntimeError):  # the store has gone
            while not self._has_closed.wait(_LISTEN_EVERY_S):
                if self._store.check(["failed"]):
                    for rank in range(1, self._size):
                        self._note_the_ending(rank)

    def _next_jobs(self) -> tuple[list[_Job], bool]:
        """One round answers for all the writes that wait. Also says whether more may come."""
        jobs: list[_Job] = []
        while job := self._jobs.get():
            jobs.append(job)
            is_awaited = job[0].reason in ("checkpoint", "close")
            if is_awaited or self._jobs.empty() or len(jobs) == _MAX_CHUNKS_A_ROUND:
                return jobs, True
        return jobs, False

    def _gather(self, chunk: Chunk) -> list[messages.Message]:
        if not self._next_message:
            return []
        absent = self._still_absent()  # first: a rank that is new ignores an ask that it finds
        self._unmet_at = chunk.iteration if absent and chunk.has_events else self._unmet_at
        self._round += 1
        reason = "end" if chunk.reason == "close" and self._is_ending else chunk.reason
        self._store.set("ask", json.dumps([self._round, chunk.iteration, reason]))
        patience = _PATIENCE_S.get(chunk.reason, _USUAL_PATIENCE_S)
        deadline, answers = time.monotonic() + patience, []
        while ready := self._ready(self._late):
            answers += self._fetch(ready, self._late, self._round - 1)
        awaited = self._next_message.keys() - self._late
        if chunk.reason == "close" and not self._has_waited_at_close:
            awaited = set(self._next_message)  # a slow rank gets one last chance
        awaited -= absent
        while awaited:
            if self._store.check([self._key(rank) for rank in awaited]):
                answers += self._fetch(list(awaited), awaited, self._round)
            elif time.monotonic() < deadline:
                time.sleep(self._poll_s)
            elif ready := self._ready(awaited):
                answers += self._fetch(ready, awaited, self._round)
            else:
                self._give_up_on(awaited, chunk, patience)
                break
        return answers

    def _still_absent(self) -> set[int]:
        """Nobody waits for these, as the user may have written ``if rank == 0: open_run(...)``."""
        before = set(self._absent)
        while self._absent:
            for rank in list(self._absent):
                if self._store.check([f"{rank}/here"]) or self._store.check([f"{rank}/0"]):
                    self._store.delete_key(f"{rank}/here")
                    self._absent.remove(rank)
            if time.monotonic() >= self._joining_ends:
                break
            time.sleep(self._poll_s if self._absent else 0)
        if (come := before - self._absent) and self._unmet_at is not None:
            self._buffer.notices.warn_once(
                ("come", *sorted(come)),
                f"{listed(come)} opened this run late. Values up to iteration {self._unmet_at} "
                "are reduced over the other ranks.",
            )
        return self._absent

    def _key(self, rank: int) -> str:
        return f"{rank}/{self._next_message[rank]}"

    def _ready(self, ranks: set[int]) -> list[int]:
        return [rank for rank in ranks if self._store.check([self._key(rank)])]

    def _fetch(
        self, ranks: list[int], pending: set[int], wanted_round: int
    ) -> list[messages.Message]:
        """Take the next message of each. Those that have now answered leave `pending`."""
        keys = [self._key(rank) for rank in ranks]
        fetched = [*map(messages.decode, self._store.multi_get(keys), ranks)]
        for rank, key, message in zip(ranks, keys, fetched, strict=True):
            self._store.delete_key(key)
            self._next_message[rank] += 1
            if message.values.size:
                self._layouts[rank] = message.layout
            if message.status == messages.CLOSED:
                del self._next_message[rank]
                self._note_the_ending(rank)
            elif message.status == messages.MORE or message.round < wanted_round:
                continue
            pending.discard(rank)
            self._late.discard(rank)
        return fetched

    def _note_the_ending(self, rank: int) -> None:
        if rank not in self.failures and self._store.check([key := f"{rank}/failure"]):
            ending = Ending(*json.loads(self._store.get(key)))
            self.failures |= {rank: ending}
            self._on_failure()
            cause = (ending.traceback or "").strip().rpartition("\n")[2]
            self._buffer.notices.warn_once("failure", f"Rank {rank} has {ending.status}. {cause}")

    def _give_up_on(self, ranks: set[int], chunk: Chunk, patience: float) -> None:
        self._late |= ranks
        self._has_waited_at_close |= chunk.reason == "close"
        self._buffer.notices.warn_once(
            frozenset(ranks),
            f"{listed(ranks)} did not reach iteration {chunk.iteration} within {patience:g} s of "
            "rank 0. Values are reduced over the other ranks until it catches up.",
        )


def _goes_beyond(values: Scalars, last: Scalars) -> bool:
    """Whether they have a name of `last` at a step after any that it has there."""
    ends = {name: each.highest for name, each in extents_of(last).items()}
    return any(e.highest > ends.get(name, e.highest) for name, e in extents_of(values).items())
