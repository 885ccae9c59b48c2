"""``attempt-<n>.system``: a line of JSON for each sample of the machine's load."""

import json
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from writers.hollow import open_file
from writers.record import layout
from writers.record.setup import ask_the_gpus

_OF_A_GPU = {"utilization.gpu": "percent", "memory.used": "memory_mb", "power.draw": "watts"}


class Sampler:
    """Percentages of CPU are since the last sample. The disk is that of `folder`."""

    def __init__(self, folder: Path | None = None, with_gpus: bool = True) -> None:
        import psutil

        self._psutil, self._process, self._folder = psutil, psutil.Process(), folder
        self._has_gpus = with_gpus and bool(shutil.which("nvidia-smi"))
        self._times = psutil.cpu_times()
        self._process.cpu_percent()

    def __call__(self) -> dict[str, float]:
        before, now = self._times, self._psutil.cpu_times()
        self._times, whole = now, sum(now[:8]) - sum(before[:8])
        idle = sum(getattr(now, k, 0) - getattr(before, k, 0) for k in ("idle", "iowait"))
        use = {
            "cpu_percent": 100 * max(1 - idle / whole, 0) if whole > 0 else 0.0,
            "process_cpu_percent": self._process.cpu_percent(),
            "memory_percent": self._psutil.virtual_memory().percent,
            "process_memory_mb": self._process.memory_info().rss / 2**20,
        }
        with suppress(OSError):
            if self._folder:
                use["disk_free_gb"] = shutil.disk_usage(self._folder).free / 2**30
        for index, *cells in ask_the_gpus("index", *_OF_A_GPU) if self._has_gpus else ():
            for name, cell in zip(_OF_A_GPU.values(), cells, strict=True):
                with suppress(ValueError):  # "[N/A]"
                    use[f"gpu{index}_{name}"] = float(cell)
        return {name: round(value, 2) for name, value in use.items()}


def add(run: Path, number: int, sample: dict[str, Any]) -> None:
    with open(layout.side_file(run, number, "system"), "a") as file:
        file.write("\n" + json.dumps(sample))  # a line of its own, whatever a full disk has left


def read(run: Path, number: int) -> Iterator[dict[str, Any]]:
    """Each has a ``step`` and a ``wall_time`` too."""
    with suppress(FileNotFoundError), open_file(layout.side_file(run, number, "system")) as file:
        for line in file.read().splitlines():
            with suppress(ValueError):
                yield json.loads(line)
