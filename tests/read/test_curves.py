"""Curves, and the last and the best value."""

import math

import numpy as np
import pytest

from tests.support.commands import drawn, lines_of, record
from tests.support.readers import json_rows
from writers import open_run, read_run, read_runs
from writers.events.names import Series
from writers.read.names import direction

pytestmark = pytest.mark.libraries


def scores(folder, name):
    return tuple(read_runs(folder).table(name).loc[0, [name, f"{name}:best"]])


def test_weighted_batches_of_an_evaluation_count_as_their_mean(tmp_path):
    with open_run(tmp_path, ["json", "record"]) as run:
        run.define("val/loss", reduce="mean")
        for value, weight in [(0.01, 7), (1.0, 8), (9.0, 1)]:
            run.put_scalar("val/loss", value, weight=weight)
    mean = json_rows(tmp_path / "metrics.json")[0]["val/loss"]
    assert mean == pytest.approx(17.07 / 16)
    assert scores(tmp_path, "val/loss") == pytest.approx((mean, mean))
    assert "val/loss 1.0669 ↓ 1.0669 (0) ▁" in lines_of("show", tmp_path)


def test_values_of_one_step_are_combined_as_the_dashboards_do(tmp_path):
    reductions = ["median", "last", "mean", "sum", "min", "max", "all"]
    with open_run(tmp_path, ["json", "record"], period=1) as run:
        for name in reductions:
            run.define(name, reduce=name)
            for value in (4, 1, 9, 2):
                run.put_scalar(name, value)
    shown = [(k, v) for row in json_rows(tmp_path / "metrics.json") for k, v in row.items()]
    curves = read_run(tmp_path).curves()
    assert sorted(zip(curves["name"], curves["value"], strict=True)) == sorted(
        pair for pair in shown if pair[0] != "iteration"
    )


def test_a_name_is_on_its_own_axis(tmp_path):
    with open_run(tmp_path, ["record"]) as run:
        run.define("val/*", axis="epoch")
        for step in range(30):
            if step % 10 == 0:  # the first is put before its axis has a value
                run.put_scalar("val/accuracy", step / 100)
            run.put_scalar("epoch", 1 + (step + 1) // 10)
            run.put_scalar("tokens_seen", 1, cur_iter=step * 1000)
            run.step()
    assert list(read_run(tmp_path).curves("val/*").x) == [1, 2, 3]
    assert read_run(tmp_path).curves("tokens_seen").x.max() == 29_000
    assert any("↑ 0.2 (epoch 3)" in line for line in lines_of("show", tmp_path))
    for flags, label, xs in [((), "epoch", [1, 2, 3]), (("--x", "step"), "step", [0, 10, 20])]:
        (chart,) = drawn(tmp_path, "-m", "val/*", *flags).axes
        assert (chart.get_xlabel(), list(chart.lines[0].get_xdata())) == (label, xs)


@pytest.mark.parametrize(
    ("end", "names"),
    [
        ("min", "nll val/kl eval_cer test/LPIPS bpc Loss/dice loss_iou top1_err valLoss data_time"),
        ("max", "bbox/AP sentiment/accuracy bbox/AP-error_light loss_head/accuracy reward mIoU"),
        (None, "lr train/learning_rate eta_seconds epoch norm/grad grad_norm system/cpu lr-Adam"),
    ],
)
def test_a_name_says_which_way_is_better(end, names):
    assert {name: direction(Series(name)) for name in names.split()} == dict.fromkeys(
        names.split(), end
    )


def test_define_says_it_where_the_name_does_not(tmp_path):
    with open_run(tmp_path, ["record"]) as run:
        run.define("gap", best="min")
        with pytest.raises(ValueError, match="best: 'low' is unknown"):
            run.define("gap", best="low")
        for value in (3, 1, 2):
            run.log({"gap": value, "val/accuracy": value})
    assert scores(tmp_path, "gap") == (2, 1)
    assert any(line.startswith("Best by gap") for line in lines_of("runs", tmp_path))


def test_one_lucky_batch_is_not_the_best_but_one_good_evaluation_is(tmp_path):
    noisy = np.linspace(2, 1, 2000) + np.random.default_rng(0).normal(0, 0.1, 2000)
    noisy[100] = 0.01
    record(tmp_path, {"loss": noisy, "val/loss": noisy[80:120], "nll": [math.nan, 2, 3, -math.inf]})
    assert scores(tmp_path, "loss")[1] == pytest.approx(1, abs=0.07)
    assert scores(tmp_path, "val/loss")[1] == 0.01
    assert scores(tmp_path, "nll") == (-math.inf, 2)
