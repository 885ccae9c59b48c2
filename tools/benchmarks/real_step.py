"""A training step as a GPU job's Python thread has it, with all that such a job logs.

Each of its thousands of small torch calls gives the interpreter lock away, so Python work on any
other thread slows it down.
"""

import gc
import os
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import psutil
import torch

import writers
from benchmarks.peers import PERIOD, picture, rows
from writers.run.run import Run

Result = dict[str, float]

_STEP_S, _BLOCK = 0.01, 100


class Logger(NamedTuple):
    log: Callable[[int, dict[str, Any], dict[str, float], bool], None]
    settle: Callable[[], None] = lambda: None  # waits for its background work


def _media() -> tuple[Any, dict[str, torch.Tensor]]:
    return picture(), {f"weight/layer_{i}": torch.randn(20_000) for i in range(50)}


def _into(storage: Any, write: Callable[[], None] = lambda: None) -> Callable[..., None]:
    image, layers = _media()

    def log(step: int, losses: dict[str, Any], floats: dict[str, float], has_media: bool) -> None:
        storage.put_scalars(**losses)
        for name, value in floats.items():
            storage.put_scalar(name, value)
        if has_media:
            storage.put_image("photo", image)
            for name, values in layers.items():
                storage.put_histogram(name, values)
        if step % PERIOD == PERIOD - 1:
            write()
        storage.step()

    return log


@contextmanager
def _ours(backends: str, folder: str, has_a_helper: bool = True) -> Iterator[Logger]:
    with writers.open_run(
        folder, backends.split(), cfg={"WRITERS": {"HELPER": has_a_helper}}
    ) as storage:
        storage.put_scalar("first", 0)
        time.sleep(3)  # till then it is starting
        commands = str([each.cmdline() for each in psutil.Process().children()])
        assert ("helper" in commands) == (has_a_helper and "json" in backends)
        yield Logger(_into(storage), lambda: Run.of(storage).flush_workers(time.monotonic() + 60))


@contextmanager
def _detectron2(folder: str) -> Iterator[Logger]:
    from benchmarks.peers import json_and_tensorboard

    with json_and_tensorboard("detectron2", folder) as (storage, write):
        yield Logger(_into(storage, write))


@contextmanager
def _summary_writer_and_wandb(folder: str) -> Iterator[Logger]:
    import wandb
    from torch.utils.tensorboard import SummaryWriter

    image, layers = _media()

    def log(step: int, losses: dict[str, Any], floats: dict[str, float], has_media: bool) -> None:
        row = losses | floats
        for name, value in row.items():
            board.add_scalar(name, value, step)
        if has_media:
            board.add_image("photo", image, step)
            row["photo"] = wandb.Image(image.transpose(1, 2, 0))
            for name, values in layers.items():
                board.add_histogram(name, values, step)
                row[name] = wandb.Histogram(values.numpy())  # type: ignore[arg-type]
        run.log(row)

    with SummaryWriter(folder) as board, wandb.init(dir=folder) as run:
        yield Logger(log, board.flush)


LIBRARIES: dict[str, Callable[[str], AbstractContextManager[Logger]]] = {
    "ours": partial(_ours, "json tensorboard wandb record"),
    "threads": partial(_ours, "json tensorboard wandb record", has_a_helper=False),
    "the record alone": partial(_ours, "record"),
    "no back end": partial(_ours, ""),
    "JSON, TensorBoard and the record": partial(_ours, "json tensorboard record"),
    "W&B alone": partial(_ours, "wandb"),
    "detectron2": _detectron2,
    "SummaryWriter with wandb.log": _summary_writer_and_wandb,
}


def _train(rounds: int) -> dict[str, torch.Tensor]:
    x = torch.ones(8, 8)
    for _ in range(rounds):
        x = (x * 0.5 + 0.5).relu()
    return {f"loss_{i}": each for i, each in enumerate(torch.rand(5))}


def _cpu_of_children() -> float:
    return sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children(recursive=True))


def step(folder: str, library: str, pairs: int) -> Result:
    """Blocks of 100 steps, with logging and without in turn. Shares are of the bare step.

    The media come at a block's start, so that the work on them falls within it.
    """
    torch.set_num_threads(1)
    rounds, data = 1000, rows(15, _BLOCK)
    for _ in range(3):
        start = time.perf_counter()
        for _ in range(20):
            _train(rounds)
        rounds = int(rounds * 20 * _STEP_S / (time.perf_counter() - start))

    def block(logger: Logger | None) -> Result:
        children, others = _cpu_of_children(), time.process_time() - time.thread_time()
        start, cpu, calls = time.perf_counter(), time.thread_time(), 0.0
        for number, floats in enumerate(data):
            losses = _train(rounds)
            if logger:
                called = time.perf_counter()
                logger.log(next(steps), losses, floats, number == 0)
                calls += time.perf_counter() - called
        wall = time.perf_counter() - start
        waits = wall - (time.thread_time() - cpu)
        if logger:
            logger.settle()
        others = time.process_time() - time.thread_time() - others
        children = _cpu_of_children() - children
        return dict(
            wall=wall,
            cpu=wall - waits + others,
            calls=calls,
            waits=waits,
            threads=others,
            children=children,
        )

    steps, shares = iter(range(2**62)), []
    with LIBRARIES[library](folder) as logger:
        block(logger)  # imports the encoders
        gc.collect()  # which those imports have made due
        for turn in range(pairs):
            order = [logger, None] if turn % 2 else [None, logger]
            logged, bare = [block(each) for each in order][:: 1 if turn % 2 else -1]
            shares.append({key: value / bare["wall"] for key, value in logged.items()})
            shares[-1]["cpu"] = logged["cpu"] / bare["cpu"]
            shares[-1]["bare"] = bare["wall"] / _BLOCK
    error = statistics.stdev(each["wall"] for each in shares) / pairs**0.5
    means = {key: statistics.mean(each[key] for each in shares) for key in shares[0]}
    return means | {"error": error}


def five_tensors(folder: str) -> Result:
    """One `put_scalars` of five losses, after each 1 ms of the same work. Libraries take turns."""
    from benchmarks.peers import json_and_tensorboard

    torch.set_num_threads(1)
    times: dict[str, list[float]] = {"ours": [], "detectron2": []}
    for name in times:
        os.mkdir(f"{folder}/{name}")
    with ExitStack() as stack:
        opened = [stack.enter_context(json_and_tensorboard(n, f"{folder}/{n}")) for n in times]
        for number in range(1, 3001):
            for taken, (storage, write) in zip(times.values(), opened, strict=True):
                losses = _train(200)
                start = time.perf_counter()
                storage.put_scalars(**losses)
                taken.append(time.perf_counter() - start)
                if number % PERIOD == 0:
                    write()
                storage.step()
    return {name: statistics.mean(taken[PERIOD:]) for name, taken in times.items()}
