"""Rank 0's side against a real store, with the other ranks' messages made here."""

import pytest
import torch.distributed as dist
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.writers import Collector
from writers import EventStorage
from writers.events.scalars import join
from writers.events.storage import buffer_of
from writers.ranks import messages
from writers.ranks.gatherer import Gatherer
from writers.ranks.meeting import complete

pytestmark = pytest.mark.trainers

WAYS = ("mean", "sum", "min", "max", "rank0")
puts = st.lists(
    st.tuples(st.integers(0, 2), st.sampled_from(WAYS), st.integers(0, 9), st.integers(1, 3))
)


def fill(storage, rows):
    for way in WAYS:
        storage.define(way, reduce="all", across_ranks=way)
    for step, name, value, weight in sorted(rows, key=lambda row: row[0]):
        storage.put_scalar(name, value, cur_iter=step, weight=weight)


def reduce_over(ranks):
    real = dist.HashStore()
    store = complete(real)
    for rank, rows in enumerate(ranks[1:], 1):
        storage = EventStorage()
        fill(storage, rows)
        buffer_of(storage).clock.has_loop = True
        buffer_of(storage).cut("size")
        tail = buffer_of(storage).tail
        chunks = map(tail.get, range(tail.first, tail.end))
        for number, data in enumerate(
            messages.encode(join([chunk.scalars() for chunk in chunks]), 1, messages.CLOSED)
        ):
            store.set(f"{rank}/{number}", data)
    with EventStorage() as storage:
        gatherer = Gatherer(buffer_of(storage), store, len(ranks), 0.001)
        with Collector() as writer:
            fill(storage, ranks[0])
        gatherer.close()
    assert real.num_keys() <= 1 + 2 * (store is not real)  # the ask: nothing piles up
    return writer.scalars


@settings(max_examples=60)
@given(st.lists(puts, min_size=2, max_size=4))
def test_any_puts_on_any_ranks(ranks):
    groups = {}
    for rank, rows in enumerate(ranks):
        for place, (step, name, value, weight) in enumerate(rows):
            repeat = sum(row[:2] == (step, name) for row in rows[:place])
            groups.setdefault((name, step, repeat), []).append((rank, value, weight))
    expected = []
    for (name, step, _), group in groups.items():
        values = [value for _, value, _ in group]
        mean = sum(v * w for _, v, w in group) / sum(w for _, _, w in group)
        ways = {"mean": mean, "sum": sum(values), "min": min(values), "max": max(values)}
        if name != "rank0" or group[0][0] == 0:
            expected.append((name, step, ways.get(name, values[0])))
    assert sorted(reduce_over(ranks)) == sorted(expected)


def test_1024_ranks():
    ranks = [[(step, way, rank, 1) for step in range(2) for way in WAYS] for rank in range(1024)]
    expected = {"mean": 511.5, "sum": 1023 * 512, "min": 0, "max": 1023, "rank0": 0}
    assert reduce_over(ranks) == [(way, step, expected[way]) for step in range(2) for way in WAYS]


def test_an_answer_too_large_for_one_message(monkeypatch):
    monkeypatch.setattr(messages, "_MAX_ROWS", 2)
    ranks = [[(step, "sum", 1, 1) for step in range(5)]] * 3
    assert reduce_over(ranks) == [("sum", step, pytest.approx(3)) for step in range(5)]
