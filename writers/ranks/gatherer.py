"""Rank 0's side: ask for each cut's step, wait a bounded time, and merge what came."""

import json
import os
import queue
import threading
import time
from collections import ChainMap
from concurrent.futures import Future
from dataclasses import replace
from typing import Any

from writers.events.cut import Cut
from writers.events.feed import Feed
from writers.events.names import NAMES, Definition
from writers.events.scalars import Columns
from writers.notices import describe, logger
from writers.ranks import messages
from writers.ranks.merge import Merger

_PATIENCE_S = {"checkpoint": 25.0}
_USUAL_PATIENCE_S = 10.0


class Gatherer:
    def __init__(self, feed: Feed, store: Any, size: int, poll_s: float) -> None:
        self._feed, self._store, self._poll_s = feed, store, poll_s / 2
        self._next_message = dict.fromkeys(range(1, size), 0)  # of the ranks that haven't closed
        self._late: set[int] = set()
        self._round = 0
        self._has_waited_at_close = False
        self._foreign: dict[int, Definition] = {}
        self._definitions: ChainMap[int, Definition] = ChainMap(
            feed.definitions.table, self._foreign
        )
        self._merger = Merger(self._define_foreign)
        self._cuts: queue.SimpleQueue[tuple[Cut, Cut, Future[Columns]] | None] = queue.SimpleQueue()
        self._pid = os.getpid()
        threading.Thread(target=self._work, name="writers-ranks", daemon=True).start()
        feed.across_ranks = self._reduced

    def close(self) -> None:
        self._feed.across_ranks = None
        self._cuts.put(None)

    def _reduced(self, cut: Cut) -> Cut:
        if os.getpid() != self._pid:
            return cut
        if self._definitions.maps[0] is not cut.definitions:
            self._definitions = ChainMap(cut.definitions, self._foreign)  # type: ignore[arg-type]
        columns: Future[Columns] = Future()
        reduced = replace(cut, columns=columns.result, definitions=self._definitions)
        self._cuts.put((cut.without_media(), reduced.without_media(), columns))
        return reduced

    def _work(self) -> None:
        while job := self._cuts.get():
            cut, reduced, columns = job
            try:
                answers = self._gather(cut)
            except RuntimeError as error:
                logger.warning(
                    f"The other ranks' values are left out from here on. {describe(error)}"
                )
                answers, self._next_message = [], {}
            step = None if cut.reason == "close" and not self._next_message else cut.step
            try:
                own, table = cut.columns(), self._feed.definitions.table
                merged = self._merger.merge(
                    own, answers, reduced.definitions, table.__contains__, step
                )
                columns.set_result(merged)
            except Exception as error:
                columns.set_exception(error)

    def _gather(self, cut: Cut) -> list[messages.Message]:
        if not self._next_message:
            return []
        self._round += 1
        self._store.set("ask", json.dumps([self._round, cut.step, cut.reason]))
        patience = _PATIENCE_S.get(cut.reason, _USUAL_PATIENCE_S)
        deadline, answers = time.monotonic() + patience, []
        while ready := self._ready(self._late):
            answers += self._fetch(ready, self._late, self._round - 1)
        awaited = self._next_message.keys() - self._late
        if cut.reason == "close" and not self._has_waited_at_close:
            awaited = set(self._next_message)  # a slow rank gets one last chance
        while awaited:
            if self._store.check([self._key(rank) for rank in awaited]):
                answers += self._fetch(list(awaited), awaited, self._round)
            elif time.monotonic() < deadline:
                time.sleep(self._poll_s)
            elif ready := self._ready(awaited):
                answers += self._fetch(ready, awaited, self._round)
            else:
                self._give_up_on(awaited, cut, patience)
                break
        return answers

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

    def _give_up_on(self, ranks: set[int], cut: Cut, patience: float) -> None:
        self._late |= ranks
        self._has_waited_at_close |= cut.reason == "close"
        listed = ", ".join(map(str, sorted(ranks)[:20])) + (" and more" if len(ranks) > 20 else "")
        self._feed.notices.warn_once(
            frozenset(ranks),
            f"Rank {listed} did not reach iteration {cut.step} within {patience:g} s of rank 0. "
            "Values are reduced over the other ranks until it catches up.",
        )

    def _define_foreign(self, key: int, definition: Definition) -> None:
        if key not in self._foreign:
            with self._feed.lock:
                fields = self._feed.definitions.fields_by_pattern(NAMES[key])
            self._foreign[key] = definition._replace(order=2**30 + len(self._foreign), **fields)
