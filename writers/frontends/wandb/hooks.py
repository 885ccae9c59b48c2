"""`wandb.watch`: histograms of a model's gradients and parameters, for every back end."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from writers.checks import one_of, whole_number
from writers.events.storage import EventStorage

_BINS = 64


def watch(storage: EventStorage, model: Any, prefix: str, log: str, log_freq: int) -> Iterator[Any]:
    """Hook into the model, and yield the hooks' handles. The names are W&B's."""
    one_of("watch's log", log, ("gradients", "parameters", "all"))
    every = max(whole_number("log_freq", log_freq, 0), 1)
    if log != "gradients":
        put = partial(_put_parameters, storage, prefix)
        yield model.register_forward_hook(_Sometimes(every, put))
    for name, parameter in model.named_parameters() if log != "parameters" else ():
        if parameter.requires_grad:
            put = partial(_put, storage, f"gradients/{prefix}{name}")
            yield parameter.register_hook(_Sometimes(every, put))


class _Sometimes:
    """A hook that acts at each `every`-th call. It can be pickled with its model."""

    def __init__(self, every: int, act: Callable[..., None]) -> None:
        self._every, self._act, self._calls = every, act, 0

    def __call__(self, *arguments: Any) -> None:
        self._calls += 1
        if self._calls % self._every == 0:
            self._act(*arguments)


def _put_parameters(storage: EventStorage, prefix: str, model: Any, *_: Any) -> None:
    for name, parameter in model.named_parameters():
        _put(storage, f"parameters/{prefix}{name}", parameter)


def _put(storage: EventStorage, name: str, tensor: Any) -> None:
    storage.put_histogram(name, tensor.to_dense() if tensor.is_sparse else tensor, _BINS)
