"""The records that this process is writing, so that its own readers can have them whole."""

import os
from collections.abc import Callable
from pathlib import Path

from writers.locks import in_forked_children

catching_up: dict[object, tuple[Path, Callable[[], object]]] = {}  # by run
in_forked_children(catching_up.clear)


def catch_up(under: Path) -> None:
    """Wait until all that has been logged in a folder, or under it, can be read."""
    for folder, wait in list(catching_up.values()):
        if folder.resolve().is_relative_to(os.path.realpath(under.expanduser())):
            wait()
