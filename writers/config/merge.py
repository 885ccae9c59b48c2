"""Merging settings into any yacs config, as people type them rather than as yacs demands."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from yacs.config import CfgNode

from writers.checks import ConfigError, suggest
from writers.config.parse import Expression, Typed, as_text, as_value, read_word

BOOLS = {"true": True, "yes": True, "on": True, "1": True}
BOOLS |= {"false": False, "no": False, "off": False, "0": False}

# A value of the right type for those of our keys whose default is None.
_TEXT_KEYS = "PROJECT NAME ENTITY ID GROUP JOB_TYPE NOTES MODE DIR RESUME_FROM FORK_FROM"
_TEXT_KEYS += " IMAGE_KEY SUBFOLDER URL TRACKING_URI EXPERIMENT_NAME RUN_NAME RUN_ID"
_LIST_KEYS = "RULES METRICS TAGS CONFIG_SECTIONS CONFIG_EXCLUDE_KEYS CONFIG_INCLUDE_KEYS"
_LIKE: dict[str, Any] = {"PERIOD": 0, "WINDOW": 0}
_LIKE |= dict.fromkeys(_TEXT_KEYS.split(), "") | {key: [""] for key in _LIST_KEYS.split()}


def merge(
    node: CfgNode, settings: Mapping[Any, Any], path: str = "", trusted: bool = False
) -> None:
    """Only a `trusted` config may hold Python expressions."""
    for typed_key, value in settings.items():
        head, _, rest = str(as_text(typed_key)).strip().partition(".")
        key = _find_key(node, head, path, value)
        where, value = path + key, {rest: value} if rest else value
        if isinstance(node.get(key), CfgNode) and isinstance(value, str):
            value = read_word(value)
        if isinstance(value, Mapping) and node.get(key) is None and node.is_new_allowed():
            dict.__setitem__(node, key, type(node)(new_allowed=True))
        if not isinstance(node.get(key), CfgNode):
            dict.__setitem__(node, key, _coerce(value, node.get(key), where, trusted))
        elif isinstance(value, Mapping):
            merge(node[key], value, where + ".", trusted)
        elif value is not None:
            raise ConfigError(
                f"{where} is a section and can't be {as_text(value)!r}; set a key in it, such as "
                f"{where}.{next(iter(node[key]), 'KEY')}"
            )


def merge_words(node: CfgNode, words: Sequence[Any]) -> None:
    """Merge ``KEY VALUE`` pairs and ``KEY=VALUE`` words."""
    rest = list(words)
    while rest:
        key, equals, value = str(rest.pop(0)).partition("=")
        if key.startswith("-"):
            raise ConfigError(f"{key} is not an option here; options go before KEY VALUE pairs")
        if not equals and not rest:
            raise ConfigError(f"{key} has no value; write '{key} VALUE' or {key}=VALUE")
        given = value if equals else rest.pop(0)
        merge(node, {key: None if given in ("None", "null") else given})


def _find_key(node: CfgNode, key: str, path: str, value: Any) -> str:
    for candidate in (key, key.upper()):
        if candidate in node:
            return candidate
    if node.is_new_allowed():
        is_setting = path in ("WANDB.", "WRITERS.") or path.startswith("WRITERS.")
        return key.upper() if is_setting else key
    shown = "" if isinstance(value, Mapping) else f" (set to {as_text(value)!r})"
    hint = suggest(key, node).replace("Did you mean ", f"Did you mean {path}")
    raise ConfigError(f"{path}{key}{shown} is not a config key. {hint}")


def _coerce(value: Any, like: Any, where: str, trusted: bool) -> Any:
    if isinstance(value, Expression):
        if not trusted:
            raise ConfigError(f"{where} holds Python code, which only detectron2's configs may")
        return eval(value.code, {})
    section, _, key = where.rpartition(".")
    if key in _LIKE and (section == "WANDB" or section.startswith("WRITERS")):
        if value is None and where not in ("WRITERS.PERIOD", "WRITERS.WINDOW"):
            return None
        like = _LIKE[key]
    if isinstance(like, str):
        if isinstance(value, Mapping | list | tuple):
            raise ConfigError(f"{where} must be text, not {as_text(value)!r}; put it in quotes")
        return os.fspath(value) if isinstance(value, os.PathLike) else str(as_text(value or ""))
    word = read_word(value) if isinstance(value, str) else value
    if isinstance(like, list | tuple):
        return _coerce_list(word, like)
    if isinstance(like, bool):
        if (answer := BOOLS.get(str(as_text(word)).strip().lower())) is None:
            raise ConfigError(f"{where} must be true or false, not {as_text(word)!r}")
        return answer
    if isinstance(like, int | float):
        return _coerce_number(as_text(word), isinstance(like, int), where)
    return as_value(word)


def _coerce_list(word: Any, like: Sequence[Any]) -> Any:
    if isinstance(word, str):
        items = [read_word(part.strip()) for part in word.strip("()").split(",") if part.strip()]
    else:
        items = list(word) if isinstance(word, list | tuple) else [] if word is None else [word]
    is_text = bool(like) and isinstance(like[0], str)
    items = as_text(items) if is_text else as_value(items)
    if is_text:
        items = [str(item) if isinstance(item, int | float) else item for item in items]
    return tuple(items) if isinstance(like, tuple) else items


def _coerce_number(word: Any, whole: bool, where: str) -> int | float:
    """From the text, so that ``010`` is ten and ``1:30`` is refused, unlike in YAML."""
    try:
        number = float(word)
        if not isinstance(word, bool | Typed) and (number.is_integer() or not whole):
            return int(word if str(word).isdigit() else number) if whole else number
    except (TypeError, ValueError):
        pass
    wanted = "a whole number, such as 1000" if whole else "a number, such as 0.01 or 1e-2"
    raise ConfigError(f"{where} must be {wanted}, not {word!r}")
