"""This process: which one of a distributed job it is, and what it does as it exits."""

import atexit
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

LAUNCH = "WRITERS_LAUNCH"  # the variable with the folder in which `writers run` is told things

_exit_handlers: set[Callable[[], None]] = set()


_is_alone = ContextVar("writers_is_alone", default=False)


@contextmanager
def acting_alone() -> Iterator[None]:
    """In the block this process counts as rank 0, for a logger that writes on every rank."""
    token = _is_alone.set(True)
    try:
        yield
    finally:
        _is_alone.reset(token)


def get_rank() -> int:
    """From torch.distributed or, before that is set up, from torchrun's variables."""
    if _is_alone.get():
        return 0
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


def own_python(
    module: str, words: Iterable[object] = (), variables: Mapping[str, str] = os.environ
) -> tuple[list[str], dict[str, str]]:
    """The command and the environment for the `main` of a module of ours, in a new process.

    It finds what this process finds, and is no part of a command that was launched.
    """
    paths = [*map(os.path.abspath, sys.path), os.path.dirname(os.path.dirname(__file__))]
    code = "import os, sys; sys.path[:] = os.environ.pop('WRITERS_PATH').split(os.pathsep)"
    command = [sys.executable, "-c", f"{code}; import {module} as m; m.main()", *map(str, words)]
    kept = {name: value for name, value in variables.items() if name != LAUNCH}
    return command, kept | {"WRITERS_PATH": os.pathsep.join(paths), "OPENBLAS_NUM_THREADS": "1"}


def run_first_at_exit(*handlers: Callable[[], None]) -> None:
    """Register exit handlers, and put all of ours ahead of other libraries' again.

    They run newest first, so call this after starting a library that has one.
    """
    _exit_handlers.update(handlers)
    for handler in list(_exit_handlers):
        atexit.unregister(handler)
        atexit.register(handler)
