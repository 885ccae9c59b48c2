"""The test of "unusual", and what `explain`, `show` and alerts make of it."""

import json
import math
import statistics

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.commands import lines_of, metrics_json, record, writers
from writers import open_run, read_run
from writers.events.grids import Grid
from writers.events.names import Series
from writers.read.families import map_of
from writers.read.find import one_run
from writers.read.names import arrange
from writers.read.unusual import Detector

LAYERS = [f"layers.{n}" for n in range(48)]


def by_hand(values, factor):
    """The places of the unusual values of a positive series, as the manual defines them."""
    for place, value in enumerate(values):
        window = values[max(place - 110, 0) : max(place - 10, 0)]
        if len(window) >= 10:
            old, new = window[:-50], window[-50:]
            usual, widening = statistics.median_low(new), math.sqrt(100 / len(window))
            scale = min(usual / statistics.median_low(old), 1) if old else 1
            reach = max(max(*new, *(each * scale for each in old)) - usual, usual / 10)
            fall = math.log(max(usual / min(window), 3))
            if max((value - usual) / reach, math.log(usual / value) / fall) >= factor * widening:
                yield place


@settings(max_examples=40)
@given(st.integers(0, 10**6), st.sampled_from([1.5, 4]), st.lists(st.integers(1, 299), max_size=6))
def test_the_detector_is_the_manuals_however_it_is_fed(seed, factor, cuts):
    chance = np.random.default_rng(seed)
    logs = chance.standard_t(2, (300, 3)) * [0.02, 0.2, 0.5] + np.outer(
        np.arange(300), [0, -0.01, 0.01]
    )
    values, steps = np.exp(logs.clip(-30, 30)).astype(np.float32), np.arange(300)
    detector, series, found = Detector(factor), tuple(map(Series, "abc")), {}
    for part in np.split(steps, sorted(set(cuts))):
        found |= {id(e): e for e in detector.feed(Grid(series, part, part, values[part]))}
    places = sorted((e.series.name, e.step + n) for e in found.values() for n in range(e.count))
    columns = zip("abc", values.T.tolist(), strict=True)
    assert places == [(name, place) for name, own in columns for place in by_hand(own, factor)]


def layers(folder, change, steps=200, **options):
    """`change` takes the step and the row, which has the loss and then each layer's norm."""
    data = np.exp(np.random.default_rng(0).normal(0, 0.05, (steps, 49)))
    with open_run(folder, ["record"], **options) as run:
        for step, row in enumerate(data):
            change(step, row)
            run.log({"loss": row[0], "grad_norm": dict(zip(LAYERS, row[1:], strict=True))}, step)
    return folder


def runaway(step, row):
    row[18] *= 1 if step < 120 else 30
    row[0] *= 5 if step == 125 else 1
    row[1:] *= math.nan if step >= 130 else 1


def test_the_layer_that_went_first_comes_before_the_spike_that_it_caused(tmp_path):
    table = read_run(layers(tmp_path, runaway)).explain()
    assert list(table.columns) == ["name", "step", "value", "usual"] and len(table) == 49
    assert list(table.name[:2]) == ["grad_norm/layers.17", "loss"] and list(table.step[:3]) == [
        120,
        125,
        130,
    ]
    assert (table.value[0], table.usual[0]) == pytest.approx((30, 1), rel=0.2)
    printed = writers("explain", tmp_path)
    assert (
        "loss jumped to" in printed
        and "First to leave its usual range: grad_norm/layers.17" in printed
    )
    answer = json.loads(writers("explain", tmp_path, "--format", "json"))
    assert answer["step"] == 125 and answer["rows"][2]["value"] == "NaN"


def test_a_step_can_be_asked_about(tmp_path):
    def two_spikes(step, row):
        row[{50: 3, 180: 9}.get(step, 0)] *= 50 if step in (50, 180) else 1

    run = read_run(layers(tmp_path, two_spikes))
    assert list(run.explain().name) == ["grad_norm/layers.2"] and run.explain(30).empty
    assert list(run.explain(180).name) == ["grad_norm/layers.8"]
    assert "Later: grad_norm/layers.8 jumped" in writers("explain", tmp_path)
    with pytest.raises(ValueError, match="no step 999: it ends at 199"):
        run.explain(999)


def test_healthy_ups_and_downs_are_no_trouble(tmp_path):
    def jumps(before, after):
        return [before] * 100 + [after] * 100

    curves = {"loss": jumps(1, 1e-4), "lr": jumps(1e-5, 0.1), "val/accuracy": jumps(0.01, 0.9)}
    curves |= {
        "data_time": jumps(0.01, 9),
        "bbox/AP-cat": jumps(1, math.nan),
        "skipped": jumps(0, 1),
    }
    curves |= {"seq_len": jumps(128, 512), "norm/weight": jumps(3, 11)}
    curves |= {f"norm/update/{name}": jumps(1e-5, 0.1) for name in LAYERS}
    assert read_run(record(tmp_path, curves)).explain().empty
    assert "Nothing stands out in its 56 series." in writers("explain", tmp_path)


def test_a_noisy_loss_that_rises_for_good_is_trouble(tmp_path):
    losses = [*np.random.default_rng(0).uniform(0.05, 0.6, 300).tolist(), *[1.2] * 50]
    assert list(read_run(record(tmp_path, {"loss": losses})).explain().step) == [300]


def test_a_crash_is_explained_by_what_led_up_to_it(tmp_path):
    def crash(step, row):
        row[5] *= 1.6 if step == 149 else 1
        assert step < 150, "out of range"

    with pytest.raises(AssertionError):
        layers(tmp_path, crash)
    assert list(read_run(tmp_path).explain().name) == ["grad_norm/layers.4"]
    assert (
        "It failed at step 149." in (printed := writers("explain", tmp_path))
        and "out of range" in printed
    )


def test_what_a_resume_has_hidden_is_no_trouble_and_other_tools_logs_are_explained(tmp_path):
    layers(tmp_path / "a", runaway)
    with open_run(tmp_path / "a", ["record"], start_iter=100) as run:
        for step in range(100, 200):
            run.log({"loss": 1, "grad_norm": dict.fromkeys(LAYERS, 1.0)}, step)
    assert read_run(tmp_path / "a").explain().empty
    rows = [
        {"iteration": 20 * n, "total_loss": 90 if n == 40 else 1, "x": -1e9 if n == 39 else -1}
        for n in range(60)
    ]
    assert list(read_run(metrics_json(tmp_path / "b", rows)).explain().step) == [780, 800]


@pytest.mark.parametrize(
    ("step", "value", "said"),
    [
        (50, math.nan, "is nan at step 50"),
        (50, 1e9, "jumped to 1e+09 at step 50"),
        (3, -1e9, "layers.17 (3)"),
    ],
)
def test_no_summary_hides_one_bad_value(tmp_path, step, value, said):
    def plant(at, row):
        row[[0, 18]] = value if at == step else row[[0, 18]]

    lines = lines_of("show", layers(tmp_path, plant))
    assert any(said in line and "layers.17" in line for line in lines)
    trend = next(line for line in lines if line.startswith("loss")).split()[-1]
    assert trend.index("!" if math.isnan(value) else "^") == step * 16 // 199


def test_the_map_has_the_unusual_member_first_and_hides_no_cell_in_a_group(tmp_path):
    def plant(step, row):
        row[31] *= 100 if step == 77 else 1
        row[2] *= 1.5 if step == 150 else 1

    run = one_run(layers(tmp_path, plant))
    made = map_of(run, arrange(run.series, run.series).families[0])
    assert made.unusual == 1 and made.labels[:2] == ["layers.30", "layers.0 and 1 more"]
    for row, step, name in [(0, 77, "layers.30"), (1, 150, "layers.1")]:
        column = made.ratios[row].argmax()
        assert made.edges[column] <= step < made.edges[column + 1]
        assert made.names[made.owners[row, column]] == f"grad_norm/{name}"


def test_alerts_name_the_series_that_explain_does_and_not_each_that_follows(tmp_path, warnings):
    layers(tmp_path, runaway, cfg={"WRITERS": {"MONITORS": {"ALERTS": True}}})
    assert [each.split()[1:3] for each in warnings] == [
        ["grad_norm/layers.17", "jumped"],
        ["loss", "jumped"],
        ["grad_norm/layers.0", "is"],
    ]
    assert warnings[2].endswith("nan at iteration 130. 47 more series do the same at that step.")
