import pickle

import lightning
import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import LearningRateFinder, ModelCheckpoint

from tests.support.processes import run_python
from tests.support.readers import read_hparams, read_json, read_tensorboard, read_wandb, wandb_runs
from writers import read_run
from writers.integrations.lightning import WritersLogger

pytestmark = [
    pytest.mark.trainers,
    pytest.mark.libraries,
    pytest.mark.usefixtures("asks_for_wandb"),
]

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


def make_trainer(folder, logger=None, **options):
    return lightning.Trainer(
        logger=logger or WritersLogger(folder),
        callbacks=[ModelCheckpoint(folder / "checkpoints", "last", enable_version_counter=False)],
        accelerator="cpu",
        **{"max_epochs": 3, "log_every_n_steps": 2, "enable_progress_bar": False} | options,
    )


@pytest.mark.parametrize("way", ["config", "storage"])
def test_a_watch_lasts_through_a_resume(tmp_path, way):
    for epochs, checkpoint in [(1, None), (2, tmp_path / "checkpoints/last.ckpt")]:
        cfg = {"WRITERS": {"MONITORS": {"NORM_PERIOD": int(way == "config")}}}
        logger, model = WritersLogger(tmp_path, backends=["record"], cfg=cfg), Model(0)
        way == "storage" and logger.storage.watch(model)
        make_trainer(tmp_path, logger, max_epochs=epochs).fit(model, DATA, ckpt_path=checkpoint)
    assert list(read_run(tmp_path).scalars("norm/gradient/layer.bias").step) == [*range(20)]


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
    assert read_wandb(tmp_path).steps("loss") == list(range(1, 30, 2))
    assert len({run.info.run_id for run in wandb_runs(tmp_path)}) == 1
    assert wandb_runs(tmp_path)[0].config["crash_at"] == 17

    make_trainer(tmp_path).fit(Model(2), DATA, DATA)
    assert set(read_run(tmp_path).scalars("loss").value) == {2}
    assert (tmp_path / "previous/1/record").is_dir()


def assert_one_run(folder):
    assert not (folder / "previous").exists()
    assert len({run.info.run_id for run in wandb_runs(folder)}) == 1


def test_the_users_own_step_survives_a_resume(tmp_path):
    class BySamples(Model):
        def training_step(self, batch):
            self.log("step", 32.0 * self.global_step)
            return super().training_step(batch)

    make_trainer(tmp_path, max_epochs=2).fit(BySamples(0), DATA)
    make_trainer(tmp_path).fit(BySamples(1), DATA, ckpt_path=tmp_path / "checkpoints/last.ckpt")
    for shown in (read_json(tmp_path), read_tensorboard(tmp_path), read_wandb(tmp_path)):
        assert shown.series("loss") == [(32 * step, step >= 20) for step in range(1, 30, 2)]


def test_an_image_in_the_sanity_check_splits_nothing(tmp_path):
    class Pictures(Model):
        def validation_step(self, batch, batch_idx):
            self.log("val_loss", 1.0)
            if batch_idx == 0:
                self.logger.experiment.add_image("a", np.ones((3, 2, 2)), self.global_step)
                self.logger.log_image("b", [np.eye(2)], caption=["c"])

    make_trainer(tmp_path, max_epochs=1).fit(Pictures(0), DATA, DATA)
    assert_one_run(tmp_path)
    assert read_run(tmp_path).config["attempt"] == read_hparams(tmp_path)["attempt"] == 0
    assert {("a", 0), ("a", 10), ("b", 0), ("b", 9)} <= read_tensorboard(tmp_path).images.keys()
    assert "val_loss" in read_wandb(tmp_path).names()


@pytest.mark.parametrize("has_an_earlier_run", [False, True])
def test_what_comes_before_and_after_a_fit_is_of_its_run(tmp_path, has_an_earlier_run):
    if has_an_earlier_run:
        make_trainer(tmp_path, max_epochs=1).fit(Model(9), DATA, DATA)
    trainer, model = make_trainer(tmp_path, max_epochs=2), Model(1)
    trainer.logger.log_hyperparams({"size": 3}, {"best": 0})
    trainer.logger.log_metrics({"parameters": 2}, 0)
    trainer.validate(model, DATA)
    trainer.fit(model, DATA, DATA)
    trainer.test(model, DATA)
    for shown in (read_json(tmp_path), read_tensorboard(tmp_path), read_wandb(tmp_path)):
        assert shown.series("val/score") == [(0, 1), (9, 1), (19, 1)]
        assert shown.series("parameters") == [(0, 2)] and shown.series("best") == [(0, 0)]
        assert shown.series("test/score") == [(20, 7)]
    assert {"size": 3, "attempt": 1}.items() <= read_run(tmp_path).config.items()
    if has_an_earlier_run:
        earlier = read_run(tmp_path / "previous/1")
        assert set(earlier.scalars("loss").value) == set(earlier.scalars("val/score").value) == {9}
        assert earlier.config["attempt"] == 9
        for shown in (read_json(earlier.path), read_tensorboard(earlier.path)):
            assert (shown.series("val/score"), shown.series("parameters")) == ([(9, 9)], [])
    else:
        assert_one_run(tmp_path)


def test_a_new_trainer_validates_a_checkpoint_at_its_step(tmp_path):
    make_trainer(tmp_path, max_epochs=2).fit(Model(0), DATA, DATA)
    make_trainer(tmp_path).validate(Model(1), DATA, tmp_path / "checkpoints/last.ckpt")
    points = read_json(tmp_path).series("val/score")
    assert points[:2] == [(9, 0), (19, 0)] and points[2:] in ([(19, 1)], [(20, 1)])
    assert_one_run(tmp_path)


def test_a_fast_dev_run_logs_nothing(tmp_path):
    make_trainer(tmp_path, fast_dev_run=True).fit(Model(0), DATA, DATA)
    assert not list(tmp_path.iterdir())


def test_a_logger_that_has_logged_trains_in_spawned_processes(tmp_path):
    make_trainer(tmp_path / "run", max_epochs=1).fit(Model(9), DATA)
    (tmp_path / "job.py").write_text("""
import pathlib
from tests.adapters.test_lightning import DATA, Model, make_trainer
if __name__ == "__main__":
    from writers.integrations.lightning import WritersLogger
    logger = WritersLogger("run", backends=["json", "record"])
    logger.log_metrics({"parameters": 2}, 0)
    options = {"strategy": "ddp_spawn", "devices": 2, "max_epochs": 2}
    make_trainer(pathlib.Path("run"), logger, **options).fit(Model(0), DATA)
""")
    run_python("job.py", cwd=tmp_path)
    shown = read_json(tmp_path / "run")
    assert shown.steps("parameters") == [0] and shown.steps("loss") == [1, 3, 5, 7, 9]
    assert [each.name for each in (tmp_path / "run/previous").iterdir()] == ["1"]


def test_fabric_logs_and_resumes(tmp_path):
    for attempt, steps in enumerate([range(33), range(20, 40)]):
        logger = pickle.loads(pickle.dumps(WritersLogger(tmp_path)))
        fabric = lightning.Fabric(accelerator="cpu", loggers=logger)
        fabric.logger.log_hyperparams({"lr": 0.1})
        for step in steps:
            fabric.log_dict({"loss": torch.tensor(attempt)}, step)
        fabric.logger.finalize("success")
    for shown in (read_json(tmp_path), read_tensorboard(tmp_path)):
        assert shown.series("loss") == [(step, step >= 20) for step in range(40)]
    assert read_run(tmp_path).config["lr"] == 0.1
    assert_one_run(tmp_path)


def test_a_hyperparameter_that_a_resume_changes_is_kept(tmp_path):
    make_trainer(tmp_path, max_epochs=1).fit(Model(0), DATA)
    trainer = make_trainer(tmp_path, max_epochs=2)
    trainer.logger.log_hyperparams({"crash_at": 99})
    trainer.fit(Model(0, 99), DATA, ckpt_path=tmp_path / "checkpoints/last.ckpt")
    assert read_run(tmp_path).config["crash_at"] == 99


def test_the_config_has_the_rate_that_a_tuner_has_chosen(tmp_path):
    class Tuned(Model):
        def __init__(self, attempt=0, crash_at=None, lr=0.123):
            super().__init__(attempt)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), self.hparams.lr)

    trainer = make_trainer(tmp_path, WritersLogger(tmp_path, backends=["record"]))
    trainer.callbacks.insert(
        0, LearningRateFinder(num_training_steps=25, early_stop_threshold=None)
    )
    trainer.fit(Tuned(), DATA)
    assert read_run(tmp_path).config["lr"] == trainer.lightning_module.hparams.lr != 0.123


def test_a_run_at_a_url(tmp_path, monkeypatch):
    url = f"file://{tmp_path}/bucket"
    for attempt, checkpoint in [(1, None), (2, tmp_path / "checkpoints/last.ckpt")]:
        monkeypatch.setenv("WRITERS_CACHE", str(tmp_path / f"machine{attempt}"))
        logger = WritersLogger(url, backends=["json"])
        trainer = make_trainer(tmp_path, logger, max_epochs=attempt)
        trainer.fit(Model(attempt), DATA, ckpt_path=checkpoint)
    assert list(read_run(url).scalars("loss").value) == [1] * 5 + [2] * 5
    assert read_json(tmp_path / "bucket").steps("loss") == list(range(1, 20, 2))
