"""Random calls on torch's `SummaryWriter` and on ours. ``SEEDS=200`` tries more.

No tag's step goes back, since ours then hides the steps that are trained again, on purpose.
"""

import multiprocessing
import os
import random

import numpy as np
import pytest
import torch
from torch.utils import tensorboard

from tests.support.readers import event_contents
from writers import read_run
from writers.frontends import SummaryWriter

pytestmark = pytest.mark.libraries

SEEDS = range(int(os.environ.get("SEEDS", 6)))


def call(rng, writer, who, step):
    numbers = np.random.default_rng(rng.randrange(99))
    x, time = rng.uniform(-9, 9), rng.choice([None, None, 5.0 + step])
    value = rng.choice([x, int(x), np.float32(x), torch.tensor(x), torch.tensor([x]), float("nan")])
    calls = [
        *[lambda: writer.add_scalar(f"{who}/{rng.choice('abc')}", value, step, time)] * 8,
        lambda: writer.add_scalars(f"{who}/group", {"one": x, "two": -x}, step),
        lambda: writer.add_histogram(f"{who}/weights", numbers.normal(size=50), step),
        lambda: writer.add_image(f"{who}/image", numbers.random((3, 4, 5)), step),
        lambda: writer.add_images(f"{who}/images", numbers.random((3, 1, 4, 5)), step),
        lambda: writer.add_text(f"{who}/text", f"*{x}*", step),
        lambda: writer.add_audio(f"{who}/sound", numbers.random(20), step, 8000),
        lambda: writer.add_pr_curve(f"{who}/pr", numbers.random(9) > 0.5, numbers.random(9), step),
        lambda: writer.add_hparams({"lr": x}, {"score": x}, run_name=f"{who} {step}"),
        writer.flush,
        writer.close,  # the next call opens it again
    ]
    mistakes = [
        lambda: writer.add_scalar(f"{who}/a", [1, 2], step),
        lambda: writer.add_scalar(f"{who}/a", torch.ones(2), step),
        lambda: writer.add_image(f"{who}/image", np.ones((3, 4, 5)), step, dataformats="HW"),
        lambda: writer.add_histogram(f"{who}/weights", np.ones(0), step),
        lambda: writer.add_text(f"{who}/text", None, step),
        lambda: writer.add_hparams({"lr": [1]}, {}),
    ]
    if rng.random() < 0.9:
        return rng.choice(calls)()
    with pytest.raises(Exception):  # noqa: B017
        rng.choice(mistakes)()


def play(kind, folder, seed, who, starts=3):
    """Each start is a new writer on the folder, which goes on where the last has stopped."""
    rng, step = random.Random(f"{seed} {who}"), 0
    for _ in range(starts):
        writer = kind(str(folder))
        for _ in range(rng.randrange(1, 30)):
            call(random.Random(rng.random()), writer, who, step := step + rng.choice([1, 1, 7]))
        writer.close()


def in_order(folder):
    return {key: sorted(each, key=lambda e: e[0]) for key, each in event_contents(folder).items()}


@pytest.mark.parametrize("processes", [1, 3])
@pytest.mark.parametrize("seed", SEEDS)
def test_tensorboard_has_the_same(tmp_path, seed, processes):
    for name, kind in [("torch", tensorboard.SummaryWriter), ("ours", SummaryWriter)]:
        arguments = [(kind, tmp_path / name, seed, f"p{n}") for n in range(processes)]
        jobs = [multiprocessing.get_context("fork").Process(target=play, args=e) for e in arguments]
        for action in ("start", "join"):
            for job in jobs:
                getattr(job, action)()
        assert [job.exitcode for job in jobs] == [0] * processes
    theirs, ours = in_order(tmp_path / "torch"), in_order(tmp_path / "ours")
    assert sorted(ours) == sorted(theirs)
    for key in theirs:
        assert ours[key] == theirs[key], key
    scalars = [each for points in theirs.values() for each in points if each[2] == "scalars"]
    assert len(read_run(tmp_path / "ours").scalars()) == len(scalars)
