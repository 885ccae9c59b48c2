import math

import pytest
import torch
from fvcore.common.checkpoint import Checkpointer
from fvcore.common.param_scheduler import LinearParamScheduler

from tests.support.training import make_trainer
from tests.support.writers import Collector
from writers import engine


def test_a_step_puts_what_detectron2s_does():
    trainer = make_trainer()
    trainer.register_hooks([engine.IterationTimer(), None])
    trainer.train(0, 3)
    histories = trainer.storage.histories()
    assert list(histories) == ["data_time", "total_loss", "loss_a", "loss_b", "time"]
    assert histories["total_loss"].values()[:2] == [(2, 0), (pytest.approx(1.64), 1)]
    assert [step for _, step in histories["time"].values()] == [2]


def test_every_evaluation_is_kept_even_after_the_writer_in_the_list():
    trainer, writer = make_trainer(), Collector()
    evaluate = engine.EvalHook(10, lambda: {"bbox": {"AP": trainer.iter}})
    trainer.register_hooks([engine.PeriodicWriter([writer]), evaluate])
    trainer.train(0, 40)
    assert [p[1:] for p in writer.scalars if p[0] == "bbox/AP"] == [(s, s) for s in (9, 19, 29, 40)]


def test_a_nan_loss_stops_training_at_once_and_is_written(tmp_path):
    trainer, writer = make_trainer([1.0, 1.0, math.nan]), Collector(window_size=1)
    checkpoints = engine.PeriodicCheckpointer(Checkpointer(trainer.model, tmp_path), 3)
    evaluate = engine.EvalHook(0, pytest.fail)
    trainer.register_hooks([checkpoints, evaluate, engine.PeriodicWriter([writer])])
    with pytest.raises(FloatingPointError, match="iteration=2"):
        trainer.train(0, 3)
    assert "('total_loss', 2, nan)" in str(writer.scalars)
    assert not list(tmp_path.glob("*.pth"))


@pytest.mark.parametrize("kind", ["torch", "fvcore"])
def test_a_checkpoint_restores_the_schedule(tmp_path, kind):
    def build():
        trainer = make_trainer()
        scheduler = LinearParamScheduler(1, 0)
        if kind == "torch":
            scheduler = torch.optim.lr_scheduler.LinearLR(trainer.optimizer, 1, 0, 10)
        saver = Checkpointer(trainer.model, tmp_path, trainer=trainer)
        hooks = [engine.LRScheduler(scheduler=scheduler), engine.PeriodicCheckpointer(saver, 5)]
        trainer.register_hooks(hooks)
        return trainer, saver

    whole, _ = build()
    whole.train(0, 10)
    resumed, saver = build()
    saver.load(str(tmp_path / "model_0000004.pth"))
    resumed.train(resumed.iter + 1, 10)
    assert resumed.model.weight == whole.model.weight
    rates = [rate for rate, _ in resumed.storage.history("lr").values()]
    assert rates == pytest.approx([0.05, 0.04, 0.03, 0.02, 0.01])


def test_the_best_model_is_saved(tmp_path):
    trainer, scores = make_trainer(), iter([math.nan, 5, 9, 7])
    best = engine.BestCheckpointer(1, Checkpointer(trainer.model, tmp_path), "AP")
    trainer.register_hooks([engine.EvalHook(1, lambda: {"AP": next(scores)}), best])
    trainer.train(0, 4)
    assert torch.load(tmp_path / "model_best.pth")["iteration"] == 2


def test_the_loader_can_be_replaced():
    trainer = make_trainer()
    trainer.train(0, 1)
    trainer.reset_data_loader(lambda: [0.0])
    trainer.train(1, 2)
    assert trainer.storage.latest()["loss_a"] == (0, 1)
