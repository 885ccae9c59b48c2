"""Random puts, periods, windows and writer orders, against a model in plain Python."""

import statistics

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.readers import read_json, read_tensorboard
from tests.support.writers import Collector
from writers import EventStorage, JSONWriter, TensorboardWriter

pytestmark = pytest.mark.libraries

NAMES = ("median", "last", "mean", "sum", "min", "max", "all")
puts = st.lists(
    st.tuples(st.sampled_from(NAMES), st.integers(-9, 9), st.integers(1, 3)), max_size=5
)
steps = st.lists(st.tuples(puts, puts, st.integers(1, 4)), min_size=1, max_size=12)
schedules = st.tuples(st.integers(1, 6), st.integers(1, 8))


class Model:
    def __init__(self, window):
        self.window, self.seen, self.new, self.points = window, [], [], []

    def write(self):
        self.seen += self.new
        for name in NAMES:
            new = [put[1:] for put in self.new if put[0] == name]
            if not new:
                continue
            last_step, values = new[-1][0], [value for _, value, _ in new]
            recent = [v for n, s, v, _ in self.seen if n == name and s > last_step - self.window]
            if name == "all":
                self.points += [(name, step, value) for step, value, _ in new]
                continue
            value = {
                "median": statistics.median(recent),
                "last": values[-1],
                "mean": sum(v * w for _, v, w in new) / sum(w for _, _, w in new),
                "sum": sum(values),
                "min": min(values),
                "max": max(values),
            }[name]
            self.points.append((name, last_step, value))
        self.new = []


def drive(script, makers, schedules):
    """Each step puts, lets the writers that are due write, and puts again."""
    with EventStorage() as storage:
        for name in NAMES:
            storage.define(name, reduce=name)
        pairs = zip(makers, schedules, strict=False)
        listed = [(make(window), Model(window), period) for make, (period, window) in pairs]

        def put(values):
            for name, value, weight in values:
                storage.put_scalar(name, float(value), weight=weight)
                for _, model, _ in listed:
                    model.new.append((name, storage.iter, value, weight))

        for count, (before, after, stride) in enumerate(script, 1):
            put(before)
            for writer, model, period in listed:
                if count % period == 0:
                    writer.write()
                    model.write()
                    storage.latest()
            put(after)
            storage.iter += stride
        for writer, model, _ in listed:
            writer.close()
            model.write()
    return [(writer, model) for writer, model, _ in listed]


def assert_same(points, expected):
    assert [p[:2] for p in sorted(points)] == [p[:2] for p in sorted(expected)]
    assert [p[2] for p in sorted(points)] == pytest.approx([p[2] for p in sorted(expected)])


@settings(max_examples=150)
@given(steps, st.integers(1, 4), st.lists(schedules, min_size=1, max_size=3))
def test_every_writer_shows_what_the_design_says(script, repeats, schedules):
    for writer, model in drive(script * repeats, [Collector] * 3, schedules):
        assert_same(writer.scalars, model.points)


@settings(max_examples=25)
@given(steps, st.tuples(schedules, schedules), st.booleans())
def test_the_files_hold_it_too(tmp_path_factory, script, schedules, swap):
    folder = tmp_path_factory.mktemp("run")
    backends = [
        (lambda window: JSONWriter(folder / "metrics.json", window), read_json),
        (lambda window: TensorboardWriter(folder, window), read_tensorboard),
    ][:: -1 if swap else 1]
    results = drive(script, [make for make, _ in backends], schedules)
    for (_, read), (_, model) in zip(backends, results, strict=True):
        assert_same(read(folder).scalars, model.points)
