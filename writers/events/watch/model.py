"""`ModelWatch`: hooks that measure a model's step, and put the norms once that is over."""

import importlib
import operator
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, field
from functools import partial, wraps
from typing import Any

import torch

from writers import internals, patches
from writers.events import compiling
from writers.events.buffer import Buffer
from writers.events.compiling import never_traced
from writers.events.entries import to_number
from writers.events.media.histogram import Histogram
from writers.events.names import LOSS_SCALE, NORMS
from writers.events.shards import count_shards
from writers.events.vectors import put_vector
from writers.events.watch.norms import (
    Norms,
    by_kind,
    first_floats,
    in_one_place,
    norm_of,
    norms_of,
    own_part,
)
from writers.events.watch.steps import Moment, Steps
from writers.notices import describe
from writers.process import get_rank, get_world_size

_BINS = 64
_MAX_WAITING = 64  # steps, for the loop to say where they are, and to show its optimiser
_MAX_CALLS = 64  # of one module in one step
_SAY_NOTHING_NEW = (torch.nn.Sequential, torch.nn.Dropout, torch.nn.Identity, torch.nn.Flatten)


@dataclass
class _Step:
    moment: Moment | None = None  # of its last forward pass
    wants_norms: bool = False
    wants_histograms: bool = False
    has_gradients: bool = False
    is_over: bool = False
    outputs: dict[str, list[tuple[torch.Tensor, int]]] = field(default_factory=dict)
    norms: dict[str, Norms] = field(default_factory=dict)
    scale: torch.Tensor | None = None
    histograms: dict[str, Any] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)


class _Hook(partial):
    """A copy or a pickle of the model gets one that does nothing, and needs no library."""

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (nullcontext(), "__exit__")

    def __deepcopy__(self, memo: object) -> Any:
        return nullcontext().__exit__


def _guarded(method: Callable[..., None]) -> Callable[..., None]:
    """Whatever a model does that can't be measured, training goes on."""

    @wraps(method)
    def call(self: "ModelWatch", *arguments: Any, **options: Any) -> None:
        try:
            with torch.no_grad(), self._lock:  # another thread may flush
                method(self, *arguments, **options)
        except Exception as error:
            self._before_update = {}  # they may be what has used up the memory
            self._warn(error)

    return never_traced(call)


class ModelWatch:
    """A step ends with an optimiser's, or with one that AMP skips.

    Gradients are taken as its last `backward` returns, so before any clipping.
    """

    def __init__(
        self, buffer: Buffer, scope: str, model: Any, period: int, histogram_period: int = 0
    ) -> None:
        if not isinstance(model, torch.nn.Module):
            raise TypeError(f"watch needs a torch.nn.Module, not {type(model).__name__}")
        modules = {internals.unwrapped(model, name): each for name, each in model.named_modules()}
        if any(type(each).__name__ == "FullyShardedDataParallel" for each in modules.values()):
            raise TypeError("watch can't see into FullyShardedDataParallel; use fully_shard")
        self.kind = type(modules[""]).__name__
        if (other := buffer.model_watches.get(scope)) and other.kind != self.kind:
            scope += f"{self.kind}/"
        if other := buffer.model_watches.get(scope):
            buffer.notices.warn_once(
                ("watch", scope),
                f"This {self.kind} is watched in place of the last one. To watch both, call watch "
                "for each in a name_scope of its own.",
            )
            other.close()
        self._buffer, self._scope, self._has_trained = buffer, scope, False
        self.model, self.periods = model, (period, histogram_period)
        self.shift = 0  # for a trainer that logs a step's loss under the number after it
        self._named = {internals.unwrapped(model, k): p for k, p in model.named_parameters()}
        self._names = {id(each): name for name, each in self._named.items()}
        self._is_sharded = any(count_shards(each) > 1 for each in self._named.values())
        self._takes_parameters = self._is_sharded or get_rank() == 0  # or else they are rank 0's
        self._steps = Steps(buffer.clock)
        self._step: _Step | None = None
        self._waiting: list[tuple[int | None, _Step]] = []  # each with its number
        self._before_update: dict[str, torch.Tensor] = {}
        self._first_module: str | None = None
        self._old_gradients: tuple[list[Any], list[int]] | None = None
        self._scaler: Any = None
        self._has_an_optimiser = self._has_waited = False
        self._idle_since: float | None = None
        self._forward_since = 0.0
        self._hooks, self._lock = ExitStack(), threading.RLock()
        self._add_hooks(model, modules)
        buffer.model_watches[scope], buffer.has_watched = self, True

    def _add_hooks(self, model: Any, modules: dict[str, Any]) -> None:
        keep = self._hooks.enter_context
        for name, module in modules.items() if self.periods[0] else ():
            is_compiled = isinstance(module, torch.jit.ScriptModule)
            if name and not (is_compiled or isinstance(module, _SAY_NOTHING_NEW)):
                keep(module.register_forward_hook(_Hook(self._on_output, name)))
        if not isinstance(model, torch.jit.ScriptModule):
            keep(model.register_forward_pre_hook(_Hook(self._on_input)))
            keep(model.register_forward_hook(_Hook(self._on_output, "")))
        optimisers = importlib.import_module("torch.optim.optimizer")
        if hasattr(optimisers, "register_optimizer_step_pre_hook"):  # since torch 2.0
            keep(optimisers.register_optimizer_step_pre_hook(self._before_optimiser))
            keep(optimisers.register_optimizer_step_post_hook(self._after_optimiser))
        keep(
            patches.hearing_of_training(
                before_backward=self._before_backward,
                after_backward=self._after_backward,
                after_scale=self._on_scale,
                after_update=self._on_rescale,
            )
        )

    def close(self, has_failed: bool = False) -> None:
        """Put what has been measured, and take the hooks off."""
        self.put_the_step(True, has_failed or not self._has_an_optimiser)
        self._hooks.close()
        if self._buffer.model_watches.get(self._scope) is self:
            del self._buffer.model_watches[self._scope]

    # Measuring

    def _current(self) -> _Step:
        """The step under way. With no optimiser of torch's, one ends when the clock moves on."""
        now = self._steps.now()
        if step := self._step:
            if not self._has_an_optimiser and step.has_gradients and step.moment != now:
                self._finish(step)
            self.put_the_step()
        if (step := self._step) is None:
            step = self._step = _Step()
        if step.moment != now:
            step.moment = now
            step.wants_norms |= self._steps.is_due(self.periods[0])
            step.wants_histograms |= get_rank() == 0 and self._steps.is_due(self.periods[1])
        return step

    def _is_training(self) -> bool:
        """In compiled or traced code a hook comes to nothing, so the graph stays as it is.

        A model that never leaves its mode for evaluation may be trained in that.
        """
        if compiling.is_tracing() or not torch.is_grad_enabled():
            return False
        self._has_trained |= self.model.training
        is_traced = torch.jit.is_tracing() or internals.is_transforming()
        return self.model.training == self._has_trained and not is_traced

    def _on_input(self, module: Any, inputs: tuple[Any, ...]) -> None:
        if self._is_training():
            step, self._forward_since = self._current(), time.perf_counter()
            if self._idle_since is not None:
                step.seconds["data"], self._idle_since = (
                    self._forward_since - self._idle_since,
                    None,
                )

    def _on_output(self, name: str, module: Any, inputs: Any, output: Any) -> None:
        if not self._is_training():
            return
        try:
            step = self._step
            if not step or step.is_over or step.moment != self._steps.now():
                step = self._current()
            if not name:
                seconds = time.perf_counter() - self._forward_since
                step.seconds["forward"] = step.seconds.get("forward", 0) + seconds
            if self._first_module is None:  # the model's own input may be a list of dicts
                self._first_module = name
            if step.wants_norms:
                if name == self._first_module:
                    _measure(step, "model_input", inputs)
                _measure(step, name or "model_output", output)
        except Exception as error:
            self._warn(error)

    @_guarded
    def _before_backward(self, _: object = None) -> None:
        """Where it matters, the gradients as they are will show whether it was another model's."""
        step, self._old_gradients = self._step, None
        if step is None or step.is_over or step.has_gradients:
            grads = [each.grad for each in self._named.values()]
            self._old_gradients = grads, internals.versions_of(grads)

    @_guarded
    def _after_backward(self, _: object = None) -> None:
        old, self._old_gradients = self._old_gradients, None
        if old:
            new = [each.grad for each in self._named.values()]
            if all(map(operator.is_, new, old[0])) and internals.versions_of(new) == old[1]:
                return
        if (step := self._step) is None or step.is_over:
            step = self._current()
        step.has_gradients = True
        if not (self._takes_parameters and (step.wants_norms or step.wants_histograms)):
            return
        if not (grads := {k: p.grad for k, p in self._named.items() if p.grad is not None}):
            return
        if self._scaler is not None:  # `get_scale` would wait for the device
            step.scale = self._scaler.scale(
                torch.ones((), device=next(iter(grads.values())).device)
            )

        def unscaled(values: torch.Tensor) -> torch.Tensor:
            return values if step.scale is None else values / step.scale.to(values.device)

        if step.wants_norms:
            names, values = norms_of(grads, self._named)
            step.norms["gradient"] = Norms(names, unscaled(values))
        for name, grad in grads.items() if step.wants_histograms else ():
            self._bin(step, f"gradient/{name}", unscaled(own_part(grad)))

    def _on_scale(self, scaler: Any) -> None:
        self._scaler = scaler if scaler.is_enabled() else None

    def _on_rescale(self, _: object) -> None:
        """The scaler's `update` ends a step even if the optimiser's was skipped."""
        if (step := self._step) and not step.is_over and self._scaler is not None:
            self._end(step)

    def _own(self, optimiser: Any) -> dict[str, Any]:
        found = (each for group in optimiser.param_groups for each in group["params"])
        return {name: each for each in found if (name := self._names.get(id(each)))}

    @_guarded
    def _before_optimiser(self, optimiser: Any, *_: Any) -> None:
        if not (own := self._own(optimiser)):
            return
        step = self._step
        if step is None or (step.is_over and step.moment != self._steps.now()):
            step = self._current()  # its closure makes the forward pass
        if step.wants_norms and self._takes_parameters:
            names = [k for k, p in own.items() if p.requires_grad and k not in self._before_update]
            tensors = [own_part(own[name]) for name in names]
            for places in by_kind(tensors):
                copies = internals.copies_of([tensors[place] for place in places])
                self._before_update.update(zip([names[i] for i in places], copies, strict=True))

    @_guarded
    def _after_optimiser(self, optimiser: Any, *_: Any) -> None:
        if not (step := self._step) or not (own := self._own(optimiser)):
            return
        before, self._before_update = self._before_update, {}
        if moved := {name: before[name] for name in own if name in before}:
            copies, now = [*moved.values()], [own_part(own[name]) for name in moved]
            for places in by_kind(copies):
                internals.subtract_from([copies[i] for i in places], [now[i] for i in places])
            step.norms["update"] = norms_of(moved, self._named) | step.norms.get("update")
        self._end(step)

    def _end(self, step: _Step) -> None:
        step.is_over, self._idle_since = True, time.perf_counter()
        if not self._has_an_optimiser:  # what seemed to be steps were accumulating gradients
            self._has_an_optimiser, self._waiting = True, []

    def _bin(self, step: _Step, name: str, values: Any) -> None:
        step.histograms[name] = content = Histogram(values, _BINS)
        content.name = self._scope + name

    def _warn(self, error: Exception) -> None:
        message = f"watch leaves out some norms; training goes on. {describe(error)}"
        self._buffer.notices.warn_once(("watch", type(error)), message)

    # Putting

    @_guarded
    def put_the_step(self, at_once: bool = False, even_a_part: bool = False) -> None:
        """If it is over. `at_once` waits no longer for the loop to show how it counts."""
        if (step := self._step) and (even_a_part or step.is_over):
            self._finish(step)
        self._has_waited |= len(self._waiting) > _MAX_WAITING
        if unknown := sum(number is None for number, _ in self._waiting):
            if not (at_once or self._has_waited or self._steps.is_known):
                return
            numbers = iter(self._steps.settle(unknown))
            self._waiting = [(next(numbers) if n is None else n, e) for n, e in self._waiting]
        if at_once or self._has_waited or self._has_an_optimiser:
            waiting, self._waiting = self._waiting, []
            for number, each in waiting:
                self._put(each, (number or 0) + self.shift)

    @_guarded
    def _finish(self, step: _Step) -> None:
        if step is self._step and step.moment:
            self._step = None
            self._waiting.append((self._steps.end(step.moment), step))
            if step.is_over or step.has_gradients:
                self._take_the_weights(step)

    def _take_the_weights(self, step: _Step) -> None:
        trained = {name: each for name, each in self._named.items() if each.requires_grad}
        if step.wants_norms and self._takes_parameters and trained:
            step.norms["weight"] = norms_of(trained, self._named)
        for name, each in trained.items() if step.wants_histograms else ():
            self._bin(step, f"weight/{name}", own_part(each))

    def _put(self, step: _Step, number: int) -> None:
        buffer, norms = self._buffer, dict(step.norms)
        if outputs := {k: _together(calls) for k, calls in step.outputs.items()}:
            roots = [max(size, 1) ** 0.5 for _, size in outputs.values()]
            means = internals.divided([norm for norm, _ in outputs.values()], roots)
            norms["activation"] = Norms([*outputs], in_one_place(means))
        totals = {}
        for kind, (names, values) in [(kind, norms[kind]) for kind in NORMS if kind in norms]:
            name, is_of_outputs = f"{self._scope}norm/{kind}", kind == "activation"
            totals[name] = values.max() if is_of_outputs else torch.linalg.vector_norm(values)
            fields = {"reduce": "all", "across_ranks": "norm 2", "dashboards": False}
            put_vector(buffer, name, values, names, number, fields)
            if name not in buffer.catalog:
                buffer.pin(name, reduce="all", across_ranks="max" if is_of_outputs else "norm 2")
            if self._is_sharded and not is_of_outputs:
                buffer.note_part(name, "norm 2", get_world_size())
        if step.scale is not None:
            totals[self._scope + LOSS_SCALE] = step.scale
        if totals:
            buffer.add_scalars(
                {k: to_number(each) for k, each in totals.items()}, False, number, 1.0
            )
        if step.wants_norms and get_world_size() > 1:  # to tell which rank the others wait for
            times = {f"{self._scope}time/{key}": each for key, each in step.seconds.items()}
            buffer.add_scalars(times, True, number, 1.0)
        if step.histograms:
            buffer.add_media([*step.histograms.values()], number)
            buffer.grow()


def _measure(step: _Step, name: str, values: Any) -> None:
    if (tensor := first_floats(values)) is not None:
        tensor = tensor.detach()
        tensor = tensor if type(tensor) is torch.Tensor else own_part(tensor)
        calls = step.outputs.setdefault(name, [])
        calls.append((norm_of(tensor), tensor.numel()))
        if len(calls) > _MAX_CALLS:
            calls[:] = [_together(calls)]


def _together(calls: list[tuple[torch.Tensor, int]]) -> tuple[torch.Tensor, int]:
    """The norm and the size of all outputs of a module that ran several times."""
    if len(calls) == 1:
        return calls[0]
    norm = torch.linalg.vector_norm(in_one_place([norm for norm, _ in calls]))
    return norm, sum(size for _, size in calls)
