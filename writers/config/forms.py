"""Any kind of config as plain data, and the part of it that is for this library."""

import dataclasses
import enum
import inspect
import os
import sys
from argparse import Namespace
from collections.abc import Mapping, Sequence, Set
from functools import reduce
from types import SimpleNamespace
from typing import Any

from writers.config.defaults import WANDB
from writers.events.snapshots import is_a, on_device

SECTIONS = ("WRITERS", "WANDB")

_WANDB_KEYS = {*WANDB, "SETTINGS", "CONFIG", "REINIT", "SAVE_CODE", "RESUME_FROM", "FORK_FROM"}
_WANDB_KEYS |= {"ANONYMOUS", "FORCE", "SYNC_TENSORBOARD", "MONITOR_GYM", "ALLOW_VAL_CHANGE"}
_WANDB_KEYS |= {"CONFIG_INCLUDE_KEYS", "TENSORBOARD"}


def as_mapping(cfg: Any) -> dict[Any, Any]:
    """A copy in dicts, lists, numbers and text."""
    data = {} if cfg is None else as_data(cfg)
    if not isinstance(data, dict):
        raise TypeError(
            "the config must be a mapping, a yacs or OmegaConf config, an argparse Namespace or a "
            f"dataclass, not {cfg!r:.60}"
        )
    return data


def as_data(value: Any) -> Any:
    if isinstance(value, enum.Enum):
        return value.name
    if value is None or type(value) in (bool, int, float):
        return value
    if type(value) is str:  # a path may have bytes that aren't text, which YAML can't hold
        return value if value.isascii() else value.encode(errors="backslashreplace").decode()
    if is_a(value, "omegaconf", "Container"):
        return _from_omegaconf(value)
    if isinstance(value, Namespace | SimpleNamespace) or is_a(value, "jsonargparse", "Namespace"):
        value = vars(value)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {each.name: getattr(value, each.name, None) for each in dataclasses.fields(value)}
    elif is_a(value, "pydantic", "BaseModel"):
        value = dict(value)
    elif hasattr(value, "tolist") and not (isinstance(value, type) or on_device(value)):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {_as_key(key): as_data(item) for key, item in value.items()}
    if isinstance(value, Sequence | Set) and not isinstance(value, str | bytes):
        return [as_data(item) for item in value]
    for kind in (bool, int, float):
        if isinstance(value, kind):
            return kind(value)
    named = type(value) if is_a(value, "torch.nn", "Module") else value
    if inspect.isclass(named) or inspect.isfunction(named):  # as a LazyConfig's ``_target_``
        return f"{named.__module__}.{named.__qualname__}"
    return as_data(
        str.__str__(os.fsdecode(value) if isinstance(value, os.PathLike) else str(value))
    )


def _as_key(key: Any) -> Any:
    return str(key) if isinstance(data := as_data(key), list | dict) else data


def _from_omegaconf(node: Any) -> Any:
    """A value that is missing, or that refers to one, stays as it was written."""
    omegaconf = sys.modules["omegaconf"]
    written = omegaconf.OmegaConf.to_container(node, resolve=False)
    for key in range(len(written)) if isinstance(written, list) else written or ():
        try:
            written[key] = as_data(node[key])
        except omegaconf.errors.OmegaConfBaseException:
            written[key] = as_data(written[key])
    return written


def look_up(cfg: Any, *path: str) -> Any:
    """The value at a path of keys in any case, or None."""
    for part in path:
        if not isinstance(cfg, Mapping):
            return None
        if not (keys := [key for key in cfg if str(key).lower() == part.lower()]):
            return None
        cfg = cfg[part if part in keys else keys[0]]
    return cfg


def plain(value: Any) -> Any:
    """A copy in dicts and lists, which keeps other objects, such as rules, as they are."""
    if is_a(value, "omegaconf", "Container"):
        return _from_omegaconf(value)
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, Sequence) and not isinstance(value, str | bytes):
        return [plain(item) for item in value]
    return value


def our_sections(cfg: Any) -> dict[str, Any]:
    """``WRITERS`` and ``WANDB``. In lower case, the second may be the user's own, or a switch."""
    if not isinstance(cfg, Mapping) or is_a(cfg, "omegaconf", "Container"):
        cfg = as_mapping(cfg)
    found = {key: _in_every_spelling(cfg, key) for key in SECTIONS}
    sections = {key: value for key, value in found.items() if isinstance(value, Mapping)}
    if "WRITERS" in cfg:  # so that a mistake in it is named
        sections["WRITERS"] = found["WRITERS"]
    if "WANDB" in sections:
        sections["WANDB"] = {
            key: value
            for key, value in sections["WANDB"].items()
            if str(key).upper() in _WANDB_KEYS or ("WANDB" in cfg and not _is_switch(key))
            if not (isinstance(value, str) and (value == "???" or "${" in value))
            if "WANDB" in cfg or str(key).upper() != "CONFIG" or isinstance(value, Mapping)
        }
    return sections


def _in_every_spelling(cfg: Mapping[str, Any], section: str) -> Any:
    """An override in capitals makes a second section, beside a LazyConfig's own."""
    parts = [plain(value) for key, value in cfg.items() if str(key).upper() == section]
    has_defaults = is_a(cfg, "yacs.config", "CfgNode")  # which would hide the user's values
    if len(parts) < 2 or has_defaults or not all(isinstance(p, dict) for p in parts):
        return plain(look_up(cfg, section))
    return reduce(_overlaid, parts)


def _overlaid(old: Any, new: Any) -> Any:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    kept = {key: value for key, value in old.items() if key not in new}
    return kept | {key: _overlaid(old.get(key), value) for key, value in new.items()}


def turns_wandb_off(cfg: Mapping[str, Any]) -> bool:
    """``wandb: false``, or ``wandb: {enabled: false}``."""
    for key, value in cfg.items():
        if str(key).lower() == "wandb":
            inner = value.items() if isinstance(value, Mapping) else [("enabled", value)]
            if any(_is_switch(name) and each in (False, "false", "False") for name, each in inner):
                return True
    return False


def _is_switch(key: Any) -> bool:
    return str(key).lower() in ("enabled", "enable")


def users_part(saved: Mapping[str, Any]) -> dict[str, Any]:
    """A run's saved config, less what this library has added to it."""
    return {key: value for key, value in saved.items() if key not in (*SECTIONS, "OUTPUT_DIR")}


def is_from_yacs(saved: Mapping[str, Any]) -> bool:
    """A saved config doesn't say what type it had."""
    return {"MODEL", "SOLVER"} <= saved.keys()
