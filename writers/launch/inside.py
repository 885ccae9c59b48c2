"""What each Python process of a launched command does as it starts. It must be quick."""

import atexit
import faulthandler
import io
import json
import os
import signal
import sys
import time
from contextlib import suppress
from typing import Any

from writers.adapters.patching import patch
from writers.process import LAUNCH, get_rank

FOR_STACKS = getattr(signal, "SIGRTMAX", signal.SIGVTALRM)


def start() -> None:
    launch = json.loads(os.environ[LAUNCH])["launch"]
    if isinstance(sys.stdout, io.TextIOWrapper):  # or a crash would take the last lines along
        sys.stdout.reconfigure(line_buffering=True)
    with suppress(OSError):
        _keep_stacks(launch)
    show = sys.excepthook

    def note_and_show(kind: Any, error: BaseException, frames: Any) -> None:
        with suppress(Exception):
            _note(launch, error)
        show(kind, error, frames)

    sys.excepthook = note_and_show
    patch()


def _rank() -> int | None:
    return get_rank() if get_rank() or int(os.environ.get("WORLD_SIZE", 1)) > 1 else None


def _keep_stacks(launch: str) -> None:
    path, pid = f"{launch}/stacks-{os.getpid()}", os.getpid()
    file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND, 0o600)
    os.write(file, f"{json.dumps(_rank())}\n".encode())
    if not faulthandler.is_enabled():
        faulthandler.enable(file)
    faulthandler.register(FOR_STACKS, file)
    os.register_at_fork(after_in_child=lambda: _point_nowhere(file))  # its crash isn't this one's

    @atexit.register
    def remove() -> None:
        with suppress(OSError):
            if os.getpid() == pid and os.path.getsize(path) < 20:
                os.unlink(path)


def _point_nowhere(file: int) -> None:
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), file, inheritable=False)


def _note(launch: str, error: BaseException) -> None:
    """torchrun's own exception only says that a rank has ended."""
    import traceback

    if not (hasattr(sys, "ps1") or type(error).__module__.startswith("torch.distributed.elastic")):
        with open(f"{launch}/error-{os.getpid()}", "w") as file:
            text = "".join(traceback.format_exception(error))
            json.dump([time.time(), os.getpid(), _rank(), text], file)
