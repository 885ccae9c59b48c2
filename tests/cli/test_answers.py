"""Answers for programs and documents, labels, and saying what a key means."""

import csv
import json
import math

import pytest

from tests.support.commands import lines_of, metrics_json, record, sweep, writers
from tests.support.readers import wandb_runs
from writers import open_run, read_run, read_runs

ODD = "=a|b_{c} & <i>$5%"


def answer(*words):
    def refuse(word):
        raise ValueError(f"{word} is not JSON")

    return json.loads(writers(*words, "--format", "json"), parse_constant=refuse)


def names(*words):
    return [row["run"] for row in answer("runs", *words)["rows"]]


def error_of(capsys, *words):
    with pytest.raises(SystemExit, match="2"):
        writers(*words)
    return capsys.readouterr().err


def test_json_and_csv_have_exact_numbers(tmp_path):
    found = answer("runs", sweep(tmp_path), "--group-by", "base_lr", "--group-by", "status")
    best = found["rows"][0]
    assert found["sorted_by"] == "val/accuracy:best" and found["better"]["total_loss"] == "min"
    assert (best["SOLVER.BASE_LR"], best["runs"]) == (0.01, 3)
    assert (best["val/accuracy:best"], best["val/accuracy:best:std"]) == pytest.approx((0.93, 0.01))
    rows = list(csv.DictReader(writers("runs", tmp_path, "--format", "csv").splitlines()))
    assert [float(row["total_loss:last"]) for row in rows[:2]] == [0.01 + 3 / 40, 0.01 + 2 / 40]


def test_show_and_export_give_strict_json(tmp_path):
    record(tmp_path, {"loss": [1, math.inf, math.nan]}, cfg={"rate": math.inf}, tags="a")
    found = answer("show", tmp_path)
    assert [(r["last"], r["best"], r["best_step"]) for r in found["rows"]] == [("NaN", 1, 0)]
    (about,) = found["runs"]
    assert (about["config"], about["tags"], about["status"]) == (
        {"rate": "Infinity"},
        ["a"],
        "finished",
    )
    writers("export", tmp_path, "-o", tmp_path / "all.json")
    rows = json.loads((tmp_path / "all.json").read_text())
    assert [row["value"] for row in rows] == [1, "Infinity", "NaN"]


@pytest.mark.parametrize(
    ("form", "shown"),
    [
        ("csv", f"'{ODD}"),
        ("markdown", r"=a\|b\_{c} \& \<i\>\$5%"),
        ("latex", r"=a\textbar{}b\_\{c\} \& \textless{}i\textgreater{}\$5\%"),
    ],
)
@pytest.mark.parametrize("command", ["runs", "show"])
def test_a_name_stays_text(tmp_path, command, form, shown):
    record(tmp_path / ODD, {"loss": [1]})
    assert shown in writers(command, tmp_path, "--format", form)


def test_the_other_metrics_at_the_step_where_one_was_best(tmp_path):
    record(tmp_path, {"val/acc": [1, 3, 2], "val/loss": [6, 5, 4]})
    (row,) = answer("runs", tmp_path, "--at-best")["rows"]
    assert (row["val/acc:best"], row["step:at"], row["val/loss:at"]) == (3, 1, 5)
    assert lines_of("runs", tmp_path, "--at-best")[3].endswith(" 3 1 5")


def test_a_bare_key_is_the_configs_and_a_prefix_says_which(tmp_path, capsys):
    for name, rate in [("big", 0.1), ("small", 0.001)]:
        record(tmp_path / name, {"lr": [rate, rate / 50]}, cfg={"optimizer": {"lr": rate}})
    assert names(tmp_path, "--where", "lr<0.01") == names(tmp_path, "--where", "config.lr<0.01")
    assert names(tmp_path, "--where", "lr<0.01") == ["small"]
    assert names(tmp_path, "--where", "metric.lr<0.01", "--sort", "metric.lr:max") == [
        "big",
        "small",
    ]
    assert "write metric.lr" in error_of(capsys, "runs", tmp_path, "--where", "lr<0.0001")
    assert "optimizer.lr" in error_of(capsys, "runs", tmp_path, "--group-by", "optimiser.lr")
    assert "is no metric. Did you mean lr?" in error_of(
        capsys, "runs", tmp_path, "--sort", "metric.lrr"
    )


@pytest.mark.parametrize("command", ["report", "plot", "export"])
def test_a_folder_for_an_output_is_refused_and_nothing_is_left(tmp_path, capsys, command):
    record(tmp_path / "run", {"loss": [1]})
    (folder := tmp_path / "out.html").mkdir()
    assert "is a folder" in error_of(capsys, command, tmp_path / "run", "-o", folder)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out.html", "run"]


def test_tags_notes_and_hiding_for_any_run(tmp_path, warnings):
    record(tmp_path / "ours", {"loss": [1]}, tags=["base", "old"], notes="first try")
    metrics_json(tmp_path / "theirs", [{"iteration": 1, "loss": 2}])
    writers("label", tmp_path, "--tag", "paper", "--untag", "old")
    writers("label", tmp_path / "theirs", "--note", ODD)
    runs = read_runs(tmp_path)
    assert [(e.tags, e.notes) for e in runs.values()] == [
        (["base", "paper"], "first try"),
        (["paper"], ODD),
    ]
    assert names(tmp_path, "--where", "tag=base") == ["ours"]
    assert names(tmp_path, "--where", "tag!=base") == ["theirs"]
    assert "Note: first try" in lines_of("show", tmp_path / "ours")
    writers("label", tmp_path / "ours", "--hide")
    assert names(tmp_path) == ["theirs"] and "1 hidden run(s)" in warnings[-1]
    assert names(tmp_path, "--hidden") == ["ours", "theirs"] and names(tmp_path / "ours") == [
        "ours"
    ]
    writers("label", tmp_path, "--unhide")
    assert len(read_runs(tmp_path)) == 2


def test_labels_stay_with_their_run(tmp_path):
    record(tmp_path, {"loss": range(20)}, tags="first")
    writers("label", tmp_path, "--tag", "kept", "--hide")
    with open_run(tmp_path, ["record", "wandb"], resume=True, tags="second") as run:
        for step in range(20):
            run.log({"loss": 1}, step)
    assert read_run(tmp_path).tags == ["second"] == list(wandb_runs(tmp_path)[0].info.tags)
    assert read_run(tmp_path / "previous/1").tags == ["first", "kept"]
    with pytest.raises(ValueError, match="no comma"):
        open_run(tmp_path, tags=["a,b"])


def test_a_key_that_never_differs_does_not_sort_in_a_metrics_place(tmp_path):
    for name, loss in [("a", 2), ("b", 1)]:
        with open_run(tmp_path / name, cfg={"model": {"loss": "ce"}}, backends=["record"]) as run:
            run.put_scalar("loss", loss)
    assert names(tmp_path, "--sort", "loss") == ["b", "a"]


def test_a_resume_keeps_the_labels_that_it_does_not_give_and_a_note_has_no_secret(tmp_path):
    for labels in [{"tags": "base"}, {"notes": "api_key=abc123", "resume": True}]:
        with open_run(tmp_path, backends=["record"], **labels) as run:
            run.put_scalar("loss", 1)
    assert read_run(tmp_path).tags == ["base"] and "api_key=" in read_run(tmp_path).notes
    assert not any(b"abc123" in each.read_bytes() for each in tmp_path.rglob("*.json"))


def test_a_log_has_the_same_labels_by_its_path_and_by_its_folders(tmp_path):
    for name, rate in [("a", "1e-3"), ("b", "1e-4")]:
        (tmp_path / name).mkdir()
        (tmp_path / name / "log.csv").write_text("step,acc\n1,1\n")
        (tmp_path / name / "config.yaml").write_text(f"lr: {rate}\nnotes: {name}")
    writers("label", tmp_path / "a/log.csv", "--note", "mine")
    row = answer("runs", tmp_path)["rows"][0]
    assert (row["notes"], row["config.notes"], row["lr"]) == ("mine", "a", 0.001)


def test_a_damaged_database_costs_no_run(tmp_path, warnings):
    (tmp_path / "log.csv").write_text("step,acc\n1,1\n")
    (tmp_path / "optuna.db").write_bytes(b"SQLite format 3\0" + b"x" * 200)
    assert len(read_runs(tmp_path)) == 1
    assert warnings and all("optuna.db" in each.partition(" is left out")[0] for each in warnings)
