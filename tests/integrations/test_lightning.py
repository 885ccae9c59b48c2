import lightning
import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

from tests.support.readers import read_json, read_tensorboard, read_wandb, wandb_runs
from writers import read_run
from writers.integrations.lightning import WritersLogger

DATA = torch.utils.data.DataLoader(torch.ones(10, 1))


class Model(lightning.LightningModule):
    def __init__(self, attempt, crash_at=None):
        super().__init__()
        self.save_hyperparameters()
        self.layer = torch.nn.Linear(1, 1)

    def training_step(self, batch):
        if self.global_step == self.hparams.crash_at:
            raise ZeroDivisionError
        self.log("loss", float(self.hparams.attempt))
        return self.layer(batch).sum()

    def validation_step(self, batch):
        self.log("val/score", float(self.hparams.attempt))

    def on_train_epoch_end(self):
        self.logger.storage.put_image("image", np.eye(2))

    def test_step(self, batch):
        self.log("test/score", 7.0)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def make_trainer(folder):
    return lightning.Trainer(
        logger=WritersLogger(folder),
        callbacks=[ModelCheckpoint(folder / "checkpoints", "last", enable_version_counter=False)],
        accelerator="cpu",
        max_epochs=3,
        log_every_n_steps=2,
        enable_progress_bar=False,
    )


def test_a_crash_a_resume_and_a_test_make_one_history(tmp_path):
    with pytest.raises(ZeroDivisionError):
        make_trainer(tmp_path).fit(Model(0, crash_at=17), DATA, DATA)
    assert wandb_runs(tmp_path)[0].exit_code == 1 and not (tmp_path / "previous").exists()
    make_trainer(tmp_path).fit(Model(1), DATA, DATA, ckpt_path=tmp_path / "checkpoints/last.ckpt")
    make_trainer(tmp_path).test(Model(1), DATA)
    for shown in (read_json(tmp_path), read_tensorboard(tmp_path)):
        assert shown.series("loss") == [(step, step > 9) for step in range(1, 30, 2)]
        assert shown.series("val/score") == [(9, 0), (19, 1), (29, 1)]
        assert shown.series("test/score") == [(0, 7)]
    assert [step for _, step in shown.images] == [9, 19, 29]
    assert read_wandb(tmp_path).steps("train/loss") == list(range(1, 30, 2))
    assert len({run.info.run_id for run in wandb_runs(tmp_path)}) == 1
    assert wandb_runs(tmp_path)[0].config["crash_at"] == 17

    make_trainer(tmp_path).fit(Model(2), DATA, DATA)
    assert set(read_run(tmp_path).scalars("loss").value) == {2}
    assert (tmp_path / "previous/1/record").is_dir()
