"""Running programs as users do."""

import os
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]
TRAIN_NET = ROOT / "tools" / "train_net.py"


def wait_until(condition, timeout=90):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return result


class Python:
    """Output goes to a file: W&B's helper process can outlive a pipe's writer."""

    def __init__(self, *arguments, cwd=None, env=None):
        self._file = tempfile.TemporaryFile("a+", errors="replace")  # noqa: SIM115
        variables = {**os.environ, "PYTHONPATH": str(ROOT), "WANDB_SERVICE": None, **(env or {})}
        self.process = subprocess.Popen(
            [sys.executable, *map(str, arguments)],
            cwd=cwd,
            env={name: str(value) for name, value in variables.items() if value is not None},
            stdin=subprocess.DEVNULL,
            stdout=self._file,
            stderr=self._file,
        )

    @property
    def output(self):
        size = os.fstat(self._file.fileno()).st_size
        return os.pread(self._file.fileno(), size, 0).decode(errors="replace")

    def finish(self, status=0):
        try:
            assert self.process.wait(240) == status, self.output
        finally:
            self.process.kill()
        return self.output


def run_python(*arguments, status=0, **options):
    return Python(*arguments, **options).finish(status)


def start_code(code, *arguments, **options):
    return Python("-c", textwrap.dedent(code), *arguments, **options)


def run_code(code, *arguments, status=0, **options):
    return start_code(code, *arguments, **options).finish(status)


_RANK = """
import os, sys, time, torch.distributed as dist, writers
folder, rank, size = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=size)
"""


def run_ranks(code, folder, size, statuses=None):
    code = _RANK + textwrap.dedent(code)
    jobs = [start_code(code, folder, rank, size) for rank in range(size)]
    return [job.finish(status) for job, status in zip(jobs, statuses or [0] * size, strict=True)]
