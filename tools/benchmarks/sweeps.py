"""Reading many runs, beside the loader that TensorBoard uses by default."""

import itertools
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import writers
from benchmarks.scale import peak

Result = dict[str, float]

_NAMES = ["total_loss", "val/accuracy", *(f"part_{n // 7}/{'abcdefg'[n % 7]}" for n in range(28))]


def make(folder: str, runs: int, steps: int, backends: list[str]) -> Result:
    """Every value of 30 names goes to each back end. Past the tenth, the runs are copies."""
    for number in range(min(runs, 10)):
        noise = np.random.default_rng(number).random((997, len(_NAMES)), np.float32).tolist()
        rows = itertools.cycle(dict(zip(_NAMES, row, strict=True)) for row in noise)
        cfg = {"lr": 0.01 * (1 + number // 5), "seed": number % 5}
        with writers.open_run(f"{folder}/run-{number}", backends, cfg=cfg) as storage:
            storage.define("*", reduce="all")
            for row in itertools.islice(rows, steps):
                storage.put_scalars(**row)
                storage.step()
    for number in range(10, runs):
        shutil.copytree(f"{folder}/run-{number % 10}", f"{folder}/run-{number}")
    sizes = [
        sum(path.stat().st_size for path in Path(folder).glob(f"*/record/{pattern}"))
        for pattern in ("*.arrows", "cache/*")
    ]
    return {"record": sizes[0] / runs / steps / 30, "index": sizes[1] / runs / steps / 30}


def tensorboard(folder: str) -> Result:
    """Until its data server has loaded the folder once."""
    import tensorboard_data_server

    options = ["--logdir", folder, "--port", "0", "--reload", "once", "--verbose"]
    start = time.perf_counter()
    with subprocess.Popen(
        [tensorboard_data_server.server_binary(), *options], stderr=subprocess.PIPE, text=True
    ) as server:
        next(line for line in server.stderr or () if "Finished load cycle" in line)
        server.kill()
    return {"wall": time.perf_counter() - start}


def one_metric(folder: str) -> Result:
    read_runs = writers.read_runs  # which imports pandas
    before, start = peak(), time.perf_counter()
    values = len(read_runs(folder).scalars(_NAMES[0]))
    return {"wall": time.perf_counter() - start, "memory": peak() - before, "values": values}


def command(folder: str) -> Result:
    """From the start of its process."""
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "writers.cli", "runs", folder], check=True)
    return {"wall": time.perf_counter() - start}


def live(folder: str, steps: int) -> Result:
    """A run's table again, after 20 more steps."""
    with writers.open_run(folder, ["record"]) as storage:
        times, run = [], None
        for count in (steps, 20, 20, 20):
            for _ in range(count):
                storage.put_scalars(**dict.fromkeys(_NAMES, storage.iter % 7.0))
                storage.step()
            storage.flush()
            start = time.perf_counter()
            run = run or writers.read_run(folder)
            run.curves(_NAMES[0])
            times.append(time.perf_counter() - start)
    return {"first": times[0], "again": times[-1]}
