"""show, plot, export and sync."""

import csv
import math

import pandas as pd
import PIL.Image
import pytest

from tests.support.commands import drawn
from tests.support.loops import train
from tests.support.processes import run_python
from tests.support.readers import json_rows, read_tensorboard
from writers import open_run, read_run
from writers.cli.main import main

OLD = """\
{"iteration": 19, "total_loss": 2.0}
{"iteration": 39, "total_loss": 1.9}
{"iteration": 59, "total_lo{"iteration": 39, "total_loss": 1.5}

{"bbox/AP": 30.5, "bbox/APs": NaN, "iteration": 40}
"""


@pytest.fixture
def old(tmp_path):
    """A detectron2 folder: killed in mid-line, and resumed from 20."""
    (tmp_path / "old").mkdir()
    (tmp_path / "old/metrics.json").write_text(OLD)
    (tmp_path / "old/config.yaml").write_text("SOLVER: {BASE_LR: 0.02, STEPS: !!python/tuple [1]}")
    return tmp_path / "old"


def writers(*words):
    main([str(word) for word in words])


def test_an_old_folder_reads_as_one_history(old, warnings):
    run = read_run(old)
    assert list(run.scalars("total_loss").value) == [2.0, 1.5]
    assert list(run.scalars("total_loss", superseded=True).attempt) == [0, 0, 1]
    assert math.isnan(run.scalars("*/APs").value[0]) and run.media().empty
    assert "line 3" in warnings[0]


def test_an_old_folder_syncs_once(old):
    for backend in ("tensorboard", "tensorboard"):
        writers("sync", old, "--to", backend)
    assert read_tensorboard(old).series("total_loss") == [(19, 2.0), (39, 1.5)]
    assert (old / "metrics.json").read_text() == OLD


def test_show_puts_runs_side_by_side(old, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "120")
    with open_run(tmp_path / "[new]", ["record"], cfg={"SOLVER": {"BASE_LR": 0.1}}) as storage:
        for value in (3, 1, 2):
            storage.put_scalars(**{"total_loss": value, "[red]AP\x1b[2J:smile:": value})
            storage.step()
    writers("show", old, tmp_path / "[new]")
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert "total_loss 1.5 ↓ 1.5 (39) █▁ 2 ↓ 1 (1) █▁▅" in lines
    assert r"[red]AP\x1b[2J:smile: - 2 ↑ 3 (0) █▁▅" in lines
    assert "config old [new]" in lines and "SOLVER.BASE_LR 0.02 0.1" in lines


def test_plot_hides_no_spike_and_marks_resumes(old, tmp_path):
    for start, stop in [(0, 3000), (2000, 5000)]:
        with open_run(tmp_path / "_run", ["record"], start_iter=start) as storage:
            for step in range(start, stop):
                storage.put_scalar("$loss^$", 1000.0 if step == 1234 else 1.0)
                storage.step()
    figure = drawn(tmp_path / "_run")
    (chart,) = figure.axes
    assert chart.collections[0].get_paths()[0].vertices[:, 1].max() == 1000
    assert list(chart.lines[-1].get_xdata()) == [2000, 2000]
    assert [text.get_text() for text in figure.legends[0].get_texts()] == [
        "_run",
        "resume",
        "off the chart",
    ]
    writers("plot", old, tmp_path / "_run", "-m", "*loss*", "-m", "*/APs", "-o", tmp_path / "a.png")
    assert PIL.Image.open(tmp_path / "a.png").width > 1000


def test_export_keeps_values_and_keeps_names_text(tmp_path):
    names = ["=1+1", "-x", "@a", "1/2", "TRUE", "mar1", 'é,"b"\nc', "loss"]
    with open_run(tmp_path, ["record"]) as storage:
        storage.put_scalars(**dict.fromkeys(names, 0.1 + 0.2) | {"loss": math.nan})
    for suffix in ("csv", "parquet", "jsonl"):
        writers("export", tmp_path, "-o", tmp_path / f"out.{suffix}")
    with open(tmp_path / "out.csv", encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["name"] for row in rows] == [f"'{name}" for name in names[:6]] + names[6:]
    assert [row["value"] for row in rows[-2:]] == [repr(0.1 + 0.2), "NaN"]
    pd.testing.assert_frame_equal(
        pd.read_parquet(tmp_path / "out.parquet"), read_run(tmp_path).scalars()
    )
    assert [(row["name"], row["value"]) for row in json_rows(tmp_path / "out.jsonl")[-2:]] == [
        (names[-2], 0.1 + 0.2),
        ("loss", "NaN"),
    ]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("show missing", "missing is not a run"),
        ("show . -m coutn", "Did you mean count"),
        ("plot . -o a.txt", "must end in .png"),
        ("export . -o a.xlsx", "must end in .csv"),
        ("export . -o metrics.json", "the run's own log"),
        ("sync . --to tensorbord", "Did you mean tensorboard"),
    ],
)
def test_a_mistake_gets_one_line(tmp_path, monkeypatch, capsys, words, message):
    train(tmp_path, 0, 5)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match="2"):
        main(words.split())
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


@pytest.mark.parametrize("encoding", ["cp1252", "ascii"])
def test_commands_print_in_any_encoding(tmp_path, encoding):
    with open_run(folder := tmp_path / "実験", ["record"]) as storage:
        for step in range(8):
            storage.put_scalars(**{"loss": -step, "精度": step})
            storage.step()
    env = {"PYTHONIOENCODING": encoding}
    output = run_python("-m", "writers.cli", "show", folder, env=env)
    assert "v -7 (7)" in output and "#*+=:-._" in output and "\\u7cbe" in output
    run_python("-m", "writers.cli", "export", folder, "-o", folder / "値.csv", env=env)
