"""Runs' configs: reading them, and comparing their values."""

import math
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from writers.events.names import flatten
from writers.record.layout import RecordError
from writers.run.folder import saved_config

Flat = dict[str, Any]  # by dotted key

_OTHER_FILES = ("hparams.yaml", ".hydra/config.yaml")
_MAX_VALUES = 100_000  # aliases can make a short file stand for billions
_NAMES_THE_RUN = re.compile(
    r"(^|\.)((out|output|work|log|logging|save|run)_?dir|run_?name)$|^wandb\.(name|id|dir)$", re.I
)
_SEED = re.compile(r"(^|[._-])seed$", re.I)


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """A LazyConfig's dump names Python objects. They are read as text, and never made."""


def _as_text(loader: _Loader, name: str, node: Any) -> Any:
    if name == "tuple":
        return loader.construct_sequence(node, deep=True)
    if name.startswith("object:") and isinstance(node, yaml.MappingNode):  # as a Namespace
        return loader.construct_mapping(node, deep=True)
    return name


_Loader.add_multi_constructor("tag:yaml.org,2002:python/", _as_text)


def load_yaml(text: str | bytes) -> Any:
    try:
        pending = [data := yaml.load(text, _Loader)]
    except ValueError as error:  # such as a date that doesn't exist
        raise yaml.YAMLError(str(error)) from None
    for node in pending:  # which grows on the way
        if isinstance(node, dict | list):
            pending += node.values() if isinstance(node, dict) else node
        if len(pending) > _MAX_VALUES:
            raise yaml.YAMLError(f"it has over {_MAX_VALUES:,} values, or contains itself")
    return data


def read_config(path: Path) -> dict[str, Any]:
    try:
        config = load_yaml(path.read_bytes()) if path.is_file() else None
    except yaml.YAMLError as error:
        cause = " ".join(str(error).split())
        raise RecordError(f"{path} is not valid YAML: {cause}") from None
    return config if isinstance(config, dict) else {}


def config_file(folder: Path) -> Path:
    paths = [saved_config(folder), *(folder / name for name in _OTHER_FILES)]
    return next(filter(Path.is_file, paths), paths[0])


def comparable(value: Any) -> float | str:
    """The same for 1, 1.0 and "1e0", which is text to YAML."""
    if isinstance(value, int | float | str) and not isinstance(value, bool):
        with suppress(ValueError, OverflowError):
            if math.isfinite(number := float(value)):
                return number if abs(number) < 2**53 or isinstance(value, float) else str(value)
    return as_text(value)


def as_text(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.12g}"
    return str(list(value) if isinstance(value, tuple) else value)


def sort_key(value: Any) -> tuple[Any, ...]:
    """Numbers by size, then text with its numbers by size."""
    if isinstance(key := comparable(value), float):
        return 0, key
    return 1, re.sub(r"\d+", lambda digits: digits[0].zfill(20), key)


def flat(config: dict[str, Any]) -> Flat:
    return flatten(config, ".")


def is_seed(key: str) -> bool:
    return bool(_SEED.search(key))


def differing_keys(configs: Sequence[Flat]) -> list[str]:
    """Seeds come last. A key that only names the run doesn't count, nor a run with no config."""
    known = [each for each in configs if not all(map(is_ours, each))]
    with_ours = [each for each in configs if any(map(is_ours, each))]
    keys = []
    for key in dict.fromkeys(key for config in configs for key in config):
        among = with_ours if is_ours(key) else known
        if _NAMES_THE_RUN.search(key) or all(c.get(key, ...) == among[0].get(key) for c in among):
            continue
        if len({comparable(each[key]) if key in each else None for each in among}) > 1:
            keys.append(key)
    return sorted(keys, key=lambda key: (is_ours(key), is_seed(key)))


def is_ours(key: str) -> bool:
    """Whether this library adds it to any config, even to none."""
    return key.startswith(("WRITERS.", "WANDB.")) or key == "OUTPUT_DIR"


def short_keys(keys: Collection[str]) -> dict[str, str]:
    """The shortest ending of each that no other has."""

    def shortest(key: str) -> str:
        parts = key.split(".")
        for ending in (".".join(parts[i:]) for i in reversed(range(len(parts)))):
            if not any(f".{other}".endswith(f".{ending}") for other in keys if other != key):
                return ending
        return key

    return {key: shortest(key) for key in keys}
