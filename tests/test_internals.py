"""Each private name of another library that we use is still there, and means what we take it to."""

import multiprocessing
import re

import lightning
import numpy as np
import pytest
import torch
import wandb

from tests.support.processes import ROOT, run_code
from tests.support.versions import needs_compile
from writers import internals

pytestmark = pytest.mark.libraries


def test_no_other_module_names_one():
    """ruff finds those that are attributes, and this those that are strings."""
    found = {
        name
        for path in ROOT.glob("writers/**/*.py")
        if path.name != "internals.py"
        for name in re.findall(r'(?:get|has)attr\([^,]+, "(_[a-z]\w*)"', path.read_text())
    }
    ours, of_detectron2 = {"_run", "_paths"}, {"_trainer", "_val_metric", "_write_metrics"}
    of_detectron2 |= {"_dataset_name", "_distributed", "_evaluators", "_metadata"}
    assert found <= ours | of_detectron2


def test_python():
    child = multiprocessing.get_context("spawn").Process(daemon=True)
    assert internals.is_starting_a_daemon()
    del child


def test_torchs_store():
    store = torch.distributed.HashStore()
    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    try:
        assert internals.default_store().add("key", 2) == 2
    finally:
        torch.distributed.destroy_process_group()


def test_torchs_fused_calls():
    copies = internals.copies_of(tensors := [torch.full((4,), 300.0), torch.ones(1)])
    internals.subtract_from(copies, [each * 2 for each in tensors])
    assert torch.stack(internals.norms_of(copies)).tolist() == [600, 1] and tensors[1] == 1
    assert internals.norms_of([tensors[0].half()])[0].item() == 600
    assert internals.divided([torch.ones(())], [4.0])[0] == 0.25
    assert internals.versions_of([tensors[0], None, tensors[1].add_(1)]) == [0, 1]


@needs_compile
def test_torchs_wrappers():
    from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper

    model = torch.compile(
        torch.nn.ModuleDict({"module": checkpoint_wrapper(torch.nn.Linear(1, 1))})
    )
    assert {internals.unwrapped(model, name) for name, _ in model.named_modules()} == {"", "module"}


@needs_compile
def test_torchs_compiler():
    plain = internals.never_compiled(lambda: torch.compiler.is_dynamo_compiling())
    assert torch.compile(lambda x: x + plain(), backend="eager")(torch.zeros(1)).item() == 0


def test_lightning(tmp_path):
    seen = []

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(1, 1)

        def training_step(self, batch):
            return self.layer(batch).sum()

        def configure_optimizers(self):
            seen.append(internals.loaded_step_and_epoch(internals.trainer_of(self)))
            return torch.optim.SGD(self.parameters(), 0.1)

    for steps, checkpoint in [(3, None), (5, tmp_path / "a.ckpt")]:
        trainer = lightning.Trainer(max_steps=steps, logger=False, default_root_dir=tmp_path)
        trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(9, 1)), ckpt_path=checkpoint)
        trainer.save_checkpoint(tmp_path / "a.ckpt")
        assert internals.logged_step(trainer) == steps
    assert seen[0] is None and seen[1][0] == 3


def test_wandb(tmp_path):
    run, calls = wandb.init(dir=tmp_path), []
    internals.around_finish(run, lambda: calls.append("before"), lambda: calls.append("after"))
    run.finish(exit_code=3)
    assert (calls, internals.exit_code_of(run)) == (["before", "after"], 3)


def test_wandbs_calls(tmp_path):
    run, heard = wandb.init(dir=tmp_path), []
    internals.around_calls(
        run,
        lambda _, *row: heard.append(row),
        lambda _, new: heard.append(new),
        lambda: heard.append("?"),
    )
    internals.around_config(run, lambda _, **change: heard.append(change))
    internals.around_the_end(
        run,
        lambda end, *code, **named: (heard.append((*code, *named.values())), end(*code, **named)),
        bool,
    )
    internals.set_quietly(run.config, {"quiet": 1})
    run.log({"a": 1}, 2, False)
    run.summary["b"], run.config.c = 3, 4
    assert run.summary.get("a") is None and run.config.quiet == 1
    run.finish(5)
    assert heard[:5] == [({"a": 1}, 2, False), {"b": 3}, {"key": "c", "val": 4}, "?", (5,)]


def test_wandbs_media():
    box, names = {"position": dict.fromkeys(["minX", "maxX", "minY", "maxY"], 0)}, {1: "cat"}
    image = wandb.Image(
        np.zeros((2, 2), np.uint8),
        caption="c",
        masks={"m": {"mask_data": np.ones((2, 2)), "class_labels": names}},
        boxes={"b": {"box_data": [box | {"class_id": 1}], "class_labels": names}},
    )
    (path, caption), (masks, boxes) = (
        internals.file_and_caption(image),
        internals.masks_and_boxes(image),
    )
    assert path.endswith(".png") and caption == "c" and masks["m"][0].endswith(".png")
    assert masks["m"][1] == names and boxes == {"b": ([box | {"class_id": 1}], names)}


def test_the_names_that_subclasses_fill_in_and_settings_that_are_looked_up():
    from mmengine.visualization import BaseVisBackend
    from torch.utils.tensorboard import SummaryWriter

    assert "_get_file_writer" in SummaryWriter.add_graph.__code__.co_names
    assert "_save_dir" in BaseVisBackend.__init__.__code__.co_names
    assert "_init_env" in BaseVisBackend.__abstractmethods__
    assert {"_disable_meta", "x_disable_meta"} & {*dir(wandb.Settings())}


def test_mlflow(tmp_path):
    code = """
        import sys, mlflow
        from writers import internals
        mlflow.set_tracking_uri("sqlite:///store.db")
        assert internals.chosen_experiment() is None
        assert mlflow.set_experiment("a").experiment_id == internals.chosen_experiment()
        mlflow.log_text("text", "a.txt")
        assert mlflow.active_run().info.run_id in internals.artifact_paths()
    """
    run_code(code, cwd=tmp_path)
