"""Tens of thousands of series: logging them, reading them, watching a model, and forking."""

import contextlib
import io
import itertools
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import psutil

import writers
from benchmarks.scale import peak

Result = dict[str, float]

SPIKE = "layers.1234.weight"


def _labels(series: int) -> list[str]:
    return [f"layers.{i}.weight" for i in range(series)]


def _norms(series: int, count: int) -> np.ndarray:
    """Random singles, made before any clock starts. They hardly compress."""
    return np.exp(np.random.default_rng(0).normal(0, 0.2, (count, series))).astype(np.float32)


def _size(folder: str) -> int:
    return sum(path.stat().st_size for path in Path(folder, "record").rglob("*") if path.is_file())


def wide(folder: str, way: str, series: int, steps: int, backends: Any = ("record",)) -> Result:
    """CPU time for each value, with the start and the close. One norm jumps two thirds through."""
    labels, data = _labels(series), _norms(series, 37)
    names = [f"grad_norm/{label}" for label in labels]
    rows = [
        dict(zip(names, row.tolist(), strict=True)) for row in data[: 37 * (way != "put_vector")]
    ]
    if way == "SummaryWriter":
        from torch.utils.tensorboard import SummaryWriter

        thread, cpu = time.thread_time(), time.process_time()
        with SummaryWriter(folder) as board:
            for step in range(steps):
                for name, value in rows[step].items():
                    board.add_scalar(name, value, step)
        spent = {"thread": time.thread_time() - thread, "cpu": time.process_time() - cpu}
        return {key: value / steps / series for key, value in spent.items()}
    memory, process = [], psutil.Process()
    with writers.open_run(folder, backends) as run:
        run.flush()  # has the record's imports made
        thread, cpu = time.thread_time(), time.process_time()
        for step in range(steps):
            if way == "put_vector":
                row = data[step % len(data)]
                if step == 2 * steps // 3:
                    row = np.where(np.arange(series) == labels.index(SPIKE), 100 * row, row)
                run.put_vector("grad_norm", row, labels)
            elif way == "log":
                run.log(rows[step % len(rows)], step)
            else:
                run.put_scalars(rows[step % len(rows)])
            if way != "log":
                run.put_scalar("loss", float(data[step % len(data), 0]))
                run.step()
            if step % (steps // 20) == 0:
                memory.append(process.memory_info().rss / 1e6)
    spent = {"thread": time.thread_time() - thread, "cpu": time.process_time() - cpu}
    costs = spent | {"bytes": _size(folder)}
    sizes = {"peak": peak(), "growth": max(memory[5:]) - max(memory[:5])}
    return {key: value / steps / series for key, value in costs.items()} | sizes


def command(folder: str, name: str) -> Result:
    """From the start of its process."""
    start = time.perf_counter()
    subprocess.check_output([sys.executable, "-m", "writers.cli", name, folder], text=True)
    return {
        "wall": time.perf_counter() - start,
    }


def one_series(folder: str) -> Result:
    read_run = writers.read_run
    start = time.perf_counter()
    count = len(read_run(folder).scalars(f"grad_norm/{SPIKE}"))
    return {"wall": time.perf_counter() - start, "count": count}


def resume(folder: str, series: int, step: int) -> Result:
    """Ten steps before its end, to the close."""
    labels, data, open_run = _labels(series), _norms(series, 10), writers.open_run
    start = time.perf_counter()
    with open_run(folder, resume=True) as run:
        for number, row in enumerate(data, step):
            run.put_vector("grad_norm", row, labels, number)
            run.log({"loss": row[0]}, number)
    return {"wall": time.perf_counter() - start}


def fork(folder: str, step: int) -> Result:
    """Until its first value has been put, and the bytes that it doesn't share."""
    open_run, start = writers.open_run, time.perf_counter()
    with open_run(f"{folder}/fork", ["record"], start_iter=step, parent=folder) as run:
        run.put_scalar("loss", 1)
        wall = time.perf_counter() - start
    found = [path.stat() for path in Path(folder, "fork").rglob("*") if path.is_file()]
    return {"wall": wall, "own": sum(each.st_size for each in found if each.st_nlink == 1) / 1e6}


def watching(folder: str, pairs: int = 20) -> Result:
    """Blocks of 10 steps of a small transformer: bare, watched, and logged by hand."""
    import torch

    from benchmarks.transformer import Job

    torch.set_num_threads(1)
    job = Job(0, width=128, layers=4, batch=16, length=64)

    def by_hand() -> None:
        row = {}
        for name, each in job.model.named_parameters():
            row[f"weight/{name}"] = each.norm().item()
            row[f"gradient/{name}"] = each.grad.norm().item()
        run.log(row, job.step_number)

    def block(way: str) -> float:
        with contextlib.closing(run.watch(job.model) if way == "watch" else io.BytesIO()):
            start = time.perf_counter()
            for _ in range(10):
                run.log({"loss": job.step()}, job.step_number)
                if way == "hand":
                    by_hand()
            return (time.perf_counter() - start) / 10

    ways, times = ["bare", "watch", "hand"], dict[str, list[float]]()
    with writers.open_run(folder, ["record"]) as run:
        for order in itertools.islice(itertools.cycle(itertools.permutations(ways)), pairs + 1):
            for way in order:
                times.setdefault(way, []).append(block(way))
    result = {"bare": statistics.median(times["bare"])}
    for way in ways[1:]:
        shares = [a / b - 1 for a, b in zip(times[way][1:], times["bare"][1:], strict=True)]
        result |= {
            way: statistics.mean(shares),
            f"{way}_error": statistics.stdev(shares) / pairs**0.5,
        }
    return result
