"""Nothing waits for a device: shown on a CPU with tensors that refuse to be read, and on CUDA."""

import math
import threading
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from fvcore.common.checkpoint import Checkpointer

from tests.support.devices import Unreadable, on_device
from tests.support.processes import wait_until
from tests.support.readers import read_json, read_tensorboard
from tests.support.training import Line, make_trainer
from tests.support.writers import Collector
from writers import EventStorage, engine, open_run
from writers.events.cuda_graphs import beside_any_capture
from writers.events.media.bins import Bins
from writers.events.snapshots import Snapshot

pytestmark = pytest.mark.libraries

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


@pytest.fixture(params=["unreadable", pytest.param("cuda", marks=needs_gpu)])
def device(request):
    """A function that makes a tensor there, and a context in which a sync raises."""

    @contextmanager
    def no_sync():
        if request.param == "cuda":
            torch.cuda.set_sync_debug_mode("error")
        try:
            yield
        finally:
            if request.param == "cuda":
                torch.cuda.set_sync_debug_mode("default")

    return (
        on_device if request.param == "unreadable" else lambda v: torch.as_tensor(v).cuda()
    ), no_sync


def test_the_stand_in_refuses_a_read():
    with pytest.raises(AssertionError, match="syncs"):
        float(on_device(1.0) * 2)


def test_no_put_or_writer_syncs(tmp_path, device, printed):
    make, no_sync = device
    loss, big, weight, epoch = make(2.0), make(2**24 + 1), make(3.0), make(4)
    image, values = make(torch.ones(3, 2, 2)), make([0.0, 1, math.nan, 4])
    with no_sync(), open_run(tmp_path, period=2) as storage:
        storage.define("mean", reduce="mean", axis="epoch")
        for _ in range(2):
            storage.put_scalars(loss=loss, big=big, epoch=epoch, lr=0.5)
            storage.put_scalar("mean", loss, weight=weight)
            storage.put_image("image", image)
            storage.put_histogram("histogram", values)
            loss += 2
            weight -= 2
            image.zero_()
            storage.step()
    shown = read_tensorboard(tmp_path)
    assert read_json(tmp_path).series("big") == [(1, 2**24 + 1)]
    assert (shown.series("loss"), shown.series("mean")) == ([(1, 3)], [(4, 2.5)])
    assert (shown.images["image", 0].min(), shown.histograms["histogram", 1]) == (255, (3, 0, 4))
    assert "iter: 1  loss: 3 " in printed[0]


def test_a_write_makes_one_copy_for_each_dtype():
    Unreadable.copies_to_host = 0
    with EventStorage() as storage, Collector(), Collector():
        for step in range(20):
            storage.put_scalars(a=on_device(1.0), b=on_device(2.0), count=on_device(step))
            storage.put_image("image", on_device(torch.ones(2, 2)))
            storage.step()
    assert Unreadable.copies_to_host == 2


@pytest.mark.parametrize(
    "values", [np.random.default_rng(0).normal(size=999), [3, 3], [math.nan, 1]]
)
def test_a_device_bins_as_the_host_does(values):
    with EventStorage() as storage, Collector() as writer:
        storage.put_histogram("host", values, 7)
        storage.put_histogram("device", on_device(values), 7)
    host, device = (Bins.decode(event.data) for event in writer.media)
    assert host.counts == device.counts and host[:5] == pytest.approx(device[:5])


def test_a_device_that_cannot_be_read_costs_only_its_own_values(warnings):
    with EventStorage() as storage, Collector() as writer:
        storage.put_scalars(lost=torch.ones((), device="meta"), kept=1)
        storage.put_histogram("histogram", torch.ones(9, device="meta"))
        writer.write()
    assert (writer.scalars, writer.media, len(warnings)) == ([("kept", 0, 1)], [], 3)
    assert warnings[2].startswith("Collector did not deliver 1 event: a scalar (its device")
    assert "1 event: 'histogram' at step 0" in warnings[2]


def device_trainer(device, scales):
    make = device[0]
    model = Line().to(make(0).device)
    return make_trainer([make(scale) for scale in scales], model)


def test_the_engines_step_does_not_sync(device):
    trainer, writer = device_trainer(device, [1.0]), Collector(window_size=1)
    trainer.register_hooks([engine.IterationTimer(), engine.PeriodicWriter([writer], 1)])
    with device[1]():
        trainer.train(0, 2)
    assert ("total_loss", 0, 2) in writer.scalars


def test_a_nan_on_the_device_stops_training_once_its_write_has_arrived(device):
    class AwaitArrival(engine.HookBase):
        def after_step(self):
            if trainer.iter == 9:
                trainer.storage.flush()
                wait_until(lambda: writer.scalars)

    trainer, writer = device_trainer(device, [1.0, 1.0, 1.0, math.nan]), Collector()
    trainer.register_hooks([engine.PeriodicWriter([writer], 10), AwaitArrival()])
    with pytest.raises(FloatingPointError, match="iteration=3"):
        trainer.train(0, 100)
    assert trainer.iter == 9


@pytest.mark.parametrize("period", [4, 100])
def test_a_nan_on_the_device_reaches_no_checkpoint(tmp_path, device, period):
    trainer = device_trainer(device, [1.0] * 7 + [math.nan])
    saver = engine.PeriodicCheckpointer(Checkpointer(trainer.model, tmp_path), period)
    trainer.register_hooks([saver])
    with pytest.raises(FloatingPointError, match="iteration=7"):
        trainer.train(0, 8)
    assert [path.name for path in tmp_path.glob("*.pth")] == ["model_0000003.pth"] * (period == 4)


def test_our_threads_make_their_calls_on_the_tensors_own_device(monkeypatch):
    chosen = []
    monkeypatch.setattr("torch.cuda.set_device", chosen.append)

    def call(index):
        with beside_any_capture(torch.device("cuda", index)):
            pass

    call(1)
    (thread := threading.Thread(target=call, args=[3], name="writers-any")).start()
    thread.join()
    assert chosen == [torch.device("cuda", 3)]


def test_no_other_thread_touches_a_tensor_on_mps(tmp_path):
    threads = set()

    class OnMPS(torch.Tensor):
        device = torch.device("mps")

        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            threads.add(threading.current_thread())
            result = super().__torch_function__(function, types, args, kwargs or {})
            return result.as_subclass(torch.Tensor) if function.__name__ == "cpu" else result

    values = torch.arange(4.0).as_subclass(OnMPS)
    with open_run(tmp_path, ["tensorboard", "record"]) as run:
        run.put_scalars(a=values[1], b=values[2])
        run.put_histogram("histogram", values)
        run.put_image("image", values.reshape(2, 2) / 4)
    shown = read_tensorboard(tmp_path)
    assert (len(shown.scalars), len(shown.histograms), len(shown.images)) == (2, 1, 1)
    assert threads == {threading.main_thread()}


@needs_gpu
def test_a_value_of_a_side_stream_is_read_after_that_streams_work():
    with torch.cuda.stream(torch.cuda.Stream()):
        value = torch.zeros(1, device="cuda")
        torch.ones(8192, 8192, device="cuda").matrix_power(64)  # keeps the stream busy
        snapshot = Snapshot(value.add_(7))
    assert snapshot.number() == 7
