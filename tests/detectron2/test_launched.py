"""A project's own scripts under `writers run`, which know nothing of this library."""

import json

import pytest

from tests.support.launching import launch, script
from writers import read_run

PROJECT = """
    import os, sys, torch
    from detectron2.checkpoint import DetectionCheckpointer, PeriodicCheckpointer
    from detectron2.config import get_cfg
    from detectron2.engine import DefaultTrainer, default_argument_parser, default_setup
    from detectron2.engine import default_writers
    from detectron2.utils.events import EventStorage, get_event_storage

    args, cfg = default_argument_parser().parse_args(), get_cfg()
    cfg.merge_from_list(["OUTPUT_DIR", "out", "SOLVER.MAX_ITER", 80, "SOLVER.STEPS", ()])
    cfg.SOLVER.CHECKPOINT_PERIOD, cfg.MODEL.DEVICE = 20, "cpu"
    default_setup(cfg, args)

    class Model(torch.nn.Linear):
        def forward(self, x):
            if get_event_storage().iter == 55 and not args.resume:
                os.kill(os.getpid(), 9)
            return {"total_loss": super().forward(x).sum() * 0 + args.resume}
"""
WITH_A_TRAINER = """
    class Trainer(DefaultTrainer):
        build_model = classmethod(lambda *_: Model(1, 1))
        build_train_loader = classmethod(lambda *_: [torch.ones(1)] * 80)

    trainer = Trainer(cfg)
    trainer.resume_or_load(args.resume)
    trainer.train()
"""
PLAIN = """
    checkpointer = DetectionCheckpointer(model := Model(1, 1), "out")
    start = checkpointer.resume_or_load("", resume=args.resume).get("iteration", -1) + 1
    saver, writers = PeriodicCheckpointer(checkpointer, 20), default_writers("out", 80)
    with EventStorage(start) as storage:
        for storage.iter in range(start, 80):
            storage.put_scalars(**model(torch.ones(1)))
            for writer in writers if storage.iter % 20 == 19 else ():
                writer.write()
            saver.step(storage.iter)
"""


@pytest.mark.parametrize("loop", [WITH_A_TRAINER, PLAIN], ids=["train_net", "plain_train_net"])
def test_a_kill_and_a_resume_leave_one_history(tmp_path, loop):
    command = script(tmp_path, PROJECT, loop)
    launch(tmp_path, command).finish(-9)
    launch(tmp_path, [*command, "--resume"]).finish()
    run = read_run(tmp_path / "out")
    assert run.attempts.status.tolist() == ["killed", "finished"]
    assert run.scalars("total_loss").value.tolist() == [0] * 40 + [1] * 40
    rows = map(json.loads, (tmp_path / "out/metrics.json").read_text().splitlines())
    assert [row["iteration"] for row in rows if "total_loss" in row] == [19, 39, 59, 79]
    assert run.config["SOLVER"]["MAX_ITER"] == 80 and "iter: 79" in run.output()
