"""A job at a URL, killed again and again: ``vanishing_machines.py URL KILLS``.

Each attempt has a host name and a disk of its own, and that disk is deleted. After each kill, the
bucket must have all that was flushed. Prints the number of iterations of the finished run.
"""

import argparse
import os
import random
import shutil
import signal
import socket
import sys
import time
from pathlib import Path

import s3fs  # noqa: F401
from fvcore.common.checkpoint import Checkpointer

import writers
from tests.support.kill_and_resume import before_call, die, die_after
from tests.support.training import make_trainer
from writers import engine
from writers.bucket import lane, saved, shipper, turns
from writers.bucket.plain import PlainFiles
from writers.bucket.store import Store
from writers.config.build import folder_of
from writers.config.settings import Settings
from writers.run.folder import own_folder

PERIOD, CHECKPOINT_PERIOD = 5, 12
MOMENTS = ("any time", "piece", "file", "any time", "start")


def attempt(url, number, moment, chance):
    socket.gethostname = lambda: f"machine{number}"
    turns.SILENT_S, shipper.EVERY_S = 0.1, chance.choice([0.05, 15])
    lane._LOOK_EVERY_S = saved._SETTLED_S = 0.02  # noqa: SLF001
    if moment == "start":
        die_after(chance.uniform(0.2, 1.5))
    trainer = make_trainer()
    saver = Checkpointer(trainer.model, writers.local_folder(url), trainer=trainer)
    if number and (flushed := Path("flushed").read_text()):
        last, by = map(int, flushed.split())
        table = writers.read_run(url).scalars("attempt", superseded=True)
        assert ((table.step == last) & (table.value == by)).any(), flushed
    start = saver.resume_or_load("").get("iteration", -1) + 1

    class Marks(engine.HookBase):
        def before_step(self):
            time.sleep(0.004)
            trainer.storage.put_scalars(attempt=number, step=trainer.iter, smoothing_hint=False)
            if trainer.iter % 7 == 0 and trainer.storage.flush():
                Path("draft").write_text(f"{trainer.iter} {number}")
                os.replace("draft", "flushed")
            if trainer.iter == start + 2 * CHECKPOINT_PERIOD and moment:
                die_after(chance.uniform(0, 0.4) if moment == "any time" else 1)
                sending = PlainFiles, chance.choice(["send", "send_a_log"])
                owner, name = (Store, "create") if moment == "piece" else sending
                before_call(owner, name, lambda: die_after(chance.uniform(0, 0.03)))

    section = {"BACKENDS": ["json", "tensorboard", "wandb", "record"], "PERIOD": PERIOD}
    cfg = {"OUTPUT_DIR": url, "WRITERS": section}
    with own_folder(folder_of(Settings(cfg)), start > 0):
        writers.setup_wandb(cfg, argparse.Namespace(resume=True))
        trainer.register_hooks(
            [
                Marks(),
                engine.PeriodicCheckpointer(saver, CHECKPOINT_PERIOD, max_to_keep=2),
                engine.PeriodicWriter(writers.build_writers(cfg)),
            ]
        )
        if not number:  # or the next would be a new run
            trainer.train(0, 2 * CHECKPOINT_PERIOD)
        else:
            trainer.train(start, 10**6 if moment else (start // 60 + 5) * 60)
    if moment:
        die()
    print("iterations:", trainer.max_iter, flush=True)


def main(url, kills):
    make_trainer()  # the optimiser imports a lot
    writers.read_run  # noqa: B018
    for number in range(kills + 2):
        os.environ["WRITERS_CACHE"] = disk = os.path.abspath(f"disk{number}")
        is_killed = 0 < number <= kills
        if (child := os.fork()) == 0:
            moment = MOMENTS[number % len(MOMENTS)] if is_killed else None
            attempt(url, number, moment, random.Random(number))
            sys.exit()
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status == (-signal.SIGKILL if is_killed else 0), (number, status)
        shutil.rmtree(disk, ignore_errors=True)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
