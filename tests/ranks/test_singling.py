"""Naming the rank: real processes on gloo."""

import math

import pytest

from tests.support.commands import writers
from tests.support.processes import run_ranks
from tests.support.readers import read_json
from writers import read_run

pytestmark = pytest.mark.trainers


def test_each_ranks_own_value_a_nan_and_a_slow_rank(tmp_path):
    code = """
        cfg = {"WRITERS": {"MONITORS": {"ALERTS": True}}}
        with writers.open_run(folder, ["record", "json"], 10, cfg=cfg) as run:
            run.define("tokens", across_ranks="each")
            run.define("v/*", across_ranks="each")
            for step in range(60):
                loss = float("nan") if (rank, step) == (2, 50) else 1
                data_time = 10 if rank == 1 and step >= 20 else 1
                run.log({"loss": loss, "tokens": rank + step, "data_time": data_time}, step)
                run.put_vector("v", [rank, -rank])
    """
    output = run_ranks(code, tmp_path, 3)[0]
    run = read_run(tmp_path)
    for rank in range(3):
        assert list(run.scalars(f"tokens/rank{rank}").value) == [rank + step for step in range(60)]
        assert list(run.scalars(f"v/1/rank{rank}").value) == [-rank] * 60
    assert read_json(tmp_path).series("tokens") == read_json(tmp_path).series("tokens/rank1")
    ((name, step, value),) = run.scalars("loss/*")[["name", "step", "value"]].values
    assert (name, step) == ("loss/rank2", 50) and math.isnan(value)
    assert "loss is nan on rank 2 at step 50" in output and "Alert: loss/rank2 is nan" in output
    assert "Rank 1 has been slow since step 20" in output and "Alert: Rank 1 is slow" in output
    assert list(run.explain().name) == ["data_time/rank1", "loss/rank2", "loss"]
    assert list(run.explain().usual) == [1, 1, 1] and "Rank 1 is slow" in writers(
        "explain", tmp_path
    )


def test_a_rank_that_hangs_is_named(tmp_path):
    script = tmp_path / "loader.py"
    script.write_text(
        "import time, writers\n"
        "def load(folder):\n"
        "    while not writers.read_run(folder).attempts.stalled_ranks[0]:\n"
        "        time.sleep(0.5)\n"
    )
    code = """
        sys.path.insert(0, folder)
        import loader
        cfg = {"WRITERS": {"MONITORS": {"STALL_SECONDS": 2}}}
        with writers.open_run(f"{folder}/run", ["record"], cfg=cfg) as run:
            run.log({"loss": 1}), run.flush(), dist.barrier()
            rank and loader.load(f"{folder}/run")
            dist.barrier()
            os._exit(0)
    """
    assert "Rank 1 is at loader.py:" in run_ranks(code, tmp_path, 2)[0]
    for command in ("show", "explain"):
        printed = " ".join(writers(command, tmp_path / "run").split())
        assert "in load, at step 1. Rank 0 waits for the others" in printed
