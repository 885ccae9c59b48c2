import argparse

import pytest
from detectron2.engine import SimpleTrainer, hooks
from detectron2.utils import events as theirs
from omegaconf import OmegaConf

from tests.support.detectron2_trainer import EVALUATIONS, Model, TinyTrainer, make_cfg
from tests.support.readers import (
    assert_dashboards_agree,
    read_json,
    read_tensorboard,
    read_wandb,
    wandb_runs,
)
from writers.integrations.detectron2 import (
    PeriodicWriter,
    WandbWriter,
    WritersMixin,
    build_writers,
    setup_wandb,
)

pytestmark = pytest.mark.usefixtures("asks_for_wandb")

IMAGE_STEPS = list(range(4, 40, 5))


class Trainer(WritersMixin, TinyTrainer):
    pass


def assert_complete(shown, has_media=True):
    assert shown.series("bbox/AP") == [(step, step) for step in EVALUATIONS]
    if has_media:
        assert sorted((s, i[0, 0, 0]) for (_, s), i in shown.images.items()) == [
            (step, step) for step in IMAGE_STEPS
        ]
        assert shown.histograms == {("weights", step): (8, 0, 7) for step in IMAGE_STEPS}


def assert_all_complete(folder):
    assert_complete(read_wandb(folder))
    assert_dashboards_agree(folder, read_tensorboard(folder))
    assert read_json(folder).series("loss_b") == [(19, 9.5), (39, 29.5)]


def test_the_mixin(tmp_path):
    Trainer(make_cfg(tmp_path)).train()
    assert_all_complete(tmp_path)
    assert not theirs._CURRENT_STORAGE_STACK


def test_detectron2s_own_writers_read_from_the_mixins_storage(tmp_path):
    class WithTheirs(Trainer):
        def build_writers(self):
            return [theirs.TensorboardXWriter(str(tmp_path / "theirs")), *super().build_writers()]

    WithTheirs(make_cfg(tmp_path)).train()
    assert_all_complete(tmp_path)
    shown = read_tensorboard(tmp_path / "theirs")
    assert shown.series("loss_b") == [(19, 9.5), (39, 29.5)]
    assert len(shown.images) == len(shown.histograms) == 8


def test_a_storage_that_swallows_events_does_so_under_the_mixin(tmp_path):
    def swallow(trainer):
        with theirs.EventStorage():
            theirs.get_event_storage().put_scalar("swallowed", 1)

    trainer = Trainer(make_cfg(tmp_path, "WRITERS.BACKENDS", ["json"]))
    last_words = hooks.CallbackHook(after_train=lambda t: t.storage.put_scalar("last", 1))
    trainer.register_hooks([hooks.CallbackHook(after_step=swallow), last_words])
    trainer.train()
    assert read_json(tmp_path).names() & {"swallowed", "last"} == {"last"}


def test_a_crash_under_the_mixin_ends_the_run_as_failed(tmp_path):
    trainer = Trainer(make_cfg(tmp_path))
    trainer.model.crash_at = 25
    with pytest.raises(RuntimeError, match="a crash"):
        trainer.train()
    assert wandb_runs(tmp_path)[0].exit_code == 1
    assert read_wandb(tmp_path).steps("train/total_loss") == [19, 24]


@pytest.mark.parametrize("order", ["before", "after", "alone"])
def test_oneformers_way(tmp_path, order):
    class OneFormer(TinyTrainer):
        def build_writers(self):
            own = [] if order == "alone" else super().build_writers()
            return [*own, WandbWriter()] if order == "after" else [WandbWriter(), *own]

    cfg, piled_up = make_cfg(tmp_path, "WANDB.PROJECT", "OneFormer"), []
    setup_wandb(cfg, argparse.Namespace(config_file="configs/oneformer.yaml"))
    trainer = OneFormer(cfg)
    count = hooks.CallbackHook(after_step=lambda t: piled_up.append(len(t.storage._vis_data)))
    trainer.register_hooks([count])
    trainer.train()
    shown = read_wandb(tmp_path)
    assert wandb_runs(tmp_path)[0].exit_code == 0
    assert shown.series("train/loss_b") == [(19, 19), (39, 39)]
    assert_complete(shown, has_media=order != "after")
    if order == "after":  # the cost that the manual states
        assert sorted(step for _, step in shown.images) == [24, 29, 34, 39]
    if order == "alone":
        assert piled_up[39] == 4
    else:
        assert len(read_tensorboard(tmp_path).images) == 8


def test_the_hook_beside_default_trainers_writers_doubles_nothing(tmp_path, printed):
    cfg = make_cfg(tmp_path)
    trainer = TinyTrainer(cfg)
    trainer.register_hooks([PeriodicWriter(build_writers(cfg))])
    trainer.train()
    assert_all_complete(tmp_path)
    assert len(printed) == 2


def test_the_hook_in_a_lazyconfig_project(tmp_path):
    cfg = OmegaConf.create({"train": {"output_dir": str(tmp_path), "max_iter": 40}})
    model = Model()
    trainer = SimpleTrainer(model, [1.0] * 40, TinyTrainer.build_optimizer(make_cfg(""), model))
    evaluate = hooks.EvalHook(10, lambda: TinyTrainer.test(None, None))
    trainer.register_hooks([evaluate, PeriodicWriter(build_writers(cfg))])
    trainer.train(0, 40)
    assert_all_complete(tmp_path)


def test_their_periodic_writer_takes_our_writers(tmp_path):
    class Replaced(TinyTrainer):
        def build_writers(self):
            return build_writers(self.cfg)

    Replaced(make_cfg(tmp_path)).train()
    assert_all_complete(tmp_path)


def test_main_puts_metrics_from_a_second_thread_with_cur_iter(tmp_path):
    from concurrent.futures import ThreadPoolExecutor

    def put(step):
        assert theirs.get_event_storage().count_samples("missing") == 0
        theirs.get_event_storage().put_scalars(late=step, cur_iter=step)

    trainer = Trainer(make_cfg(tmp_path, "WRITERS.BACKENDS", ["json"], "WRITERS.WINDOW", 1))
    with ThreadPoolExecutor(1) as pool:
        later = hooks.CallbackHook(before_step=lambda t: pool.submit(put, t.iter - 1).result())
        trainer.register_hooks([later])
        trainer.train()
    assert read_json(tmp_path).series("late") == [(18, 18), (38, 38)]
