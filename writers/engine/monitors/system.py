"""Throughput, and the use of the CPU, memory and GPU."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import torch

from writers.engine.hooks.base import HookBase, ends_period
from writers.record.load import Sampler
from writers.run.alerts import put_load


class System(HookBase):
    """Puts ``system/*``. Throughput is by the clock on the wall, so it includes hooks."""

    def __init__(self, period: int, batch_size: int | None) -> None:
        self._period, self._batch_size = period, batch_size
        self._sampler: ThreadPoolExecutor | None = None

    def before_train(self) -> None:
        self._sampler = ThreadPoolExecutor(1, "writers-system")  # asking the system is I/O
        self._last = self.trainer.start_iter - 1, time.perf_counter()
        self._sample = Sampler(with_gpus=False)

    def after_step(self) -> None:
        if self._sampler and ends_period(self.trainer, self._period):
            storage, step, now = self.trainer.storage, self.trainer.iter, time.perf_counter()
            rate, self._last = (step - self._last[0]) / (now - self._last[1]), (step, now)
            samples = {"samples_per_sec": rate * self._batch_size} if self._batch_size else {}
            put_load(storage, step, {"steps_per_sec": rate} | samples)
            gpu = torch.cuda.current_device() if torch.cuda.is_initialized() else None
            self._sampler.submit(lambda: put_load(storage, step, self._use(gpu)))

    def after_train(self) -> None:
        if self._sampler:
            self._sampler.shutdown()

    def _use(self, gpu: int | None) -> dict[str, float]:
        use = self._sample()
        if gpu is not None:
            with suppress(Exception):  # it needs nvidia-ml-py, whose errors have their own class
                use["gpu_memory_mb"] = torch.cuda.memory_reserved(gpu) / 2**20
                use["gpu_percent"] = torch.cuda.utilization(gpu)
        return use
