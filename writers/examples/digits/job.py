"""Training and evaluation."""

import weakref
from typing import Any

import torch
from fvcore.common.checkpoint import Checkpointer
from fvcore.common.param_scheduler import CosineParamScheduler
from torch.nn.parallel import DistributedDataParallel

from writers import engine
from writers.checks import ConfigError, whole_number
from writers.config import build_writers
from writers.config.settings import config_errors
from writers.examples.digits import data
from writers.examples.digits.model import DigitNet, draw_predictions
from writers.process import get_rank, get_world_size


def check_config(cfg: Any) -> None:
    with config_errors():
        for key in ("MAX_ITER", "CHECKPOINT_PERIOD", "IMS_PER_BATCH"):
            whole_number(f"SOLVER.{key}", cfg.SOLVER[key])
        whole_number("MODEL.CHANNELS", cfg.MODEL.CHANNELS)
        whole_number("TEST.EVAL_PERIOD", cfg.TEST.EVAL_PERIOD, 0)
        whole_number("SEED", cfg.SEED, 0)
    for key in ("BASE_LR", "WEIGHT_DECAY"):
        if not cfg.SOLVER[key] >= 0:
            raise ConfigError(f"SOLVER.{key} must be 0 or more, not {cfg.SOLVER[key]}")
    try:
        torch.empty(0, device=_device(cfg))
    except (RuntimeError, AssertionError):
        raise ConfigError(f"MODEL.DEVICE {cfg.MODEL.DEVICE!r} is not available; try cpu") from None


def _device(cfg: Any) -> torch.device:
    automatic = "cuda" if torch.cuda.is_available() else "cpu"
    return torch.device(automatic if cfg.MODEL.DEVICE == "auto" else cfg.MODEL.DEVICE)


class DigitsTrainer(engine.SimpleTrainer):
    def __init__(self, cfg: Any) -> None:
        torch.manual_seed(cfg.SEED)
        self.cfg = cfg
        self.net = DigitNet(cfg.MODEL.CHANNELS).to(_device(cfg))
        self.train_set, self.val_set = data.load(_device(cfg))
        model = DistributedDataParallel(self.net) if get_world_size() > 1 else self.net
        solver = cfg.SOLVER
        optimizer = torch.optim.AdamW(
            model.parameters(), solver.BASE_LR, weight_decay=solver.WEIGHT_DECAY
        )
        super().__init__(model, (), optimizer)
        self.checkpointer = Checkpointer(
            self.net, cfg.OUTPUT_DIR, save_to_disk=get_rank() == 0, trainer=weakref.proxy(self)
        )
        self.results: dict[str, dict[str, float]] = {}

    def resume_or_load(self, resume: bool) -> None:
        resuming = resume and self.checkpointer.has_checkpoint()
        if resuming or self.cfg.MODEL.WEIGHTS:
            self.checkpointer.resume_or_load(self.cfg.MODEL.WEIGHTS, resume=resume)
        self.start_iter = self.iter + 1 if resuming else 0

    def fit(self) -> None:
        cfg, period = self.cfg, self.cfg.TEST.EVAL_PERIOD
        size = max(cfg.SOLVER.IMS_PER_BATCH // get_world_size(), 1)
        self.data_loader = data.batches(self.train_set, size, cfg.SEED, self.start_iter, get_rank())
        self.register_hooks(
            [
                engine.IterationTimer(warmup_iter=0),
                engine.LRScheduler(scheduler=CosineParamScheduler(1, 0)),
                *engine.build_monitors(cfg, lambda: [self.val_set]),
                engine.EvalHook(period, self._evaluate_and_show),
                engine.BestCheckpointer(period, self.checkpointer, "val/accuracy"),
                engine.PeriodicWriter(build_writers(cfg)),
                engine.PeriodicCheckpointer(self.checkpointer, cfg.SOLVER.CHECKPOINT_PERIOD),
            ]
        )
        self.train(self.start_iter, cfg.SOLVER.MAX_ITER)

    def evaluate(self) -> torch.Tensor:
        """Set `results`, and return the scores of the held-out digits."""
        with torch.no_grad():
            scores, labels = self.net.eval()(self.val_set), self.val_set[1]
        self.net.train()
        loss = torch.nn.functional.cross_entropy(scores, labels).item()
        accuracy = (scores.argmax(1) == labels).sum().item() / len(labels)
        self.results = {"val": {"loss": loss, "accuracy": accuracy}}
        return scores

    def _evaluate_and_show(self) -> dict[str, dict[str, float]]:
        picture = draw_predictions(self.val_set, self.evaluate())
        self.storage.put_image("val/predictions", picture, caption="The hardest held-out digits")
        for name, weights in self.net.named_parameters():
            if name.endswith("weight"):
                self.storage.put_histogram(f"weights/{name}", weights, bins=64)
        return self.results
