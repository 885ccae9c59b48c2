"""What `writers run` adds to a command."""

import subprocess
import sys
import time

import psutil

Result = dict[str, float]

_RUN = [sys.executable, "-m", "writers.cli", "run", "--"]
_WAITS = "import time; print(time.time(), flush=True); input()"
_PRINTS = (
    "for n in range(300_000): print(f'step {n:7}  loss 0.123456  lr 0.001  eta 1:23:45', 'x' * 52)"
)


def cost(folder: str) -> Result:
    def once(prefix: list[str]) -> tuple[float, float, float]:
        start, pipe = time.time(), subprocess.PIPE
        command = [*prefix, sys.executable, "-c", _WAITS]
        with subprocess.Popen(command, cwd=folder, stdin=pipe, stdout=pipe) as job:
            assert job.stdout
            began = float(job.stdout.readline()) - start
            time.sleep(1)
            family = [own := psutil.Process(job.pid), *own.children()]
            memory = sum(each.memory_info().rss for each in family) / 2**20
            start = time.time()
            job.communicate(b"\n")
        return began, time.time() - start, memory

    bare, ours = once([]), once(_RUN)
    start = time.time()
    subprocess.run([*_RUN, sys.executable, "-c", _PRINTS], cwd=folder, stdout=subprocess.DEVNULL)
    more = {key: a - b for key, a, b in zip(("start", "end", "memory"), ours, bare, strict=True)}
    return more | {"rate": 30 / (time.time() - start)}
