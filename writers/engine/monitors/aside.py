"""Running the model between two steps, so that training goes on as if that had never happened."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch


@contextmanager
def seeded_apart(model: torch.nn.Module) -> Iterator[None]:
    """In the block the random generators always start alike. After it they are as they were."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    devices = list({each.device.index for each in model.parameters() if each.is_cuda})
    try:
        with torch.random.fork_rng(devices):
            random.seed(0)
            np.random.seed(0)
            torch.default_generator.manual_seed(0)
            for device in devices:
                torch.cuda.default_generators[device].manual_seed(0)
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


@contextmanager
def leaving_no_trace(model: torch.nn.Module, storage: Any) -> Iterator[None]:
    """The model's puts are dropped, and its modes, attributes and buffers are restored."""
    attributes = [(module, dict(vars(module))) for module in model.modules()]
    buffers = [
        (module, name, buffer, buffer.clone())
        for module in model.modules()
        for name, buffer in module.named_buffers(recurse=False)
    ]
    with torch.no_grad():
        try:
            with type(storage)(storage.iter), seeded_apart(model):  # no writer follows that one
                yield
        finally:
            for module, saved in attributes:
                vars(module).clear()
                vars(module).update(saved)
            for module, name, buffer, copy in buffers:
                setattr(module, name, buffer.copy_(copy))
