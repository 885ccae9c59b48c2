"""Kills training at seeded random moments and resumes it: ``kill_and_resume.py FOLDER KILLS``.

Each attempt is a fork of this process, which has done the slow imports, and dies together with
W&B's helper, as on a preempted machine. Prints the number of iterations of the finished run.
"""

import argparse
import os
import random
import signal
import sys
import threading
import time
from contextlib import suppress

import numpy as np
import psutil
import pyarrow  # noqa: F401
import torch
import wandb  # noqa: F401
from fvcore.common.checkpoint import Checkpointer

import writers
from tests.support.training import make_trainer
from writers import engine
from writers.config.build import folder_of
from writers.config.settings import Settings
from writers.delivery import position, recorder
from writers.run.folder import own_folder

PERIOD, CHECKPOINT_PERIOD, EVAL_PERIOD = 5, 12, 6
MOMENTS = ("any time", "start", "checkpoint", "go_back", "follow", "evaluation")


def die():
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            child.kill()
    os.kill(os.getpid(), signal.SIGKILL)


def die_after(seconds):
    threading.Timer(seconds, die).start()


def before_call(owner, name, action):
    real = getattr(owner, name)
    setattr(owner, name, lambda *arguments, **options: action() or real(*arguments, **options))


def attempt(folder, number, moment, chance):
    recorder.TICK_S = chance.choice([0.005, recorder.TICK_S])
    position.BOOKMARK_VALUES = chance.choice([40, position.BOOKMARK_VALUES])
    trainer = make_trainer()
    saver = Checkpointer(trainer.model, folder, trainer=trainer)
    start = saver.resume_or_load("").get("iteration", -1) + 1

    class Marks(engine.HookBase):
        def before_step(self):
            time.sleep(0.002)
            trainer.storage.put_scalars(attempt=number, smoothing_hint=False)
            trainer.storage.put_scalars(step=trainer.iter, count=1)
            if moment and trainer.iter == start:
                die_after(chance.uniform(0, 0.4) if moment == "any time" else 1.5)

    def evaluate():
        trainer.storage.put_image("image", np.full((2, 2), number, np.uint8))
        if moment == "evaluation" and chance.random() < 0.3:
            die()
        return {"AP": number}

    if moment == "start":
        die_after(chance.uniform(0, 0.5))
    elif moment == "checkpoint":
        before_call(
            torch,
            "save",
            lambda: die_after(chance.uniform(0, 0.003)) if chance.random() < 0.4 else None,
        )
    elif moment in ("go_back", "follow"):
        before_call(position.Position, moment, lambda: die_after(chance.uniform(0, 0.02)))
    section = {"BACKENDS": ["json", "tensorboard", "wandb", "record"], "PERIOD": PERIOD}
    cfg = {
        "OUTPUT_DIR": folder,
        "WRITERS": section | {"METRICS": [{"match": "count", "reduce": "sum"}]},
    }
    with own_folder(folder_of(Settings(cfg)), start > 0):
        writers.setup_wandb(cfg, argparse.Namespace(resume=True))
        trainer.register_hooks(
            [
                Marks(),
                engine.PeriodicCheckpointer(saver, CHECKPOINT_PERIOD),
                engine.EvalHook(EVAL_PERIOD, evaluate),
                engine.PeriodicWriter(writers.build_writers(cfg)),
            ]
        )
        trainer.train(start, 10**6 if moment else (start // 60 + 1) * 60)
    print("iterations:", trainer.max_iter, flush=True)


def main(folder, kills):
    make_trainer()  # the optimiser imports a lot
    for number in range(kills + 1):
        if (child := os.fork()) == 0:
            moment = MOMENTS[number % len(MOMENTS)] if number < kills else None
            attempt(folder, number, moment, random.Random(number))
            sys.exit()
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status == (-signal.SIGKILL if number < kills else 0), (number, status)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
