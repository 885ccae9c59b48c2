"""Norms and histograms of the weights and their gradients, computed where they are."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Any, NamedTuple

import torch

from writers.engine.hooks.base import HookBase, bare_model, ends_period
from writers.events.shards import count_shards
from writers.events.snapshots import numeric
from writers.events.storage import buffer_of, pin, scoped
from writers.process import get_rank, get_world_size

_BINS = 64


class _Measures(NamedTuple):
    norm: torch.Tensor | None
    is_sharded: bool
    tensors: dict[str, Any]  # for histograms


class Parameters(HookBase):
    """Puts ``norm/weight`` and ``norm/gradient``, and ``weight/*`` and ``gradient/*`` by layer.

    Gradients are taken as the step's last `backward` returns, and without the scale of AMP. No hook
    of a trainer comes between that and its clipping, so on those steps `backward` is wrapped. So
    is `GradScaler.scale`, which shows the scaler wherever the trainer keeps it.
    """

    def __init__(self, norm_period: int, histogram_period: int) -> None:
        self._norm_period, self._histogram_period = norm_period, histogram_period
        self._wants_norms = self._wants_histograms = False
        self._gradients: _Measures | None = None
        self._scaler: Any = None
        self._unwrap = ExitStack()

    def before_step(self) -> None:
        self._wants_norms = ends_period(self.trainer, self._norm_period)
        self._wants_histograms = get_rank() == 0 and ends_period(
            self.trainer, self._histogram_period
        )
        if self._wants_norms or self._wants_histograms:
            self._scaler, wrap = None, self._unwrap.enter_context
            wrap(_after_each_call(torch.autograd, "backward", lambda *_: self._take_gradients()))
            for kind in _scaler_classes():
                wrap(_after_each_call(kind, "scale", self._note_scaler))

    def after_step(self) -> None:
        self._unwrap.close()
        if not (self._wants_norms or self._wants_histograms):
            return
        gradients, self._gradients = self._gradients or self._measure(self._grads()), None
        storage = self.trainer.storage
        for kind, found in (("weight", self._measure(self._trained())), ("gradient", gradients)):
            if found.norm is not None:
                _put_norm(storage, f"norm/{kind}", found.norm, found.is_sharded)
            for name, tensor in found.tensors.items():
                storage.put_histogram(f"{kind}/{name}", tensor, _BINS)

    def after_train(self) -> None:
        self._unwrap.close()

    def _note_scaler(self, scaler: Any, *_: Any) -> None:
        self._scaler = scaler

    def _trained(self) -> dict[str, Any]:
        return {n: p for n, p in bare_model(self.trainer).named_parameters() if p.requires_grad}

    def _grads(self) -> dict[str, Any]:
        return {name: p.grad for name, p in self._trained().items() if p.grad is not None}

    def _take_gradients(self) -> None:
        if not (grads := self._grads()):
            return
        norm, is_sharded, tensors = self._measure(grads)
        scale = torch.ones((), device=next(iter(grads.values())).device)
        if self._scaler is not None:
            scale = self._scaler.scale(scale)  # `get_scale` would wait for the device
        copies = {name: numeric(each) / scale.to(each.device) for name, each in tensors.items()}
        self._gradients = _Measures(None if norm is None else norm / scale, is_sharded, copies)

    def _measure(self, tensors: dict[str, Any]) -> _Measures:
        """The norm is rank 0's own or, if the model is sharded, each rank's part of the whole."""
        shards, norm = [count_shards(tensor) for tensor in tensors.values()], None
        is_sharded = max(shards, default=1) > 1
        if self._wants_norms and tensors and (is_sharded or get_rank() == 0):
            norms = [torch.linalg.vector_norm(numeric(each).float()) for each in tensors.values()]
            scaled = [
                each if n == 1 else each * n**0.5 for each, n in zip(norms, shards, strict=True)
            ]
            norm = torch.stack([each.to(norms[0].device) for each in scaled]).norm()
        return _Measures(norm, is_sharded, tensors if self._wants_histograms else {})


def _scaler_classes() -> list[type]:
    """Those with a `scale` of their own, as FSDP's has."""
    base = torch.cuda.amp.GradScaler.__mro__[-2]  # in later releases, that of `torch.amp`
    return [kind for kind in (base, *base.__subclasses__()) if "scale" in vars(kind)]


@contextmanager
def _after_each_call(owner: Any, name: str, then: Callable[..., None]) -> Iterator[None]:
    """Of the outermost calls on this thread: activation checkpointing nests `backward`."""
    function, thread, depth = getattr(owner, name), threading.current_thread(), 0

    @wraps(function)
    def call_and_then(*arguments: Any, **options: Any) -> Any:
        nonlocal depth
        if depth or threading.current_thread() is not thread:
            return function(*arguments, **options)
        depth += 1
        try:
            result = function(*arguments, **options)
        finally:
            depth -= 1
        then(*arguments)
        return result

    setattr(owner, name, call_and_then)
    try:
        yield
    finally:
        setattr(owner, name, function)


def _put_norm(storage: Any, name: str, norm: torch.Tensor, is_sharded: bool) -> None:
    if is_sharded:
        buffer_of(storage).note_part(scoped(storage, name), "norm 2", get_world_size())
    pin(storage, name, reduce="all")
    storage.put_scalar(name, norm, smoothing_hint=False)
