"""Starting a W&B run: with a login or without, and through an outage."""

import inspect
import re
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from writers.backends.wandb import ledger
from writers.checks import one_of
from writers.files import writable_folder
from writers.locks import in_forked_children
from writers.notices import logger
from writers.process import run_first_at_exit

# By default wandb's `init` waits 90 s, and its `finish` for ever.
_SETTINGS = {"init_timeout": 30, "finish_timeout": 50, "finish_timeout_raises": True}

ours: set[str] = set()  # ids of runs that this library started, and so may finish
postponed: dict[str, Any] = {}  # the arguments of a `setup_wandb` that met an outage
_users: dict[
    object, tuple[Any, dict[str, Any]]
] = {}  # for each open back end: its run and arguments
_lock = threading.RLock()


def check_arguments(arguments: dict[str, Any]) -> dict[str, Any]:
    """Refuse now what `wandb.init` would refuse later, on a thread."""
    import wandb

    arguments = {key: value for key, value in arguments.items() if value is not None}
    for key in arguments:
        one_of("wandb.init's argument", key, inspect.signature(wandb.init).parameters)
    if "mode" in arguments:
        one_of("W&B's mode", arguments["mode"], ("online", "offline", "disabled", "shared"))
    if isinstance(arguments.get("tags"), str):
        arguments["tags"] = [arguments["tags"]]
    settings = arguments.get("settings", {})
    if not isinstance(settings, dict):
        settings = settings.model_dump(include=settings.model_fields_set)
    arguments["settings"] = _SETTINGS | settings
    renamed = {"id": "run_id", "name": "run_name", "tags": "run_tags", "notes": "run_notes"}
    named = [*renamed, "project", "entity", "resume", "resume_from", "fork_from"]
    given = {renamed.get(key, key): arguments[key] for key in named if key in arguments}
    try:
        wandb.Settings(**arguments["settings"] | given)
    except (ValueError, wandb.Error) as error:
        cause = re.sub(r"\s*For further information.*|\s+", " ", str(error))
        raise ValueError(f"W&B refuses its settings: {cause.strip()}") from None
    if "dir" in arguments:
        arguments["dir"] = str(writable_folder(arguments["dir"]))
    return arguments


def join_or_start(user: object, arguments: dict[str, Any], resuming: bool) -> Any:
    """The active run, unless another of our back ends is using that for something else."""
    import wandb

    with _lock:
        run = wandb.run
        others = [theirs for used, theirs in _users.values() if used is run]
        is_taken = others and _identity(arguments) not in [{}, *map(_identity, others)]
        if run is None or is_taken or arguments.get("reinit") == "create_new":
            is_second = run is not None or _users
            run = start(arguments | ({"reinit": "create_new"} if is_second else {}), resuming)
        _users[user] = run, arguments
        return run


def leave(user: object) -> bool:
    """Says whether its run is now ours to finish."""
    run, _ = _users.pop(user)
    return run.id in ours and all(used is not run for used, _ in list(_users.values()))


def _identity(arguments: dict[str, Any]) -> dict[str, Any]:
    return {key: arguments[key] for key in ("dir", "id", "name", "project") if key in arguments}


def start(arguments: dict[str, Any], resuming: bool) -> Any:
    """Call `wandb.init` without ever prompting. Raises `ConnectionError` in an outage."""
    import wandb

    arguments = dict(postponed or arguments)
    if resuming and not {"resume_from", "fork_from"} & arguments.keys():
        if "id" not in arguments:
            arguments = ledger.last_run(arguments.get("dir")) | arguments
        if "id" in arguments:
            arguments.setdefault("resume", "allow")
    needs_login = _lacks_login(arguments)
    if needs_login:
        arguments["mode"] = "offline"
    if _mode(arguments) == "offline":
        arguments.pop("resume", None)  # offline, the id alone joins the folders
    try:
        run = wandb.init(**arguments)
    except (wandb.errors.CommError, wandb.errors.AuthenticationError, TimeoutError) as error:
        if wandb.run is None and not _users:
            wandb.teardown()  # or this id stays "in use" for the life of the process
        raise ConnectionError(f"W&B could not start a run: {error}") from None
    ours.add(run.id)
    postponed.clear()
    if not run.disabled:
        with suppress(OSError):  # the writer tries again
            ledger.Ledger(run)
    run_first_at_exit()
    if needs_login:
        logger.warning(
            "W&B is not logged in, so this run is kept offline. To upload it: "
            f"wandb login && wandb sync {Path(run.dir).parent}"
        )
    return run


def _forget_in_child() -> None:
    global _lock
    _lock = threading.RLock()
    _users.clear()


in_forked_children(_forget_in_child)


def _mode(arguments: dict[str, Any]) -> str:
    import wandb

    mode = arguments.get("mode") or arguments["settings"].get("mode") or wandb.setup().settings.mode
    return "offline" if mode == "dryrun" else mode


def _lacks_login(arguments: dict[str, Any]) -> bool:
    import wandb

    if _mode(arguments) in ("offline", "disabled") or "api_key" in arguments["settings"]:
        return False
    if wandb.run is not None:
        return bool(wandb.run.offline)
    return not wandb.login(prompt=False, verify=False)


def finished_files(folder: Path) -> list[Path]:
    """Our runs' files in ``folder/wandb``, less those of a run that has just been started."""
    runs = [getattr(sys.modules.get("wandb"), "run", None), *(r for r, _ in list(_users.values()))]
    ids = set(ledger.run_ids(folder)) - {run.id for run in runs if run is not None}
    entries = [path for path in folder.glob("wandb/*") if not path.is_symlink()]
    folders = [path for path in entries if any(path.name.endswith(f"-{each}") for each in ids)]
    return folders + [folder / "wandb" / f"ledger-{each}.jsonl" for each in ids]
