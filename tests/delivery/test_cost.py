"""What logging costs, in counts. The times are in the benchmark."""

import gc
import os
import sys
import threading
import time
import tracemalloc
from collections import Counter

import numpy as np
import PIL.ImageFile
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tests.support.devices import on_device
from tests.support.plain_backends import InMemory
from tests.support.processes import run_ranks
from tests.support.readers import read_tensorboard, read_wandb
from tests.support.versions import needs
from tests.support.writers import Collector
from writers import Backend, EventStorage, open_run, read_run
from writers.events import history, spares
from writers.events.media import bins, histogram
from writers.events.storage import buffer_of


def count_calls(monkeypatch, owner, name):
    calls, real = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *a, **k: calls.append(a) or real(*a, **k))
    return calls


def test_two_ranks_answer_for_many_writes_at_once_and_a_flush_waits_for_no_step(tmp_path):
    code = """
        from writers.ranks import sender
        sender._USUAL_GRACE_S = 1000  # a flush that waited for it would time out
        with writers.open_run(folder, ["record"], 1) as storage:
            for step in range(1000):
                storage.put_scalar("x", rank)
                if step % 500 == 499:
                    dist.barrier()
                    assert storage.flush(20)
                    dist.barrier()
                storage.step()
            print(getattr(storage._run._ranks, "_round"))
    """
    assert int(run_ranks(code, tmp_path, 2)[0].split()[-1]) < 250
    assert list(read_run(tmp_path).scalars().value) == [0.5] * 1000


def test_the_record_is_about_as_small_at_period_1_as_at_20(tmp_path):
    def size(period):
        with open_run(tmp_path / str(period), ["record"], period) as storage:
            for a, b, c in np.random.default_rng(0).random((3000, 3)).tolist():
                storage.put_scalars(a=a, b=b, c=c)
                storage.step()
        return (tmp_path / f"{period}/record/attempt-0000.arrows").stat().st_size

    assert size(1) < 1.5 * size(20)


def test_a_checkpoint_after_many_histograms_takes_a_few_fsyncs(tmp_path, monkeypatch):
    with open_run(tmp_path, ["record"]) as storage:
        calls = count_calls(monkeypatch, os, "fsync")
        for number in range(1600):
            storage.put_histogram(f"layer_{number % 160}", [1.0, 2.0])
        assert storage.flush() and 0 < len(calls) <= 4


def test_names_that_keep_changing_cost_each_write_the_same(tmp_path):
    calls, block = Counter(), [0]
    threading.setprofile(lambda *_: calls.update(block))
    try:
        with open_run(tmp_path, ["json"]) as storage:
            for block[0] in range(4):
                for number in range(500):
                    storage.put_scalar(f"sample_{block[0]}_{number}", 1.0)
                    storage.step()
                storage.flush()
    finally:
        threading.setprofile(None)
    assert calls[1] > 1000 and calls[3] < 1.1 * calls[1]


def test_a_loop_that_starves_the_historys_thread_folds_by_itself(monkeypatch):
    def fold(self):
        real(self) if threading.current_thread() is threading.main_thread() else starved.wait()

    real, starved = history.Histories._fold, threading.Event()  # noqa: SLF001
    monkeypatch.setattr(history.Histories, "_fold", fold)
    monkeypatch.setattr(history, "_FOLD_BYTES", 10_000)
    storage = EventStorage()
    for _ in range(200):
        storage.put_scalar("x", 1)
        buffer_of(storage).cut("write")
    waiting = len(buffer_of(storage).histories._unfolded)  # noqa: SLF001
    starved.set()
    assert waiting < 20 and len(storage.history("x").values()) == 200


@pytest.mark.parametrize("load", ["one name", "many names", "tiny histograms", "device values"])
@pytest.mark.parametrize("period", [1, 100])
def test_the_memory_limit_counts_what_is_really_held(tmp_path, monkeypatch, load, period):
    class Stuck(Backend):
        def write(self, batch):
            ends.wait()

    ends, row = threading.Event(), {f"name_{number}": 0.5 for number in range(50)}
    loss = on_device(1.0)
    put, steps = {
        "one name": (lambda: storage.put_scalar("x", 0.5), 30_000 // (10 if period == 1 else 1)),
        "many names": (lambda: storage.put_scalars(**row), 3000),
        "tiny histograms": (lambda: storage.put_histogram("x", [0, 1], 10), 3000),
        "device values": (lambda: storage.put_scalar("x", loss), 4000),
    }[load]
    monkeypatch.setattr(history, "_FOLD_BYTES", 100_000)
    cfg = {"WRITERS": {"MAX_BACKLOG_MB": 1}}
    with open_run(tmp_path, [Stuck()], period, cfg=cfg) as storage:
        buffer_of(storage).histories.max_history = 10
        np.unique([0])  # which imports a module
        tracemalloc.start()
        for _ in range(steps):
            put()
            storage.step()
        storage.latest()
        gc.collect()
        held, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        ends.set()
    limits = 2 if load == "tiny histograms" else 1  # `_histograms` has a limit of its own
    assert held / 2**20 < limits + 0.7  # beside the write that it is stuck on


@pytest.mark.skipif(sys.platform != "linux", reason="only there is a thread's CPU time read")
def test_a_back_end_that_is_merely_outrun_loses_nothing(tmp_path, warnings):
    class Busy(InMemory):
        def write(self, batch):
            end = time.thread_time() + 0.1
            while time.thread_time() < end:
                pass
            super().write(batch)

    row = {f"name_{number}": 0.5 for number in range(50)}
    with open_run(tmp_path, [Busy()], 10**6, cfg={"WRITERS": {"MAX_BACKLOG_MB": 1}}) as storage:
        for _ in range(2000):
            storage.put_scalars(**row)
            storage.step()
    assert not warnings


def test_host_tensors_take_the_fast_path(monkeypatch):
    losses = {name: torch.tensor(2.0, requires_grad=True) * 1 for name in "abc"}
    with EventStorage() as storage:
        storage.put_scalars(**losses, lr=1)
        checked = count_calls(monkeypatch, buffer_of(storage), "add_scalars")
        storage.put_scalars(**losses, lr=0.1)
        storage.put_scalar("a", torch.tensor([3]))
        with pytest.raises(ValueError, match="'b': needs one number"):
            storage.put_scalars(**losses | {"b": torch.ones(2)}, lr=0.1)
    assert not checked and storage.history("a").values() == [(2, 0), (2, 0), (3, 0)]


@needs("torch", "2.0", "dispatch mode for tensor subclasses")
def test_several_losses_on_a_device_take_one_kernel():
    operations = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            operations.append(str(function))
            return function(*args, **(kwargs or {}))

    losses = {name: on_device(float(value)) for value, name in enumerate("abcde")}
    with EventStorage() as storage, Collector() as writer:
        storage.define("*", reduce="all")
        storage.put_scalars(**losses)
        storage.step()
        with Watch():
            storage.put_scalars(**losses)
        losses["b"] += 5
    assert [op for op in operations if "alias" not in op] == ["aten.stack.default"]
    assert writer.scalars == [(n, step, v) for step in (0, 1) for v, n in enumerate("abcde")]


def test_media_are_binned_together_and_never_decoded_again(tmp_path, monkeypatch):
    monkeypatch.setattr("writers.delivery.recorder.TICK_S", 1000)  # each tick bins what it finds
    binnings = count_calls(monkeypatch, histogram, "bin_on_host")
    decodings = count_calls(monkeypatch, bins.Bins, "decode")
    loads = count_calls(monkeypatch, PIL.ImageFile.ImageFile, "load")
    with open_run(tmp_path, ["tensorboard", "wandb", "record"]) as storage:
        storage.put_image("image", np.zeros((8, 8)))
        for layer in range(50):
            storage.put_histogram(str(layer), torch.randn(2000))
    assert (len(binnings), decodings, loads) == (1, [], [])
    assert len(read_wandb(tmp_path).histograms) == len(read_tensorboard(tmp_path).histograms) == 50


def test_a_block_of_memory_is_used_again_only_once_every_view_of_it_is_gone():
    def address(array):
        return array.__array_interface__["data"][0]

    first = spares.take(123_456)
    place, view = address(first), torch.from_numpy(first[10:])
    del first
    second = spares.take(123_456)
    assert address(second) != place
    del view
    assert address(spares.take(123_456)) == place
