"""Time, in seconds."""

import itertools
import os
import statistics
import subprocess
import sys
import time
from contextlib import nullcontext
from typing import Any

import torch

import writers
from benchmarks.peers import PERIOD, json_and_tensorboard, picture, rows
from writers.events.storage import buffer_of
from writers.run.run import Run

Result = dict[str, float]


def scalars(folder: str, library: str, steps: int, names: int = 50, singly: bool = False) -> Result:
    """For each value: the wall time with `close`, and the CPU time of the training thread."""
    data = itertools.cycle(rows(names, 997 if names < 1000 else 23))
    with json_and_tensorboard(library, folder) as (storage, write):
        wall, cpu = time.perf_counter(), time.thread_time()
        for step, row in zip(range(1, steps + 1), data, strict=False):
            if singly:
                for name, value in row.items():
                    storage.put_scalar(name, value)
            else:
                storage.put_scalars(**row)
            if step % PERIOD == 0:
                write()
            storage.step()
    count = steps * names
    return {"wall": (time.perf_counter() - wall) / count, "cpu": (time.thread_time() - cpu) / count}


def every_value(folder: str, library: str, steps: int) -> Result:
    """For each value, with `close`. Back ends start, and are imported, before the clock does."""
    data = enumerate(itertools.islice(itertools.cycle(rows(50)), steps))
    if library == "SummaryWriter":
        from torch.utils.tensorboard import SummaryWriter

        with SummaryWriter(folder) as board:
            start = time.perf_counter()
            for step, row in data:
                for name, value in row.items():
                    board.add_scalar(name, value, step)
    elif library == "wandb.log":
        import wandb

        with wandb.init(dir=folder) as run:
            start, cpu = time.perf_counter(), time.thread_time()
            for _, row in data:
                run.log(row)
    else:
        with writers.open_run(folder, [library]) as storage:
            storage.define("*", reduce="all")
            start, cpu = time.perf_counter(), time.thread_time()
            for _, row in data:
                storage.put_scalars(**row)
                storage.step()
    result = {"wall": (time.perf_counter() - start) / steps / 50}
    return (
        result
        if library == "SummaryWriter"
        else result | {"cpu": (time.thread_time() - cpu) / steps / 50}
    )


def media_stall(folder: str, library: str) -> Result:
    """The median time that the two puts and the write hold the loop."""
    image, values, stalls = picture(), torch.randn(1_000_000), []
    with json_and_tensorboard(library, folder) as (storage, write):
        for _ in range(7):
            start = time.perf_counter()
            storage.put_image("image", image)
            storage.put_histogram("histogram", values)
            write()
            stalls.append(time.perf_counter() - start)
            storage.step()
            time.sleep(0.3)
    return {"wall": statistics.median(stalls)}


def importing(folder: str, module: str) -> Result:
    code = f"import time; t = time.perf_counter(); import {module}; print(time.perf_counter() - t)"
    runs = [subprocess.check_output([sys.executable, "-c", code]) for _ in range(3)]
    return {"wall": min(map(float, runs))}


def training_step(folder: str, device: str = "cpu") -> Result:
    """A step of about 20 ms on one thread, in alternating blocks with and without logging.

    The media come at a block's start, so their encoding falls within it.
    """
    torch.set_num_threads(1)
    layers = [layer for _ in range(4) for layer in (torch.nn.Linear(512, 512), torch.nn.ReLU())]
    model = torch.nn.Sequential(*layers).to(device)
    optimizer = torch.optim.SGD(model.parameters(), 1e-3)
    data, image, values = (
        itertools.cycle(rows(49)),
        picture(),
        torch.randn(1_000_000, device=device),
    )

    in_calls: list[float] = []

    def block(storage: Any, steps: int, read: bool = False) -> float:
        start, calls = time.perf_counter(), 0.0
        for step in range(steps):
            optimizer.zero_grad()
            loss = model(batch).square().mean()
            loss.backward()
            optimizer.step()
            if storage:
                called = time.perf_counter()
                storage.put_scalar("loss", loss.item() if read else loss)
                storage.put_scalars(**next(data))
                if step == 0:
                    storage.put_image("image", image)
                    storage.put_histogram("histogram", values)
                storage.step()
                calls += time.perf_counter() - called
        loss.item()
        in_calls.extend([calls / steps] if storage and not read else [])
        return (time.perf_counter() - start) / steps

    batch = torch.randn(64, 512, device=device)
    for _ in range(4):
        batch = torch.randn(int(len(batch) * 0.02 / block(None, 10)), 512, device=device)
    kinds = ["bare", "ours", *["item"] * (device != "cpu")]
    times: dict[str, list[float]] = {kind: [] for kind in kinds}
    with writers.open_run(folder) as storage:
        for turn in range(31):
            for kind in kinds[:: 1 if turn % 2 else -1]:
                times[kind].append(block(None if kind == "bare" else storage, 100, kind == "item"))
                Run.of(storage).write_everything()
                Run.of(storage).flush_workers(time.monotonic() + 60)
    # The first turn imports the encoders.
    pairs = [ours / bare for ours, bare in zip(times["ours"][1:], times["bare"][1:], strict=True)]
    error = statistics.stdev(pairs) / len(pairs) ** 0.5
    medians = {kind: statistics.median(each) for kind, each in times.items()}
    return medians | {
        "ratio": statistics.mean(pairs),
        "error": error,
        "calls": statistics.median(in_calls),
    }


def two_ranks(folder: str, library: str) -> Result:
    results = torch.multiprocessing.get_context("spawn").SimpleQueue()
    torch.multiprocessing.spawn(_one_rank, (folder, library, results), 2)
    return {"wall": results.get()}


def _one_rank(rank: int, folder: str, library: str, results: Any) -> None:
    """Rank 0's time in the call that takes a step's five losses, in a loop kept in step by gloo."""
    from detectron2.engine import SimpleTrainer
    from detectron2.utils.events import EventStorage

    from writers.engine.losses import put_losses

    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    losses, spent, steps = {f"loss_{i}": torch.rand(()) for i in range(5)}, 0.0, 3000
    is_ours = library == "ours"
    with (
        writers.open_run(folder, ["json"])
        if is_ours
        else nullcontext(EventStorage().__enter__()) as storage
    ):
        for _ in range(steps):
            torch.distributed.barrier()
            start = time.perf_counter()
            if is_ours:
                put_losses(storage, losses, 0.01)
            else:
                SimpleTrainer.write_metrics(losses, 0.01)
            storage.step()
            spent += time.perf_counter() - start
    if rank == 0:
        results.put(spent / steps)
    torch.distributed.barrier()
    os._exit(0)  # gloo's threads may abort a process that exits in the usual way


def ranks_at_period_1(folder: str) -> Result:
    results = torch.multiprocessing.get_context("spawn").SimpleQueue()
    torch.multiprocessing.spawn(_flushing_rank, (folder, results), 2)
    return {"wall": results.get()}


def _flushing_rank(rank: int, folder: str, results: Any) -> None:
    """The longest flush, of one after each 500 steps of 2 ms."""
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    waits = []
    with writers.open_run(folder, ["json", "record"], 1) as storage:
        for step in range(1, 2001):
            storage.put_scalar("x", rank)
            time.sleep(0.002)
            if step % 500 == 0:
                torch.distributed.barrier()
                start = time.perf_counter()
                storage.flush()
                waits.append(time.perf_counter() - start)
                torch.distributed.barrier()
            storage.step()
    if rank == 0:
        results.put(max(waits))
    torch.distributed.barrier()
    os._exit(0)


def many_ranks(folder: str, size: int = 1024) -> Result:
    """Rank 0's work for one period of 50 names from every rank, through a real TCP store."""
    from writers.ranks import messages
    from writers.ranks.gatherer import Gatherer

    store = torch.distributed.TCPStore("127.0.0.1", 0, is_master=True)
    storage, data, walls, cpus = writers.EventStorage(), rows(50), [], []
    gatherer = Gatherer(buffer_of(writers.EventStorage()), store, size, 0.001)
    for period in range(5):
        for row in data[:PERIOD]:
            storage.put_scalars(**row)
            storage.step()
        buffer_of(storage).cut("size")
        tail = buffer_of(storage).tail
        chunk = tail.get(tail.end - 1)
        assert chunk
        (message,) = messages.encode(chunk.scalars(), period + 1, messages.ANSWERED)
        for rank in range(1, size):
            store.set(f"{rank}/{period}", message)  # type: ignore[arg-type]
        wall, cpu = time.perf_counter(), sum(os.times()[:2])
        gatherer.reduced(chunk).scalars()
        walls.append(time.perf_counter() - wall)
        cpus.append(sum(os.times()[:2]) - cpu)
    return {"wall": statistics.median(walls), "cpu": statistics.median(cpus)}
