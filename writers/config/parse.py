"""YAML, read so that each value keeps the text that was typed until its key's type is known."""

import ast
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from writers.checks import ConfigError
from writers.files import PathLike

_TAG = "tag:yaml.org,2002:"


@dataclass(frozen=True)
class Typed:
    """A bare word that YAML takes for a number, a bool or a date: ``1.10``, ``no``."""

    text: str
    value: Any


@dataclass(frozen=True)
class Expression:
    """Python code, with which detectron2's RetinaNet configs compute their anchor sizes."""

    code: str


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen: dict[str, Any] = {}
        for key, value in node.value:
            if isinstance(key, yaml.ScalarNode) and key.tag != _TAG + "merge":
                if key.value in seen and _content(seen[key.value]) != _content(value):
                    problem = f"{key.value} is set twice, to different values; keep one"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen[key.value] = value
        return super().construct_mapping(node, deep)


def _content(node: Any) -> Any:
    """What a node says, however it is quoted or laid out."""
    if isinstance(node, yaml.ScalarNode):
        return node.value.lower() if node.tag == _TAG + "bool" else node.value
    return [_content(each) for each in (node if isinstance(node, tuple) else node.value)]


def _typed(loader: _Loader, node: Any) -> Typed | str:
    if node.tag in (_TAG + "timestamp", _TAG + "value"):
        return node.value
    return Typed(node.value, yaml.SafeLoader.yaml_constructors[node.tag](loader, node))


for _kind in ("int", "float", "bool", "timestamp", "value"):
    _Loader.add_constructor(_TAG + _kind, _typed)
_Loader.add_constructor(_TAG + "python/tuple", _Loader.yaml_constructors[_TAG + "seq"])
_Loader.add_constructor(
    _TAG + "python/object/apply:eval", lambda loader, node: Expression(node.value[0].value)
)


def read_file(path: PathLike, _parents: tuple[Path, ...] = ()) -> list[dict[Any, Any]]:
    """The file's settings, after those of the files that it names under ``_BASE_``."""
    file = Path(path).expanduser()
    if file.resolve() in _parents:
        raise ConfigError(f"{file} is its own _BASE_; remove the loop")
    try:
        settings = yaml.load(file.read_bytes(), _Loader) or {}
    except OSError as error:
        raise ConfigError(f"cannot read the config {file}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        mend = "; indent with spaces" if "'\\t'" in str(error.problem) else ""
        raise ConfigError(f"{file}{line} is not valid YAML: {error.problem}{mend}") from None
    except yaml.YAMLError as error:
        raise ConfigError(f"{file} is not UTF-8 text: {str(error).splitlines()[0]}") from None
    if not isinstance(settings, dict):
        raise ConfigError(f"{file} must hold 'KEY: value' lines, not {as_text(settings)!r:.60}")
    bases = settings.pop("_BASE_", None) or []
    layers = []
    for base in bases if isinstance(bases, list) else [bases]:
        base_file = file.parent / Path(str(as_text(base))).expanduser()
        layers += read_file(base_file, (*_parents, file.resolve()))
    return [*layers, settings]


def read_word(text: str) -> Any:
    """A value as typed on a command line or inside quotes: Python's spelling, else YAML's."""
    try:
        value = ast.literal_eval(text.strip())
    except (ValueError, SyntaxError, TypeError):
        try:
            value = yaml.load(text, _Loader)
        except yaml.YAMLError:
            return text
        is_flow = text.lstrip()[:1] in "[{"
        return value if value is None or isinstance(value, Typed) or is_flow else text
    return Typed(text, value) if isinstance(value, int | float) else value


def as_text(value: Any) -> Any:
    """`value` with every bare word as the text that was typed."""
    return _convert(value, lambda word: word.text)


def as_value(value: Any) -> Any:
    """`value` with every bare word as what YAML takes it for."""
    return _convert(value, lambda word: word.value)


def _convert(value: Any, convert: Any) -> Any:
    if isinstance(value, Typed):
        return convert(value)
    if isinstance(value, Mapping):
        return {as_text(key): _convert(item, convert) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_convert(item, convert) for item in value)
    return value
