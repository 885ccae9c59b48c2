"""Real processes on gloo."""

import pytest
import torch

from tests.support.processes import TRAIN_NET, run_python, run_ranks
from tests.support.readers import read_json, read_wandb, wandb_runs
from tests.support.servers import free_port
from writers import read_run


@pytest.mark.parametrize("size", [2, 4])
def test_ranks_reduce_into_one_run(tmp_path, size):
    code = """
        with writers.open_run(folder, period=5, cfg={"WRITERS": {"WINDOW": 1}}) as storage:
            storage.define("count", reduce="sum", across_ranks="sum")
            storage.define("peak", across_ranks="max")
            for step in range(10):
                storage.put_scalar("loss", rank + step, weight=rank + 1)
                storage.put_scalars(count=1, peak=rank, **{f"only_{rank}": rank})
                if step == 7 and rank == 0:
                    assert storage.flush()
                    assert len(writers.read_run(folder).scalars("only_1")) == 8
                storage.put_scalar("after_checkpoint", rank)
                storage.step()
    """
    outputs = run_ranks(code, tmp_path, size)
    mean = sum(rank * (rank + 1) for rank in range(size)) / sum(range(1, size + 1))
    shown = read_json(tmp_path)
    assert shown.series("loss") == [(4, pytest.approx(4 + mean)), (9, pytest.approx(9 + mean))]
    assert shown.series("count") == [(4, 5 * size), (9, 5 * size)]
    assert (
        shown.series("peak") == shown.series(f"only_{size - 1}") == [(4, size - 1), (9, size - 1)]
    )
    assert list(read_run(tmp_path).scalars("after_checkpoint").value) == [(size - 1) / 2] * 10
    assert len(wandb_runs(tmp_path)) == 1 and read_wandb(tmp_path).steps("count") == [4, 9]
    assert f"loss: {4 + mean:.4g}" in outputs[0] and "iter:" not in outputs[1]


@pytest.mark.parametrize("trouble", ["os._exit(0)", "wait_for_rank_0()"])
def test_a_dead_or_slow_rank_stalls_nobody_and_is_named(tmp_path, trouble):
    code = f"""
        import writers.ranks.gatherer
        writers.ranks.gatherer._USUAL_PATIENCE_S = 2
        def wait_for_rank_0():
            while 19 not in writers.read_run(folder).scalars().step.values:
                time.sleep(0.05)
        with writers.open_run(folder, ["record"], period=5) as storage:
            for step in range(20):
                if step == 6:
                    storage.flush()
                    dist.barrier()
                if step == 7 and rank == 2:
                    {trouble}
                storage.put_scalar("x", rank)
                storage.step()
    """
    outputs = run_ranks(code, tmp_path, 3)
    assert outputs[0].count("Rank 2 did not reach iteration") == 1
    assert list(read_run(tmp_path).scalars().value) == [1] * 6 + [0.5] * 14


def test_torchrun_trains_with_ddp_and_resumes(tmp_path):
    torchrun = ["-m", "torch.distributed.run", "--master_addr=127.0.0.1"]
    torchrun.append(f"--master_port={free_port()}")
    options = ["OUTPUT_DIR", tmp_path, "MODEL.CHANNELS=4", "SOLVER.CHECKPOINT_PERIOD=30"]
    run_python(*torchrun, "--nproc_per_node=2", TRAIN_NET, *options, "SOLVER.MAX_ITER=60")
    whole = torch.load(tmp_path / "model_final.pth")["model"]
    (tmp_path / "last_checkpoint").write_text("model_0000029.pth")
    output = run_python(TRAIN_NET, "--num-gpus=2", "--resume", *options, "SOLVER.MAX_ITER=60")
    assert "from iteration 30" in output and "did not reach" not in output
    torch.testing.assert_close(torch.load(tmp_path / "model_final.pth")["model"], whole)
    assert list(read_run(tmp_path).scalars("total_loss").attempt) == [0] * 30 + [1] * 30
    assert read_json(tmp_path).steps("lr") == read_wandb(tmp_path).steps("lr") == [19, 39, 59]


def test_ranks_merge_and_resume_by_the_iteration_whatever_the_step(tmp_path):
    code = """
        for start, stop in [(0, 55), (30, 70)]:
            with writers.open_run(folder, ["json", "record"], 5, start) as storage:
                storage.define("*", reduce="all")
                for i in range(start, stop):
                    storage.put_scalar("tokens", rank, cur_iter=1024 * (i + 1))
                    if i % 10 == 9:
                        storage.put_scalar("val", start + rank, cur_iter=i // 10)
                    if rank == 0 or i % 2:
                        storage.put_scalar("uneven", i + rank, cur_iter=i // 10)
                    if i == 19:
                        assert storage.flush()
                        assert rank or len(writers.read_run(folder).scalars("tokens")) == 20
                    storage.step()
            dist.barrier()
    """
    run_ranks(code, tmp_path, 2)
    shown = read_json(tmp_path)
    assert shown.series("tokens") == [(1024 * (i + 1), 0.5) for i in range(70)]
    assert shown.series("val") == [(epoch, 30 * (epoch >= 3) + 0.5) for epoch in range(7)]
    assert shown.series("uneven") == [(i // 10, i + i % 2 / 2) for i in range(70)]
    assert list(read_run(tmp_path).scalars("val").step) == list(range(7))


def test_a_rank_may_log_before_rank_0_does(tmp_path):
    code = """
        with writers.open_run(folder, ["json"], 5) as storage:
            for step in range(20):
                if rank or step >= 15:
                    storage.put_scalar(f"only_{rank}", 1)
                storage.step()
    """
    run_ranks(code, tmp_path, 2)
    assert read_json(tmp_path).steps("only_1") == [4, 9, 14, 19]
