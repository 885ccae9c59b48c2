"""The training loop."""

import logging
import time
import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from typing import Any

import torch

from writers.engine import checkpoints
from writers.engine.hooks import HookBase, PeriodicWriter
from writers.engine.losses import LossWatch, put_losses
from writers.events.current import get_event_storage
from writers.events.storage import EventStorage
from writers.run.folder import Folder
from writers.run.run import Run

logger = logging.getLogger(__name__)


class TrainerBase:
    """A training loop that calls hooks around each step. Subclass it and implement `run_step`::

        class Trainer(TrainerBase):
            def run_step(self):
                self.storage.put_scalar("loss", train_step(next(batches)))

        trainer = Trainer()
        trainer.register_hooks([PeriodicWriter([JSONWriter("metrics.json")])])
        trainer.train(0, 1000)

    Attributes:
        iter: the current iteration. Once the loop has run to its end, this is `max_iter`.
        start_iter, max_iter: the arguments of `train`.
        storage: the `EventStorage` that `train` makes. It is the current one while training.
    """

    storage: EventStorage
    max_iter: int

    def __init__(self) -> None:
        self._hooks: list[HookBase] = []
        self.iter = self.start_iter = 0

    def register_hooks(self, hooks: Iterable[HookBase | None]) -> None:
        """Add hooks after those already registered, and set each one's `trainer`. None is skipped.

        Hooks are called in this order, with two exceptions: a `PeriodicCheckpointer` runs after
        the other hooks of a step, and a `PeriodicWriter` closes after the others have ended.
        """
        for hook in hooks:
            if hook is None:
                continue
            if not isinstance(hook, HookBase):
                raise TypeError(f"{hook!r} is not a writers.engine.HookBase")
            hook.trainer = weakref.proxy(self)
            self._hooks.append(hook)

    def train(self, start_iter: int, max_iter: int) -> None:
        """Run the iterations from `start_iter` to ``max_iter - 1``, in a new storage.

        A `start_iter` past 0 is a resume. `after_train` is called even if a step raises.

        Raises:
            FloatingPointError: ``total_loss`` is NaN or infinite. `SimpleTrainer` checks a loss on
                the CPU at once. A loss on a GPU is checked after the next write, and before any
                checkpoint.
        """
        logger.info(f"Starting training from iteration {start_iter}")
        self.iter = self.start_iter = start_iter
        self.max_iter = max_iter
        with EventStorage(start_iter) as self.storage, start_run(self.storage) as run:
            watch = LossWatch(run)
            try:
                checkpoints.make_safe(self, watch.before_checkpoint)
                self.before_train()
                for self.iter in range(start_iter, max_iter):
                    self.before_step()
                    self.run_step()
                    self.after_step()
                    watch.check()
                watch.check_all()
                self.iter = max(start_iter, max_iter)
            finally:
                self.after_train()

    def before_train(self) -> None:
        """Call each hook's `before_train`. The storage exists by now."""
        for hook in self._hooks:
            hook.before_train()

    def before_step(self) -> None:
        """Move the storage to the current iteration, then call each hook's `before_step`."""
        self.storage.iter = self.iter
        for hook in self._hooks:
            hook.before_step()

    def run_step(self) -> None:
        """Train for one iteration. A subclass must implement this."""
        raise NotImplementedError

    def after_backward(self) -> None:
        """Call each hook's `after_backward`. The loop doesn't call this: your `run_step` should."""
        for hook in self._hooks:
            hook.after_backward()

    def after_step(self) -> None:
        """Call each hook's `after_step`. If a hook raises, a checkpoint that is due still saves."""
        with checkpoints.saving_despite_errors(self):
            for hook in self._hooks:
                hook.after_step()

    def after_train(self) -> None:
        """Call each hook's `after_train`. Writers close last, so they get what the others put."""
        self.storage.iter = self.iter
        end_hooks(self._hooks)

    def state_dict(self) -> dict[str, Any]:
        """The iteration and the hooks' states, for a checkpoint.

        Hooks are stored by class name, so of two hooks of one class only the first is saved.
        """
        states: dict[str, Any] = {}
        for hook in self._hooks:
            if state := hook.state_dict():
                states.setdefault(type(hook).__qualname__, state)
        return {"iteration": self.iter} | ({"hooks": states} if states else {})

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Restore `iter` and the hooks' states. Register the hooks before you call this.

        `iter` is then the iteration that was saved, so go on with ``train(trainer.iter + 1, ...)``.
        """
        self.iter = state_dict["iteration"]
        hooks: dict[str, Any] = {type(hook).__qualname__: hook for hook in reversed(self._hooks)}
        for name, state in state_dict.get("hooks", {}).items():
            if name in hooks:
                hooks[name].load_state_dict(state)
            else:
                logger.warning(f"The checkpoint has state for a {name}, but there is no such hook.")


def start_run(storage: EventStorage, folder: Folder | None = None) -> Run:
    """The run of a trainer with detectron2's loop."""
    run = Run.of(storage)
    run.clock.has_loop = True
    return run.start(folder, ranks="trainer")


def end_hooks(hooks: list[Any]) -> None:
    """Writers close last, so they get what any hook puts, and even if one of those raises."""
    with ExitStack() as writers:
        for hook in reversed(hooks):
            if isinstance(hook, PeriodicWriter):
                writers.callback(hook.after_train)
        for hook in hooks:
            if not isinstance(hook, PeriodicWriter):
                hook.after_train()


class SimpleTrainer(TrainerBase):
    """A trainer for one model, one data loader and one optimiser::

        trainer = SimpleTrainer(model, loader, torch.optim.SGD(model.parameters(), lr=0.1))
        trainer.register_hooks([IterationTimer(), PeriodicWriter(build_writers(cfg))])
        trainer.train(0, 1000)

    ``model(batch)`` returns a loss, or a dict of losses whose sum is minimised. Each step puts
    ``total_loss``, ``data_time`` and, if there are several losses, each under its own key.

    Args:
        data_loader: any iterable of batches. When it ends, it is started again.
        gather_metric_period: put the losses only once in this many iterations.
        zero_grad_before_forward: clear the gradients before the forward pass, not after it.
        async_write_metrics: has no effect, since putting a loss never waits for a device. It is
            accepted so that code written for detectron2 runs.
    """

    def __init__(
        self,
        model: torch.nn.Module,
        data_loader: Iterable[Any],
        optimizer: torch.optim.Optimizer,
        gather_metric_period: int = 1,
        zero_grad_before_forward: bool = False,
        async_write_metrics: bool = False,
    ) -> None:
        super().__init__()
        self.model = model.train()
        self.data_loader = data_loader
        self.optimizer = optimizer
        self.gather_metric_period = gather_metric_period
        self.zero_grad_before_forward = zero_grad_before_forward
        self._batches: Iterator[Any] | None = None

    def run_step(self) -> None:
        """Run the forward and backward passes on a batch, put the losses and step the optimiser.

        Raises `RuntimeError` if the model was left in eval mode.
        """
        if not self.model.training:
            raise RuntimeError(
                "the model was left in eval mode; call model.train() after evaluating"
            )
        start = time.perf_counter()
        batch = next(self._data_loader_iter)
        data_time = time.perf_counter() - start
        if self.zero_grad_before_forward:
            self.optimizer.zero_grad()
        output = self.model(batch)
        losses = {"total_loss": output} if isinstance(output, torch.Tensor) else output
        if not self.zero_grad_before_forward:
            self.optimizer.zero_grad()
        first, *others = losses.values()
        sum(others, first).backward()
        self.after_backward()
        self._write_metrics(losses, data_time)
        self.optimizer.step()

    @property
    def _data_loader_iter(self) -> Iterator[Any]:
        if self._batches is None:
            self._batches = _endless(self.data_loader)
        return self._batches

    def reset_data_loader(self, data_loader_builder: Any) -> None:
        """Switch to the loader that ``data_loader_builder()`` returns.

        The old loader is released first, so that its workers and memory can be freed.
        """
        self._batches, self.data_loader = None, ()
        self.data_loader = data_loader_builder()

    def _write_metrics(
        self,
        loss_dict: Mapping[str, Any],
        data_time: float,
        prefix: str = "",
        iter: int | None = None,
    ) -> None:
        if ((self.iter if iter is None else iter) + 1) % self.gather_metric_period == 0:
            put_losses(get_event_storage(), loss_dict, data_time, prefix, iter)

    def state_dict(self) -> dict[str, Any]:
        """The iteration, the hooks' states and the optimiser's state, but not the weights."""
        return super().state_dict() | {"optimizer": self.optimizer.state_dict()}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Restore the iteration, the hooks and the optimiser. Load the weights separately."""
        super().load_state_dict(state_dict)
        self.optimizer.load_state_dict(state_dict["optimizer"])


def _endless(loader: Iterable[Any]) -> Iterator[Any]:
    """A loader that ends is started again."""
    while True:
        is_empty = True
        for batch in loader:
            is_empty = False
            yield batch
        if is_empty:
            raise RuntimeError("the data loader has no more batches")
