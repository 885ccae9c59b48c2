"""Runs' configs: reading them, and comparing their values."""

import ast
import json
import math
import pickle
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path, PurePath
from typing import Any

import yaml

from writers.events.names import flatten
from writers.masking import mask_config
from writers.notices import describe, logger
from writers.record.layout import RecordError, config_copy, saved_config

Flat = dict[str, Any]  # by dotted key

_OTHER_FILES = ("hparams.yaml", ".hydra/config.yaml", "args.yaml", "opt.yaml", "params.yaml")
_OTHER_FILES += ("config.yml", "params.json", "args.json", "hparams.json", "config.json")  # type: ignore[assignment]
_UNPARSED = SyntaxError, ValueError, RecursionError, MemoryError
_MAX_VALUES = 100_000  # aliases can make a short file stand for billions
_NAMES_THE_RUN = re.compile(
    r"(^|\.)((out|output|work|log|logging|save|run)_?dir|run_?name)$|^wandb\.(name|id|dir)$", re.I
)
_OURS = config_copy(Path()).name
_SECTION = re.compile(rb"^(?=\w+:\s)", re.M)
_PADDED = re.compile(r"0[0-9]+|[0-9]+\.[0-9]+0")
_SEED = re.compile(r"(^|[._-])seed$", re.I)


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """A LazyConfig's dump names Python objects. They are read as text, and never made."""


def _as_text(loader: _Loader, name: str, node: Any) -> Any:
    if name == "tuple":
        return loader.construct_sequence(node, deep=True)
    if name.startswith("object/apply:pathlib.") and isinstance(node, yaml.SequenceNode):
        return str(PurePath(*map(str, loader.construct_sequence(node))))
    if name.startswith("object:") and isinstance(node, yaml.MappingNode):  # as a Namespace
        return loader.construct_mapping(node, deep=True)
    return name


_Loader.add_multi_constructor("tag:yaml.org,2002:python/", _as_text)


def load_yaml(text: str | bytes) -> Any:
    """Another tool's config, or an older run's, may hold secrets. They are masked."""
    try:
        check_size(data := yaml.load(text, _Loader))
    except ValueError as error:  # such as a date that doesn't exist
        raise yaml.YAMLError(str(error)) from None
    return mask_config(data)


def check_size(config: Any) -> None:
    pending = [config]
    for node in pending:  # which grows on the way
        if isinstance(node, dict | list):
            pending += node.values() if isinstance(node, dict) else node
        if len(pending) > _MAX_VALUES:
            raise yaml.YAMLError(f"it has over {_MAX_VALUES:,} values, or contains itself")


def read_config(path: Path) -> dict[str, Any]:
    try:
        load = (
            _load_json
            if path.suffix == ".json"
            else _load_ours
            if path.name == _OURS
            else load_yaml
        )
        config = load(path.read_bytes()) if path.is_file() else None
    except FileNotFoundError:  # a new start has just moved it aside
        return {}
    except yaml.YAMLError as error:
        cause = " ".join(str(error).split())
        raise RecordError(f"{path} is not valid YAML: {cause}") from None
    except (ValueError, RecursionError) as error:
        raise RecordError(f"{path} is not valid JSON: {error}") from None
    return config if isinstance(config, dict) else {}


def _load_ours(text: bytes) -> Any:
    """Section by section, since the runs of a sweep have most of them in common."""
    with suppress(yaml.YAMLError, TypeError, ValueError):  # as for an alias of another section
        config = {}
        for section in filter(None, _SECTION.split(text)):
            config.update(pickle.loads(_section(section)))
        return config
    return load_yaml(text)


@lru_cache(maxsize=256)
def _section(text: bytes) -> bytes:
    return pickle.dumps(load_yaml(text))  # so that each reader has its own copy


def _load_json(data: bytes) -> Any:
    check_size(config := json.loads(data))
    return mask_config(config)


def read_python_config(path: Path) -> dict[str, Any]:
    try:
        return python_config(path.read_bytes(), is_needed=True)
    except FileNotFoundError:
        return {}
    except (OSError, *_UNPARSED) as error:
        logger.warning(f"The run is shown without {path}. {describe(error)}")
        return {}


def python_config(code: str | bytes, is_needed: bool = False) -> dict[str, Any]:
    """It is parsed, and never run. What isn't plain data stays as its text."""
    with suppress(*() if is_needed else _UNPARSED):
        return {
            target.id: _as_data(line.value)
            for line in ast.parse(code, "config.py").body
            if isinstance(line, ast.Assign) and isinstance(target := line.targets[0], ast.Name)
        }
    return {}


def _as_data(node: ast.expr) -> Any:
    if isinstance(node, ast.Call) and ast.unparse(node.func) == "dict" and not node.args:
        return {each.arg: _as_data(each.value) for each in node.keywords}
    if isinstance(node, ast.List | ast.Tuple):
        return [_as_data(each) for each in node.elts]
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError):
        return ast.unparse(node)


def config_file(folder: Path, only_yaml: bool = False) -> Path:
    names = [name for name in _OTHER_FILES if not (only_yaml and name.endswith(".json"))]
    paths = [saved_config(folder), *(folder / name for name in names)]
    return next(filter(Path.is_file, paths), paths[0])


def comparable(value: Any, is_typed: bool = False) -> float | str:
    """The same for 1, 1.0 and "1e0", which is text to YAML. "1.10" is 1.1 only if `is_typed`."""
    if isinstance(value, str) and not is_typed and _PADDED.fullmatch(value):
        return value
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
