import argparse
from pathlib import Path

import detectron2
import pytest
from detectron2.config import get_cfg

from tests.support.detectron2_trainer import EVALUATIONS, make_cfg
from tests.support.processes import ROOT, TRAIN_NET, run_python
from tests.support.readers import assert_dashboards_agree, read_json, read_tensorboard
from writers import add_writers_config, read_run
from writers.cli.train import _detectron2_config
from writers.config.forms import plain
from writers.examples.detectron2_job import Trainer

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

    before = (folder / "metrics.json").read_bytes()
    assert "Evaluation results for segm" in run_python(*SHAPES, "--eval-only", cwd=tmp_path)
    assert (folder / "metrics.json").read_bytes() == before


def test_every_config_of_the_model_zoo_reads_as_in_detectron2():
    files = sorted(Path(detectron2.__file__).parent.glob("model_zoo/configs/**/*.yaml"))
    assert len(files) > 50
    for file in files:
        expected = add_writers_config(get_cfg())
        expected.merge_from_file(str(file))
        ours = _detectron2_config(argparse.Namespace(config_file=file, opts=[]))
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
