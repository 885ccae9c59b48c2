"""Rules as YAML spells them: ``{when: {IsIn: loss}, then: {Prefix: train}}``."""

import operator
from collections.abc import Mapping
from functools import reduce
from typing import Any

from writers.checks import ConfigError, suggest
from writers.registry import added_rules
from writers.rules import CONDITIONS, OPERATIONS, BaseRule, Rule, check_rules

_COMBINE = {"All": operator.and_, "Any": operator.or_}


def read_rules(specs: list[Any], where: str) -> list[tuple[Rule, Rule]]:
    try:
        return check_rules([_pair(spec) if not _is_pair(spec) else spec for spec in specs])
    except (TypeError, ValueError) as error:
        raise ConfigError(f"{where}: {error}") from None


def lower_keys(spec: Any, valid: tuple[str, ...], example: str) -> dict[str, Any]:
    if not isinstance(spec, Mapping):
        raise ValueError(f"each item looks like {example}, not {spec!r}")
    for key in spec:
        if str(key).lower() not in valid:
            raise ValueError(f"{key!r} in {dict(spec)} is unknown. {suggest(key, valid)}")
    return {key.lower(): value for key, value in spec.items()}


def _is_pair(spec: Any) -> bool:
    return isinstance(spec, tuple | list) and all(map(callable, spec))


def _pair(spec: Any) -> tuple[Rule, Rule]:
    parts = lower_keys(spec, ("when", "then"), "{when: {IsIn: loss}, then: {Prefix: train}}")
    when, then = parts.get("when"), parts.get("then")
    return (
        BaseRule() if when is None else _condition(when),
        BaseRule() if then is None else _make(*_name_and_arguments(then, OPERATIONS), OPERATIONS),
    )


def _condition(spec: Any) -> BaseRule:
    name, arguments = _name_and_arguments(spec, [*CONDITIONS, *_COMBINE, "Not"])
    if name not in (*_COMBINE, "Not"):
        return _make(name, arguments, CONDITIONS)
    if not arguments:
        raise ValueError(f"{name} needs conditions, as in {{{name}: [{{IsIn: loss}}]}}")
    inner = arguments if isinstance(arguments, list | tuple) else [arguments]
    combined = reduce(_COMBINE.get(name, operator.or_), map(_condition, inner))
    return ~combined if name == "Not" else combined


def _name_and_arguments(spec: Any, built_in: Any) -> tuple[str, Any]:
    valid = [*built_in, *added_rules()]
    if isinstance(spec, Mapping) and len(spec) != 1:
        raise ValueError(f"{dict(spec)} must name one rule; join conditions with All or Any")
    name, arguments = next(iter(spec.items())) if isinstance(spec, Mapping) else (spec, None)
    for known in valid:
        if known.lower() == str(name).lower():
            return known, arguments
    raise ValueError(f"{name!r} is not a rule that can stand here. {suggest(name, valid)}")


def _make(name: str, arguments: Any, built_in: Mapping[str, Any]) -> BaseRule:
    rule = built_in.get(name) or added_rules()[name]()
    if isinstance(arguments, Mapping):
        return rule(**{str(key).lower(): value for key, value in arguments.items()})
    if not isinstance(arguments, list | tuple):
        arguments = [] if arguments is None else [arguments]
    return rule(*arguments)
