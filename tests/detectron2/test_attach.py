"""`attach`, and the settings that the mixin and the hook must honour or explain."""

import itertools
import json
import logging
import pickle
from pathlib import Path

import pytest
import torch
import wandb
from detectron2.config import CfgNode, LazyConfig, get_cfg
from detectron2.engine import AMPTrainer, SimpleTrainer, hooks
from detectron2.utils import events as theirs
from omegaconf import OmegaConf

from tests.support.detectron2_trainer import EVALUATIONS, Model, TinyTrainer, make_cfg
from tests.support.devices import on_device
from tests.support.readers import read_json, read_tensorboard, read_wandb, wandb_runs
from writers import add_writers_config, read_run
from writers.engine import build_monitors
from writers.integrations.detectron2 import (
    PeriodicWriter,
    WandbWriter,
    WritersMixin,
    attach,
    build_writers,
    keep_evaluation,
)

pytestmark = pytest.mark.usefixtures("asks_for_wandb")


class Trainer(WritersMixin, TinyTrainer):
    pass


def lazy(folder, **writers):
    train = {"output_dir": str(folder), "max_iter": 40, "log_period": 10}
    return OmegaConf.create({"train": train, "optimizer": {"lr": 0.1}, "writers": writers})


def simple(scale=1.0, kind=SimpleTrainer, **options):
    model = Model()
    return kind(model, itertools.repeat(scale), torch.optim.SGD(model.parameters(), 0), **options)


def with_the_hook(trainer, cfg):
    trainer.register_hooks([PeriodicWriter(build_writers(cfg))])
    return trainer


@pytest.mark.parametrize("way", [attach, with_the_hook])
def test_a_lazyconfig_project_that_is_started_twice(tmp_path, way):
    for scale in (1.0, 2.0):
        way(simple(scale), lazy(tmp_path)).train(0, 40)
    for folder, scale in [(tmp_path / "previous/1", 1), (tmp_path, 2)]:
        expected = [(step, scale) for step in (9, 19, 29, 39)]
        assert read_json(folder).series("loss_a") == expected
        assert read_wandb(folder).series("train/loss_a") == expected
        assert list(read_run(folder).scalars("loss_a").value) == [scale] * 40
    (run,) = wandb_runs(tmp_path)
    assert run.config["optimizer"] == {"lr": 0.1}
    assert run.info.display_name.endswith(f"/{tmp_path.name}")


def test_attach_leaves_losses_on_their_device_and_retires_the_default_writers(tmp_path, printed):
    class OnDevice(TinyTrainer):
        build_train_loader = staticmethod(lambda cfg: itertools.repeat(on_device(1.0)))

    cfg = make_cfg(tmp_path, "WRITERS.BACKENDS", "console,json")
    trainer = attach(OnDevice(cfg), cfg)
    trainer.train()
    assert read_json(tmp_path).steps("loss_b") == [19, 39] and len(printed) == 2
    assert read_json(tmp_path).steps("bbox/AP") == EVALUATIONS
    assert not read_tensorboard(tmp_path).scalars and not theirs._CURRENT_STORAGE_STACK
    with pytest.raises(ValueError, match="attached already"):
        attach(trainer, cfg)


class OnCpuWithAMP(AMPTrainer):
    """Theirs asserts that there is a GPU. This one also clips by itself, as detrex's does."""

    def run_step(self):
        losses = self.model(next(self._data_loader_iter))
        self.optimizer.zero_grad()
        scaler = torch.amp.GradScaler("cpu")  # wherever it is kept
        torch.autograd.backward(scaler.scale(sum(losses.values())))
        scaler.unscale_(self.optimizer)
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), 0.01)
        scaler.step(self.optimizer)
        scaler.update()


def test_the_gradient_is_measured_before_clipping_and_unscaled(tmp_path):
    backward, monitors = torch.autograd.backward, {"NORM_PERIOD": 20, "HISTOGRAM_PERIOD": 20}
    clip = ["SOLVER.CLIP_GRADIENTS.ENABLED", True, "SOLVER.CLIP_GRADIENTS.CLIP_VALUE", 0.01]
    Trainer(
        make_cfg(tmp_path / "a", *clip, "SOLVER.BASE_LR", 0.0, "WRITERS.MONITORS", monitors)
    ).train()
    trainer = simple(kind=OnCpuWithAMP, grad_scaler=torch.amp.GradScaler("cpu"))
    attach(trainer, lazy(tmp_path / "b", monitors=monitors)).train(0, 40)
    for shown in (read_tensorboard(tmp_path / name) for name in "ab"):
        assert shown.series("norm/gradient") == [(19, 2), (39, 2)]
        assert shown.histograms["gradient/weight", 19] == (1, 2, 2)
    assert torch.autograd.backward is backward


def test_a_base_class_keeps_its_own_writers_and_none_doubles(tmp_path, printed):
    class Project(TinyTrainer):
        def build_writers(self):
            own = theirs.JSONWriter(str(tmp_path / "own.json"))
            return [*super().build_writers(), WandbWriter(), own]

    class Both(WritersMixin, Project):
        pass

    Both(make_cfg(tmp_path)).train()
    assert "loss_b" in (tmp_path / "own.json").read_text() and len(printed) == 2
    assert read_json(tmp_path).steps("loss_b") == [19, 39]
    assert read_wandb(tmp_path).steps("train/loss_b") == [19, 39]


def test_a_projects_own_hook_for_the_writers_is_the_only_one(tmp_path, warnings):
    class OwnHook(Trainer):
        def build_hooks(self):
            return [hooks.PeriodicWriter(self.build_writers(), period=10)]

    class NoHook(Trainer):
        def build_hooks(self):
            return []

    class Plain(TinyTrainer):
        def build_writers(self):
            return build_writers(self.cfg)

    OwnHook(make_cfg(tmp_path / "a", "WRITERS.BACKENDS", "json,record")).train()
    assert read_json(tmp_path / "a").steps("loss_b") == [9, 19, 29, 39]
    cfg = make_cfg(tmp_path / "b", "WRITERS.BACKENDS", "json,record")
    attach(Plain(cfg), cfg).train()
    assert read_json(tmp_path / "b").steps("loss_b") == [19, 39] and not warnings
    NoHook(make_cfg(tmp_path / "c")).train()
    assert "build_hooks has no hook" in warnings[0]


def test_a_retired_wandb_writer_leaves_the_users_run_open(tmp_path):
    class WandbWriter(theirs.EventWriter):
        close = staticmethod(wandb.finish)

    class Project(TinyTrainer):
        def build_writers(self):
            return [WandbWriter()]

    cfg = make_cfg(tmp_path)
    with wandb.init(dir=tmp_path) as run:
        attach(Project(cfg), cfg).train()
        assert wandb.run is run
    assert len(wandb_runs(tmp_path)) == 1
    assert read_wandb(tmp_path).steps("train/loss_b") == [19, 39]


def test_an_evaluation_keeps_out_of_an_open_wandb_run(tmp_path, warnings):
    cfg = make_cfg(tmp_path, "WRITERS.MONITORS.NORM_PERIOD", 20)
    with wandb.init(dir=tmp_path) as run:
        kept = keep_evaluation(cfg, {"bbox": {"AP": 3}}, "model_final.pth")
        assert wandb.run is run
    assert read_wandb(kept).series("bbox/AP") == [(0, 3)] and not read_wandb(tmp_path).scalars
    assert read_run(kept).config["evaluated"]["iteration"] is None and not warnings


def test_a_setting_that_cannot_work_says_why(tmp_path, warnings):
    class WithoutOurs(Trainer):
        def build_writers(self):
            return []

    cfg = make_cfg(tmp_path, "WRITERS.MONITORS.NORM_PERIOD", 20, "WRITERS.BACKENDS", ["json"])
    WithoutOurs(cfg).train()
    assert "leaves out super().build_writers()" in warnings[0]
    with_the_hook(TinyTrainer(cfg), cfg).train()
    assert any("MONITORS.NORM_PERIOD: no effect under this hook" in each for each in warnings)
    trainer = TinyTrainer(cfg)
    trainer.register_hooks(build_monitors(cfg))
    with pytest.raises(ValueError, match=r"attach\(trainer, cfg\)"):
        trainer.train()
    with pytest.raises(
        ValueError, match=r"DATASETS\.TEST is empty\. Set WRITERS\.MONITORS\.DATASET"
    ):
        Trainer(make_cfg(tmp_path, "WRITERS.MONITORS.VAL_LOSS_PERIOD", 20))


def test_monitors_and_writers_that_the_user_registered_are_not_doubled(tmp_path):
    cfg, trainer = lazy(tmp_path, monitors={"norm_period": 20}, backends="json"), simple()
    trainer.register_hooks(build_monitors(cfg))
    attach(with_the_hook(trainer, cfg), cfg).train(0, 40)
    assert read_json(tmp_path).steps("norm/weight") == [19, 39]


def test_an_alert_is_in_detectron2s_log(tmp_path):
    handler = logging.FileHandler(tmp_path / "log.txt")
    logging.getLogger("detectron2").addHandler(handler)
    trainer = attach(simple(), lazy(tmp_path, monitors={"alerts": True}, backends="json"))
    trainer.register_hooks(
        [hooks.CallbackHook(before_step=lambda t: t.storage.put_scalar("x", float("nan")))]
    )
    try:
        trainer.train(0, 40)
    finally:
        logging.getLogger("detectron2").removeHandler(handler)
        handler.close()
    assert (tmp_path / "log.txt").read_text().count("Alert: x is nan") == 1


def test_a_projects_own_evaluation_disturbs_nothing(tmp_path):
    cfg = make_cfg(tmp_path, "SOLVER.BASE_LR", 0.5, "WANDB.ID", "training")
    Trainer(cfg).train()
    before = read_run(tmp_path).scalars()
    (tmp_path / "config.yaml").write_text(get_cfg().dump())  # as its default_setup does
    kept = keep_evaluation(cfg, {"bbox": {"AP": 3, "AP-cat": 4}}, tmp_path / "model_0000019.pth")
    assert read_run(tmp_path).config["SOLVER"]["BASE_LR"] == 0.5
    assert read_run(tmp_path).scalars().equals(before)
    assert read_json(kept).series("bbox/AP") == read_wandb(kept).series("bbox/AP") == [(19, 3)]
    assert wandb_runs(kept)[0].info.run_id != "training"
    Trainer(make_cfg(tmp_path)).train()
    assert (tmp_path / "previous/1/eval/model_0000019").is_dir() and not kept.exists()


def test_weights_of_one_name_from_two_runs_are_kept_apart(tmp_path):
    cfg, results = lazy(tmp_path, backends="json"), {"area-small": 1, "Dice-wall": 2}
    for name in "ab":
        (tmp_path / name).mkdir()
        (weights := tmp_path / name / "model_final.pth").write_text(name)
        kept = keep_evaluation(cfg, results, weights)
        assert kept == tmp_path / f"eval/{name}_model_final"
    (table,) = read_run(kept).media().query("name == 'evaluation/per_class'").path
    assert json.loads(Path(table).read_text())["rows"] == [["wall", 2]]


def test_an_override_in_capitals_adds_to_a_lazyconfigs_section(tmp_path):
    cfg = lazy(tmp_path, backends="json", monitors={"norm_period": 20, "system_period": 20})
    LazyConfig.apply_overrides(cfg, ["WRITERS.MONITORS.NORM_PERIOD=10"])
    attach(simple(), cfg).train(0, 40)
    assert read_json(tmp_path).steps("norm/weight") == [9, 19, 29, 39]
    assert read_json(tmp_path).steps("system/steps_per_sec") == [19, 39]
    assert not wandb_runs(tmp_path)


def test_a_projects_own_config_reads_our_keys_as_typed(tmp_path):
    (tmp_path / "a.yaml").write_text("SEED: 3\nWRITERS:\n  MONITORS: {SPIKE_FACTOR: 5}")
    cfg = add_writers_config(get_cfg()).clone()
    cfg.merge_from_file(str(tmp_path / "a.yaml"))
    words = "WRITERS.MONITORS.STALL_SECONDS 600 WRITERS.BACKENDS json,record SOLVER.MAX_ITER 7"
    cfg.merge_from_list(words.split())
    cfg.freeze()
    monitors = cfg.WRITERS.MONITORS
    assert (monitors.STALL_SECONDS, monitors.SPIKE_FACTOR, cfg.SEED) == (600, 5, 3)
    assert (cfg.WRITERS.BACKENDS, cfg.SOLVER.MAX_ITER) == (["json", "record"], 7)
    copy = pickle.loads(pickle.dumps(cfg))
    assert copy == cfg and type(copy) is CfgNode and copy.is_frozen()
