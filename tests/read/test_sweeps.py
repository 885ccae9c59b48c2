"""`read_runs`, and the commands on folders of runs."""

import csv
import errno
import itertools
import math
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.support.commands import drawn, lines_of, metrics_json, record, sweep, writers
from tests.support.readers import json_rows
from writers import open_run, read_run, read_runs

pytestmark = pytest.mark.libraries


@pytest.fixture(scope="module")
def six(tmp_path_factory):
    return sweep(tmp_path_factory.mktemp("six"))


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    return sweep(tmp_path_factory.mktemp("many"), [n / 100 for n in range(1, 9)], steps=12)


@pytest.fixture(autouse=True)
def _width(monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")


def test_the_table_has_what_differs_and_each_last_and_best(six):
    runs = read_runs(six)
    table = runs.table("val/*")
    assert list(table) == [
        *("run", "status", "step", "SOLVER.BASE_LR", "SEED", "val/accuracy", "val/accuracy:best")
    ]
    row = table.set_index("run").loc["lr0.1-s2"]
    assert list(row) == ["finished", 39, 0.1, 2, pytest.approx(0.82), pytest.approx(0.84)]
    for every, one in [
        (runs.scalars(), runs[row.name].scalars()),
        (runs.curves(), runs[row.name].curves()),
    ]:
        own = every[every["run"] == row.name].drop(columns="run").reset_index(drop=True)
        pd.testing.assert_frame_equal(own, one)


def test_runs_are_found_at_any_depth_once_and_as_they_come(tmp_path, warnings):
    record(tmp_path / "a/b/c", {"loss": [1]})
    metrics_json(tmp_path / "old", [{"iteration": 1, "loss": 2}])
    (tmp_path / "a/latest").symlink_to(tmp_path / "a/b/c")
    (tmp_path / "a/loop").symlink_to(tmp_path)
    shutil.copytree(tmp_path / "a/b/c", tmp_path / "newer")
    (tmp_path / "newer/record/manifest.json").write_text(
        '{"format": "event-writers record", "version": 99}'
    )
    runs = read_runs(tmp_path)
    assert list(runs) == ["a/b/c", "old"] and "newer is left out" in warnings[0]
    record(tmp_path / "new", {"loss": [3]})
    assert list(runs.scalars().value) == [1, 3, 2]
    assert read_run(tmp_path / "a/b").path == tmp_path / "a/b/c"
    with pytest.raises(RuntimeError, match="holds 3 runs"):
        read_run(tmp_path)


def test_a_link_that_cannot_be_followed_hides_nothing_beside_it(tmp_path, warnings):
    for number in range(8):
        metrics_json(tmp_path / f"r{number}", [{"iteration": 1, "loss": number}])
        for link in (tmp_path / f"link{number}", tmp_path / f"r{number}/data{number}"):
            link.symlink_to(link)
    assert list(read_runs(tmp_path).scalars().value) == list(range(8))
    assert len(warnings) == 16 and all("symbolic links" in line for line in warnings)


def fail_to_list(monkeypatch, folder, codes):
    scandir, codes = os.scandir, iter(codes)

    def faulty(path):
        if path == folder and (code := next(codes, None)):
            raise OSError(code, os.strerror(code), str(path))
        return scandir(path)

    monkeypatch.setattr(os, "scandir", faulty)


@pytest.mark.parametrize("failing", ["", "a", "b", "b/record"])
def test_a_folder_that_fails_for_a_moment_is_not_taken_for_empty(
    tmp_path, monkeypatch, warnings, failing
):
    metrics_json(tmp_path / "a", [{"iteration": 1, "loss": 1}])
    record(tmp_path / "b", {"loss": [2]})
    runs = read_runs(tmp_path)
    fail_to_list(monkeypatch, tmp_path / failing, [errno.ESTALE] * 3)
    assert list(runs.scalars().value) == [1, 2] and not warnings


@pytest.mark.parametrize("closed", ["b", "b/record"])
def test_a_closed_folder_is_named_as_the_cause(tmp_path, monkeypatch, warnings, closed):
    for name in "ab":
        record(tmp_path / name, {"loss": [1]})
    fail_to_list(monkeypatch, tmp_path / closed, itertools.repeat(errno.EACCES))
    assert list(read_runs(tmp_path)) == ["a"]
    assert len(warnings) == 1 and f"Permission denied: '{tmp_path / closed}'" in warnings[0]
    with pytest.raises(PermissionError):
        read_run(tmp_path / "b")


def test_a_closed_record_costs_only_its_own_run(tmp_path, monkeypatch, warnings):
    for name in "ab":
        record(tmp_path / name, {"loss": [1]})
    closed, real_open = tmp_path / "b/record/attempt-0000.arrows", open

    def faulty(path, *args, **options):
        if path == closed:
            raise PermissionError(errno.EACCES, "injected", str(path))
        return real_open(path, *args, **options)

    monkeypatch.setattr("builtins.open", faulty)
    assert list(read_runs(tmp_path).table()["run"]) == ["a"]
    assert len(warnings) == 1 and str(closed) in warnings[0]


def test_runs_puts_the_best_first_and_names_its_checkpoint(six):
    (six / "lr0.01-s3/model_0000029.pth").touch()
    lines = lines_of("runs", six)
    assert lines[1].startswith("run status step BASE_LR SEED last best ↑")
    assert lines[3].startswith("lr0.01-s3 finished 39 0.01 3 0.92 0.94")
    assert "Best by val/accuracy: lr0.01-s3, with 0.94 at step 29" in lines
    assert f"Its checkpoint: {six}/lr0.01-s3/model_0000029.pth" in " ".join(lines)
    assert lines_of("runs", six, "--sort", "total_loss")[3].startswith("lr0.01-s1")
    assert lines_of("runs", six, "--sort", "seed")[3].split()[4] == "1"


def test_a_group_has_the_mean_the_deviation_and_the_count(six):
    assert lines_of("runs", six, "--group-by", "base_lr", "-m", "val/*")[3:5] == [
        "0.01 3 finished 39 0.91 ± 0.01 0.93 ± 0.01",
        "0.1 3 finished 39 0.82 ± 0.01 0.84 ± 0.01",
    ]
    assert "also differ in SOLVER.BASE_LR" in writers("runs", six, "--group-by", "SEED")


@pytest.mark.parametrize(
    ("conditions", "count"),
    [
        (["SOLVER.BASE_LR=1e-2"], 3),
        (["seed=1,3", "base_lr != 0.1"], 2),
        (["run=*-s1"], 2),
        (["val/accuracy>0.905"], 2),
        (["val/accuracy:best>=0.92", "status=finished"], 3),
    ],
)
def test_where_chooses_runs(six, conditions, count):
    lines = lines_of("runs", six, *(f"--where={each}" for each in conditions))
    assert sum(line.startswith("lr0.") for line in lines) == count


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("runs . --where base_lr=3", "SOLVER.BASE_LR is 0.01, 0.1"),
        ("runs . --where sead=1", "Did you mean SEED"),
        ("runs . --where seed", "is not KEY=VALUE"),
        ("runs . --where seed<x", "needs a number"),
        ("runs . --sort val/acuracy", "Did you mean val/accuracy"),
        ("runs lr0.1-s1/record/cache/none", "no such folder"),
        ("show lr0.1-s1@2", "has no run 2"),
        ("plot . -o a.png --smooth 1", "from 0 to below 1"),
        ("plot . -o a.png --ylim 0 1 --log-y", "above 0 for a log scale"),
    ],
)
def test_a_mistake_gets_one_line(six, monkeypatch, capsys, words, message):
    monkeypatch.chdir(six)
    with pytest.raises(SystemExit, match="2"):
        writers(*words.split())
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


@pytest.mark.parametrize("width", [60, 80, 140])
def test_24_runs_fit_the_terminal(many, monkeypatch, width):
    monkeypatch.setenv("COLUMNS", str(width))
    for command in ("runs", "show"):
        lines = writers(command, many).splitlines()
        assert max(map(len, lines)) <= width and len(lines) > 24


def test_24_runs_have_24_colours_and_are_labelled_by_what_differs(many):
    figure = drawn(many, "-m", "total_loss")
    assert len({line.get_color() for line in figure.axes[0].lines[:24]}) == 24
    (legend,) = figure.legends
    assert (legend.get_title().get_text(), legend.texts[1].get_text()) == (
        "BASE_LR, SEED",
        "0.01, 2",
    )


def test_a_group_is_drawn_as_its_mean_in_a_band(six):
    figure = drawn(six, "-m", "val/*", "--group-by", "base_lr")
    assert figure.legends[0].texts[0].get_text() == "BASE_LR=0.01 (3 runs)"
    assert list(figure.axes[0].lines[0].get_ydata()) == pytest.approx([0.93, 0.91])
    band = figure.axes[0].collections[0].get_paths()[0].vertices[:, 1]
    assert (band.min(), band.max()) == pytest.approx((0.90, 0.94))


def test_plot_takes_scales_limits_smoothing_and_time(tmp_path):
    record(tmp_path, {"loss": [8, 4, 2, 1, 5]})
    (chart,) = drawn(tmp_path, "--log-x", "--log-y", "--xlim", 1, 3, "--ylim", 1, 9).axes
    assert (chart.get_xscale(), chart.get_yscale()) == ("log", "log")
    assert (chart.get_xlim(), chart.get_ylim()) == ((1, 3), (1, 9))
    (chart,) = drawn(tmp_path, "--smooth", 0.5, "--x", "time").axes
    assert list(chart.lines[0].get_ydata()[:2]) == pytest.approx([8, 16 / 3])
    assert chart.get_xlabel().startswith("minutes") and chart.lines[0].get_xdata()[0] == 0


@pytest.mark.parametrize("count", [1, 5])
@pytest.mark.parametrize("odd", ["diverges", "starts high"])
def test_an_outlier_is_marked_and_flattens_nothing(tmp_path, odd, count):
    usual = np.linspace(2, 1, 100)
    for number in range(count):
        record(tmp_path / f"run{number}", {"loss": usual + number / 10})
    record(
        tmp_path / "odd",
        {"loss": np.geomspace(2, 1e22, 100) if odd == "diverges" else [1e3, *usual]},
    )
    (chart,) = drawn(tmp_path).axes
    low, high = chart.get_ylim()
    assert low < 1 and 2 + count / 10 < high + 0.1 < 100
    assert [text.get_text() for text in chart.texts] == [
        "to 1e+22" if odd == "diverges" else "to 1e+03"
    ]


@pytest.mark.parametrize(
    ("classes", "metrics"), [(80, ["AP"]), (150, ["IoU", "ACC", "BoundaryIoU"])]
)
def test_classes_fold_into_one_table_and_one_chart(tmp_path, classes, metrics):
    by_class = {f"task/{m}-class/{c}": float(c) for m in metrics for c in range(classes)}
    layers = {f"norm/grad/layer{n}.weight": 1.0 for n in range(50)}
    rows = [
        {"iteration": 19, "total_loss": 2, **layers},
        {"iteration": 90, "task/AP": 38, **by_class},
    ]
    lines = lines_of("show", metrics_json(tmp_path, rows))
    assert [line.split()[0] for line in lines[4:6]] == ["task/AP", "total_loss"]
    assert sum(line.startswith("class task/") for line in lines) == 1 and len(lines) < classes
    assert "norm/grad/* 50 1 to 1 1 layer0.weight (19)" in lines
    titles = [chart.get_title("left") for chart in drawn(tmp_path).axes]
    assert titles[:3] == ["task/AP", "total_loss", f"task/{metrics[0]} of {classes} classes"]
    assert len(titles) == 3 + len(metrics)


def test_show_says_how_a_run_ended_and_its_own_last_step(tmp_path):
    with pytest.raises(ZeroDivisionError), open_run(tmp_path, ["record"], start_iter=0) as run:
        for step in range(9):
            run.log({"loss": 1 / (8 - step)} | ({} if step else {"bbox/AP": 1}))
    text = writers("show", tmp_path, "-m", "*/AP")
    assert "failed at step 7" in text and "ZeroDivisionError" in text and "Command: " in text


def test_each_run_of_one_log_can_be_seen_and_none_is_mixed_in(tmp_path, warnings):
    ends = [(25_000, 1.0), (250, 2.0)]
    metrics_json(
        tmp_path, [{"iteration": i, "loss": v} for end, v in ends for i in range(19, end, 20)]
    )
    assert set(read_run(tmp_path).scalars().value) == {2} and f"{tmp_path}@1" in warnings[0]
    assert read_run(f"{tmp_path}@1").scalars().step.max() == 24_999
    assert drawn(tmp_path).axes[0].get_xlim()[1] < 300
    assert sum("unknown" in line for line in lines_of("runs", tmp_path, "--earlier")) == 2


def test_a_run_that_was_moved_aside_is_listed_on_request(tmp_path):
    for loss in (1, 2):
        record(tmp_path / "run", {"loss": [loss]})
    assert "previous" not in writers("runs", tmp_path)
    assert "Best by loss: run/previous/1" in writers("runs", tmp_path, "--earlier")


def test_an_old_folder_that_is_resumed_with_a_record_keeps_its_history(tmp_path):
    metrics_json(tmp_path, [{"iteration": i, "bbox/AP": i} for i in (19, 39, 59)])
    with open_run(tmp_path, ["json", "record"], start_iter=40) as run:
        run.put_scalar("bbox/AP", 35)
    assert list(read_run(tmp_path).curves().value) == [19, 39, 35]


def test_export_writes_many_runs_long_or_wide(six, tmp_path):
    writers(
        "export", six, "-m", "val/*", "-m", "total_*", "--where", "seed=1", "-o", tmp_path / "a.csv"
    )
    long = pd.read_csv(tmp_path / "a.csv")
    assert (
        list(long) == ["name", "step", "value", "wall_time", "attempt", "run"] and len(long) == 84
    )
    writers("export", six, "--wide", "--group-by", "seed", "-o", tmp_path / "a.parquet")
    wide = pd.read_parquet(tmp_path / "a.parquet")
    assert list(wide) == ["run", "group", "step", "total_loss", "val/accuracy"] and len(wide) == 240
    assert list(wide.iloc[-1]) == ["lr0.1-s3", "SEED=3", 39, 0.175, pytest.approx(0.83)]


def test_a_wide_table_tells_a_gap_from_nan_and_keeps_names_text(tmp_path):
    record(tmp_path / "runs/=run", {"=a": [1, math.nan], "step": [2]})
    for suffix in ("csv", "jsonl"):
        writers("export", tmp_path / "runs", "--wide", "-o", tmp_path / f"a.{suffix}")
    with open(tmp_path / "a.csv", encoding="utf-8-sig") as file:
        assert list(csv.reader(file)) == [
            ["run", "step", "'=a", "step:value"],
            ["'=run", "0", "1.0", "2.0"],
            ["'=run", "1", "NaN", ""],
        ]
    assert json_rows(tmp_path / "a.jsonl")[1] == {"run": "=run", "step": 1, "=a": "NaN"}


def test_reading_needs_no_right_to_write(tmp_path, monkeypatch):
    monkeypatch.setattr("writers.record.index.SEGMENT_VALUES", 10)
    folder = record(tmp_path / "run", {"loss": range(500)})
    shutil.rmtree(folder / "record/cache")
    mkdir = Path.mkdir

    def refuse(path, **options):  # as root, a folder's mode would not do
        if str(path).startswith(str(folder)):
            raise PermissionError(path)
        mkdir(path, **options)

    monkeypatch.setattr(Path, "mkdir", refuse)
    assert len(read_run(folder).curves()) == 500 and not (folder / "record/cache").exists()
