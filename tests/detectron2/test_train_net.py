import argparse
import hashlib
import json
import signal
from pathlib import Path

import detectron2
import pytest
from detectron2.config import get_cfg

from tests.support.detectron2_trainer import EVALUATIONS, make_cfg
from tests.support.layers import assert_layers
from tests.support.processes import ROOT, TRAIN_NET, Python, run_python, wait_until
from tests.support.readers import assert_dashboards_agree, read_json, read_tensorboard, wandb_runs
from writers import add_writers_config, read_run
from writers.cli.detectron2 import yacs_config
from writers.cli.train import main
from writers.config.forms import plain
from writers.examples.detectron2_job import Trainer

pytestmark = pytest.mark.usefixtures("asks_for_wandb")

SHAPES = (TRAIN_NET, "--config-file", ROOT / "configs/mask_rcnn_shapes.yaml")


def test_a_real_mask_rcnn(tmp_path):
    monitors = (
        "{VAL_LOSS_PERIOD: 20, VAL_LOSS_BATCHES: 2, NORM_PERIOD: 20, SYSTEM_PERIOD: 20, ALERTS: on}"
    )
    run_python(*SHAPES, "WRITERS.MONITORS", monitors, cwd=tmp_path)
    folder = tmp_path / "output/shapes"
    assert read_json(folder).steps("segm/AP") == read_json(folder).steps("bbox/AP") == EVALUATIONS
    shown = read_tensorboard(folder)
    shown.scalars += [
        (f"val/{name}", *rest) for name, *rest in read_tensorboard(folder / "val").scalars
    ]
    for name in ("val/total_loss", "val/loss_mask", "norm/gradient", "system/samples_per_sec"):
        assert shown.steps(name) == [19, 39]
    assert list(read_run(folder).scalars("mask_rcnn/accuracy").step) == list(range(40))
    assert_dashboards_agree(folder, shown)
    assert sorted(s for name, s in shown.images if name.startswith("Left: GT b")) == [
        *range(0, 40, 5)
    ]

    assert_layers(folder, "instances", [9, 19, 29, 39], {"disc", "square"})
    table = read_run(folder).media().query("name == 'evaluation/per_class'")
    assert list(table.step) == EVALUATIONS
    last = json.loads(Path(table.path.iloc[-1]).read_text())
    assert last["columns"] == ["class", "bbox/AP", "segm/AP"]
    assert last["rows"][0][:2] == [
        "disc",
        round(read_json(folder).series("bbox/AP-disc")[-1][1], 4),
    ]

    before = (folder / "metrics.json").read_bytes()
    assert "Evaluation results for segm" in run_python(*SHAPES, "--eval-only", cwd=tmp_path)
    assert (folder / "metrics.json").read_bytes() == before
    kept = read_run(folder / "eval/model_final")
    assert kept.scalars("bbox/AP")[["step", "value"]].values.tolist() == [
        [39, read_json(folder).series("bbox/AP")[-1][1]]
    ]
    weights = (folder / "model_final.pth").read_bytes()
    assert kept.config["evaluated"]["sha256"] == hashlib.sha256(weights).hexdigest()
    (training,), (evaluation,) = wandb_runs(folder), wandb_runs(kept.path)
    assert training.info.display_name.startswith("output/shapes WRITERS.MONITORS")
    assert evaluation.info.display_name == "output/shapes eval model_final"
    assert evaluation.info.run_id != training.info.run_id


def test_a_lazyconfig_job_survives_a_kill(tmp_path):
    folder, lazy = tmp_path / "run", (*SHAPES[:2], ROOT / "configs/mask_rcnn_shapes.py")
    words = ["train.output_dir=run", "optimizer.lr=0.005", "writers.monitors.val_loss_period=20"]
    job = Python(*lazy, *words, "train.max_iter=9999", cwd=tmp_path)
    wait_until(lambda: "iter: 29 " in job.output or job.process.poll() is not None, 200)
    job.process.kill()
    job.finish(-signal.SIGKILL)
    end = int((folder / "last_checkpoint").read_text()[6:13]) + 21
    run_python(*lazy, "--resume", *words, f"train.max_iter={end}", cwd=tmp_path)
    run = read_run(folder)
    assert list(run.attempts.status) == ["killed", "finished"]
    assert list(run.scalars("total_loss").step) == list(range(end))
    for shown in (read_json(folder), read_tensorboard(folder)):
        assert shown.steps("total_loss") == list(range(9, end, 10))
        assert shown.steps("bbox/AP") == [*range(19, end - 1, 20), end]
    assert read_json(folder).steps("val/total_loss") == list(range(19, end, 20))
    assert_layers(folder, "instances", list(range(19, end, 20)), {"disc", "square"}, False)
    optimizer = wandb_runs(folder)[0].config["optimizer"]
    assert (optimizer["_target_"], optimizer["lr"]) == ("torch.optim.sgd.SGD", 0.005)


@pytest.mark.parametrize(
    ("file", "words", "cause"),
    [
        ("yaml", ["--num-gpus", "2"], "needs a GPU for each process"),
        ("py", ["train.max_itr=5"], "train.max_itr is not a key"),
        ("py", ["train.max_iter", "5"], "takes key=value"),
        ("py", ["writers.perod=5"], "Did you mean WRITERS.PERIOD"),
    ],
)
def test_a_mistake_gets_one_line(file, words, cause, capsys):
    with pytest.raises(SystemExit):
        main(["--config-file", str(ROOT / f"configs/mask_rcnn_shapes.{file}"), *words])
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line


def test_every_config_of_the_model_zoo_reads_as_in_detectron2():
    files = sorted(Path(detectron2.__file__).parent.glob("model_zoo/configs/**/*.yaml"))
    assert len(files) > 50
    for file in files:
        expected = add_writers_config(get_cfg())
        expected.merge_from_file(str(file))
        ours = yacs_config(
            argparse.Namespace(config_file=file, opts=[], resume=False, eval_only=False)
        )
        assert plain(ours) == plain(expected), file


@pytest.mark.parametrize(
    ("dataset", "evaluator"),
    [
        ("voc_2007_test", "PascalVOCDetectionEvaluator"),
        ("cityscapes_fine_instance_seg_val", "CityscapesInstanceEvaluator"),
        ("cityscapes_fine_sem_seg_val", "CityscapesSemSegEvaluator"),
    ],
)
def test_the_evaluator_fits_the_data_set(tmp_path, dataset, evaluator):
    assert type(Trainer.build_evaluator(make_cfg(tmp_path), dataset)).__name__ == evaluator
