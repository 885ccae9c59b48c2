"""Long runs: memory in MB, the record's size, and the time to read and to resume."""

import itertools
import multiprocessing
import random
import threading
import time
from pathlib import Path
from typing import Any

import numpy as np
import psutil

import writers
from benchmarks.peers import PERIOD, json_and_tensorboard, picture, rows
from writers.run.run import Run

Result = dict[str, float]

_NAME = "group_0/metric_0"
_LOCAL = ["json", "tensorboard", "record"]


def _resident() -> float:
    return psutil.Process().memory_info().rss / 1e6


def peak() -> float:
    """Linux's high-water mark. `getrusage` would start from that of the parent process."""
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1e3


def long_run(folder: str, steps: int) -> Result:
    """Growth from step 100,000 on, in a loop that does nothing but put."""
    sizes = []
    with writers.open_run(folder, _LOCAL) as storage:
        for step, row in zip(range(1, steps + 1), itertools.cycle(rows(50)), strict=False):
            storage.put_scalars(**row)
            storage.step()
            if step % 1000 == 0 and step >= 100_000:
                sizes.append(_resident())
    size = sum(path.stat().st_size for path in Path(folder, "record").iterdir())
    return {"growth": max(sizes) - sizes[0], "bytes": size / steps / 50}


def memory(folder: str, backends: list[str], period: int, steps: int, has_media: bool) -> Result:
    """Growth over the last three quarters of a loop that does nothing but put."""
    sizes, image, values = [], picture()[:, :200, :200].copy(), np.arange(20_000.0)
    with writers.open_run(folder, backends, period) as storage:
        for step, row in zip(range(1, steps + 1), itertools.cycle(rows(50)), strict=False):
            storage.put_scalars(**row)
            if has_media:
                storage.put_image("image", image)
                storage.put_histogram("histogram", values)
            storage.step()
            if step % (steps // 200) == 0:
                sizes.append(_resident())
    return {"growth": max(sizes[50:]) - max(sizes[:50]), "peak": max(sizes)}


def three_names(folder: str, period: int) -> Result:
    """The record of 100,000 steps: its size, and the time to read it."""
    with writers.open_run(folder, ["record"], period) as storage:
        for row in itertools.islice(itertools.cycle(rows(3)), 100_000):
            storage.put_scalars(**row)
            storage.step()
    size = sum(path.stat().st_size for path in Path(folder, "record").iterdir())
    return read_one(folder) | {"bytes": size / 300_000}


def changing_names(folder: str) -> Result:
    """CPU time for 10,000 steps, each with a new name: at the start, and after 90,000."""
    costs = []
    with writers.open_run(folder, ["json"]) as storage:
        for block in range(10):
            start = time.process_time()
            for number in range(10_000):
                storage.put_scalar(f"sample_{block}_{number}", 1.0)
                storage.step()
            storage.flush()
            costs.append(time.process_time() - start)
    return {"first": costs[0], "last": costs[-1]}


def checkpoint_after_histograms(folder: str) -> Result:
    with writers.open_run(folder, ["record"]) as storage:
        for number in range(1600):
            storage.put_histogram(f"layer_{number % 160}", [1.0, 2.0])
        start = time.perf_counter()
        storage.flush()
        return {"wall": time.perf_counter() - start}


def detectron2_memory(folder: str, steps: int) -> Result:
    """The same growth. Its writers hold nothing, so they are left idle."""
    with json_and_tensorboard("detectron2", folder) as (storage, _):
        for step, row in zip(range(1, steps + 1), itertools.cycle(rows(50)), strict=False):
            storage.put_scalars(**{name: value + 1 for name, value in row.items()})  # new floats
            storage.step()
            if step == 100_000:
                before = _resident()
        return {"growth": _resident() - before}


def read_one(folder: str) -> Result:
    import pyarrow  # noqa: F401

    read_run = writers.read_run  # which imports pandas
    before, start = peak(), time.perf_counter()
    read_run(folder).scalars(_NAME)
    return {"wall": time.perf_counter() - start, "memory": peak() - before}


def resume(folder: str, steps: int) -> Result:
    """Until every writer has caught up. The loop itself doesn't wait for that."""
    before, start = peak(), time.perf_counter()
    with writers.open_run(folder, _LOCAL, start_iter=steps - 100) as storage:
        for row in rows(50, PERIOD):
            storage.put_scalars(**row)
            storage.step()
        Run.of(storage).flush_workers(time.monotonic() + 3600)
    return {"wall": time.perf_counter() - start, "memory": peak() - before}


def read_against_tensorboard(folder: str, steps: int) -> Result:
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    with writers.open_run(folder, ["tensorboard", "record"]) as storage:
        storage.define("*", reduce="all")
        for row in itertools.islice(itertools.cycle(rows(50)), steps):
            storage.put_scalars(**row)
            storage.step()
    ours, start = read_one(folder)["wall"], time.perf_counter()
    points = EventAccumulator(folder, {"scalars": 0}).Reload().Scalars(_NAME)
    assert len(points) == steps
    return {"ours": ours, "theirs": time.perf_counter() - start}


def stalled(folder: str, steps: int) -> Result:
    """A back end hangs in its first write until the loop is over. Growth is from step 100,000."""
    is_back, sizes, count = threading.Event(), [], 0

    class Stalling(writers.Backend):
        def write(self, batch: Any) -> None:
            nonlocal count
            is_back.wait()
            count += sum(len(row.names) for row in batch.rows)

        def held(self) -> list[Any]:  # so that a flush doesn't wait for it
            return []

    with writers.open_run(folder, [Stalling(), "record"]) as storage:
        for step, row in zip(range(1, steps + 1), itertools.cycle(rows(50)), strict=False):
            storage.put_scalars(**row)
            storage.step()
            if step % 1000 == 0 and step >= 100_000:
                sizes.append(_resident())
            if step % 1000 == 0:
                storage.flush()  # or the loop would outrun the record, which costs memory too
        start = time.perf_counter()
        is_back.set()
        Run.of(storage).flush_workers(time.monotonic() + 3600)
    wall, missing = time.perf_counter() - start, steps // PERIOD * 50 - count
    return {"growth": max(sizes) - sizes[0], "wall": wall, "missing": missing}


def _log_the_time(folder: str, has_started: Any) -> None:
    with writers.open_run(folder, _LOCAL) as storage:
        for step in itertools.count():
            storage.put_scalars(now=time.time(), **rows(20, 1)[0])
            storage.step()
            busy_until = time.perf_counter() + 0.002
            while time.perf_counter() < busy_until:  # pure Python, which holds the interpreter
                pass
            if step == 500:
                has_started.set()


def kill_loss(folder: str, kills: int) -> Result:
    """From the last value in the record to the SIGKILL of a loop that never flushes."""
    losses, context, moments = [], multiprocessing.get_context("spawn"), random.Random(0)
    for number in range(kills):
        run, has_started = f"{folder}/{number}", context.Event()
        (process := context.Process(target=_log_the_time, args=(run, has_started))).start()
        has_started.wait(60)
        time.sleep(moments.random())
        killed_at = time.time()
        process.kill()
        process.join()
        losses.append(killed_at - writers.read_run(run).scalars("now").value.max())
    return {"median": float(np.median(losses)), "most": max(losses)}
