"""torch.compile, autocast, deterministic mode and CUDA graphs. DTensors are in tests/ranks."""

import ctypes
import json
import math
import threading
from types import SimpleNamespace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tests.support.devices import Unreadable, on_device
from tests.support.plain_backends import InMemory
from tests.support.processes import run_code
from tests.support.training import Line, make_trainer
from tests.support.versions import needs, needs_compile
from tests.support.writers import Collector
from writers import EventStorage, engine, open_run, read_run
from writers.engine.losses import put_losses
from writers.events import cuda_graphs
from writers.events.media.bins import Bins

pytestmark = [pytest.mark.trainers, pytest.mark.libraries]

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")

PUTS = [
    'put_scalar("a", y.mean()); storage.put_scalar("b", 1.5)',
    "put_scalars(a=y.mean(), b=1.5)",
    'put_histogram("a", y); storage.put_image("b", y.sigmoid())',
    'put_images("a", y.sigmoid()[None]); storage.put_embedding("b", y)',
    'put_text("a", "text"); storage.put_image("b", y.sigmoid())',
]


@needs_compile
@pytest.mark.parametrize(
    ("put", "dynamic"), list(zip(PUTS, [None, True, None, True, True], strict=True))
)
def test_a_compiled_model_puts_and_is_not_compiled_again(tmp_path, put, dynamic):
    code = f"""
        import sys, torch, writers
        graphs = []
        def backend(graph, inputs):
            graphs.append(graph)
            return graph.forward
        @torch.compile(backend=backend, dynamic={dynamic})
        def forward(x):
            y = x * 2
            storage = writers.get_event_storage()
            storage.{put}
            return y.cos() + 1
        with writers.open_run(sys.argv[1], ["record"], 3) as storage:
            for size in range(5, 35):
                forward(torch.full((size, size), float(size), requires_grad=True)).sum().backward()
                storage.step()
                if size == 8:
                    torch._dynamo.config.error_on_recompile = True
        print("operations:", *[node.target for graph in graphs for node in graph.graph.nodes])
    """
    output = run_code(code, tmp_path)
    assert output.startswith("operations:") and " cos " in output and "clone" not in output
    run = read_run(tmp_path)
    assert len(run.scalars()) + len(run.media()) == 60
    assert "scalar" not in put or list(run.scalars("a").value) == list(range(10, 70, 2))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32, torch.int64])
def test_autocast_changes_no_value_and_no_copy(dtype):
    Unreadable.copies_to_host = 0
    with torch.autocast("cpu"), EventStorage() as storage, Collector() as writer:
        storage.put_scalars(a=on_device(3, dtype), b=on_device(257, dtype))
        storage.put_histogram("histogram", on_device([1, 2, 200], dtype), 2)
    assert writer.scalars == [("a", 0, 3), ("b", 0, torch.tensor(257).to(dtype).item())]
    assert list(json.loads(writer.media[0].data).values()) == [1, 200, 203, 40005, 0, [2, 1]]
    assert Unreadable.copies_to_host == 2


def test_narrow_losses_are_summed_in_a_wider_type():
    values = [90.0, 1.0078125, 0.703125, 0.703125]
    losses = {f"loss_{n}": on_device(value, torch.bfloat16) for n, value in enumerate(values)}
    with EventStorage() as storage, Collector() as writer:
        put_losses(storage, losses, 0)
    assert ("total_loss", 0, sum(values)) in writer.scalars


def test_so_are_narrow_validation_losses():
    class Narrow(Line):
        def forward(self, scale):
            return {name: loss.bfloat16() for name, loss in super().forward(scale).items()}

    trainer, shown = make_trainer([0.0], Narrow()), InMemory()
    cfg = {"WRITERS": {"MONITORS": {"VAL_LOSS_PERIOD": 1, "VAL_LOSS_BATCHES": 300}}}
    monitors = engine.build_monitors(cfg, lambda: [256.0] * 300)
    trainer.register_hooks([*monitors, engine.PeriodicWriter([shown])])
    trainer.train(0, 1)
    assert {("val/total_loss", 0, 257), ("val/loss_b", 0, 1)} <= set(shown.scalars)


@pytest.fixture
def deterministic():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


@needs("torch", "2.0", "dispatch mode for tensor subclasses")
def test_deterministic_mode_bins_with_no_scatter(deterministic):
    """In that mode, CUDA does each of these by a sort that checks its indices on the host."""
    operations = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            operations.append(str(function))
            return function(*args, **(kwargs or {}))

    values = torch.cat([torch.randn(999), torch.tensor([math.nan, math.inf])])
    with EventStorage() as storage, Collector() as writer:
        storage.put_histogram("host", values, 7)
        with Watch():
            storage.put_histogram("device", on_device(values), 7)
    host, device = (Bins.decode(event.data) for event in writer.media)
    assert (*host.counts, host.non_finite) == (*device.counts, device.non_finite)
    assert operations and not [op for op in operations if "index_" in op or "scatter" in op]


@needs_gpu
def test_deterministic_mode_does_not_sync_on_cuda(deterministic):
    values = torch.randn(100_000, device="cuda")
    with EventStorage() as storage, Collector() as writer:
        torch.cuda.set_sync_debug_mode("error")
        try:
            storage.put_histogram("histogram", values)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert sum(Bins.decode(writer.media[0].data).counts) == 100_000


def test_only_our_threads_leave_the_usual_capture_mode_and_they_return_to_it(monkeypatch):
    state, seen = threading.local(), {}

    def exchange(pointer):
        mode = ctypes.cast(pointer, ctypes.POINTER(ctypes.c_int))
        mode[0], state.mode = getattr(state, "mode", 0), mode[0]

    def use_the_device():
        with cuda_graphs.beside_any_capture(SimpleNamespace(type="cuda")):
            within = getattr(state, "mode", 0)
        seen[threading.current_thread().name] = within, getattr(state, "mode", 0)

    monkeypatch.setattr(cuda_graphs, "_exchange_mode", lambda: exchange)
    monkeypatch.setattr(torch.cuda, "set_device", bool)
    for name in ("writers-JSONWriter", "training"):
        (thread := threading.Thread(target=use_the_device, name=name)).start()
        thread.join()
    assert seen == {"writers-JSONWriter": (2, 0), "training": (0, 0)}


@needs_gpu
def test_a_cuda_graph_is_captured_while_writers_wait_for_the_device(tmp_path):
    static, graph = torch.zeros((), device="cuda"), torch.cuda.CUDAGraph()
    with open_run(tmp_path, ["record"], 1) as storage:
        torch.cuda._sleep(2_000_000_000)  # noqa: SLF001
        storage.put_scalar("x", static)
        storage.step()
        with torch.cuda.stream(torch.cuda.Stream()):
            graph.capture_begin()
            static += 1
            with pytest.raises(ValueError, match="after each replay"):
                storage.put_scalar("x", static)
            threading.Event().wait(4)  # past a cut by the clock
            graph.capture_end()
        for _ in range(3):
            graph.replay()
            storage.put_scalar("x", static)
            storage.step()
    assert list(read_run(tmp_path).scalars().value) == [0, 1, 2, 3]


def test_an_nvml_error_costs_only_its_own_figure(monkeypatch):
    class NVMLError(Exception):
        pass

    def refuse(device):
        raise NVMLError("Not Supported")

    gpu = SimpleNamespace(is_initialized=lambda: True, current_device=lambda: 0, utilization=refuse)
    gpu.memory_reserved = lambda device: 2**20
    monkeypatch.setattr("writers.engine.monitors.system.torch", SimpleNamespace(cuda=gpu))
    trainer, shown = make_trainer(), InMemory()
    monitors = engine.build_monitors({"WRITERS": {"MONITORS": {"SYSTEM_PERIOD": 1}}})
    trainer.register_hooks([*monitors, engine.PeriodicWriter([shown])])
    trainer.train(0, 1)
    names = {name.removeprefix("system/") for name, _, _ in shown.scalars}
    assert names >= {"cpu_percent", "gpu_memory_mb"} and "gpu_percent" not in names
