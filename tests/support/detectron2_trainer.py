"""detectron2's real DefaultTrainer around a model that takes no time."""

import itertools

import numpy as np
import torch
from detectron2.config import get_cfg
from detectron2.engine import DefaultTrainer
from detectron2.utils.events import get_event_storage

from writers import add_writers_config

EVALUATIONS = [9, 19, 29, 40]


class Model(torch.nn.Module):
    crash_at = None

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(()))

    def forward(self, scale):
        storage = get_event_storage()
        if storage.iter == self.crash_at:
            raise RuntimeError("a crash in the training step")
        if storage.iter % 5 == 4:
            storage.put_image("Left: GT; Right: ours", np.full((3, 4, 4), storage.iter, np.uint8))
            storage.put_histogram("weights", torch.arange(8.0))
        return {"loss_a": self.weight**2 * scale, "loss_b": self.weight * 0 + storage.iter}


class TinyTrainer(DefaultTrainer):
    @classmethod
    def build_model(cls, cfg):
        return Model()

    @classmethod
    def build_train_loader(cls, cfg):
        return itertools.repeat(1.0)

    @classmethod
    def test(cls, cfg, model, evaluators=None):
        return {"bbox": {"AP": get_event_storage().iter, "APs": float("nan")}}


def make_cfg(folder, *options):
    cfg = add_writers_config(get_cfg())
    fixed = ["SOLVER.MAX_ITER", 40, "SOLVER.STEPS", (), "SOLVER.WARMUP_ITERS", 0]
    fixed += ["TEST.EVAL_PERIOD", 10, "SOLVER.CHECKPOINT_PERIOD", 20]
    cfg.merge_from_list(["OUTPUT_DIR", str(folder), *fixed, *options])
    cfg.freeze()
    return cfg
