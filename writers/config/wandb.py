"""From a config to the arguments of `wandb.init`."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from writers.backends.wandb import session
from writers.backends.wandb.start import check_arguments
from writers.bucket.opening import restore
from writers.config.forms import look_up, plain
from writers.config.settings import Settings, config_errors
from writers.notices import describe, logger
from writers.process import get_rank
from writers.urls import as_typed

_MAX_NAME = 128


def setup_wandb(cfg: Mapping[str, Any], args: Any = None) -> None:
    """Start a W&B run from ``cfg.WANDB``, for a `WandbWriter` to join later::

        cfg.WANDB.PROJECT = "segmentation"
        setup_wandb(cfg, args)  # with --config-file configs/r50.yaml, the run is named r50.yaml

    It does nothing on ranks other than 0, or if a run is already active. If W&B can't be reached,
    it warns, and the run is kept offline. `cfg` is not changed.

    Args:
        args: detectron2's parsed command line. Its `config_file` names the run, after
            ``WANDB.NAME`` if that is set. With its `resume` and a checkpoint in ``OUTPUT_DIR``,
            the folder's earlier W&B run is continued.
    """
    start_wandb(Settings(cfg), args)


def start_wandb(settings: Settings, args: Any) -> None:
    if get_rank() != 0:
        return
    import wandb

    given = settings.backend_options.get("wandb", {}).get("given")
    arguments = init_arguments(settings, getattr(args, "config_file", None), given)
    if wandb.run is not None:
        return
    if getattr(args, "resume", False) and (home := home_of(settings)):
        restore(home, settings.mirror)
    pointer = os.path.join(settings.output_dir or "", "last_checkpoint")
    resuming = bool(getattr(args, "resume", False)) and os.path.exists(pointer)
    try:
        session.begin(arguments, resuming, home_of(settings))
    except Exception as error:
        logger.warning(f"Training goes on, and WandbWriter will try again. {describe(error)}")


def name_by_folder(settings: Settings, *details: str) -> Settings:
    """Unless the user has named the W&B run, name it by its folder, which tells runs apart."""
    if home_of(settings) and not own_name(settings):
        name = " ".join([folder_name(settings), *details])[:_MAX_NAME]
        settings.backend_options = {"wandb": {"given": {"name": name}}}
    return settings


def own_name(settings: Settings) -> str | None:
    return settings.cfg.WANDB.NAME or os.environ.get("WANDB_NAME")


def folder_name(settings: Settings) -> str:
    """Its last two parts, since the last alone is often ``output``."""
    return "/".join(Path(as_typed(home_of(settings))).parts[1:][-2:])


def home_of(settings: Settings) -> Path | None:
    """The run's own folder."""
    return Path(settings.folder()).expanduser().absolute() if settings.output_dir else None


def init_arguments(
    settings: Settings, config_file: str | None = None, given: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """`given` are arguments of `wandb.init` as the user has passed them."""
    section = plain(settings.cfg.WANDB)
    arguments = {key.lower(): value for key, value in section.items() if value is not None}
    arguments = settings.labels | arguments
    names = [arguments.get("name"), config_file and os.path.basename(config_file)]
    arguments["name"] = "_".join(filter(None, names)) or None
    if "settings" in arguments and isinstance(arguments["settings"], dict):
        arguments["settings"] = {key.lower(): v for key, v in arguments["settings"].items()}
    arguments |= given or {}
    if not (os.environ.get("WANDB_DIR") or look_up(section, "settings", "root_dir")):
        arguments.setdefault("dir", home_of(settings))
    with config_errors("WANDB: "):
        named = {"cfg_file": config_file} if config_file else {}
        shown = {} if settings.may_only_score else settings.shown()  # it comes once that is known
        arguments["config"] = shown | named | dict(arguments.get("config") or {})
        for key in ("config_sections", "config_exclude_keys"):
            arguments.pop(key, None)
        return check_arguments(arguments)
