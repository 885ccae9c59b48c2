"""This process: which one of a distributed job it is, and what it does as it exits."""

import atexit
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache

_exit_handlers: set[Callable[[], None]] = set()
early_exit_handlers: set[Callable[[], None]] = set()


def get_rank() -> int:
    """From torch.distributed or, before that is set up, from torchrun's variables."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank()
    return int(os.environ.get("RANK") or 0) if "WORLD_SIZE" in os.environ else 0


def get_world_size() -> int:
    """1 until torch.distributed is set up."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_world_size()
    return 1


def run_first_at_exit(*handlers: Callable[[], None]) -> None:
    """Register exit handlers, and put all of ours ahead of other libraries' again.

    They run newest first, so call this after starting a library that has one.
    """
    _exit_handlers.update(handlers)
    for handler in list(_exit_handlers):
        atexit.unregister(handler)
        atexit.register(handler)


@cache
def needs_thread_pools_at_exit() -> None:
    """Have `early_exit_handlers` run while thread pools still take work, as they don't in `atexit`.

    This is for clients, such as s3fs, that can't reach their service without one.
    """
    import concurrent.futures.thread  # noqa: F401  Its own handler must be the older one

    with suppress(RuntimeError):  # the exit has begun
        threading._register_atexit(_run_early_exit_handlers)  # type: ignore[attr-defined]  # noqa: SLF001


def _run_early_exit_handlers() -> None:
    for handler in list(early_exit_handlers):
        handler()
