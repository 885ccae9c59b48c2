"""SIGKILL at random moments. ``KILLS=100`` runs the long version."""

import os
import re
from contextlib import nullcontext

import pytest

from tests.support.processes import Python
from tests.support.readers import read_json, read_tensorboard, read_wandb, wandb_runs
from tests.support.servers import TensorBoard
from tests.support.wandb_server import WandbServer
from writers import read_run

pytestmark = pytest.mark.faults

KILLS = int(os.environ.get("KILLS", 6))


@pytest.mark.timeout(120 + 10 * KILLS)
@pytest.mark.parametrize("wandb_mode", ["offline", "online"])
def test_one_value_for_each_name_and_step_with_no_gap(tmp_path, wandb_mode):
    with WandbServer() if wandb_mode == "online" else nullcontext() as server:
        job = Python(
            "-m", "tests.support.kill_and_resume", tmp_path, KILLS, env=server and server.env
        )
        job.process.wait()
    end = int(re.search(r"iterations: (\d+)", job.finish())[1])
    writes, evaluations = [*range(4, end, 5)], [*range(5, end - 1, 6), end]

    run = read_run(tmp_path)
    for name in ("total_loss", "attempt", "count"):
        assert list(run.scalars(name).step) == list(range(end))
    assert list(run.scalars("AP").step) == list(run.media().step) == evaluations
    assert len(run.scalars(superseded=True)) > len(run.scalars())
    attempts = list(run.scalars("attempt").value)

    def check(shown, wandb=False):
        assert shown.series("step") == [(s, (s + max(s - 19, 0)) / 2) for s in writes]
        assert shown.series("count") == [(step, 5) for step in writes]
        assert shown.steps("AP") == evaluations
        if not wandb:  # which keeps the values of a superseded attempt
            assert shown.series("attempt") == [(step, attempts[step]) for step in writes]
            assert shown.series("AP") == [(s, attempts[min(s, end - 1)]) for s in evaluations]
        return sorted(step for _, step in shown.images)

    check(read_json(tmp_path))
    assert check(read_tensorboard(tmp_path)) == evaluations
    for fast in (True, False):
        with TensorBoard(tmp_path, fast) as board:
            assert check(board.read(lambda shown: ("image", end) in shown.images)) == evaluations
    (run_id,) = {each.info.run_id for each in wandb_runs(tmp_path) if each.info}
    shown = server.runs[run_id].read() if server else read_wandb(tmp_path)
    assert check(shown, wandb=True) == evaluations
