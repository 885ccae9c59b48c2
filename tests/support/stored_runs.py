"""The program that wrote ``tests/fixtures/run-v<n>``, with each format's own release."""

from pathlib import Path

import numpy as np

import writers

FIXTURES = Path(__file__).parents[1] / "fixtures"


def put_iterations(folder, start, stop, attempt):
    backends, cfg = ["json", "tensorboard", "record"], {"SOLVER": {"LR": 0.1}}
    with writers.open_run(folder, backends, 5, start, cfg=cfg) as storage:
        storage.define("*", reduce="all")
        storage.define("count", reduce="sum")
        for iteration in range(start, stop):
            storage.put_scalars(attempt=attempt, count=1)
            if iteration < 20:
                storage.put_scalar("tokens", attempt, cur_iter=1024 * (iteration + 1))
            if iteration % 10 == 7:
                storage.put_scalar("by_epoch", attempt, cur_iter=iteration // 10)
                storage.put_image("image", np.full((2, 2), attempt, np.uint8))
                storage.put_text("text", f"attempt {attempt}")
                storage.put_histogram("histogram", [0, attempt + 1], bins=2)
            if iteration % 20 == 19:
                storage.flush()
            storage.step()
