"""What charts and tables show, beside plain computations on the raw values."""

import math
import statistics

import numpy as np
import pytest

from tests.support.commands import drawn, metrics_json
from writers import read_runs
from writers.read import charts
from writers.read.charts import Look
from writers.read.find import Finder
from writers.read.sweep import Group

SEEDS = range(25)


def make_runs(folder, rng):
    """Of any length and pace, with spikes and values that aren't finite."""
    curves = {}
    for name in "abc"[: rng.integers(1, 4)]:
        count, pace = rng.choice([3, 30, 400, 2500]), rng.choice([1, 7])
        values = 1 / (1 + np.arange(count) / 50) + rng.normal(0, 0.3, count)
        values[rng.integers(1, count, 2)] = rng.choice([99, math.nan, math.inf])
        curves[name] = dict(zip(range(0, count * pace, pace), values.tolist(), strict=True))
        metrics_json(folder / name, [{"iteration": s, "loss": v} for s, v in curves[name].items()])
    return curves


def smoothed(curve, weight):
    """As TensorBoard's page does it."""
    last, found = 0, {}
    for step, value in curve.items():
        if math.isfinite(value):
            last = last * weight + (1 - weight) * value
            found[step] = last / (1 - weight ** (len(found) + 1))
    return found


def any_look(rng):
    low = int(rng.integers(0, 300))
    span = [None, (low, low + int(rng.integers(1, 2000)))][rng.integers(2)]
    weight, points = rng.choice([0, 0.6, 0.95]), rng.choice([10, 100])
    return Look(smoothing=weight, span=span, points=points, log_x=rng.random() < 0.2)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_point_is_the_smoothed_value_at_its_step_and_the_band_hides_none(tmp_path, seed):
    curves = make_runs(tmp_path, rng := np.random.default_rng(seed))
    groups = [Group(run.name, [run]) for run in Finder([tmp_path]).look()]
    for look in [any_look(rng) for _ in range(4)]:
        for trace in charts.chart("loss", groups, look).traces:
            raw, line = curves[groups[trace.group].label], trace.line
            plain = smoothed(raw, look.smoothing)
            assert line.ys.tolist() == pytest.approx([plain[x] for x in line.xs])
            low, high = look.span or (0, math.inf)
            in_sight = {s: raw[s] for s in raw if max(low, look.log_x) <= s <= high}
            finite = [value for value in in_sight.values() if math.isfinite(value)]
            assert len(line.xs) <= look.points + 2 and {*np.append(*line.band())} <= {*raw.values()}
            if finite:
                assert line.band()[0].min() <= min(finite) and max(finite) <= line.band()[1].max()
            assert bool(len(line.broken)) == (len(finite) < len(in_sight))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_group_is_the_mean_of_the_runs_that_reach_a_step(tmp_path, seed):
    curves = make_runs(tmp_path, rng := np.random.default_rng(seed))
    group = Group("all", Finder([tmp_path]).look())
    for look in [any_look(rng) for _ in range(3)]:
        plain = [smoothed(each, look.smoothing) for each in curves.values()]
        for line in [each.line for each in charts.chart("loss", [group], look).traces]:
            for x, y, low, high in zip(line.xs, line.ys, *line.band(), strict=True):
                there = [np.interp(x, [*e], [*e.values()]) for e in plain if x <= max(e)]
                assert y == pytest.approx(statistics.mean(there))
                if len(there) > 1:
                    spread = statistics.stdev(there)
                    assert (low, high) == pytest.approx((y - spread, y + spread))


@pytest.mark.parametrize("seed", SEEDS)
def test_the_best_is_a_value_or_the_median_of_11_whatever_the_length(tmp_path, seed):
    curves = make_runs(tmp_path, np.random.default_rng(seed))
    table = read_runs(tmp_path).table("loss")
    for raw, last, best in zip(curves.values(), table["loss"], table["loss:best"], strict=True):
        values = [each for each in raw.values() if math.isfinite(each)]
        stretches = [values[n : n + 11] for n in range(0, len(values) - 10, 11)] + [values[-11:]]
        np.testing.assert_equal(last, [*raw.values()][-1])
        assert best == (min(values) if len(values) < 22 else min(map(statistics.median, stretches)))


def test_a_figure_smooths_before_it_thins(tmp_path):
    values = dict(enumerate(np.linspace(2, 0, 2000).tolist()))
    metrics_json(tmp_path, [{"iteration": s, "loss": v} for s, v in values.items()])
    line, plain = drawn(tmp_path, "--smooth", 0.95).axes[0].lines[0], smoothed(values, 0.95)
    assert line.get_ydata().tolist() == pytest.approx([plain[x] for x in line.get_xdata()])
