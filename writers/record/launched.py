"""The folder in which the processes of a command tell `writers run` what they do.

- ``attempts``: a line for each attempt that one of them has begun
- ``urls``: where to send alerts
- ``stand-in``: the attempt that the launcher has made, while the command has none of its own
- ``stacks-PID``, ``error-PID``: what `faulthandler` has written, and an exception that has ended it
"""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

from writers.process import LAUNCH
from writers.record import layout
from writers.record.facts import read_facts
from writers.urls import url_of

_labels: list[str] = []


class Begun(NamedTuple):
    run: Path
    number: int
    pid: int
    started: float

    def facts(self) -> dict[str, Any]:
        """Empty once the attempt has been moved aside or removed."""
        facts = read_facts(self.run, self.number)
        return facts if facts.get("started") == self.started else {}

    def line(self) -> str:
        return json.dumps([str(self.run), *self[1:]]) + "\n"


def options() -> dict[str, Any]:
    """The launcher's ``dir`` and ``to``, if this process is under one."""
    with suppress(KeyError, ValueError):
        return json.loads(os.environ[LAUNCH])
    return {}


def urls(launch: Path | None = None) -> list[str]:
    """Those of ``--notify``. They aren't in the environment, which a job may print."""
    with suppress(KeyError, OSError):
        return Path(launch or options()["launch"], "urls").read_text().split()
    return []


def folder_for(label: str = "") -> str | None:
    """For a logger that names none: ``--dir`` for this process's first, and else one in there."""
    if not (folder := options().get("dir")):
        return None
    _labels.append(label := re.sub(r"[^\w.=-]+", "_", label).strip("_."))
    count = _labels.count(label)
    return os.path.join(folder, f"{label}-{count}".lstrip("-") if count > 1 else label).rstrip("/")


def mirror_for(run: Path) -> str | None:
    """If ``--dir`` is a URL, a run in a folder that the command has named gets a copy under it."""
    if not (url := url_of(Path(options().get("dir") or ""))):
        return None
    run = run.resolve()
    inside = run.relative_to(Path.cwd()).parts if run.is_relative_to(Path.cwd()) else ()
    return "/".join([url, *(inside or [run.name])])


def announce(run: Path, number: int, started: float) -> None:
    with suppress(KeyError, OSError), open(Path(options()["launch"], "attempts"), "a") as file:
        file.write(Begun(run.absolute(), number, os.getpid(), started).line())


def begun(launch: Path, name: str = "attempts") -> list[Begun]:
    with suppress(FileNotFoundError):
        lines = (launch / name).read_text().split("\n")[:-1]
        return [Begun(Path(run), *rest) for run, *rest in map(json.loads, lines)]
    return []


@contextmanager
def stand_in_file(launch: Path) -> Iterator[IO[str]]:
    """Locked. It is empty until there is a stand-in, or until the command has opened a run."""
    import fcntl

    with open(launch / "stand-in", "a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield file


def make_way(launch: Path | None = None) -> None:
    """Before a run's folder is looked at: remove the stand-in, which may be there."""
    with suppress(KeyError, OSError):
        launch = launch or Path(options()["launch"])
        with stand_in_file(launch) as file:
            for each in [e for e in begun(launch, "stand-in") if e.facts()]:
                layout.remove_attempt(each.run, each.number)
                layout.remove_if_empty(each.run)
                if each.run.name.endswith(f"_{each.pid}"):  # any other may be the script's
                    with suppress(OSError):
                        each.run.rmdir()
            file.truncate(0)
            file.write(" ")
