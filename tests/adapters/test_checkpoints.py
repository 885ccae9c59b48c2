"""A script that was written for another logger never flushes."""

import pickle
import signal

import pytest
import torch

from tests.support.processes import run_code, wait_until
from writers import read_run
from writers.frontends import SummaryWriter

pytestmark = pytest.mark.libraries

LOGGERS = {
    "SummaryWriter": """
from writers.frontends import SummaryWriter
writer = SummaryWriter("run")
log, save = lambda i: writer.add_scalar("x", i, i), lambda: torch.save({}, "model.pt")
""",
    "wandb": """
from writers.frontends import wandb
wandb.init(log_dir="run", backends=["record"])
log, save = lambda i: wandb.log({"x": i}), lambda: torch.save({}, open("model.pt", "wb"))
""",
    "Accelerate": """
from accelerate import Accelerator
from writers.integrations.accelerate import WritersTracker
accelerator = Accelerator(cpu=True, log_with=WritersTracker("run", backends=["record"]))
accelerator.init_trackers("a")
log, save = lambda i: accelerator.log({"x": i}, i), lambda: accelerator.save_state("model")
""",
}


@pytest.mark.parametrize("logger", LOGGERS)
def test_a_kill_right_after_a_checkpoint_leaves_no_gap(tmp_path, logger):
    then = "[log(i) for i in range(7)]; save(); signal.raise_signal(signal.SIGKILL)"
    run_code(f"import signal, torch{LOGGERS[logger]}{then}", cwd=tmp_path, status=-signal.SIGKILL)
    assert list(read_run(tmp_path / "run").scalars("x").step) == list(range(7))


def test_a_step_that_is_logged_after_its_save_needs_no_timed_write(tmp_path, monkeypatch):
    monkeypatch.setattr("writers.run.run.WRITE_EVERY_S", 1000)
    with SummaryWriter(tmp_path) as writer:
        torch.save({}, tmp_path / "model.pt")
        writer.add_scalar("x", 1, 0)
        assert wait_until(lambda: list(read_run(tmp_path).scalars().value), 20) == [1]


def test_torch_save_works_as_before(tmp_path):
    with SummaryWriter(tmp_path):
        pickle.loads(pickle.dumps(torch.save))(obj=torch.ones(1), f=tmp_path / "a.pt")
    torch.save(pickle.loads(pickle.dumps(torch.load(tmp_path / "a.pt"))), tmp_path / "b.pt")
    assert torch.load(tmp_path / "b.pt").item() == 1
