import numpy as np
import pytest
import torch
import wandb
from accelerate import Accelerator

from tests.support.readers import read_hparams, read_json, read_tensorboard, read_wandb, wandb_runs
from writers import read_run
from writers.integrations.accelerate import WritersTracker

pytestmark = [
    pytest.mark.trainers,
    pytest.mark.libraries,
    pytest.mark.usefixtures("asks_for_wandb"),
]


def test_a_resume_makes_one_history_with_the_config(tmp_path):
    for attempt, steps in enumerate([range(33), range(20, 40)]):
        accelerator = Accelerator(cpu=True, log_with=WritersTracker(tmp_path))
        accelerator.init_trackers("digits", {"lr": 0.1})
        for step in steps:
            accelerator.log({"val_loss": torch.tensor(attempt), "glue": {"f1": 1}}, step=step)
        tracker = accelerator.get_tracker("writers")
        tracker.log_images({"samples": np.zeros((1, 3, 4, 4))}, step=step)
        tracker.log_table("table", ["a"], [[1]], step=step)
        accelerator.end_training()
    for shown in (read_json(tmp_path), read_tensorboard(tmp_path)):
        assert shown.series("val_loss") == [(step, step >= 20) for step in range(40)]
        assert shown.names() == {"val_loss", "glue/f1"}
    assert read_wandb(tmp_path).steps("val_loss") == list(range(40))
    assert wandb_runs(tmp_path)[0].config == read_hparams(tmp_path) == {"lr": 0.1}
    run = read_run(tmp_path)
    assert run.config["lr"] == 0.1 and run.status == "finished"
    assert {"samples", "table"} <= set(run.media().name)


def test_what_other_trackers_take_stops_no_training(tmp_path, warnings):
    accelerator = Accelerator(cpu=True, log_with=WritersTracker(tmp_path, backends=["record"]))
    accelerator.init_trackers("digits")
    values = {"lr": [0.5, 0.25], "norms": torch.tensor([1.0, 2.0]), "many": np.arange(99)}
    values |= {"image": wandb.Image(np.eye(4)), "table": wandb.Table(["a"], [[1]]), "odd": {1}}
    accelerator.log(values | {"loss": 3})
    accelerator.log({"loss": 4})
    accelerator.end_training()
    run = read_run(tmp_path)
    assert run.scalars().value.tolist() == [0.5, 0.25, 1, 2, 3, 4]
    kinds = {"many": "histogram", "image": "image", "table": "table", "odd/text": "text"}
    assert dict(zip(run.media().name, run.media().kind, strict=True)) == kinds
    assert ["'odd' is logged as text" in each for each in warnings] == [True]
