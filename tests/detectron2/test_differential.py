"""The same seeded puts into detectron2's classes and into ours.

Noisy values come every iteration, or sparse ones less often than the window: there, release 0.6
(a window of values) and main (of iterations) agree.
"""

import random
import re

import pytest
from detectron2.utils import events as theirs

import writers
from tests.support.readers import read_tensorboard


def run(library, folder, seed):
    chance = random.Random(seed)
    period, window, steps = chance.randint(1, 25), chance.randint(1, 30), chance.randint(30, 90)
    folder.mkdir()
    listed = [
        library.CommonMetricPrinter(steps),
        library.JSONWriter(str(folder / "metrics.json"), window),
        library.TensorboardXWriter(str(folder), window),
    ]
    with library.EventStorage() as storage:
        for step in range(steps):
            storage.put_scalars(total_loss=chance.lognormvariate(0, 9), é_loss=chance.randint(0, 9))
            storage.put_scalars(time=chance.random(), data_time=chance.random())
            storage.put_scalar("lr", 0.1 / (step + 1), smoothing_hint=False)
            if chance.random() < 0.2:
                with storage.name_scope(chance.choice(["bbox", "segm"])):
                    storage.put_scalar("AP", chance.random(), smoothing_hint=False)
            if step == 3:
                storage.put_scalar("once", chance.random())
            if (step + 1) % period == 0 or step == steps - 1:
                for writer in listed:
                    writer.write()
            storage.step()
        reads = storage.latest(), storage.latest_with_smoothing_hint(window)
        for writer in listed:
            writer.close()
    return reads, storage.smoothing_hints()


def as_in_release(line):
    """Main added the last times, and two spaces around its ``[metric]`` values."""
    return re.sub(r" +", " ", re.sub(r"last_\w+: \S+", "", line))


@pytest.mark.parametrize("seed", range(12))
def test_the_same_files_and_lines(tmp_path, printed, seed):
    their_reads = run(theirs, tmp_path / "theirs", seed)
    their_lines = printed[:]
    assert run(writers, tmp_path / "ours", seed) == their_reads
    our_lines = printed[len(their_lines) :]
    assert their_lines and [*map(as_in_release, our_lines)] == [*map(as_in_release, their_lines)]
    ours, expected = (tmp_path / name for name in ("ours", "theirs"))
    assert (ours / "metrics.json").read_bytes() == (expected / "metrics.json").read_bytes()
    assert sorted(read_tensorboard(ours).scalars) == sorted(read_tensorboard(expected).scalars)
