import math
import os
import pty
import subprocess
import sys
from contextlib import suppress

import pytest
import torch

from tests.support.devices import on_device
from tests.support.processes import ROOT, TRAIN_NET, wait_until
from tests.support.readers import read_tensorboard, wandb_runs
from tests.support.training import make_trainer
from writers import build_writers, engine, get_event_storage, read_run


def train(trainer, folder, steps, monitors, backends=("record",), val_loader=None, hooks=()):
    cfg = {"OUTPUT_DIR": folder, "SOLVER": {"IMS_PER_BATCH": 8}}
    cfg["WRITERS"] = {"BACKENDS": backends, "MONITORS": monitors, "PERIOD": 5}
    listed = engine.build_monitors(cfg, val_loader)
    trainer.register_hooks([*listed, *hooks, engine.PeriodicWriter(build_writers(cfg))])
    trainer.train(0, steps)
    return read_run(folder)


class Stateful(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.BatchNorm1d(2), torch.nn.Dropout())
        self.register_buffer("calls", torch.zeros(()))
        self.normaliser = 1

    def forward(self, batch):
        get_event_storage().put_scalar("inside", 1)
        self.calls += 1
        self.normaliser += 1
        noise = torch.rand(()) * self.layers[1].training
        return self.layers(batch).square().mean() + noise


def test_the_validation_loss_leaves_training_as_it_was(tmp_path):
    results = []
    for period in (0, 5):
        torch.manual_seed(0)
        trainer, held_out = make_trainer([torch.rand(4, 2)], Stateful()), [torch.ones(4, 2) * 9] * 3
        monitors = {"VAL_LOSS_PERIOD": period, "VAL_LOSS_BATCHES": 2}
        backends = ["record", "tensorboard"]
        run = train(trainer, tmp_path / str(period), 10, monitors, backends, lambda v=held_out: v)
        losses = [list(run.scalars(name).value) for name in ("total_loss", "inside")]
        results.append((losses, trainer.model.normaliser, trainer.model.state_dict()))
    torch.testing.assert_close(*results, rtol=0, atol=0)
    expected = trainer.model.layers.eval()(held_out[0]).square().mean().item()
    assert read_tensorboard(tmp_path / "5/val").series("total_loss")[1] == (
        9,
        pytest.approx(expected),
    )


def test_norms_and_histograms_have_their_own_periods_and_do_not_sync(tmp_path):
    trainer = make_trainer([on_device(1.0)])
    trainer.model.weight = torch.nn.Parameter(on_device(1.0))
    trainer.optimizer = torch.optim.SGD(trainer.model.parameters(), 0.1)
    run = train(trainer, tmp_path, 6, {"NORM_PERIOD": 2, "HISTOGRAM_PERIOD": 3})
    assert list(run.scalars("norm/weight").value) == pytest.approx([0.8**2, 0.8**4, 0.8**6])
    assert list(run.scalars("norm/gradient").value) == pytest.approx([1.6, 2 * 0.8**3, 2 * 0.8**5])
    assert list(run.media().name) == ["gradient/weight", "weight/weight"] * 2


def test_throughput_and_use(tmp_path):
    table = train(make_trainer(), tmp_path, 10, {"SYSTEM_PERIOD": 5}).scalars("system/*")
    last = dict(table[table.step == 9][["name", "value"]].itertuples(index=False))
    assert last["system/samples_per_sec"] == 8 * last["system/steps_per_sec"] > 0
    assert last["system/process_memory_mb"] > 50 and 0 <= last["system/cpu_percent"] <= 100


def test_alerts_reach_the_console_the_record_and_wandb(tmp_path, warnings):
    class Trouble(engine.HookBase):
        def before_step(self):
            trainer.storage.put_scalar("ratio", math.inf if trainer.iter >= 7 else 1)
            if trainer.iter == 12:
                wait_until(lambda: "alerts/stall" in set(read_run(tmp_path).media().name))

    trainer = make_trainer([0.0] * 33 + [1000.0, 900.0] + [0.0] * 9)
    trainer.optimizer.param_groups[0]["lr"] = 0
    hooks = [Trouble(), engine.EvalHook(5, lambda: {"APs": math.nan})]
    run = train(
        trainer,
        tmp_path,
        35,
        {"ALERTS": True, "STALL_SECONDS": 1},
        ["record", "wandb"],
        hooks=hooks,
    )
    expected = [
        "ratio is inf at iteration 7.",
        "time: iteration 12 has run for over 1 s.",
        "total_loss jumped to 1001 at iteration 33, from about 1.",
    ]
    assert warnings == [f"Alert: {message}" for message in expected]
    assert list(run.media().step) == [7, 12, 33]
    assert [alert.text for alert in wandb_runs(tmp_path)[0].all("alert")] == expected


def test_a_terminal_gets_a_bar_and_the_log_file_plain_lines(tmp_path):
    ours, theirs = pty.openpty()
    options = ["WRITERS.MONITORS.PROGRESS_BAR=on", "WRITERS.BACKENDS=console", "SOLVER.MAX_ITER=40"]
    env = os.environ | {"PYTHONPATH": str(ROOT), "TERM": "xterm", "COLUMNS": "120"}
    job = subprocess.Popen(
        [sys.executable, TRAIN_NET, *options], cwd=tmp_path, stdout=theirs, env=env
    )
    os.close(theirs)
    screen = b""
    with suppress(OSError):
        while chunk := os.read(ours, 4096):
            screen += chunk
    os.close(ours)
    assert job.wait() == 0
    assert b"40/40" in screen and b"total_loss: " in screen and b"iter: 19" not in screen
    log = (tmp_path / "output/digits/log.txt").read_text()
    assert "iter: 19  total_loss" in log and "\x1b" not in log
