"""A job that outlives SLURM's time limit: at SIGUSR1 it saves a checkpoint and requeues itself.

Whether it ends that way or is killed, the next start goes on with the same logs, on any node.
"""

import argparse
import os
import signal
import subprocess
import threading
import time
from pathlib import Path

import torch

import writers

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--output", type=Path, default=Path("output/slurm"))
parser.add_argument("--steps", type=int, default=100_000)
args = parser.parse_args()

time_is_up = threading.Event()
signal.signal(signal.SIGUSR1, lambda *_: time_is_up.set())

model = torch.nn.Linear(8, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
checkpoint, start = args.output / "checkpoint.pt", 0
if checkpoint.exists():
    state = torch.load(checkpoint)
    model.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])
    start = state["next_step"]


def save(next_step: int) -> None:
    state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
    torch.save(state | {"next_step": next_step}, draft := checkpoint.with_suffix(".draft"))
    draft.replace(checkpoint)


with writers.open_run(args.output, ["json", "tensorboard", "record"], start_iter=start) as storage:
    for step in range(start, args.steps):
        batch = torch.randn(32, 8)
        loss = (model(batch) - batch.sum(1, keepdim=True)).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        time.sleep(0.001)  # in place of a real model

        storage.put_scalar("loss", loss)
        storage.step()
        must_stop = time_is_up.is_set() and step + 1 < args.steps
        if must_stop or (step + 1) % 500 == 0 or step + 1 == args.steps:
            storage.flush()  # first, so that the logs are never behind the checkpoint
            save(step + 1)
        if must_stop:
            break

if storage.iter < args.steps:
    subprocess.run(["scontrol", "requeue", os.environ["SLURM_JOB_ID"]], check=True)
