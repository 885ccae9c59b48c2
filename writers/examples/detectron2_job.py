"""Any yacs config of detectron2's, trained with the mixin and evaluated as its data set asks."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch.distributed as dist
from detectron2 import evaluation
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.data.datasets import register_coco_instances
from detectron2.engine import DefaultTrainer
from detectron2.modeling import GeneralizedRCNNWithTTA
from detectron2.utils import comm

from writers.checks import ConfigError, suggest
from writers.examples import shapes
from writers.integrations.detectron2 import WritersMixin, keep_evaluation
from writers.notices import logger


class Trainer(WritersMixin, DefaultTrainer):
    @classmethod
    def build_evaluator(cls, cfg: Any, dataset_name: str, folder: str = "inference") -> Any:
        name, output = dataset_name, os.path.join(cfg.OUTPUT_DIR, folder)
        kind = MetadataCatalog.get(name).get("evaluator_type")
        match kind:
            case "coco":
                return evaluation.COCOEvaluator(name, output_dir=output)
            case "sem_seg":
                return evaluation.SemSegEvaluator(name, output_dir=output)
            case "coco_panoptic_seg":
                return [
                    evaluation.SemSegEvaluator(name, output_dir=output),
                    evaluation.COCOEvaluator(name, output_dir=output),
                    evaluation.COCOPanopticEvaluator(name, output),
                ]
            case "lvis":
                return evaluation.LVISEvaluator(name, output_dir=output)
            case "pascal_voc":
                return evaluation.PascalVOCDetectionEvaluator(name)
            case "cityscapes_instance":
                return evaluation.CityscapesInstanceEvaluator(name)
            case "cityscapes_sem_seg":
                return evaluation.CityscapesSemSegEvaluator(name)
        raise NotImplementedError(f"{name} has the evaluator type {kind!r}, which is unknown")


def evaluate(cfg: Any, resume: bool) -> None:
    model = Trainer.build_model(cfg)
    loaded = load_for_evaluation(model, cfg.OUTPUT_DIR, cfg.MODEL.WEIGHTS, resume)
    results = Trainer.test(cfg, model)
    if cfg.TEST.AUG.ENABLED:
        judges = [Trainer.build_evaluator(cfg, name, "inference_TTA") for name in cfg.DATASETS.TEST]
        augmented = Trainer.test(cfg, GeneralizedRCNNWithTTA(cfg, model), judges)
        results |= {f"{key}_TTA": value for key, value in augmented.items()}
    keep_evaluation(cfg, results, *loaded)
    if comm.is_main_process():
        evaluation.verify_results(cfg, results)


def load_for_evaluation(model: Any, folder: str, weights: str, resume: bool) -> tuple[str, Any]:
    """Load `weights`, or else the last checkpoint. Returns that file and its iteration."""
    checkpointer = DetectionCheckpointer(model, folder)
    if (resume or not weights) and checkpointer.has_checkpoint():
        weights = checkpointer.get_checkpoint_file()
    if not weights:
        logger.warning(f"{folder} has no checkpoint, and no weights are named: these are random.")
    elif "://" not in weights and not os.path.isfile(weights.partition("?")[0]):
        raise ConfigError(f"the weights {weights!r} are not a file")
    return weights, checkpointer.load(weights).get("iteration")


def prepare_data(names: Iterable[str], output_dir: str) -> None:
    """Draw and register the shapes, if they are named, and check the other names."""
    for name in filter(None, names):
        if name in shapes.SIZES and name not in DatasetCatalog:
            folder = Path(output_dir, "datasets", name)
            if comm.is_main_process():
                shapes.write(name, folder)
            comm.synchronize()
            register_coco_instances(name, {}, str(folder / "annotations.json"), str(folder))
        elif name not in DatasetCatalog:
            known = [*shapes.SIZES, *DatasetCatalog]
            raise ConfigError(f"DATASETS: {name!r} is not registered. {suggest(name, known)}")


def join_machine() -> None:
    """detectron2's own launcher makes this group, and its trainer needs it."""
    if comm.get_world_size() > 1:
        comm._LOCAL_PROCESS_GROUP = dist.new_subgroups(int(os.environ["LOCAL_WORLD_SIZE"]))[0]
