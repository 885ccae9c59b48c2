"""``attempt-<n>.setup``: the uncommitted code, the packages and the hardware of an attempt."""

import json
import os
import platform
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from writers.files import replacing
from writers.hollow import open_file
from writers.masking import mask_code, mask_text
from writers.record import layout

MAX_DIFF_BYTES = 1 << 20
_MAX_NEW_FILES, _TIMEOUT_S = 50, 10
_DISTRIBUTION = re.compile(r"(.+?)-(\d[^-]*)(-py[\d.]+)?\.(dist|egg)-info")
_DIFF = (
    "diff",
    "--no-color",
    "--no-ext-diff",
    "--no-textconv",
    "--src-prefix=a/",
    "--dst-prefix=b/",
)


def collect(has_packages: bool = True) -> dict[str, Any]:
    packages = _packages() if has_packages else None
    return {"diff": _diff(), "packages": packages, "hardware": _hardware()}


def save(run: Path, number: int, found: dict[str, Any]) -> None:
    with replacing(layout.side_file(run, number, "setup"), "w", durable=False) as file:
        json.dump(found, file, indent=1)


def read(run: Path, number: int) -> dict[str, Any]:
    """Each is None where it isn't known."""
    unknown = dict.fromkeys(["diff", "packages", "hardware"])
    path = layout.side_file(run, number, "setup")
    with suppress(OSError, ValueError, TypeError), open_file(path) as file:
        return unknown | json.loads(file.read())
    return unknown


def printed_by(*command: str, folder: str | None = None) -> str:
    """At most a little over `MAX_DIFF_BYTES`. Empty if there is no such program."""
    quiet: Any = {"stdin": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "cwd": folder}
    with suppress(OSError, subprocess.SubprocessError):
        done = subprocess.run(command, stdout=subprocess.PIPE, timeout=_TIMEOUT_S, **quiet)
        return done.stdout[: MAX_DIFF_BYTES + 1].decode(errors="replace")
    return ""


def _diff() -> str | None:
    """Of the tracked files, and of the Python files that git has not been told of."""
    if not (root := printed_by("git", "rev-parse", "--show-toplevel").strip("\n")):
        return None

    def git(*words: str) -> str:
        return printed_by("git", "--no-optional-locks", *words, folder=root)

    base = git("rev-parse", "-q", "--verify", "HEAD") or git(
        "hash-object", "-t", "tree", os.devnull
    )
    text = git(*_DIFF, base.strip(), "--", ":!*.ipynb")
    new = git("ls-files", "--others", "--exclude-standard", "-z", "*.py").split("\0")[:-1]
    new = sorted((n for n in new if "site-packages/" not in n), key=lambda name: name.count("/"))
    for name in new[:_MAX_NEW_FILES]:
        text += git(*_DIFF, "--no-index", "--", os.devnull, name) * (len(text) <= MAX_DIFF_BYTES)
    files = re.split(r"^(?=diff --git )", text[:MAX_DIFF_BYTES], flags=re.M)
    files = [each for each in files if not re.search("^Binary files ", each, re.M)]
    masked = "".join((mask_code if re.match(r".*\.py\"?\n", e) else mask_text)(e) for e in files)
    is_cut = len(text) > MAX_DIFF_BYTES or len(new) > _MAX_NEW_FILES
    return masked + "\n[The rest of the diff is left out.]\n" * is_cut


def _packages() -> dict[str, str]:
    """By the names of their folders, since reading their metadata would hold up training."""
    found = {"python": platform.python_version()}
    for folder in list(sys.path):
        with suppress(OSError):
            for each in filter(None, map(_DISTRIBUTION.fullmatch, os.listdir(folder or "."))):
                found.setdefault(re.sub(r"[_.]+", "-", each[1]).lower(), each[2])
    return dict(sorted(found.items()))


def ask_the_gpus(*fields: str) -> list[list[str]]:
    """A row for each. Asking CUDA would make a context on it."""
    query = f"--query-gpu={','.join(fields)}"
    lines = printed_by("nvidia-smi", query, "--format=csv,noheader,nounits").splitlines()
    return [row for line in lines if len(row := line.split(", ")) == len(fields)]


def _hardware() -> dict[str, Any]:
    import psutil

    cpu = platform.machine()
    with suppress(OSError, TypeError):
        cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[1]  # type: ignore[index]
    gpus = ask_the_gpus("name", "memory.total", "driver_version")
    return {
        "system": f"{platform.system()} {platform.release()}",
        "cpu": cpu,
        "cores": os.cpu_count(),
        "memory_mb": psutil.virtual_memory().total >> 20,
        "gpus": [f"{name}, {memory} MB, driver {driver}" for name, memory, driver in gpus],
    }
