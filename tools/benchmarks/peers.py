"""Each library behind one interface: a storage-like object, `write` and `close`."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

PERIOD = 20


def rows(names: int, count: int = 997) -> list[dict[str, float]]:
    """Random doubles, made before any clock starts. They don't compress."""
    chance, keys = random.Random(0), [f"group_{i % 7}/metric_{i}" for i in range(names)]
    return [{key: chance.random() for key in keys} for _ in range(count)]


def picture() -> np.ndarray:
    """3x800x1333, with gradients and noise, so that PNG has a photograph's work to do."""
    ramp = np.add.outer(np.arange(800), np.arange(1333)) / 10
    return (ramp + np.random.default_rng(0).normal(20, 4, (3, 800, 1333))).astype(np.uint8)


@contextmanager
def json_and_tensorboard(library: str, folder: str) -> Iterator[tuple[Any, Callable[[], None]]]:
    """A storage, and what writes it. The writers close as the block ends."""
    if library == "mmengine":
        hub = _MMEngine(folder)
        yield hub, hub.write
        hub.visualizer.close()
        return
    events: Any = __import__(
        "writers" if library == "ours" else "detectron2.utils.events", fromlist="_"
    )
    with events.EventStorage() as storage:
        listed = [events.JSONWriter(f"{folder}/metrics.json"), events.TensorboardXWriter(folder)]

        def write() -> None:
            for writer in listed:
                writer.write()

        yield storage, write
        for writer in listed:
            writer.close()


class _MMEngine:
    """What its `RuntimeInfoHook` and `LoggerHook` do, without a runner or a console line."""

    def __init__(self, folder: str) -> None:
        from mmengine.logging import MessageHub
        from mmengine.visualization import Visualizer

        backends = [{"type": "LocalVisBackend"}, {"type": "TensorboardVisBackend"}]
        self.hub, self.iter = MessageHub("benchmark"), 0
        self.visualizer = Visualizer(vis_backends=backends, save_dir=folder)
        self.put_scalar = self.hub.update_scalar

    def put_scalars(self, **values: float) -> None:
        self.hub.update_scalars(values)

    def put_image(self, name: str, image: Any) -> None:
        self.visualizer.add_image(name, image.transpose(1, 2, 0), self.iter)

    def put_histogram(self, name: str, values: Any) -> None:
        board = self.visualizer.get_backend("TensorboardVisBackend").experiment
        board.add_histogram(name, values, self.iter, bins=1000)

    def step(self) -> None:
        self.iter += 1

    def write(self) -> None:
        means = {name: history.mean(PERIOD) for name, history in self.hub.log_scalars.items()}
        self.visualizer.add_scalars(means, self.iter, "metrics.json")
