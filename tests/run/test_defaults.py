"""Under default settings nothing is wrong, lost or leaked."""

import os
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.support.processes import run_code, start_code
from tests.support.readers import wandb_runs
from writers import EventWriter, get_cfg, get_event_storage, open_run, read_run, read_runs
from writers.cli.main import main
from writers.config.settings import Settings
from writers.frontends import SummaryWriter


def with_project(cfg):
    cfg.WANDB.PROJECT = "tests"
    return cfg


@pytest.mark.parametrize(
    ("cfg", "variable", "is_used"),
    [
        (None, "WANDB_API_KEY", False),
        (get_cfg(), None, False),
        ({"wandb": {"enabled": False, "project": "a"}}, "WANDB_PROJECT", False),
        ({"WRITERS": {"BACKENDS": ["json"]}, "WANDB": {"PROJECT": "a"}}, None, False),
        (None, "WANDB_PROJECT", True),
        (with_project(get_cfg()), None, True),
        ({"wandb": {"project": "a"}}, None, True),
        ({"wandb": True}, None, True),
        ({"WRITERS": {"BACKENDS": ["wandb"]}}, None, True),
    ],
)
def test_wandb_is_used_only_when_asked_for(monkeypatch, cfg, variable, is_used):
    if variable:
        monkeypatch.setenv(variable, "0" * 40)
    assert Settings(cfg).uses("wandb") == is_used


def test_a_run_that_names_nothing_never_loads_wandb(tmp_path):
    code = "import sys, writers; writers.open_run('a').log({'x': 1}); print('wandb' in sys.modules)"
    assert run_code(code, cwd=tmp_path).startswith("False")


@pytest.mark.parametrize(
    ("ending", "code", "status"),
    [
        ("sys.exit(1)", 1, "failed"),
        ("exit('The loss is NaN')", 1, "failed"),
        ("sys.exit(0)", 0, "finished"),
        ("try: sys.exit(1)\nexcept SystemExit as error: error.code", 0, "finished"),
    ],
)
def test_the_exit_code_counts_outside_a_block(tmp_path, ending, code, status):
    start = "import sys, writers\nwriters.open_run('a', ['wandb', 'record']).log({'x': 1})\n"
    run_code(start + ending, cwd=tmp_path, status=code)
    assert read_run(tmp_path / "a").status == status
    assert wandb_runs(tmp_path / "a")[0].exit_code == code


def test_patches_are_undone_when_the_last_run_closes(tmp_path):
    before = torch.save, sys.exit
    with SummaryWriter(tmp_path / "a"):
        SummaryWriter(tmp_path / "b").close()
        assert torch.save is not before[0] and sys.exit is not before[1]
    assert (torch.save, sys.exit) == before


def test_images_that_were_delivered_are_released(tmp_path):
    code = """
        import gc, numpy, sys, writers
        from writers.events.snapshots import Snapshot
        with writers.open_run(sys.argv[1], ["tensorboard", "record"], 5) as run:
            for step in range(100):
                run.put_image("image", numpy.zeros((1024, 1024), numpy.uint8))
                run.step()
            run.flush()
            print(sum(type(each) is Snapshot for each in gc.get_objects()))
    """
    assert int(run_code(code, tmp_path)) <= 16


def test_a_hand_written_writer_still_gets_them_all(tmp_path):
    class Reader(EventWriter):
        def write(self):
            self.count = len(get_event_storage()._vis_data)

    reader = Reader()
    with open_run(tmp_path, ["record"]) as run:
        for _ in range(20):
            run.put_image("image", np.zeros((1024, 1024), np.uint8))
        reader.write()
    assert reader.count == 20


@pytest.mark.parametrize("step", [0.25, np.float32(2.5), torch.tensor(1.5)])
def test_a_fractional_step_is_refused(tmp_path, step):
    with open_run(tmp_path, ["record"]) as run:
        with pytest.raises(ValueError, match="whole number"):
            run.log({"x": 1}, step)
        run.log({"x": 1}, step * 4)
    assert list(read_run(tmp_path).scalars().step) == [step * 4]


def test_a_config_reads_back_or_is_refused_when_given(tmp_path):
    odd = os.fsdecode(b"data/\xff")
    with open_run(tmp_path / "a", ["record"], cfg={"path": Path(odd), odd: "\x00\x85: #"}):
        pass
    assert {"path": "data/\\udcff", "data/\\udcff": "\x00\x85: #"}.items() <= read_run(
        tmp_path / "a"
    ).config.items()
    with pytest.raises(ValueError, match="over 100,000 values"):
        open_run(tmp_path / "b", cfg={"ids": list(range(100_001))}).log({"x": 1})
    assert not (tmp_path / "b").exists()


def test_checkpoints_move_with_their_run_and_the_one_that_is_named_also_stays(tmp_path):
    names = ["model_0000004.pth", "model_0000009.pth", "model_final.pth"]
    with open_run(tmp_path, ["record"]) as run:
        run.log({"x": 1})
    for name in [*names, "pretrained.pth"]:
        (tmp_path / name).write_text(name)
    (tmp_path / "last_checkpoint").write_text(names[-1])
    with open_run(tmp_path, ["record"], cfg={"MODEL": {"WEIGHTS": str(tmp_path / names[0])}}):
        (tmp_path / names[0]).write_text("the new run's")
    assert [path.read_text() for path in sorted(tmp_path.glob("previous/1/*.pth"))] == names
    assert sorted(path.name for path in tmp_path.glob("*.pth")) == [names[0], "pretrained.pth"]


def test_a_later_reader_is_told_of_a_loss(tmp_path, capsys):
    code = """
        import random, resource, sys, writers
        with writers.open_run(sys.argv[1], ["record"]) as run:
            for step in range(500):
                run.log({f"m{n}": random.random() for n in range(20)}, step=step)
                if step == 49 and run.flush():
                    resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[2]), -1))
    """
    for limit in (6000, 10):  # with the second, not even the facts can be written
        run_code(code, tmp_path / str(limit), limit)
        main(["show", str(tmp_path / str(limit)), "-m", "m0"])
        assert "Attempt 0 lost its last" in capsys.readouterr().out


@pytest.mark.faults
def test_no_reader_raises_while_a_run_starts_anew(tmp_path):
    code = """
        import logging, sys, time, writers
        logging.getLogger("writers").setLevel(logging.ERROR)
        for number in range(75):
            with writers.open_run(sys.argv[1], ["json", "record"], resume=number % 3 > 0) as run:
                for step in range(number % 3 == 2, 4):
                    run.log({"loss": 1, "text": "a"}, step)
                    step == 1 and run.flush()
    """
    for name in "ab":
        with open_run(tmp_path / name, ["record"]) as run:
            run.log({"loss": 2})
    job, kept, statuses = start_code(code, tmp_path / "a"), read_run(tmp_path / "a"), set()
    while job.process.poll() is None:
        table = read_runs(tmp_path).table()
        assert "b" in set(table.run)
        for run in (kept, read_run(tmp_path / "a")):
            assert set(run.scalars().value) <= {1, 2} and len(run.curves()) <= 4
            assert len(run.attempts) <= 2 and len(run.media()) <= 4 and run.config is not None
            statuses |= {*table.status, run.status}
    job.finish()
    assert statuses == {"running", "finished"}
