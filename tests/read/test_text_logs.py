"""Logs in CSV and JSON: of each tool, of the user's own making, and as spreadsheets save them."""

import json

import pytest
from torch.utils.tensorboard import SummaryWriter

from tests.support.commands import writers
from writers import read_run, read_runs
from writers.record.layout import RecordError


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def folder_with(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder


def curves(run):
    table = (run if hasattr(run, "scalars") else read_run(run)).scalars()
    found = {}
    for name, step, value in zip(table["name"], table["step"], table["value"], strict=True):
        found.setdefault(name, []).append((step, value))
    return found


RAY = {"done": False, "pid": 7, "hostname": "a", "timestamp": 1.7e9, "config": {"lr": 0.1}}
MMCV = {"mode": "train", "lr": 0.1}
TOOLS = {
    "Ultralytics": (
        {
            "results.csv": "   epoch,  train/box_loss,metrics/mAP50(B)\n   1,  0.9,  0.3\n   2,  0.7,  0.6\n",  # noqa: E501
            "args.yaml": "lr: 0.1",
        },
        {"train/box_loss": [(1, 0.9), (2, 0.7)], "metrics/mAP50(B)": [(1, 0.3), (2, 0.6)]},
    ),
    "timm": (
        {
            "summary.csv": "epoch,eval_top1\r\n0,60\r\nepoch,eval_top1\r\n1,62\r\n",
            "args.yaml": "lr: 0.1",
        },
        {"eval_top1": [(0, 60), (1, 62)]},
    ),
    "CSV or JSON": (  # Keras's CSVLogger
        {"training.log": "epoch,loss,val_loss\n0,2,NA\n1,1,3\n", "config.json": '{"lr": 1e-01}'},
        {"loss": [(0, 2), (1, 1)], "val_loss": [(1, 3)]},
    ),
    "Stable-Baselines3": (
        {
            "progress.csv": "time/iterations,rollout/ep_rew_mean,time/total_timesteps\n1,,2048\n2,9,4096\n",  # noqa: E501
            "config.yml": "lr: 0.1",
        },
        {"time/iterations": [(2048, 1), (4096, 2)], "rollout/ep_rew_mean": [(4096, 9)]},
    ),
    "Ray Tune": (
        {
            "result.json": lines(
                *[RAY | {"training_iteration": n, "eval": {"acc": n}} for n in (1, 2)]
            ),
            "progress.csv": "training_iteration,other\n1,1\n",
        },
        {"eval/acc": [(1, 1), (2, 2)]},
    ),
    "DETR or MAE": (
        {
            "log.txt": lines({"epoch": 0, "test_coco_eval_bbox": [0.4] + [None] * 11}),
            "args.json": '{"lr": 0.1}',
        },
        {"test_coco_eval_bbox/AP": [(0, 0.4)]},
    ),
    "mmcv": (
        {
            "20240101_000000.log.json": lines(
                {"env_info": "a", "config": "lr = 0.1", "seed": 0},
                *[MMCV | {"epoch": 1, "iter": n} for n in (50, 100)],
                {"mode": "val", "epoch": 1, "iter": 625, "bbox_mAP": 0.2, "copypaste": "0.2 0.4"},
                MMCV | {"epoch": 2, "iter": 50},
            )
        },
        {
            "train/lr": [(50, 0.1), (100, 0.1), (150, 0.1)],
            "val/bbox_mAP": [(100, 0.2)],
            "epoch": [(50, 1), (100, 1), (150, 2)],
        },
    ),
    "DVCLive": (
        {
            "plots/metrics/train/loss.tsv": "step\tloss\n0\t2\n1\t9\n2\t9\n1\t1\n2\t0\n",
            "plots/metrics/acc.tsv": "step\tacc\n0\t0.5\n",
            "metrics.json": '{"acc": 0.5, "step": 2}',
            "params.yaml": "lr: 0.1",
        },
        {"train/loss": [(0, 2), (1, 1), (2, 0)], "acc": [(0, 0.5)]},
    ),
}


@pytest.mark.parametrize("tool", TOOLS)
def test_a_tools_log_and_the_config_beside_it(tmp_path, tool, warnings):
    files, expected = TOOLS[tool]
    (run,) = read_runs(folder_with(tmp_path, files)).values()
    assert curves(run) == expected and run.config["lr"] == 0.1 and not warnings
    assert f"a log of {tool}" in " ".join(writers("show", tmp_path).split())


FORMS = {
    "spaces": "epoch, Step, loss\n0, 1000, 0.5\n0, 2000, 0.25\n",
    "semicolons": "step;loss\r\n1.000;0,5\r\n2.000;0,25\r\n",
    "semicolons and points": "step;loss\n1000;0.5\n2000;0.25\n",
    "tabs": "step\tloss\n1,000\t0.5\n2,000\t0.25",
    "columns": "step   loss\n1000   0.5\n2000   0.25\n",
    "a title": "My run, step by step\n\nsep=,\nstep,loss,,\n1000,0.5,,\n,,,\n2000,0.25,,\n",
    "quotes": '\ufeff"step","loss"\r"1,000","50%"\r"2,000","2.5E-01"\r',
    "tensors": "step,loss\n1000,tensor(0.5000)\n2000.0,\"tensor(0.25, device='cuda:0')\"\n",
    "an index": ",step,loss\n0,1000,0.5\n1,2000,0.25\n",
    "a comment": "# step,loss\n1000,0.5\n2000,0.25\n",
    "dates": "time,step,loss\n2024-01-01 10:00:00,1000,0.5\n2024-01-01T10:01:00Z,2000,0.25\n",
    "a row a value": "step,metric,value\n1000,loss,0.5\n2000,loss,0.25\n",
    "lines": '\ufeff{"step": 1000, "loss": "0.5"}\r\n\r\n{"step": 2000, "loss": [0.25]}',
    "an array": json.dumps([{"step": 1000, "loss": 0.5}, {"step": 2000, "loss": 0.25}], indent=1),
    "lists": json.dumps({"step": [1000, 2000], "loss": [0.5, 0.25]}),
    "an object": json.dumps(
        {"a": 1, "log": [{"step": 1000, "loss": 0.5}, {"step": 2000, "loss": 0.25}]}
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_one_log_in_many_forms(tmp_path, form, warnings):
    name = "metrics.json" if "{" in FORMS[form] else "my run.csv"
    found = curves(folder_with(tmp_path, {name: FORMS[form]}))
    assert found["loss"] == [(1000, 0.5), (2000, 0.25)] and found.keys() <= {"loss", "epoch"}
    assert not warnings


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("step,split,loss\n1,train,2\n1,val,3\n", {"train/loss": [(1, 2)], "val/loss": [(1, 3)]}),
        ("step,net,loss\n1,g,2\n1,d,3\n", {"g/loss": [(1, 2)], "d/loss": [(1, 3)]}),
        (
            "fold,epoch,acc\n0,1,2\n0,2,3\n1,1,4\n",
            {"fold0/acc": [(1, 2), (2, 3)], "fold1/acc": [(1, 4)]},
        ),
        (
            "epoch,batch,loss\n0,0,4\n0,1,3\n1,0,2\n1,1,1\n",
            {"loss": [(0, 4), (1, 3), (2, 2), (3, 1)], "epoch": [(0, 0), (1, 0), (2, 1), (3, 1)]},
        ),
        (
            "step,kind,loss\n1,fit,4\n2,fit,3\n2,check,5\n3,fit,2\n3,check,6\n",
            {"fit/loss": [(1, 4), (2, 3), (3, 2)], "check/loss": [(2, 5), (3, 6)]},
        ),
        (
            "model,seed,epoch,acc\na,0,1,1\na,1,1,2\nb,0,1,3\nb,1,1,4\n",
            {f"{m}/seed{s}/acc": [(1, 1 + s + 2 * (m == "b"))] for m in "ab" for s in (0, 1)},
        ),
        ("step,name,value,std\n1,acc,2,3\n", {"acc": [(1, 2)], "acc/std": [(1, 3)]}),
        (
            "epoch,class_id,iou\n1,0,2\n1,1,3\n",
            {"class_id0/iou": [(1, 2)], "class_id1/iou": [(1, 3)]},
        ),
        ("epoch,loss\n1/5,2\n2/5,1\n", {"loss": [(1, 2), (2, 1)]}),
        (
            "step,lr,loss\n1,1,4\n2,1,3\n2,1,\n3,1,2\n",
            {"lr": [(1, 1), (2, 1), (2, 1), (3, 1)], "loss": [(1, 4), (2, 3), (3, 2)]},
        ),
    ],
)
def test_rows_that_share_a_step_are_told_apart_or_all_kept(tmp_path, text, expected, warnings):
    assert curves(folder_with(tmp_path, {"log.csv": text})) == expected and not warnings


@pytest.mark.parametrize(
    ("name", "text", "word"),
    [
        ("log.csv", "step,loss,note\n1,2,fine\n", "'note'"),
        ("log.csv", "step,loss\n1,2\nTotal,2\n", "line 3"),
        ("log.csv", ",step,loss\n0,1,2\nTotal,1,2\n", "line 3"),
        ("log.csv", "step,loss\ncount,nats\n1,2\n", "line 2"),
        ("log.csv", "loss,step\n2,99\n1,1", "cut short"),
        ("log.csv", "step,loss\n1,0.5\n2,0.", "cut short"),
        ("log.csv", "step,loss\n1,9.5e-05\n2,9.1", "cut short"),
        ("log.csv", "step,loss\n1,2\ninf,1\n", "not finite"),
        ("log.csv", 'step,loss\n1,"1,234"\n', "1,234 is taken for a whole number"),
        ("log.csv", "step,perte é\n1,2\n".encode("cp1252"), "not UTF-8"),
        ("log.csv", "epoch,loss\n0.5,2\n1.5,1\n", "has fractions"),
        ("log.jsonl", lines({"step": 1, "loss": 2}, {"acc": 3}), "have no 'step'"),
        ("history.json", json.dumps({"loss": [2, 1]}), "each row's number is its step"),
    ],
)
def test_what_is_left_out_or_assumed_is_said(tmp_path, name, text, word, warnings):
    assert curves(folder_with(tmp_path, {name: text}))
    (warning,) = warnings
    assert word in warning and name in warning


@pytest.mark.parametrize(
    "text",
    [
        "epoch,batch,loss\n1,32,3\n2,32,2\n3,32,1\n",
        "episode,step,loss\n1,200,3\n2,90,2\n3,17,1\n",
        lines(*[{"epoch": n, "loss": 4 - n} for n in (1, 2, 3)], {"step": 900, "acc": 1}),
    ],
)
def test_a_column_that_is_only_named_like_a_step(tmp_path, text, warnings):
    assert curves(folder_with(tmp_path, {"my.log": text}))["loss"] == [(1, 3), (2, 2), (3, 1)]
    assert "doesn't count the rows" in warnings[0]


def test_a_first_row_with_an_epoch_and_text_is_no_config(tmp_path):
    text = lines({"epoch": 0, "acc": 1, "note": "a"}, *[{"step": n, "loss": 1} for n in (1, 2)])
    assert curves(folder_with(tmp_path, {"log.jsonl": text}))["acc"] == [(0, 1)]


@pytest.mark.parametrize("label", ["node{start}", "{place} s", "{start}"])
def test_a_column_that_changes_with_a_resume_parts_no_rows(tmp_path, label):
    rows = [(0, n, n, 9) for n in range(8)] + [(1, n - 4, n, 1) for n in range(4, 10)]
    text = "".join(f"{n},{label.format(start=s, place=p)},{v}\n" for s, p, n, v in rows)
    found = curves(folder_with(tmp_path, {"log.csv": f"step,run,loss\n{text}"}))
    assert found["loss"] == [(n, 9 if n < 4 else 1) for n in range(10)]


def test_files_with_no_metric_in_common_are_one_run(tmp_path, warnings):
    files = {"train.csv": "step,a\n1,1\n", "val.csv": "step,a\n1,2\n", "lr.csv": "step,lr\n1,3\n"}
    assert curves(folder_with(tmp_path, files)).keys() == {"train/a", "val/a", "lr"}
    assert not warnings


@pytest.mark.parametrize("name", ["results.csv", "history.csv"])
def test_a_log_beside_event_files_hides_none_and_is_named(tmp_path, name, warnings):
    with SummaryWriter(tmp_path) as writer:
        writer.add_scalar("train/loss", 2, 1)
    assert curves(folder_with(tmp_path, {name: "epoch,loss\n1,2\n"})) == {"train/loss": [(1, 2)]}
    assert not warnings
    assert curves(folder_with(tmp_path, {name: "epoch,acc\n1,2\n"})) == {"train/loss": [(1, 2)]}
    assert f"{name} is left out" in warnings[0]


def test_a_table_of_runs_that_is_saved_beside_them_is_no_run(tmp_path):
    folder_with(tmp_path, {f"{n}/log.csv": f"step,acc\n1,{n}\n" for n in (1, 2)})
    folder_with(tmp_path, {"results.csv": writers("runs", tmp_path, "--format", "csv")})
    assert list(read_runs(tmp_path)) == ["1", "2"]


@pytest.mark.parametrize(
    "history",
    [
        {"val/loss": [3, 2], "loss": [4, 3, 2, 1]},
        {"val/loss": [3, 2], "best_epoch": 1, "acc": []},
        {"train": {"loss": [4, 3]}, "val": {"loss": [3, 2]}},
        {"val/loss": {"0": 3, "1": 2}},
    ],
)
def test_a_history_of_lists_has_curves(tmp_path, history, warnings):
    found = curves(folder_with(tmp_path, {"history.json": json.dumps(history)}))
    assert found["val/loss"] == [(0, 3), (1, 2)]
    assert ("differ in length" in warnings[0]) == ("loss" in history)


@pytest.mark.parametrize(
    ("header", "row"),
    [("fold,epoch,val_acc", "{part},{epoch},{}"), ("epoch,val_acc", "{epoch},{}")],
)
def test_no_lucky_fold_or_batch_makes_a_run_the_best(tmp_path, header, row):
    for name, values in {"lucky": [1, 0.5, 0], "good": [0.75] * 3}.items():
        rows = [row.format(v, part=p, epoch=e) for e in (1, 2) for p, v in enumerate(values)]
        folder_with(tmp_path, {f"{name}/log.csv": "\n".join([header, *rows, ""])})
    assert "Best by val_acc: good, with 0.75" in writers("runs", tmp_path)
    assert read_runs(tmp_path).table("val_acc")["val_acc:best"].tolist() == [0.75, 0.5]
    assert len(read_run(tmp_path / "lucky").scalars()) == 6


def test_a_folder_resumes_the_last_one_with_its_config(tmp_path, warnings):
    for number, (rate, first) in enumerate([(1, 0), (2, 0), (1, 30)]):
        rows = "".join(f"{step},{rate}\n" for step in range(first, first + 30))
        files = {"metrics.csv": f"step,loss\n{rows}", "hparams.yaml": f"lr: {rate}"}
        folder_with(tmp_path / f"version_{number}", files)
    runs = read_runs(tmp_path, attempts=True)
    assert curves(runs["version_2"])["loss"] == [(step, 1) for step in range(60)]
    assert len(runs) == 2 and warnings == ["version_2 is read as a resume of version_0."]


def test_versions_that_are_equal_as_numbers_stay_apart(tmp_path):
    for name, version in [("a", "1.1"), ("b", "1.10")]:
        folder_with(
            tmp_path / name, {"log.csv": "step,acc\n1,1\n", "config.yaml": f"v: '{version}'"}
        )
    assert "Best by acc: b" in (said := writers("runs", tmp_path, "--where", "v=1.10"))
    assert "ties" not in said and len(read_runs(tmp_path).table()["v"].unique()) == 2


def test_a_row_with_no_rate_keeps_its_names(tmp_path):
    text = lines({"step": 1, "loss": 2, "lr": 1}, {"step": 2, "loss": 1})
    assert curves(folder_with(tmp_path, {"log.jsonl": text}))["loss"] == [(1, 2), (2, 1)]


def test_an_epoch_is_not_called_a_step(tmp_path):
    folder_with(tmp_path, {"log.csv": "epoch,val_acc\n1,0.5\n2,0.75\n"})
    assert "with 0.75 at epoch 2" in writers("runs", tmp_path)


def test_no_run_is_left_out_without_a_word_however_deep(tmp_path, warnings):
    files = {
        "a/" * 12 + "metrics.csv": "step,acc\n1,1\n",
        "saved/metrics.csv": "step,acc\n1,1\n".encode("utf-16"),
        "several/one.csv": "step,acc\n1,1\n",
        "several/two.csv": "step,acc\n1,2\n",
        "phases/train.csv": "step,acc\n1,1\n",
        "phases/val.csv": "step,acc\n1,2\n",
        "data/people.csv": "name,age\nAnn,3\n",
    }
    runs = read_runs(folder_with(tmp_path, files))
    assert list(runs) == ["a/" * 11 + "a", "phases", "several/one.csv", "several/two.csv"]
    assert curves(runs["phases"]) == {"train/acc": [(1, 1)], "val/acc": [(1, 2)]}
    (warning,) = warnings
    assert "saved/metrics.csv is left out" in warning and "CSV UTF-8" in warning
    with pytest.raises(RecordError, match="CSV UTF-8"):
        read_run(tmp_path / "saved")


def test_a_log_that_is_cut_at_any_byte_has_no_wrong_value(tmp_path):
    text = "step,loss\n" + "".join(f"{n},{12.345 / n:.4f}\n" for n in range(1, 12))
    whole = curves(folder_with(tmp_path, {"log.csv": text}))["loss"]
    for end in range(text.index("\n3,"), len(text)):
        found = curves(folder_with(tmp_path, {"log.csv": text[:end]}))["loss"]
        assert found == whole[: len(found)] and len(found) >= text[:end].count("\n") - 1


def test_a_path_among_lightnings_hyperparameters(tmp_path):
    files = {
        "metrics.csv": "step,a\n1,1\n",
        "hparams.yaml": "data: !!python/object/apply:pathlib.PosixPath\n- a\n- b\n",
    }
    assert read_run(folder_with(tmp_path, files)).config == {"data": "a/b"}
