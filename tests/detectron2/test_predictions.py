"""The prediction monitor and the validation loss, on real tiny models."""

import json

import numpy as np
import pytest
import torch
from detectron2.config import get_cfg
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.data.datasets import load_coco_json
from detectron2.engine import DefaultTrainer
from detectron2.evaluation import SemSegEvaluator
from detectron2.structures import Boxes, Instances, PolygonMasks, polygons_to_bitmask
from detectron2.utils.env import seed_all_rng
from PIL import Image

from tests.support.layers import assert_layers, recorded_layers, wandb_layers
from tests.support.processes import ROOT
from writers import add_writers_config, open_run, read_run
from writers.detectron2.trainer import tasks
from writers.examples import shapes
from writers.integrations.detectron2 import WritersMixin

pytestmark = pytest.mark.usefixtures("asks_for_wandb")

THINGS, STUFF = ["disc", "square"], ["things", "sky", "ground"]


class Trainer(WritersMixin, DefaultTrainer):
    @classmethod
    def build_evaluator(cls, cfg, name):
        return SemSegEvaluator(name)


@pytest.fixture(scope="module")
def _scenes(tmp_path_factory):
    """The shapes, under a sky and on the ground. The row between the two is ignored."""
    folder = tmp_path_factory.mktemp("scenes")
    shapes.write("shapes_val", folder)
    records = load_coco_json(str(folder / "annotations.json"), str(folder), "scenes")
    for record in records:
        classes = np.repeat(np.array([1] * 32 + [255] + [2] * 31, np.uint8), 64).reshape(64, 64)
        for each in record["annotations"]:
            classes[polygons_to_bitmask(each["segmentation"], 64, 64)] = 0
        record["sem_seg_file_name"] = record["file_name"] + ".classes.png"
        Image.fromarray(classes).save(record["sem_seg_file_name"])
    DatasetCatalog.register("scenes", lambda: records)
    MetadataCatalog.get("scenes").set(stuff_classes=STUFF, ignore_label=255)
    yield
    DatasetCatalog.remove("scenes"), MetadataCatalog.remove("scenes")


def make_trainer(folder, architecture, *options):
    cfg = add_writers_config(get_cfg())
    cfg.merge_from_file(str(ROOT / "configs/mask_rcnn_shapes.yaml"))
    cfg.merge_from_list(["OUTPUT_DIR", str(folder), "MODEL.META_ARCHITECTURE", architecture])
    cfg.DATASETS.TRAIN = cfg.DATASETS.TEST = ("scenes",)
    cfg.MODEL.SEM_SEG_HEAD.update(NUM_CLASSES=3, CONVS_DIM=32)
    cfg.MODEL.PANOPTIC_FPN.COMBINE.STUFF_AREA_LIMIT = 10
    cfg.SOLVER.update(MAX_ITER=4, CHECKPOINT_PERIOD=2, WARMUP_ITERS=0)
    cfg.merge_from_list(["WRITERS.MONITORS.PREDICTION_PERIOD", 2, "VIS_PERIOD", 0, *options])
    return Trainer(cfg)


@pytest.mark.usefixtures("_scenes")
@pytest.mark.parametrize("architecture", ["SemanticSegmentor", "PanopticFPN"])
def test_truth_beside_prediction_and_a_class_table(tmp_path, architecture, monkeypatch, warnings):
    for name in ("int", "float"):  # release 0.6's evaluator uses these, which NumPy has dropped
        monkeypatch.setattr(np, name, {"int": int, "float": float}[name], raising=False)
    make_trainer(tmp_path, architecture).train()
    assert assert_layers(tmp_path, "semantic", [1, 3], set(STUFF)) == set(STUFF)
    column = wandb_layers(tmp_path, "predictions/semantic_0")[1]["truth"]["names"][:, 0]
    assert (column[0], column[32], column[-1]) == ("sky", "background", "ground")
    if architecture == "PanopticFPN":
        things = assert_layers(tmp_path, "instances", [1, 3], set(THINGS))
        expected = things | {"sky", "ground"}
        assert assert_layers(tmp_path, "panoptic", [1, 3], expected) == expected
    (path,) = read_run(tmp_path).media().query("name == 'evaluation/per_class'").path
    with open(path) as file:
        table = json.load(file)
    assert [row[0] for row in table["rows"]] == STUFF and "sem_seg/IoU" in table["columns"]
    assert not warnings


@pytest.mark.usefixtures("_scenes")
def test_monitors_change_nothing_in_training(tmp_path):
    weights = []
    on = {"PREDICTION_PERIOD": 1, "VAL_LOSS_PERIOD": 1, "NORM_PERIOD": 1, "VAL_LOSS_BATCHES": 1}
    for monitors in ({"PREDICTION_PERIOD": 0}, on | {"DATASET": "scenes"}):
        seed_all_rng(1)
        options = ["WRITERS.MONITORS", monitors, "DATASETS.TEST", (), "WRITERS.BACKENDS", "record"]
        (trainer := make_trainer(tmp_path, "PanopticFPN", *options)).train()
        weights.append(trainer.model.state_dict())
    assert all(torch.equal(weights[0][name], weights[1][name]) for name in weights[0])
    assert len(recorded_layers(tmp_path, "predictions/panoptic_2")) == 4


@pytest.mark.usefixtures("_scenes")
def test_the_validation_loss_is_of_the_same_batches_whatever_the_seed(tmp_path):
    options = ["WRITERS.MONITORS", {"VAL_LOSS_PERIOD": 1, "VAL_LOSS_BATCHES": 1}]
    options += [
        "SOLVER.BASE_LR",
        0.0,
        "MODEL.RESNETS.NORM",
        "GN",
        "MODEL.FPN.NORM",
        "",
        "WRITERS.BACKENDS",
        "record",
    ]
    options += ["DATASETS.TEST", (), "WRITERS.MONITORS.DATASET", "scenes"]
    options += ["SOLVER.LR_SCHEDULER_NAME", "WarmupMultiStepLR"]  # the cosine divides by the rate
    for end in (2, 4):
        seed_all_rng(end)
        trainer = make_trainer(tmp_path, "GeneralizedRCNN", *options, "SOLVER.MAX_ITER", end)
        trainer.resume_or_load()
        trainer.train()
    losses = read_run(tmp_path).scalars("val/total_loss")
    assert list(losses.attempt) == [0, 0, 1, 1] and losses.value.nunique() == 1


@pytest.mark.usefixtures("_scenes")
@pytest.mark.parametrize("form", ["no file", "one file for all", "16 bits", "broken"])
def test_a_projects_own_kind_of_data(tmp_path, form, warnings, request):
    Image.fromarray(np.full((64, 64), 4000, np.uint16)).save(deep := str(tmp_path / "a.tif"))
    files = {"one file for all": DatasetCatalog.get("scenes")[0]["file_name"], "16 bits": deep}
    file = {"file_name": files[form]} if form in files else {}
    box = {"bbox": [8, 8, 24, 24], "bbox_mode": 0}
    outline = {"segmentation": [[8, 8, 24, 8, 24, 24]], "category_id": 0}
    records = [file | {"annotations": [box | outline, box | {"category_id": n}]} for n in (0, 1)]
    DatasetCatalog.register("own", lambda: 1 / 0 if form == "broken" else records)
    request.addfinalizer(lambda: DatasetCatalog.remove("own"))
    options = ["DATASETS.TEST", (), "WRITERS.MONITORS.DATASET", "own", "WRITERS.BACKENDS", "record"]
    trainer = make_trainer(tmp_path / "run", "GeneralizedRCNN", *options)
    image = torch.arange(64.0).expand(3, 64, 64)
    trainer.build_test_loader = lambda cfg, name: [[file | {"image": image}] for _ in records]
    trainer.train()
    if form == "broken":
        assert trainer.iter == 4 and len(warnings) == 1 and "ZeroDivisionError" in warnings[0]
        return
    for number in (0, 1):
        truth = recorded_layers(tmp_path / "run", f"predictions/instances_{number}")[1]["truth"]
        assert [each["id"] for each in truth["boxes"]] == [0, number]
    assert np.asarray(Image.open(read_run(tmp_path / "run").media().path[0])).std() > 10


def test_panoptic_truth_from_its_own_file(tmp_path):
    ids = np.zeros((8, 1280, 3), np.uint8)
    ids[:, :640], ids[:, 640:1200] = (1, 2, 0), (5, 0, 0)
    Image.fromarray(ids).save(file := str(tmp_path / "a.png"))
    segments = [{"id": 513, "category_id": 1, "isthing": True}]
    segments += [{"id": 5, "category_id": 1, "isthing": False}]
    record = {"file_name": file, "pan_seg_file_name": file, "segments_info": segments}
    truth = tasks.Truth(record, {"thing_classes": THINGS, "stuff_classes": STUFF})
    output = {"panoptic_seg": (torch.zeros(4, 640, dtype=torch.int32), [])}
    with open_run(tmp_path / "run", ["wandb"]) as run:
        run.put_image("a", truth.picture, **tasks.compare(truth, output, 0)["panoptic"])
    names = wandb_layers(tmp_path / "run", "a")[0]["truth"]["names"]
    assert list(names[0, [0, 400, 639]]) == ["square", "sky", "background"]


def test_things_that_are_scattered_among_the_stuff_keep_their_names(tmp_path):
    Image.new("RGB", (8, 8)).save(file := str(tmp_path / "a.png"))
    metadata = {"thing_classes": ["bed", "car"], "stuff_classes": ["wall", "bed", "sky", "car"]}
    truth = tasks.Truth(
        {"file_name": file}, metadata | {"thing_dataset_id_to_contiguous_id": {1: 1, 3: 3}}
    )
    segments = [{"id": n + 1, "category_id": n, "isthing": n % 2 == 1} for n in range(4)]
    output = {"panoptic_seg": (1 + torch.arange(64).reshape(8, 8) // 16, segments)}
    with open_run(tmp_path / "run", ["wandb"]) as run:
        run.put_image("a", truth.picture, **tasks.compare(truth, output, 0)["panoptic"])
    names = wandb_layers(tmp_path / "run", "a")[0]["prediction"]["names"]
    assert list(names[::2, 0]) == metadata["stuff_classes"]


def test_instances_are_a_layer(tmp_path):
    square = [[np.array([0, 0, 4, 0, 4, 4, 0, 4], float)]]
    boxes, label = Boxes(torch.tensor([[0, 0, 4, 4]])), torch.tensor([0])
    truth = Instances((8, 8), gt_boxes=boxes, gt_classes=label, gt_masks=PolygonMasks(square))
    masks, scores = torch.ones(1, 8, 8, dtype=torch.bool), torch.tensor([0.5])
    found = Instances((8, 8), pred_masks=masks, pred_classes=label + 1, scores=scores)
    with open_run(tmp_path, ["wandb", "tensorboard"]) as run:
        layers = {"truth": truth, "prediction": found, "none": found[:0], "no truth": truth[:0]}
        run.put_image("a", np.zeros((8, 8)), layers=layers, class_names=THINGS)
        with pytest.raises(ValueError, match=r"of an image of size \(8, 8\)"):
            run.put_image("a", np.zeros((9, 9)), layers=layers)
    shown = wandb_layers(tmp_path, "a")[0]
    assert shown["truth"]["boxes"] == [(0, "disc")]
    assert (shown["truth"]["names"] == "disc").sum() == 16
    assert (shown["prediction"]["names"] == "square").all()
