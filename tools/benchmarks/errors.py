"""What error analysis adds to an evaluation."""

import statistics
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.config import get_cfg
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.evaluation import COCOEvaluator, inference_on_dataset
from detectron2.structures import Boxes, BoxMode, Instances
from matplotlib import cbook
from PIL import Image

import writers
from writers.examples import detectron2_job as job
from writers.integrations.detectron2 import ErrorAnalysis

Result = dict[str, float]

_CONFIG = Path(__file__).parents[2] / "configs/shapes_errors.yaml"
_HEIGHT, _WIDTH, _OBJECTS, _PREDICTIONS = 480, 640, 7, 40


def shapes(folder: str) -> Result:
    """The example, once trained. Its model takes only 10 ms an image, which is a hard case."""
    cfg = writers.add_writers_config(get_cfg())
    cfg.merge_from_file(str(_CONFIG.with_name("mask_rcnn_shapes.yaml")))
    cfg.merge_from_file(str(_CONFIG))
    cfg.merge_from_list(["OUTPUT_DIR", folder, "TEST.EVAL_PERIOD", 0, "SOLVER.MAX_ITER", 200])
    job.prepare_data([*cfg.DATASETS.TRAIN, *cfg.DATASETS.TEST], folder)
    (trainer := job.Trainer(cfg)).train()
    (name,) = cfg.DATASETS.TEST
    return _compare(folder, name, trainer.model, job.Trainer.build_test_loader(cfg, name), 8)


def like_coco(folder: str, images: int = 200) -> Result:
    """Photos of COCO's size, objects and classes, with masks. The model takes no time at all."""
    rng, records = np.random.default_rng(0), []
    photo = Image.open(str(cbook.get_sample_data("grace_hopper.jpg", False))).resize(
        (_WIDTH, _HEIGHT)
    )
    corners = rng.integers(0, 300, (_PREDICTIONS, 2))
    boxes = np.concatenate([corners, corners + rng.integers(20, 180, corners.shape)], 1)
    masks, classes = np.zeros((_PREDICTIONS, _HEIGHT, _WIDTH), bool), np.arange(_PREDICTIONS) * 2
    for mask, (x0, y0, x1, y1) in zip(masks, boxes, strict=True):
        mask[y0:y1, x0:x1] = True
    for number in range(images):
        photo.save(file := f"{folder}/{number}.jpg")
        labels = [
            {"bbox": [x0, y0, x1, y1], "bbox_mode": BoxMode.XYXY_ABS, "category_id": int(kind)}
            | {"segmentation": [[x0, y0, x1, y0, x1, y1, x0, y1]]}
            for (x0, y0, x1, y1), kind in zip(boxes[:_OBJECTS].tolist(), classes, strict=False)
        ]
        size = {"height": _HEIGHT, "width": _WIDTH}
        records.append({"file_name": file, "image_id": number, "annotations": labels, **size})
    DatasetCatalog.register("photos", lambda: records)
    MetadataCatalog.get("photos").thing_classes = [f"class {number}" for number in range(80)]
    found = Instances((_HEIGHT, _WIDTH), pred_boxes=Boxes(torch.tensor(boxes)))
    found.pred_masks, found.pred_classes = torch.tensor(masks), torch.tensor(classes)
    found.scores = 0.85 ** torch.arange(_PREDICTIONS).mul(0.7)  # eleven are over 0.3
    loader = [[each] for each in records]
    return _compare(folder, "photos", lambda _: [{"instances": found}], loader, 2)


def _compare(folder: str, name: str, model: Any, loader: Any, pairs: int) -> Result:
    """Times are for each image, but `background` is for each evaluation, as is the size."""
    times: dict[str, list[float]] = {"plain": [], "added": [], "background": []}
    with writers.open_run(f"{folder}/analysed", ["record"]) as run:
        for _ in range(pairs):
            marks = [time.perf_counter()]
            for more in ([], [ErrorAnalysis(name)]):
                inference_on_dataset(model, loader, [COCOEvaluator(name, output_dir=folder), *more])
                marks.append(time.perf_counter())
            run.flush()
            times["background"].append(time.perf_counter() - marks[-1])
            plain, both = np.diff(marks) / len(loader)
            times["plain"].append(plain)
            times["added"].append(both - plain)
            run.step()
    size = sum(each.stat().st_size for each in Path(folder, "analysed/record/media").iterdir())
    return {key: statistics.median(each) for key, each in times.items()} | {"bytes": size / pairs}
