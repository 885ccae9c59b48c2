"""``attempt-<n>.json``: what made an attempt, when it last lived, and how it ended."""

import json
import os
import platform
import re
import socket
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

from writers.files import patiently, replacing
from writers.record import layout

SIGN_OF_LIFE_S = 30  # how often a live attempt renews its facts

_PACKAGES = ("writers", "torch", "numpy", "detectron2", "lightning", "transformers", "wandb")
_GIT_TIMEOUT_S = 10
_GIT_WAIT_AT_THE_END_S = 1
_MASK = "***"
_SECRET = r"(?:token|password|passwd|pwd|secret|credentials?|auth|(?<![a-z])key|api_?key)"
_SECRET_OPTION = re.compile(rf"[-+~\w.]*{_SECRET}", re.I)
_SECRET_KEY = re.compile(
    r"(?:^token|(?:access|api|auth|hf|hub|secret|wandb)[-_]?(?:token|key)|password|secret)$", re.I
)
_SECRET_VALUES = re.compile(
    rf"""(?P<lead>{_SECRET}["']?\s*[=:]\s*["']?)[^\s"'&,;}}]+"""  # token=x, {"token": "x"}
    r"|(?P<scheme>://)[^/@\s]+(?=@)"  # a URL's user and password
    r"|\b(?:hf_|sk-|ghp_|github_pat_|wandb_v1_)[\w-]{20,}",  # tokens that say what they are
    re.I,
)


class Ending(NamedTuple):
    status: Literal["finished", "failed", "stopped"] = "finished"
    traceback: str | None = None
    signal: str | None = None

    @classmethod
    def of(cls, error: BaseException | None) -> "Ending":
        if error is None or (isinstance(error, SystemExit) and not error.code):
            return cls()
        status: Any = "stopped" if isinstance(error, KeyboardInterrupt) else "failed"
        return cls(status, "".join(traceback.format_exception(error)))


class Facts:
    """Made on the record's thread. git is asked on yet another, since it may be slow."""

    def __init__(self, run: Path, number: int, start_iter: int | None, config: str | None) -> None:
        self._path = layout.facts_file(run, number)
        self._facts: dict[str, Any] = {
            "start_iter": start_iter,
            "parent": None,
            "config": config,
            "hparams": {},
            "command": mask_secrets([sys.executable, *_arguments()]),
            "folder": _working_folder(),
            "git": None,
            "host": socket.gethostname(),
            "pid": os.getpid(),
            "versions": _versions(),
            "started": time.time(),
            "status": "running",
        }
        self._git = threading.Thread(target=self._ask_git, name="writers-git", daemon=True)
        with suppress(RuntimeError):  # no thread can start at interpreter exit
            self._git.start()

    def save(self, size: int, **changes: Any) -> None:
        """Each call is a sign of life. `size` is how many bytes the attempt's file has."""
        self._facts.update(changes, size=size, alive=time.time())
        with replacing(self._path, "w", durable=False) as file:
            file.write(json.dumps(dict(self._facts), indent=1))

    def add_hparams(self, values: dict[str, Any]) -> None:
        """So that a reader need not search the events for them. They go with the next `save`."""
        self._facts["hparams"] = self._facts["hparams"] | values

    def end(self, size: int, ending: Ending) -> None:
        if self._git.is_alive():
            self._git.join(_GIT_WAIT_AT_THE_END_S)
        self.save(size, **{key: value for key, value in ending._asdict().items() if value})

    def _ask_git(self) -> None:
        options = ["--porcelain=v2", "--branch", "--untracked-files=no"]
        with suppress(Exception):  # no git, or no repository
            lines = subprocess.run(
                ["git", "--no-optional-locks", "status", *options],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_GIT_TIMEOUT_S,
                check=True,
            ).stdout.splitlines()
            if commit := re.fullmatch(rb"# branch.oid ([0-9a-f]+)", lines[0]):
                is_dirty = any(not line.startswith(b"#") for line in lines)
                self._facts["git"] = {"commit": commit[1].decode(), "dirty": is_dirty}


def note_inherited(run: Path, parent: Path, step: int) -> None:
    """The facts of a first attempt that is a copy of another run's history."""
    facts = {"inherited": True, "parent": {"path": str(parent), "step": step}}
    layout.facts_file(run, 0).write_text(json.dumps(facts))


def read_facts(run: Path, number: int) -> dict[str, Any]:
    """Empty for an attempt of version 1, and where the file can't be read."""
    try:
        facts = json.loads(patiently(layout.facts_file(run, number).read_bytes))
    except (OSError, ValueError):
        return {}
    return facts if isinstance(facts, dict) else {}


def mask_secrets(words: Sequence[str]) -> list[str]:
    """A command line without its tokens and passwords."""
    return [
        _MASK
        if _SECRET_OPTION.fullmatch(before) and not word.startswith("--")
        else _SECRET_VALUES.sub(
            lambda found: (found["lead"] or found["scheme"] or "") + _MASK, word
        )
        for before, word in zip(["", *words], words, strict=False)
    ]


def mask_config(value: Any, key: object = "") -> Any:
    """A config without its tokens and passwords. A tokeniser's ``pad_token`` isn't one."""
    if isinstance(value, dict):
        return {name: mask_config(each, name) for name, each in value.items()}
    if isinstance(value, list):
        return [mask_config(each, key) for each in value]
    if not (value and isinstance(value, str)):
        return value
    return _MASK if _SECRET_KEY.search(str(key)) else mask_secrets([value])[0]


def _arguments() -> list[str]:
    return sys.orig_argv[1:] or sys.argv


def _working_folder() -> str | None:
    with suppress(OSError):  # it has been deleted
        return os.getcwd()
    return None


def _versions() -> dict[str, str]:
    """Of the packages that are loaded."""
    loaded = {name: vars(sys.modules[name]) for name in _PACKAGES if sys.modules.get(name)}
    found = {
        name: str(each["__version__"]) for name, each in loaded.items() if "__version__" in each
    }
    return {"python": platform.python_version()} | found
