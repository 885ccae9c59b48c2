"""Real processes on gloo."""

import pytest
import torch

from tests.support.processes import TRAIN_NET, run_python, run_ranks, start_code
from tests.support.readers import read_json, read_tensorboard, read_wandb, wandb_runs
from tests.support.servers import free_port
from tests.support.versions import needs
from writers import read_run
from writers.cli.main import main

pytestmark = [pytest.mark.trainers, pytest.mark.usefixtures("asks_for_wandb")]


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


def values(folder, name="*"):
    return list(read_run(folder).scalars(name).value)


LOOP = """
        def loop(path, steps=5):
            run = writers.open_run(f"{folder}/{path}", ["record"])
            for step in range(steps):
                run.log({"loss": 1 + 2 * rank}, step)
                dist.barrier()
            return run
"""


def test_ranks_meet_whatever_each_has_opened_before_and_in_whatever_order_they_close(tmp_path):
    code = """
        os.environ["TORCHELASTIC_RESTART_COUNT"] = str(rank)
        if rank == 0:
            (alone := writers.open_run(f"{folder}/alone", ["record"])).log({"loss": 7})
        dist.barrier()
        runs = [loop("a"), loop("b"), loop(f"named_by_rank_{rank}")]
        assert all([run.close() for run in runs[:: 1 - 2 * rank]])
        assert loop("a").close()
    """
    outputs = run_ranks(LOOP + code, tmp_path, 2)
    for path in ("a", "a/previous/1", "b", "named_by_rank_0"):
        assert values(tmp_path / path) == [2] * 5, outputs
    assert values(tmp_path / "alone") == [7]
    assert outputs[0].count("Rank 1 never opened this run") == 1


@needs("torch", "2.3", "fake process group")
def test_a_store_that_has_outlived_the_ranks_of_an_elastic_job(tmp_path):
    store = torch.distributed.TCPStore("127.0.0.1", 0, is_master=True)
    code = """
        import os, sys, time, torch.distributed as dist, writers
        folder, (port, rank, life) = sys.argv[1], map(int, sys.argv[2:])
        store = dist.TCPStore("127.0.0.1", port)
        import torch.testing._internal.distributed.fake_pg  # gloo would find its old addresses
        dist.init_process_group("fake", store=store, rank=rank, world_size=2)
        if life and not rank:  # rank 1 finds the dead process's offer first
            store.wait(["open 1 1"])
            time.sleep(0.5)
        run = writers.open_run(folder, ["record"])
        store.set(f"open {life} {rank}", "")
        store.wait([f"open {life} 0"])
        for step in range(5 * (life or not rank)):
            run.log({"loss": 1 + 2 * rank}, step)
        if not life:
            run.flush()
            store.set(f"done {rank}", "")
            store.wait(["done 0", "done 1"])
            os._exit(0)
    """
    for life in (0, 1):
        jobs = [start_code(code, tmp_path, store.port, rank, life) for rank in (0, 1)]
        outputs = [job.finish() for job in jobs]
    assert values(tmp_path) == [2] * 5, outputs


def test_the_process_group_is_destroyed_before_the_close(tmp_path):
    code = f"""
        dist.destroy_process_group()
        dist.init_process_group("gloo", "tcp://127.0.0.1:{free_port()}", rank=rank, world_size=2)
        run = loop("a")
        dist.destroy_process_group()
        assert run.close()
    """
    run_ranks(LOOP + code, tmp_path, 2)
    assert values(tmp_path / "a") == [2] * 5


@pytest.mark.parametrize("then", ["pass", "dist.barrier()", "os.kill(os.getpid(), 9)"])
def test_an_exception_on_another_rank_fails_the_run(tmp_path, capsys, then):
    code = f"""
        with writers.open_run(folder, ["wandb", "record"]) as run:
            for step in range(20):
                if rank == 1 and step == 10:
                    raise ValueError("bad shard 17")
                run.log({{"loss": rank}}, step)
            while not writers.read_run(folder).attempts.errors.any():
                time.sleep(0.05)
            {then}
    """
    statuses = {"pass": 0, "dist.barrier()": 1}.get(then, -9), 1
    assert (
        "Rank 1 has failed. ValueError: bad shard 17" in run_ranks(code, tmp_path, 2, statuses)[0]
    )
    (attempt,) = read_run(tmp_path).attempts.itertuples()
    assert (attempt.status, attempt.rank) == ("failed", 1) and "bad shard 17" in attempt.traceback
    assert set(attempt.errors) == ({0, 1} if statuses[0] == 1 else {1})
    assert statuses[0] == -9 or wandb_runs(tmp_path)[0].exit_code == 1
    main(["show", str(tmp_path)])
    assert "failed on rank 1" in capsys.readouterr().out


def test_a_rank_that_is_early_takes_no_run_of_another_name(tmp_path):
    code = """
        if rank == 0:
            (alone := writers.open_run(f"{folder}/alone", ["record"])).log({"loss": 7})
            time.sleep(2)
        assert loop("shared").close()
    """
    run_ranks(LOOP + code, tmp_path, 2)
    assert (values(tmp_path / "alone"), values(tmp_path / "shared")) == ([7], [2] * 5)


@pytest.mark.parametrize("early", [0, 1])
def test_a_rank_that_ends_early_is_named_and_a_later_exception_counts(tmp_path, early):
    code = f"""
        with writers.open_run(folder, ["record"]) as run:
            for step in range(3 if rank == {early} else 8):
                run.log({{"loss": 1 + 2 * rank}}, step)
                time.sleep(0.2)
            if rank != {early}:
                raise ValueError("late")
    """
    outputs = run_ranks(code, tmp_path, 2, (early, 1 - early))
    assert values(tmp_path) == [2] * 3 + [3 - 2 * early] * 5
    assert f"Rank {early} has closed this run early" in outputs[0]
    assert read_run(tmp_path).status == "failed"


def test_a_failure_is_stored_though_rank_0_puts_nothing_more(tmp_path):
    code = """
        with writers.open_run(folder, ["record"]) as run:
            run.log({"loss": 1})
            dist.barrier()
            if rank:
                time.sleep(3)
                raise ValueError("bad shard")
            while not writers.read_run(folder).attempts.errors.any():
                time.sleep(0.1)
    """
    run_ranks(code, tmp_path, 2, (0, 1))
    assert "bad shard" in read_run(tmp_path).attempts.traceback[0]


def test_a_signal_that_stops_another_rank_is_the_runs_ending(tmp_path):
    code = """
        run = loop("a")
        os.kill(os.getpid(), 15) if rank else run.close()
    """
    run_ranks(LOOP + code, tmp_path, 2, (0, -15))
    (attempt,) = read_run(tmp_path / "a").attempts.itertuples()
    assert (attempt.status, attempt.signal, attempt.rank) == ("stopped", "SIGTERM", 1)


def test_a_summary_writer_on_each_rank_is_stored(tmp_path):
    code = """
        from writers.frontends import SummaryWriter
        for steps in (range(8), range(5, 10)):
            own, shared = SummaryWriter(f"{folder}/rank{rank}"), SummaryWriter(f"{folder}/shared")
            for step in steps:
                own.add_scalar("seconds", rank, step)
                shared.add_scalar("loss", rank, step)
                dist.barrier()
            own.close(), shared.close()
            dist.barrier()
    """
    run_ranks(code, tmp_path, 3)
    for rank in range(3):
        assert read_tensorboard(tmp_path / f"rank{rank}").series("seconds") == [
            (i, rank) for i in range(10)
        ]
    table, every = (
        read_run(tmp_path / "shared").scalars(),
        [(i, r) for i in range(10) for r in range(3)],
    )
    assert sorted(zip(table.step, table.value, strict=True)) == every
    assert sorted(read_tensorboard(tmp_path / "shared").series("loss")) == every
