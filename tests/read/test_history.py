"""One rule for a step that goes back, whoever has logged it."""

import json
import time

import numpy as np
import pytest
from torch.utils.tensorboard import SummaryWriter

from tests.support.commands import lines_of, writers
from tests.support.readers import wandb_runs
from writers import open_run, read_run, read_runs

pytestmark = pytest.mark.libraries


# Each attempt is a list of rows: a step, and its values.
def training(steps, value):
    return [
        (s, {"loss": value, "lr": value} | ({"val_acc": value} if s % 30 == 0 else {}))
        for s in steps
    ]


def as_csv(folder, attempts):
    rows = [
        [s, *(row.get(k, "") for k in ("loss", "lr", "val_acc"))]
        for each in attempts
        for s, row in each
    ]
    text = "".join(",".join(map(str, row)) + "\n" for row in rows)
    (folder / "metrics.csv").write_text("step,loss,lr,val_acc\n" + text)


def as_json(folder, attempts):
    rows = [{"iteration": step} | row for each in attempts for step, row in each]
    (folder / "metrics.json").write_text("".join(json.dumps(row) + "\n" for row in rows))


def as_events(folder, attempts):
    for each in attempts:
        with SummaryWriter(folder) as writer:
            for step, row in each:
                for name, value in row.items():
                    writer.add_scalar(name, value, step)
        time.sleep(0.01)


def as_mlflow(folder, attempts):
    (folder / "metrics").mkdir()
    (folder / "meta.yaml").write_text("run_id: a")
    for when, (step, row) in enumerate(row for each in attempts for row in each):
        for name, value in row.items():
            with open(folder / "metrics" / name, "a") as file:
                file.write(f"{1_700_000_000_000 + when} {value} {step}\n")


def as_a_record(folder, attempts):
    for each in attempts:
        with open_run(folder, ["record"], resume=True) as run:
            for step, row in each:
                run.log(row, step)


FIRST = training(range(10, 100, 10), 1)
CASES = {
    "a resume": ([training(range(50, 80, 10), 2)], {"loss": "1111222", "val_acc": "12"}),
    "a baseline": (
        [[(0, {"val_acc": 3}), *training(range(50, 80, 10), 2)]],
        {"loss": "1111222", "val_acc": "312"},
    ),
    "scores": (
        [[(60, {"val_acc": 3})], [(30, {"val_acc": 4})]],
        {"loss": "1" * 9, "val_acc": "431"},
    ),
    "a new start": ([training(range(10, 40, 10), 2)], {"loss": "222", "val_acc": "2"}),
    "two resumes": (
        [training(range(50, 100, 10), 2), training(range(80, 110, 10), 3)],
        {"loss": "1111222333", "val_acc": "123"},
    ),
}


@pytest.mark.parametrize("write", [as_a_record, as_csv, as_json, as_events, as_mlflow])
@pytest.mark.parametrize("case", CASES)
def test_every_source_hides_what_a_record_does(tmp_path, write, case):
    later, expected = CASES[case]
    write(tmp_path, [FIRST, *later])
    run = read_run(tmp_path)
    assert {n: "".join(f"{v:g}" for v in run.scalars(n).value) for n in expected} == expected
    assert len(read_runs(tmp_path)) == 1


def test_what_is_hidden_or_mixed_is_said(tmp_path, warnings):
    as_csv(tmp_path, [FIRST, *CASES["a resume"][0]])
    said = lines_of("show", tmp_path)
    assert "Resumed at 50" in said and any("12 value(s) are hidden" in line for line in said)
    as_events(tmp_path / "one file", [FIRST + FIRST])
    assert len(read_run(tmp_path / "one file").scalars("loss")) == 18
    assert "goes back with no new start" in warnings[-1]


def test_files_that_are_written_at_the_same_time_are_one_attempt(tmp_path):
    evaluator = SummaryWriter(tmp_path, filename_suffix="e")
    for value, steps in [(1, range(10)), (2, range(5, 12))]:
        actors = [SummaryWriter(tmp_path, filename_suffix=str(n)) for n in range(2)]
        for step in steps:
            actors[step % 2].add_scalar("loss", value, step)
        evaluator.add_scalar("val_acc", value, 4 * value)
        for each in actors:
            each.close()
        time.sleep(0.01)
    evaluator.close()
    run = read_run(tmp_path)
    assert run.scalars("loss").value.tolist() == [1] * 5 + [2] * 7
    assert run.scalars("val_acc").value.tolist()[-1:] == [2]


@pytest.mark.parametrize(
    ("layout", "runs", "names"),
    [
        (["detect/train"], ["detect/train"], ["loss"]),
        (
            ["run", "run/loss/train", "run/loss/val"],
            ["run"],
            ["loss", "loss/train/loss", "loss/val/loss"],
        ),
        (["run", "run/loss_a/train"], ["run"], ["loss", "loss_a/train/loss"]),
    ],
)
def test_folders_of_add_scalars_are_of_their_run(tmp_path, layout, runs, names):
    for name in layout:
        as_events(tmp_path / name, [[(0, {"loss": 1})]])
    found = read_runs(tmp_path)
    assert (list(found), sorted(found.scalars().name)) == (runs, names)


def test_wandb_offline_goes_on_at_a_resume_and_back_at_a_rewind(tmp_path):
    import wandb

    starts = [{"id": "a"}, {"id": "a", "resume": "allow"}]
    starts += [{"resume_from": "a?_step=3"}] * (wandb.__version__ >= "0.32")
    for value, options in enumerate(starts):
        with wandb.init(dir=tmp_path, tags=["t"], notes="n", **options) as run:
            for _ in range(3 - value // 2):
                run.log({"loss": value})
        wandb_runs(tmp_path), time.sleep(1)
    run = read_run(tmp_path)
    assert run.scalars().value.tolist() == [0, 0, 0, 1, *([2, 2] if starts[2:] else [1, 1])]
    assert (run.tags, run.notes) == (["t"], "n")


def test_folders_can_be_the_attempts_of_one_run(tmp_path):
    for number, attempt in enumerate([FIRST, *CASES["a resume"][0], FIRST]):
        (folder := tmp_path / f"version_{number}").mkdir()
        as_csv(folder, [attempt])
    joined = read_runs(tmp_path, attempts=True)
    assert len(read_runs(tmp_path)) == 3 and list(joined) == ["version_1", "version_2"]
    for run in (joined["version_1"], read_run([tmp_path / "version_0", tmp_path / "version_1"])):
        assert run.scalars("loss").value.tolist() == [1] * 4 + [2] * 3
    assert "version_0" not in writers("runs", tmp_path, "--attempts")


@pytest.mark.parametrize("backend", ["json", "tensorboard"])
@pytest.mark.parametrize("start", [{"resume": True}, {"start_iter": 10}], ids=str)
def test_a_resume_that_begins_a_record_and_logs_nothing_keeps_the_log(tmp_path, backend, start):
    with open_run(tmp_path, [backend], 1) as run:
        for step in range(10):
            run.log({"x": step}, step)
    with open_run(tmp_path, [backend, "record"], 1, **start):
        pass
    assert list((stored := read_run(tmp_path)).scalars("x").step) == list(range(10))
    with open_run(tmp_path, [backend, "record"], 1, **start) as run:
        run.log({"x": 10}, 10)
    assert list(stored.scalars("x").step) == list(range(11))


@pytest.mark.parametrize("backend", ["json", "tensorboard"])
@pytest.mark.parametrize("order", ["join", "join train", "train join"])
def test_a_joiners_values_are_no_part_of_the_older_log(tmp_path, backend, order):
    with open_run(tmp_path, [backend], 1) as run:
        run.log({"x": 0, "AP": 0.5}, 0), run.log({"x": 9}, 9)
    with open_run(tmp_path, [backend, "record"], 1, start_iter=10):
        pass
    stored = read_run(tmp_path)
    for each in order.split():
        stored.scalars()
        if each == "join":
            with open_run(tmp_path, join="eval") as run:
                run.log({"AP": np.float32(0.1)}, 5), run.log({"AP": float("nan")}, 7)
        else:
            with open_run(tmp_path, [backend, "record"], 1, start_iter=10) as run:
                run.log({"y": 1}, 10)
    for each in (stored, read_run(tmp_path)):
        assert (list(each.scalars("AP").step), list(each.scalars("x").step)) == ([0, 5, 7], [0, 9])
