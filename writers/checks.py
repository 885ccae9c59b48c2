"""Checks of settings, with messages that name the setting, the value and the mend."""

import difflib
import numbers
from collections.abc import Iterable


class ConfigError(ValueError):
    """A wrong config. The message is one line that names the key, the value and the mend."""


def whole_number(setting: str, value: object, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise ValueError(f"{setting} must be a whole number, {least} or more, not {value!r}")
    return int(value)


def one_of(setting: str, value: object, choices: Iterable[str]) -> str:
    valid = list(choices)
    if value not in valid:
        raise ValueError(f"{setting}: {value!r} is unknown. {suggest(value, valid)}")
    return str(value)


def check_tags(tags: Iterable[str] | str) -> list[str]:
    listed = [tags] if isinstance(tags, str) else list(tags)
    for tag in listed:
        if not (isinstance(tag, str) and tag.strip()) or "," in tag:
            raise ValueError(f"a tag must be text with no comma, not {tag!r}")
    return [tag.strip() for tag in listed]


def suggest(value: object, choices: Iterable[str]) -> str:
    valid = {choice.lower(): choice for choice in choices}
    if nearest := difflib.get_close_matches(str(value).lower(), valid, n=1):
        return f"Did you mean {valid[nearest[0]]}?"
    return f"Choose from {', '.join(valid.values())}."
