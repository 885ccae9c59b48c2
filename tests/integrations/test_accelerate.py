import numpy as np
import torch
from accelerate import Accelerator

from tests.support.readers import read_hparams, read_json, read_tensorboard, read_wandb, wandb_runs
from writers import read_run
from writers.integrations.accelerate import WritersTracker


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
