"""Scripts that were written for other loggers, unchanged: a kill, a resume and one history."""

import sys

import pytest

from tests.support.commands import writers
from tests.support.launching import launch, script
from tests.support.processes import run_code
from tests.support.readers import wandb_runs
from writers import read_run, read_runs

pytestmark = pytest.mark.trainers

START = "import os, sys, torch\nagain = os.path.exists('once'); open('once', 'w')\n"
LOOP = """
    for step in range(20 if again else 0, 50):
        log(step, float(again))
        if step == 30:
            torch.save({}, "model.pt")
        if step == 35 and not again:
            os.kill(os.getpid(), 9)
"""
LOGGERS = {
    "torch": """
        from torch.utils.tensorboard import SummaryWriter
        class Mine(SummaryWriter):
            def log(self, step, value): self.add_scalar("loss", value, step)
        log = Mine("out").log
    """,
    "tensorboardX": """
        from tensorboardX import SummaryWriter
        writer = SummaryWriter()
        log = lambda step, value: writer.add_scalar("loss", value, step, display_name="")
    """,
    "wandb": """
        import wandb
        wandb.init(id="a", resume="allow")
        log = lambda step, value: wandb.log({"loss": value}, step=step)
    """,
}


def twice(folder, command, *options):
    launch(folder, command, *options).finish(-9)
    return launch(folder, command, *options).finish()


def curve(run, name):
    return run.scalars(name)[["step", "value"]].values.tolist()


@pytest.mark.parametrize("logger", LOGGERS)
def test_a_plain_loop(tmp_path, logger):
    to = ["--to", "wandb"] * (logger == "torch")
    twice(tmp_path, script(tmp_path, START, LOGGERS[logger], LOOP), "--dir", "out", *to)
    (run,) = read_runs(tmp_path).values()
    assert run.attempts.status.tolist() == ["killed", "finished"]
    assert curve(run, "loss") == [[step, step >= 20] for step in range(50)]
    assert "Resumed at 20" in writers("show", tmp_path / "out")
    if to:
        rows = [row for each in wandb_runs(tmp_path / "out") for row in each.rows]
        assert [row["iteration"] for row in rows] == [*range(50)]


def test_stable_baselines(tmp_path):
    code = """
        from stable_baselines3 import A2C
        import gymnasium
        options = {"env": gymnasium.make("CartPole-v1"), "tensorboard_log": "out"}
        model = A2C.load("model", **options) if again else A2C("MlpPolicy", seed=0, **options)
        if not again:
            model.learn(200, log_interval=2).save("model")
        model.learn(200 if again else 100, log_interval=2, reset_num_timesteps=False)
        again or os.kill(os.getpid(), 9)
    """
    twice(tmp_path, script(tmp_path, START, code))
    (run,) = read_runs(tmp_path).values()
    assert run.scalars("train/value_loss").step.tolist() == [*range(10, 401, 10)]
    assert run.status == "finished"


def test_lightning(tmp_path):
    code = """
        import glob, lightning
        class Model(lightning.LightningModule):
            def __init__(self, rate=0.1):
                super().__init__(); self.save_hyperparameters(); self.a = torch.nn.Linear(1, 1)
            def configure_optimizers(self): return torch.optim.SGD(self.parameters(), 0.1)
            def training_step(self, batch, _):
                self.log("loss", float(again))
                if self.global_step == 28 and not again:
                    self.logger.experiment.flush(); os.kill(os.getpid(), 9)
                return self.a(batch).sum()
        trainer = lightning.Trainer(max_epochs=5, log_every_n_steps=1)
        last = [*glob.glob("lightning_logs/*/checkpoints/*"), None][0]
        trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(10, 1)), ckpt_path=last)
    """
    twice(tmp_path, script(tmp_path, START, code))
    run = read_run(tmp_path / "lightning_logs/version_1")
    assert curve(run, "loss") == [[step, step >= 20] for step in range(50)]
    assert run.config["rate"] == 0.1 and run.output().count("Epoch 4") == 1


def test_hugging_face(tmp_path):
    code = """
        from transformers import Trainer, TrainingArguments
        class Model(torch.nn.Module):
            def __init__(self): super().__init__(); self.a = torch.nn.Linear(1, 1)
            def forward(self, x):
                if trainer.state.global_step == 28 and not again: os.kill(os.getpid(), 9)
                return {"loss": self.a(x).sum() * 0 + again}
        steps = {"max_steps": 50, "save_steps": 20, "logging_steps": 1}
        args = TrainingArguments("out", report_to="tensorboard", use_cpu=True, **steps)
        trainer = Trainer(Model(), args, train_dataset=[{"x": torch.ones(1)}] * 80)
        trainer.train(resume_from_checkpoint=again or None)
    """
    twice(tmp_path, script(tmp_path, START, code))
    (run,) = read_runs(tmp_path).values()
    assert curve(run, "train/loss") == [[step, step > 20] for step in range(1, 51)]
    assert [*tmp_path.glob("out/runs/*tfevents*")] and run.status == "finished"


def test_torchrun_names_the_rank_that_failed_first(tmp_path):
    code = """
        import torch.distributed as dist
        from torch.utils.tensorboard import SummaryWriter
        dist.init_process_group("gloo")
        rank, again = dist.get_rank(), len(sys.argv) > 1
        writer = SummaryWriter("out") if rank == 0 else None
        for step in range(20 if again else 0, 50):
            if rank == 1 and step == 30 and not again:
                raise ValueError("a bad batch")
            dist.barrier()
            writer and writer.add_scalar("loss", again, step)
    """
    script(tmp_path, "import sys\n", code)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    launch(tmp_path, [*torchrun, "train.py"]).finish(1)
    run = read_run(tmp_path / "out")
    assert run.attempts.cause[0] == "Rank 1 raised ValueError at train.py:10: a bad batch."
    launch(tmp_path, [*torchrun, "train.py", "again"]).finish()
    assert curve(run, "loss") == [[step, step >= 20] for step in range(50)]


def test_patch_reaches_a_name_that_was_imported_before(tmp_path):
    code = """
        import pickle, tensorboardX, writers
        from torch.utils.tensorboard import SummaryWriter
        class Mine(SummaryWriter):
            def __init__(self, folder): SummaryWriter.__init__(self, folder)
            def add_scalar(self, *arguments): SummaryWriter.add_scalar(self, *arguments)
        writers.patch(), writers.patch()
        with pickle.loads(pickle.dumps(Mine("a"))) as writer:
            assert isinstance(writer, Mine)
            writer.add_scalar("a b", 1, 2)
        with tensorboardX.SummaryWriter(logdir="b") as writer, writer.use_metadata(global_step=2):
            writer.add_scalar("a b", 1)
        tensorboardX.SummaryWriter("c", write_to_disk=False).add_scalar("a", 1)
    """
    run_code(code, cwd=tmp_path)
    runs = read_runs(tmp_path)
    assert [each.status for each in runs.values()] == ["finished"] * 2
    assert curve(runs["a"], "a b") == curve(runs["b"], "a_b") == [[2, 1]]


def test_each_logger_with_no_folder_has_a_run_in_dir_at_each_start(tmp_path):
    code = """
        import wandb
        from torch.utils.tensorboard import SummaryWriter
        wandb.init()
        wandb.log({"loss": 0})
        for value, comment in enumerate(["", "_val"], 1):
            SummaryWriter(comment=comment).add_scalar("loss", value, 0)
    """
    for _ in range(2):
        assert "W&B alone" not in launch(tmp_path, script(tmp_path, code), "--dir", "out").finish()
    found = {k: curve(run, "loss") for k, run in read_runs(tmp_path).items() if "wandb/" not in k}
    assert found == {"out": [[0, 0]], "out/2": [[0, 1]], "out/val": [[0, 2]]}
