import os
import re

import pytest

from tests.support.processes import run_code, run_python
from tests.support.readers import read_json, read_tensorboard
from tests.support.wandb_server import WandbServer
from writers import read_run

pytestmark = pytest.mark.services


def test_a_job_whose_machines_vanish_has_one_history(s3, machine):
    kills = int(os.environ.get("KILLS", 20))
    with WandbServer() as server:
        output = run_python("-m", "tests.support.vanishing_machines", s3.url, kills, env=server.env)
    stop = int(re.findall(r"iterations: (\d+)", output)[-1])
    machine()
    assert s3.recorded("step") == [(step, step) for step in range(stop)]
    attempts = s3.recorded("attempt")
    assert attempts == sorted(attempts, key=lambda each: each[1])
    assert len({number for _, number in attempts}) > kills / 2  # they went on from checkpoints
    assert list(read_run(s3.url).attempts.status).count("killed") > kills / 2
    copy, written = s3.copy(), {*range(4, stop, 5)}
    assert not (copy / "previous").exists() and (copy / "model_final.pth").exists()
    for shown in (read_json(copy), read_tensorboard(copy)):
        steps = shown.steps("attempt")
        assert steps == sorted(set(steps)) and written <= set(steps)
        assert shown.series("attempt") == [attempts[step] for step in steps]
    (run,) = server.runs.values()
    steps = run.read().steps("step")
    assert len(steps) == len(set(steps)) and written <= set(steps)


def test_rows_that_only_wandb_got_are_not_sent_again(s3):
    """The first machine reaches W&B up to step 39, and the bucket only up to step 19."""
    code = """
        import sys, wandb
        from tests.support.buckets import train
        from writers.bucket.store import Store
        def be_cut_off(run):
            assert run.flush()
            Store.create = None
        at = {19: be_cut_off} if sys.argv[2] == "0" else {}
        train(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), at, ["wandb"])
    """
    with WandbServer() as server:
        for start, stop in [(0, 40), (10, 50), (45, 60)]:
            env = server.env | {"WRITERS_CACHE": f"disk{start}"}
            run_code(code, s3.url, start, stop, env=env)
    (run,) = server.runs.values()
    assert run.read().steps("x") == list(range(60))
