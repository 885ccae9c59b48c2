"""Error analysis: against pycocotools, under real trainers, and across ranks."""

import copy
import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from detectron2.config import get_cfg
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.evaluation import SemSegEvaluator, evaluator
from detectron2.structures import Boxes, BoxMode, Instances
from PIL import Image
from pycocotools import mask as coco
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from tests.support.processes import ROOT
from tests.support.readers import decode, read_tensorboard, wandb_runs
from writers import add_writers_config, open_run
from writers.detectron2.trainer.errors.matching import Objects, Tally, judge
from writers.detectron2.trainer.errors.objects import predictions_of
from writers.detectron2.trainer.errors.tables import choose
from writers.events.media.table import cell_image
from writers.examples import detectron2_job
from writers.integrations.detectron2 import ErrorAnalysis
from writers.read.sources import open_source

SIZE = 48


def random_objects(rng, count, near=None):
    corners = rng.integers(0, 30, (count, 2))
    boxes = np.concatenate([corners, corners + rng.integers(4, 18, (count, 2))], 1)
    if near is not None and len(near.boxes):
        copies = near.boxes[rng.integers(len(near.boxes), size=count)].astype(int)
        boxes = np.where(
            rng.random((count, 1)) < 0.8, copies + rng.integers(0, 3, (count, 4)), boxes
        )
    masks = np.zeros((count, SIZE, SIZE), np.uint8)
    for mask, (x0, y0, x1, y1) in zip(masks, boxes, strict=True):
        mask[y0:y1, x0:x1] = rng.random(mask[y0:y1, x0:x1].shape) < 0.85
    coded = [coco.encode(np.asfortranarray(each)) for each in masks]
    scores = np.sort(rng.integers(1, 6, count) / 5)[::-1]  # with ties
    return Objects(boxes * 1.0, rng.integers(0, 3, count), coded, scores, rng.random(count) < 0.2)


def as_coco(objects):
    own = COCO()
    annotations = [
        {"id": n + 1, "image_id": 1, "category_id": int(kind), "bbox": box.tolist(), "area": 1}
        | {"segmentation": objects.masks[n], "score": objects.scores[n]}
        | {"iscrowd": int(objects.is_crowd[n])}
        for n, (kind, box) in enumerate(zip(objects.classes, objects.shapes("bbox"), strict=True))
    ]
    images, kinds = [{"id": 1, "height": SIZE, "width": SIZE}], [{"id": n} for n in range(3)]
    own.dataset = {"images": images, "categories": kinds, "annotations": annotations}
    own.createIndex()
    return own


@pytest.mark.parametrize("task", ["bbox", "segm"])
def test_the_matches_are_those_of_pycocotools_and_each_prediction_counts_once(task):
    rng, seen = np.random.default_rng(0), Counter()
    for _ in range(150):
        truth, least = random_objects(rng, rng.integers(9)), rng.choice([0.5, 0.75])
        found = random_objects(rng, rng.integers(14), truth)
        theirs = COCOeval(as_coco(truth), as_coco(found), task)
        theirs.params.iouThrs, theirs.params.areaRng = np.array([least]), [[0, 1e9]]
        theirs.evaluate()
        expected, hit = {}, set()
        for each in filter(None, theirs.evalImgs):
            rows = zip(each["dtIds"], each["dtMatches"][0], each["dtIgnore"][0], strict=True)
            for number, match, is_ignored in rows:
                expected[number - 1] = "ignored" if is_ignored else "right" if match else None
                hit |= {int(match) - 1} if match and not is_ignored else set()
        of_truth, of_found, tally = judge(truth, found, task, least)
        assert {
            n: e if e in ("right", "ignored") else None for n, e in enumerate(of_found)
        } == expected
        assert {n for n, each in enumerate(of_truth) if each == "right"} == hit
        columns = [column for _, column in tally.cells.elements() if column >= 0]
        assert sorted(columns) == sorted(found.classes[np.array(of_found, str) != "ignored"])
        seen.update(of_found)
    assert len(seen) == 6 and min(seen.values()) > 5


def test_masks_are_coded_as_by_pycocotools():
    rng = np.random.default_rng(0)
    masks = np.array([rng.random((5, 4)) < share for share in np.linspace(0, 1, 200)])
    fields = {"pred_masks": torch.tensor(masks), "scores": torch.ones(200)}
    found = predictions_of(
        Instances((5, 4), pred_classes=torch.zeros(200), **fields), 0, False, True
    )
    assert found.masks == [coco.encode(np.asfortranarray(each, np.uint8)) for each in masks]


def test_a_class_that_is_not_fully_labelled_can_be_a_wrong_class_but_no_false_alarm():
    truth = Objects(np.array([box(0)], float), np.array([0]), None, is_crowd=np.array([False]))
    found = Objects(np.array([box(0), box(1)], float), np.array([1, 1]), None)
    assert judge(truth, found, "bbox", 0.5, {1}).of_predictions == ["wrong class", "ignored"]


def box(place, width=10):
    return [20 * place, 0, 20 * place + width, 10]


# By image: the truth's boxes and classes, and the predictions' with their scores.
SCENES = [
    ([(box(0), 0)], [(box(0), 0, 0.9), (box(1), 1, 0.1)]),
    (
        [(box(0), 0), (box(1), 0), (box(2), 1), (box(3), 1)],
        [
            (box(0), 0, 0.9),
            (box(0), 0, 0.8),
            (box(1), 1, 0.7),
            (box(2, 3), 1, 0.6),
            (box(4), 0, 0.5),
        ],
    ),
    ([(box(0), 1)], []),
]


def register(folder, name="scenes by hand"):
    records = []
    for number, (truth, _) in enumerate(SCENES):
        Image.new("RGB", (100, 10), (number, 0, 0)).save(file := f"{folder}/{number}.png")
        labels = [{"bbox": b, "bbox_mode": BoxMode.XYXY_ABS, "category_id": k} for b, k in truth]
        records.append({"file_name": file, "image_id": number, "annotations": labels})
    DatasetCatalog.pop(name, None), MetadataCatalog.pop(name, None)
    DatasetCatalog.register(name, lambda: copy.deepcopy(records))
    MetadataCatalog.get(name).thing_classes = ["cat", "dog"]
    return name, [[{k: each[k] for k in ("file_name", "image_id")}] for each in records]


def model(inputs):
    found = SCENES[inputs[0]["image_id"]][1]
    boxes, classes, scores = (torch.tensor([each[part] for each in found]) for part in range(3))
    fields = {"pred_boxes": Boxes(boxes), "pred_classes": classes.long(), "scores": scores}
    return [{"instances": Instances((10, 100), **fields)}]


def tables(folder, step=None):
    """By name, each as a list of dicts."""
    found = {}
    for each in open_source(folder).media():
        if each.kind == "table" and step in (None, each.step):
            table = json.loads(each.data)
            found[each.name] = [dict(zip(table["columns"], r, strict=True)) for r in table["rows"]]
    return found


def assert_the_scenes(folder):
    found = tables(folder)
    assert {tuple(each.values()) for each in found["errors/bbox/confusion"]} == {
        *[("cat", "cat", 2), ("cat", "dog", 1), ("dog", "(nothing)", 3)],
        *[("(nothing)", "cat", 2), ("(nothing)", "dog", 1)],
    }
    assert [list(each.values()) for each in found["errors/bbox/classes"]] == [
        ["cat", 3, 2, 0, 1, 1, 0, 1, 0.5, 0.6667, "dog"],
        ["dog", 3, 0, 2, 0, 0, 1, 0, 0, 0, None],
    ]
    worst = found["errors/bbox/worst_images"]
    assert [(e["name"], e["errors"]) for e in worst] == [("1.png", 5), ("2.png", 1), ("0.png", 0)]
    data, info = cell_image(worst[0]["image"])
    assert decode(data)[0, 0].tolist() == [1, 0, 0]
    notes = {name: [b["note"] for b in layer["boxes"]] for name, layer in info["layers"].items()}
    assert notes == {
        "truth": ["", "wrong class", "poor box", "missed"],
        "prediction": ["", "duplicate", "wrong class", "poor box", "false alarm"],
    }


def test_each_kind_of_error_is_counted_and_shown_in_every_back_end(tmp_path):
    name, loader = register(tmp_path)
    with open_run(tmp_path / "run", ["record", "tensorboard", "wandb"]):
        assert evaluator.inference_on_dataset(model, loader, [ErrorAnalysis(name)]) == {}
    assert_the_scenes(tmp_path / "run")
    assert ("errors/bbox/worst_images/images of the table", 0) in read_tensorboard(
        tmp_path / "run"
    ).images
    (row,) = wandb_runs(tmp_path / "run")[0].rows
    assert row["errors/bbox/worst_images"]["nrows"] == 3
    assert row["errors/bbox/confusion_table"]["nrows"] == 5


def on_a_rank(folder, rank):
    torch.distributed.init_process_group("gloo", f"file://{folder}/meet", world_size=2, rank=rank)
    (own := Path(folder, str(rank))).mkdir()
    name, loader = register(own)
    batches = [loader[0], loader[2]] if rank == 0 else [loader[1], loader[2]]  # one is padding
    with open_run(f"{folder}/run", ["record"]):
        evaluator.inference_on_dataset(
            lambda e: [{"instances": 1}] if rank else model(e),
            batches,
            [ErrorAnalysis(name, prefix="broken")],
        )
        if rank == 0:
            alone = ErrorAnalysis(name, prefix="alone", distributed=False)
            evaluator.inference_on_dataset(model, loader, [alone])
        evaluator.inference_on_dataset(model, batches, [ErrorAnalysis(name)])


def test_two_ranks_give_the_same_and_one_that_fails_stops_neither(tmp_path):
    code = f"import runpy; runpy.run_path({__file__!r})['on_a_rank']({str(tmp_path)!r}, %d)"
    ranks = [
        subprocess.Popen(
            [sys.executable, "-c", code % n], cwd=ROOT, stderr=subprocess.PIPE, text=True
        )
        for n in range(2)
    ]
    said = [each.communicate()[1] for each in ranks]
    assert [each.returncode for each in ranks] == [0, 0], said
    assert "are not analysed. AttributeError" in said[0]
    assert_the_scenes(tmp_path / "run")
    assert {name.partition("/")[0] for name in tables(tmp_path / "run")} == {"alone", "errors"}


def test_a_semantic_map_has_the_matrix_of_detectron2s_evaluator(tmp_path, monkeypatch):
    for name in ("int", "float"):  # release 0.6's evaluator uses these, which NumPy has dropped
        monkeypatch.setattr(np, name, {"int": int, "float": float}[name], raising=False)
    rng, records, names = np.random.default_rng(0), [], ["a", "b", "c"]
    for number in range(3):
        Image.fromarray(rng.choice([0, 1, 2, 255], (9, 700)).astype(np.uint8)).save(
            file := f"{tmp_path}/{number}.png"
        )
        records.append({"file_name": file, "sem_seg_file_name": file})
    DatasetCatalog.register("maps", lambda: records)
    MetadataCatalog.get("maps").set(stuff_classes=names, ignore_label=255)
    theirs = SemSegEvaluator("maps")
    with open_run(tmp_path / "run", ["record"]):
        results = evaluator.inference_on_dataset(
            lambda _: [{"sem_seg": torch.from_numpy(rng.random((3, 9, 700)))}],
            [[each] for each in records],
            [theirs, ErrorAnalysis("maps")],
        )
    found = tables(tmp_path / "run")
    assert len(found["errors/sem_seg/confusion"]) == 9
    for real, predicted, count in (each.values() for each in found["errors/sem_seg/confusion"]):
        assert theirs._conf_matrix[names.index(predicted), names.index(real)] == count  # noqa: SLF001
    for each in found["errors/sem_seg/classes"]:
        assert 100 * each["IoU"] == pytest.approx(
            results["sem_seg"][f"IoU-{each['class']}"], abs=0.01
        )
    image = found["errors/sem_seg/worst_images"][0]["image"]
    assert image["width"] == 640 and all("mask" in each for each in image["layers"].values())


def test_the_kept_images_are_bounded_and_two_evaluations_share_some():
    def tallies(seed):
        errors = np.random.default_rng(seed).integers(1, 100, 2000).tolist()
        found = {
            f"{n}.jpg": Tally(Counter({(0, -1): e}), Counter(), e) for n, e in enumerate(errors)
        }
        return found | {"rare.jpg": Tally(Counter({(1, 2): 1}), Counter(), 0.5)}

    first = choose(tallies(0), 40, ())
    worst = [name for name, why in first.items() if why == "worst"]
    assert len(first) == 40 and len(worst) == 10 and first["rare.jpg"] == "confusion"
    assert all(tallies(0)[name].errors == 99 for name in worst)
    later = choose(tallies(1), 40, worst)
    assert len(later) == 40 and set(worst) < set(later)
    assert len(first.keys() & choose(tallies(2), 40, ()).keys()) >= 10


def test_one_key_adds_it_to_training_and_to_an_evaluation_alone(tmp_path):
    cfg = add_writers_config(get_cfg())
    cfg.merge_from_file(str(ROOT / "configs/mask_rcnn_shapes.yaml"))
    cfg.SOLVER.update(MAX_ITER=4, WARMUP_ITERS=0)
    options = ["OUTPUT_DIR", str(tmp_path), "TEST.EVAL_PERIOD", 2, "VIS_PERIOD", 0]
    cfg.merge_from_list([*options, "WRITERS.MONITORS.ERRORS", True])
    detectron2_job.prepare_data(["shapes_train", "shapes_val"], str(tmp_path))
    original, passes = evaluator.inference_on_dataset, []
    cfg.WRITERS.MONITORS.PREDICTION_PERIOD = 0
    trainer = detectron2_job.Trainer(cfg)
    trainer.model.register_forward_hook(lambda model, *_: passes.append(model.training))
    trainer.train()
    assert passes.count(False) == 2 * 8 and evaluator.inference_on_dataset is original
    kinds = "confusion", "classes", "worst_images"
    names = {f"errors/{task}/{kind}" for task in ("bbox", "segm") for kind in kinds}
    steps = {
        each.step for each in open_source(tmp_path).media() if each.name == "evaluation/per_class"
    }
    assert len(steps) == 2 and all(names < set(tables(tmp_path, step)) for step in steps)
    detectron2_job.evaluate(cfg, True)
    alone = tables(tmp_path / "eval/model_final")
    assert all(alone[name] == tables(tmp_path)[name] for name in names if "images" not in name)
    assert "mask" in alone["errors/segm/worst_images"][0]["image"]["layers"]["truth"]
