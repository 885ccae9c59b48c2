"""Runs in moto's S3, through a relay that counts all bytes and requests, and delays each."""

import asyncio
import itertools
import os
import random
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import fsspec
import numpy as np

import writers
from benchmarks import sweeps
from writers.cli.main import main

Result = dict[str, float]

_LATENCY_S = 0.02
_NAMES = [f"part_{n // 7}/{'abcdefg'[n % 7]}" for n in range(30)]
_BACKENDS = ["json", "tensorboard", "record"]


class _Relay:
    def __init__(self, upstream: int) -> None:
        self._upstream, self.counts = upstream, dict.fromkeys(["sent", "received", "requests"], 0)
        loop = asyncio.new_event_loop()
        server = loop.run_until_complete(asyncio.start_server(self._connect, "127.0.0.1", 0))
        self.port = server.sockets[0].getsockname()[1]
        threading.Thread(target=loop.run_forever, daemon=True).start()

    async def _connect(self, reader: Any, writer: Any) -> None:
        answers, upstream = await asyncio.open_connection("127.0.0.1", self._upstream)
        await asyncio.gather(
            self._pass(reader, upstream, "sent"), self._pass(answers, writer, "received")
        )

    async def _pass(self, source: Any, target: Any, key: str) -> None:
        with suppress(ConnectionError):
            while data := await source.read(1 << 16):
                self.counts[key] += len(data)
                if data.startswith((b"GET /", b"PUT /", b"HEAD /", b"POST /", b"DELETE /")):
                    self.counts["requests"] += 1
                    await asyncio.sleep(_LATENCY_S)
                target.write(data)
        target.close()

    def take(self) -> Result:
        counts, self.counts = self.counts, dict.fromkeys(self.counts, 0)
        return dict(counts)


@contextmanager
def _s3(folder: str) -> Iterator[tuple[_Relay, Any]]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(command) as server:
        try:
            while socket.socket().connect_ex(("127.0.0.1", port)) and server.poll() is None:
                time.sleep(0.1)
            url = f"http://127.0.0.1:{(relay := _Relay(port)).port}"
            for name in [name for name in os.environ if name.startswith("AWS_")]:
                del os.environ[name]
            os.environ.update(AWS_ACCESS_KEY_ID="none", AWS_SECRET_ACCESS_KEY="none")
            os.environ.update(AWS_ENDPOINT_URL=url, S3_ENDPOINT=url, AWS_DEFAULT_REGION="us-east-1")
            os.environ.update(AWS_EC2_METADATA_DISABLED="true", WRITERS_CACHE=f"{folder}/cache")
            files = fsspec.filesystem("s3", endpoint_url=f"http://127.0.0.1:{port}")
            files.mkdir("bucket")
            yield relay, files
        finally:
            server.kill()


def _size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def writing(folder: str, library: str, step_s: float, seconds: float = 120) -> Result:
    """30 names a step, all of them to TensorBoard under a `SummaryWriter`."""
    from torch.utils.tensorboard import SummaryWriter

    noise, longest = np.random.default_rng(0), 0.0
    with _s3(folder) as (relay, files):
        kinds: Any = {
            "SummaryWriter": SummaryWriter,
            "ours as one": writers.frontends.SummaryWriter,
        }
        url = "s3://bucket/run"
        run: Any = (
            kinds[library](url, flush_secs=15)
            if library in kinds
            else writers.open_run(url, _BACKENDS)
        )
        with run:
            end = time.monotonic() + seconds
            for step in itertools.takewhile(lambda _: time.monotonic() < end, itertools.count()):
                values = dict(zip(_NAMES, noise.random(30, np.float32).tolist(), strict=True))
                start = time.perf_counter()
                if library in kinds:
                    for name, value in values.items():
                        run.add_scalar(name, value, step)
                else:
                    run.put_scalars(values)
                    run.step()
                longest = max(longest, time.perf_counter() - start)
                time.sleep(step_s)
        sizes = {"stored": files.du(url), "local": _size(Path(folder, "cache/runs"))}
        return relay.take() | sizes | {"steps": step + 1, "longest": longest}


def vanishing(folder: str, jobs: int) -> Result:
    """Each logs the time, never flushes, and is killed at a random moment."""
    code = (
        "import sys, time, writers\nrun = writers.open_run(sys.argv[1], ['record'])\n"
        "while True: run.log({'time': time.time()}); time.sleep(0.1)"
    )
    with _s3(folder):
        commands = [[sys.executable, "-c", code, f"s3://bucket/{number}"] for number in range(jobs)]
        started, killed = [subprocess.Popen(each) for each in commands], []
        time.sleep(45)
        for job in started:
            time.sleep(random.uniform(0, 60 / jobs))
            job.send_signal(signal.SIGKILL)
            killed.append(time.time())
        os.environ["WRITERS_CACHE"] = f"{folder}/another"
        last = writers.read_runs("s3://bucket").scalars("time").groupby("run").value.max()
        lost = [when - last[str(number)] for number, when in enumerate(killed)]
        return {"median": float(np.median(lost)), "most": max(lost)}


def reading(folder: str, runs: int, steps: int) -> Result:
    """One metric: with an empty cache, again in another process, and by fetching all first."""
    sweeps.make(f"{folder}/runs", runs, steps, ["record"])
    code = (
        "import sys, time, s3fs, writers\nread, start = writers.read_runs, time.perf_counter()\n"
        "{}\nassert len(read(top).scalars('total_loss')) == {}\nprint(time.perf_counter() - start)"
    )
    ways = {"cold": "top = 's3://bucket'", "warm": "top = 's3://bucket'"}
    ways["whole"] = "s3fs.S3FileSystem().get('plain', top := sys.argv[1], recursive=True)"
    with _s3(folder) as (relay, files):
        main(["sync", f"{folder}/runs", "--to", "s3://bucket"])
        files.mkdir("plain")
        files.put(f"{folder}/runs/", "plain/", recursive=True)
        index = sum(
            path.stat().st_size for path in Path(folder).glob("runs/*/record/cache/*.index")
        )
        result = {"own": index / len(_NAMES)}
        for way, line in ways.items():
            relay.take()
            command = [sys.executable, "-c", code.format(line, runs * steps), f"{folder}/fetched"]
            result[way] = float(subprocess.check_output(command))
            result |= {f"{way}_{key}": count for key, count in relay.take().items()}
        return result
