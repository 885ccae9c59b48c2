"""Starting a W&B run: never with a prompt, and offline if the server can't be used."""

import inspect
import netrc
import os
import re
import shlex
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from writers import internals
from writers.checks import one_of
from writers.files import writable_folder
from writers.masking import mask_command
from writers.notices import logger
from writers.process import run_first_at_exit

Arguments = dict[str, Any]  # of `wandb.init`

# By default wandb's `init` waits 90 s, its `finish` for ever, and a row 15 s to reach the disk.
_SETTINGS = {
    "init_timeout": 20,
    "finish_timeout": 50,
    "finish_timeout_raises": True,
    "x_transaction_log_flush_interval": 0.05,
}


def check_arguments(arguments: Arguments) -> Arguments:
    """Refuse now what `wandb.init` would refuse later, on a thread."""
    import wandb

    arguments = {key: value for key, value in arguments.items() if value is not None}
    for key in arguments:
        one_of("wandb.init's argument", key, inspect.signature(wandb.init).parameters)
    if "mode" in arguments:
        one_of("W&B's mode", arguments["mode"], ("online", "offline", "disabled", "shared"))
    if isinstance(arguments.get("tags"), str):
        arguments["tags"] = [arguments["tags"]]
    arguments["settings"] = default_settings() | _as_dict(arguments.get("settings", {}))
    renamed = {"id": "run_id", "name": "run_name", "tags": "run_tags", "notes": "run_notes"}
    named = [*renamed, "project", "entity", "resume", "resume_from", "fork_from"]
    given = {renamed.get(key, key): arguments[key] for key in named if key in arguments}
    try:
        wandb.Settings(**arguments["settings"] | given)
    except (TypeError, ValueError, wandb.Error) as error:
        cause = re.sub(r"\s*For further information.*|\s+", " ", str(error))
        raise ValueError(f"W&B refuses its settings: {cause.strip()}") from None
    if "dir" in arguments:
        arguments["dir"] = str(writable_folder(arguments["dir"]))
    return arguments


def default_settings() -> dict[str, Any]:
    """Those that this release of wandb has, and that no variable of the user's sets."""
    import wandb

    known, wanted = dir(wandb.Settings()), dict(_SETTINGS)
    if mask_command(sys.argv) != sys.argv:  # W&B's metadata has the command as it was typed
        wanted |= {"x_disable_meta": True, "_disable_meta": True}
    return {
        key: value
        for key, value in wanted.items()
        if key in known and f"WANDB_{key.upper()}" not in os.environ
    }


def _as_dict(settings: Any) -> dict[str, Any]:
    if isinstance(settings, dict):
        return settings
    if hasattr(settings, "model_dump"):
        return settings.model_dump(include=settings.model_fields_set)
    usual = vars(type(settings)())  # before 0.19, each is an object with a `value`
    given = {key: each for key, each in vars(settings).items() if hasattr(each, "value")}
    given = {key: each for key, each in given.items() if not internals.is_computed(each)}
    return {key: each.value for key, each in given.items() if each.value != usual[key].value}


def setting(arguments: Arguments, argument: str, key: str | None = None) -> Any:
    """As `wandb.init` would take it: from an argument, the settings, or else the environment."""
    import wandb

    key = key or argument
    given = arguments.get(argument) or _as_dict(arguments.get("settings", {})).get(key)
    return given or getattr(wandb.setup().settings, key, None)


def can_have_several_runs() -> bool:
    """Whether this release of wandb takes ``reinit="create_new"``."""
    import wandb

    return "create_new" in str(inspect.signature(wandb.init).parameters["reinit"].annotation)


def start_as_asked(arguments: Arguments) -> Any:
    """For a script's own `wandb.init`, whose mistakes raise."""
    import wandb

    if mask_command(sys.argv) != sys.argv:
        no_meta = {key: True for key in default_settings() if key.endswith("disable_meta")}
        arguments = arguments | {"settings": no_meta | _as_dict(arguments.get("settings", {}))}
    return start(arguments, False, raises=(wandb.errors.UsageError,))


def start(
    arguments: Arguments, has_others: bool, stays_online: bool = False, raises: Any = ()
) -> Any:
    """Call `wandb.init`.

    Args:
        has_others: another run is active in this process.
        stays_online: if the server fails, raise `ConnectionError` rather than go offline.
    """
    import wandb

    if has_others:
        if not can_have_several_runs():
            raise ConnectionError("before 0.19.10, wandb can't start a run while another is active")
        arguments = arguments | {"reinit": "create_new"}
    if setting(arguments, "mode") in ("offline", "dryrun", "disabled"):
        return _init(arguments)
    trouble = "is not logged in"
    if _has_a_key(arguments):
        try:
            return _init(arguments)
        except raises:
            raise
        except (wandb.Error, TimeoutError) as error:
            if not has_others and wandb.run is None:
                wandb.teardown()  # or this id stays "in use" for the life of the process
            trouble = f"could not start online ({' '.join(str(error).split()).rstrip('.')})"
            if stays_online:
                raise ConnectionError(f"W&B {trouble}") from None
    run = _init(arguments | {"mode": "offline"})
    logger.warning(
        f"W&B {trouble}, so this run is kept offline. To upload it: "
        f"wandb login && wandb sync {shlex.quote(str(Path(run.dir).parent))}"
    )
    return run


def _init(arguments: Arguments) -> Any:
    import wandb

    release = [int(part) for part in re.findall(r"\d+", wandb.__version__)[:3]]
    if release < [0, 19, 6] and setting(arguments, "mode") != "online":
        # Or each table would ask the server for its version, for as long as that is out of reach.
        settings = {"allow_offline_artifacts": False} | _as_dict(arguments.get("settings", {}))
        arguments = arguments | {"settings": settings}
    try:
        return getattr(wandb.init, "unpatched", wandb.init)(**arguments)
    finally:
        run_first_at_exit()


def _has_a_key(arguments: Arguments) -> bool:
    """Without one, `wandb.init` would prompt."""
    import wandb

    for key in ("api_key", "identity_token_file"):
        if setting(arguments, key) or os.environ.get(f"WANDB_{key.upper()}"):
            return True
    url = urlsplit(setting(arguments, "base_url"))
    for path in [os.environ["NETRC"]] if "NETRC" in os.environ else ["~/.netrc", "~/_netrc"]:
        with suppress(OSError, netrc.NetrcParseError):
            if {url.netloc, url.hostname} & netrc.netrc(os.path.expanduser(path)).hosts.keys():
                return True
    # A newer client may know of more places. It looks only for its default server.
    can_ask = "prompt" in inspect.signature(wandb.login).parameters and wandb.run is None
    is_default = "base_url" not in _as_dict(arguments.get("settings", {}))
    return can_ask and is_default and wandb.login(prompt=False, verify=False)
