import numpy as np
import pytest
import torch
from mmengine.config import Config
from mmengine.evaluator import BaseMetric
from mmengine.model import BaseModel
from mmengine.registry import DATASETS, METRICS, MODELS
from mmengine.runner import Runner

from tests.support.readers import decode, read_json, read_tensorboard
from writers import read_run
from writers.integrations.mmengine import WritersVisBackend

pytestmark = [pytest.mark.trainers, pytest.mark.libraries]


@MODELS.register_module(force=True)
class Constant(BaseModel):
    def __init__(self, value):
        super().__init__()
        self.value, self.layer = value, torch.nn.Linear(1, 1)

    def forward(self, x, mode):
        loss = self.layer(torch.stack(x)).sum() * 0 + self.value
        return {"loss": loss} if mode == "loss" else [self.value]


@METRICS.register_module(force=True)
class Echo(BaseMetric):
    default_prefix = "val"

    def process(self, batch, outputs):
        self.results += outputs

    def compute_metrics(self, results):
        return {"score": results[0]}


@DATASETS.register_module(force=True)
class Ones(torch.utils.data.Dataset):
    def __len__(self):
        return 10

    def __getitem__(self, index):
        return {"x": torch.ones(1)}


def train(folder, value, epochs, **options):
    loader = {"dataset": {"type": "Ones"}, "sampler": {"type": "DefaultSampler"}}
    config = {
        "work_dir": str(folder),
        "experiment_name": f"{folder.name}{value}",
        "model": {"type": "Constant", "value": value},
        "train_dataloader": loader,
        "val_dataloader": loader,
        "val_evaluator": {"type": "Echo"},
        "val_cfg": {},
        "train_cfg": {"by_epoch": True, "max_epochs": epochs},
        "optim_wrapper": {"optimizer": {"type": "SGD", "lr": 0.1}},
        "default_hooks": {"logger": {"type": "LoggerHook", "interval": 5}},
        "log_processor": {"window_size": 1},
        "visualizer": {
            "type": "Visualizer",
            "name": f"{folder.name}{value}",
            "vis_backends": [{"type": "WritersVisBackend"}],
        },
    }
    runner = Runner.from_cfg(Config(config | options))
    runner.train()
    runner.visualizer.close()


def test_a_runners_starts_make_one_history_and_a_new_one_a_new_run(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")  # for mmengine's checkpoints
    train(tmp_path, 1, 3)
    train(tmp_path, 2, 4, resume=True, load_from=str(tmp_path / "epoch_2.pth"))
    for shown in (read_json(tmp_path / "writers"), read_tensorboard(tmp_path / "writers")):
        assert shown.series("loss") == [(step, 1 + (step > 20)) for step in range(5, 41, 5)]
        assert shown.series("val/score") == [(1, 1), (2, 1), (3, 2), (4, 2)]
        assert shown.steps("time") == shown.steps("loss")
    assert read_run(tmp_path / "writers").config["model"]["value"] == 2
    train(tmp_path, 3, 1)
    assert list(read_run(tmp_path / "writers").scalars("loss").value) == [3, 3]


def test_an_image_three_pixels_high_keeps_its_axes(tmp_path):
    backend, image = WritersVisBackend(tmp_path), np.arange(45, dtype=np.uint8).reshape(3, 5, 3)
    backend.add_image("image", image, 2)
    backend.close()
    with open(read_run(tmp_path).media().path.item(), "rb") as file:
        assert (decode(file.read()) == image).all()
