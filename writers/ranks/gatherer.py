"""Rank 0's side: ask for each chunk's iteration, wait a bounded time, and merge what came."""

import json
import queue
import threading
import time
from concurrent.futures import Future
from dataclasses import replace
from typing import Any

from writers.events.buffer import Buffer
from writers.events.chunk import Chunk
from writers.events.scalars import Scalars
from writers.notices import describe, logger
from writers.ranks import messages
from writers.ranks.merge import Merger

_PATIENCE_S = {"checkpoint": 25.0}
_USUAL_PATIENCE_S = 10.0
_MAX_CHUNKS_A_ROUND = 64
_JOINING_S = 1.0

_Job = tuple[Chunk, Future[Scalars]]


class Gatherer:
    def __init__(self, buffer: Buffer, store: Any, size: int, poll_s: float) -> None:
        self._buffer, self._store, self._poll_s = buffer, store, poll_s / 2
        self._next_message = dict.fromkeys(range(1, size), 0)  # of the ranks that haven't closed
        self._late: set[int] = set()
        self._absent = set(self._next_message)  # they may never open this run
        self._joining_ends = time.monotonic() + _JOINING_S
        self._round = 0
        self._has_waited_at_close = False
        self._merger = Merger(buffer.catalog, buffer.warn_of_missing_parts)
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        threading.Thread(target=self._work, name="writers-ranks", daemon=True).start()
        buffer.across_ranks = self.reduced

    def begin_close(self, deadline: float) -> None:
        """The last chunks are still to come."""

    def close(self) -> None:
        with self._buffer.lock:  # so that no chunk comes after the end
            self._buffer.across_ranks = None
            self._jobs.put(None)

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
                is_last = chunk.reason == "close" and not self._next_message
                try:
                    self._merger.receive(answers)
                    iteration = None if is_last else chunk.iteration
                    merged.set_result(self._merger.merge(chunk.scalars(), iteration))
                except Exception as error:
                    merged.set_exception(error)
                answers = []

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
        self._round += 1
        self._store.set("ask", json.dumps([self._round, chunk.iteration, chunk.reason]))
        patience = _PATIENCE_S.get(chunk.reason, _USUAL_PATIENCE_S)
        deadline, answers = time.monotonic() + patience, []
        while ready := self._ready(self._late):
            answers += self._fetch(ready, self._late, self._round - 1)
        awaited = self._next_message.keys() - self._late
        if chunk.reason == "close" and not self._has_waited_at_close:
            awaited = set(self._next_message)  # a slow rank gets one last chance
        awaited -= self._still_absent()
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
        while self._absent:
            for rank in list(self._absent):
                if self._store.check([f"{rank}/here"]) or self._store.check([f"{rank}/0"]):
                    self._store.delete_key(f"{rank}/here")
                    self._absent.remove(rank)
            if time.monotonic() >= self._joining_ends:
                break
            time.sleep(self._poll_s if self._absent else 0)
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
        fetched = [messages.decode(data) for data in self._store.multi_get(keys)]
        for rank, key, message in zip(ranks, keys, fetched, strict=True):
            self._store.delete_key(key)
            self._next_message[rank] += 1
            if message.status == messages.CLOSED:
                del self._next_message[rank]
            elif message.status == messages.MORE or message.round < wanted_round:
                continue
            pending.discard(rank)
            self._late.discard(rank)
        return fetched

    def _give_up_on(self, ranks: set[int], chunk: Chunk, patience: float) -> None:
        self._late |= ranks
        self._has_waited_at_close |= chunk.reason == "close"
        listed = ", ".join(map(str, sorted(ranks)[:20])) + (" and more" if len(ranks) > 20 else "")
        self._buffer.notices.warn_once(
            frozenset(ranks),
            f"Rank {listed} did not reach iteration {chunk.iteration} within {patience:g} s of "
            "rank 0. Values are reduced over the other ranks until it catches up.",
        )
