"""Starting one process per device, or joining those that torchrun started."""

import argparse
import os
import socket
from collections.abc import Callable

import torch
import torch.distributed as dist
import torch.multiprocessing

from writers.checks import ConfigError

Job = Callable[[argparse.Namespace], None]


def launch(job: Job, args: argparse.Namespace) -> None:
    """Ranks talk over NCCL if each has a GPU, and over gloo otherwise."""
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        _run(job, args, int(os.environ.get("LOCAL_RANK", 0)))
    elif args.num_gpus * args.num_machines > 1:
        if args.dist_url == "auto":
            if args.num_machines > 1:
                raise ConfigError("several machines need --dist-url tcp://HOST:PORT")
            with socket.create_server(("127.0.0.1", 0)) as free:
                args.dist_url = f"tcp://127.0.0.1:{free.getsockname()[1]}"
        torch.multiprocessing.spawn(_spawned, (job, args), args.num_gpus)
    else:
        job(args)


def _spawned(local_rank: int, job: Job, args: argparse.Namespace) -> None:
    os.environ["LOCAL_WORLD_SIZE"] = str(args.num_gpus)
    rank, size = args.machine_rank * args.num_gpus + local_rank, args.num_machines * args.num_gpus
    _run(job, args, local_rank, args.dist_url, rank, size)


def _run(
    job: Job,
    args: argparse.Namespace,
    local_rank: int,
    url: str = "env://",
    rank: int = -1,
    size: int = -1,
) -> None:
    has_gpu = torch.cuda.device_count() >= int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    if has_gpu:
        torch.cuda.set_device(local_rank)
    dist.init_process_group("nccl" if has_gpu else "gloo", url, world_size=size, rank=rank)
    job(args)
    dist.barrier()
    dist.destroy_process_group()
