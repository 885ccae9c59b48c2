"""Which run `writers runs` calls the best, and what it says against that."""

import math

import numpy as np
import pytest

from tests.support.commands import drawn, lines_of, record, sweep, writers
from writers import open_run, read_runs

pytestmark = pytest.mark.libraries


def runs_of(folder, **curves):
    for name, each in curves.items():
        record(folder / name, each)
    return folder


def said(*words):
    return " ".join(writers("runs", *words).split())


@pytest.mark.parametrize(
    ("names", "best"),
    [
        ("bce ce crossentropy neg_log_likelihood nrmse rmsd mase crps ter mcd mean_rank", 1),
        ("acc_norm norm_acc ssim bertscore", 3),
        ("samples loss_scale grad_norm batch_size", math.nan),
    ],
)
def test_a_name_says_which_way_is_better(tmp_path, names, best):
    table = read_runs(record(tmp_path, {f"val/{n}": [1, 3, 2] for n in names.split()})).table()
    np.testing.assert_equal(table.filter(like=":best").values[0], best)


def test_a_guess_does_not_outrank_a_loss_and_is_called_a_guess(tmp_path):
    runs_of(tmp_path, a={"loss": [1], "val/gap": [1]}, b={"loss": [2], "val/gap": [2]})
    assert "Best by loss: a" in said(tmp_path)
    text = said(tmp_path, "--sort", "val/gap")
    assert "val/gap: b" in text and "sort by val/gap:min" in text
    text = said(tmp_path, "--sort", "val/gap:min")
    assert "val/gap: a" in text and "is taken to be" not in text


def test_one_runs_definition_counts_for_all(tmp_path):
    record(tmp_path / "old", {"gap": [1, 9]})
    with open_run(tmp_path / "new", ["record"]) as run:
        run.define("gap", best="min")
        run.log({"gap": 2})
    assert "Best by gap: old, with 1" in said(tmp_path)
    assert list(read_runs(tmp_path).table()["gap:best"]) == [2, 1]


@pytest.mark.parametrize(
    ("first", "second", "doubt"),
    [
        ([1], [1], "It ties with b."),
        ([1, math.nan], [2], "Its loss ends as nan."),
        ([1, 5], [2, 3] * 30, "a single value, and the others' are medians"),
    ],
)
def test_what_speaks_against_the_best_is_said(tmp_path, first, second, doubt):
    assert doubt in said(runs_of(tmp_path, a={"loss": first}, b={"loss": second}))


def test_a_metric_that_few_runs_have_does_not_decide(tmp_path):
    runs_of(tmp_path, a={"loss": [3], "val/acc": [1]}, b={"loss": [2]}, c={"loss": [1]})
    assert "Best by loss: c" in said(tmp_path)
    assert "Only 1 of 3 have val/acc." in said(tmp_path, "--sort", "val/acc")


def test_the_best_weights_go_with_the_best_value_and_not_the_last(tmp_path):
    record(tmp_path, {"val/acc": [3, 1]})
    (tmp_path / "model_best.json").write_text('{"metric":"val/acc","value":3,"iteration":0}')
    for name in ("best", "final"):
        (tmp_path / f"model_{name}.pth").touch()
    assert "model_best.pth" in said(tmp_path)
    assert "model_final.pth" in said(tmp_path, "--sort", "val/acc:last")


def test_a_group_by_a_metric_is_labelled_by_it(tmp_path):
    runs_of(tmp_path, a={"loss": [1], "lr": [0.5]}, b={"loss": [2], "lr": [0.25]})
    rows = lines_of("runs", tmp_path, "--group-by", "lr")[3:5]
    assert [row.split()[0] for row in rows] == ["0.5", "0.25"]


def test_a_mean_is_dotted_where_a_seed_has_ended(tmp_path):
    runs_of(tmp_path, a={"loss": [2, 2, math.nan, math.nan]}, b={"loss": [4, 4, 4, 4]})
    figure = drawn(tmp_path, "--group-by", "status")
    whole, rest = figure.axes[0].lines[:2]
    assert (list(whole.get_ydata()), list(rest.get_ydata())) == ([3, 3], [3, 4, 4])
    assert "fewer runs" in [text.get_text() for text in figure.legends[0].texts]


@pytest.mark.parametrize("command", ["runs", "show"])
def test_long_names_fit_a_narrow_terminal(tmp_path, monkeypatch, command):
    sweep(tmp_path / "a folder with a rather long name")
    monkeypatch.setenv("COLUMNS", "44")
    lines = writers(command, tmp_path).splitlines()
    assert max(len(line) for line in lines if "Best by" not in line) <= 44
