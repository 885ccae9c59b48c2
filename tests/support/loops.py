"""A loop whose values say which step and which attempt they come from."""

import numpy as np

import writers


def train(folder, start, stop, attempt=0, backends=("json", "tensorboard", "record"), period=5):
    with writers.open_run(folder, backends, period, start) as storage:
        storage.define("count", reduce="sum")
        storage.define("val/*", reduce="all")
        for step in range(start, stop):
            storage.put_scalars(x=step, count=1)
            storage.put_scalar("attempt", attempt, smoothing_hint=False)
            if step % 10 == 7:
                storage.put_scalar("val/AP", attempt)
                storage.put_image("image", np.full((2, 2), attempt, np.uint8))
            if step % 20 == 19:
                storage.flush()
            storage.step()
