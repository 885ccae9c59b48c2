from contextlib import nullcontext

import pytest
import torch
from detectron2.engine import hooks

from tests.support.detectron2_trainer import EVALUATIONS, TinyTrainer, make_cfg
from tests.support.readers import read_json, read_tensorboard, read_wandb, wandb_runs
from writers import read_run
from writers.integrations.detectron2 import PeriodicWriter, WritersMixin, build_writers

pytestmark = pytest.mark.usefixtures("asks_for_wandb")


class Trainer(WritersMixin, TinyTrainer):
    pass


def with_hook(cfg):
    trainer = TinyTrainer(cfg)
    trainer.register_hooks([PeriodicWriter(build_writers(cfg))])
    return trainer


@pytest.mark.parametrize("make", [Trainer, with_hook])
def test_one_history_after_a_crash(tmp_path, make):
    cfg = make_cfg(tmp_path, "WRITERS.PERIOD", 5)
    trainer = make(cfg)
    trainer.model.crash_at = 30
    with pytest.raises(RuntimeError):
        trainer.train()
    trainer = make(cfg)
    trainer.resume_or_load()
    trainer.train()
    for shown in (read_json(tmp_path), read_tensorboard(tmp_path), read_wandb(tmp_path)):
        assert (shown.steps("lr"), shown.steps("bbox/AP")) == ([*range(4, 40, 5)], EVALUATIONS)
    assert len({run.info.run_id for run in wandb_runs(tmp_path)}) == 1
    assert list(read_run(tmp_path).scalars("total_loss").step) == list(range(40))


def test_a_finished_run_is_extended_and_keeps_its_best_model(tmp_path):
    for max_iter in (40, 40, 50):
        trainer = Trainer(
            make_cfg(tmp_path, "SOLVER.MAX_ITER", max_iter, "WRITERS.BACKENDS", ["json"])
        )
        trainer.register_hooks([hooks.BestCheckpointer(10, trainer.checkpointer, "bbox/AP", "min")])
        trainer.resume_or_load()
        trainer.train()
    assert read_json(tmp_path).steps("bbox/AP") == [*EVALUATIONS, 50]
    assert torch.load(tmp_path / "model_best.pth")["iteration"] == 9


def test_a_run_at_a_url_goes_on_from_an_empty_disk(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cfg = make_cfg(url := f"file://{tmp_path}/bucket", "WRITERS.BACKENDS", ["json"])
    cfg.freeze()
    for machine, crash_at in [("a", 30), ("b", None)]:
        monkeypatch.setenv("WRITERS_CACHE", machine)
        trainer = Trainer(cfg)
        trainer.model.crash_at = crash_at
        trainer.resume_or_load()
        with pytest.raises(RuntimeError) if crash_at else nullcontext():
            trainer.train()
    assert 0 < trainer.start_iter <= 30 and url == cfg.OUTPUT_DIR
    assert list(read_run(url).scalars("total_loss").step) == list(range(40))
    assert read_json(tmp_path / "bucket").steps("bbox/AP") == EVALUATIONS
    assert (tmp_path / "bucket/model_final.pth").exists() and not (tmp_path / "file:").exists()
