"""Back ends and rules from other packages, for configs to name.

Register a class here, or declare it as an entry point in ``writers.backends`` or ``writers.rules``.
"""

import re
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from fvcore.common.registry import Registry

from writers.delivery.backend import Backend

__all__ = ["BACKEND_REGISTRY", "RULE_REGISTRY"]

BACKEND_REGISTRY = Registry("BACKEND")
RULE_REGISTRY = Registry("RULE")

Loaders = dict[str, Callable[[], Any]]


def added_backends() -> Loaders:
    """By the name that ``BACKENDS`` uses: ``CsvBackend`` and ``CsvWriter`` are ``csv``."""
    found = _added(BACKEND_REGISTRY, "writers.backends")
    names = {name.lower().removesuffix("writer") or name.lower(): name for name in found}
    for name, added in BACKEND_REGISTRY:
        if isinstance(added, type) and issubclass(added, Backend):
            names = {short: full for short, full in names.items() if full != name}
            names[re.sub(r"(?<=.)(backend|writer)$", "", name.lower())] = name
    return {short: found[full] for short, full in names.items()}


def added_rules() -> Loaders:
    return _added(RULE_REGISTRY, "writers.rules")


def _added(registry: Registry, group: str) -> Loaders:
    """An entry point's package is imported only when a config names it."""
    return _entry_points(group) | {name: partial(registry.get, name) for name, _ in registry}


@cache
def _entry_points(group: str) -> Loaders:
    from importlib.metadata import entry_points

    return {point.name: point.load for point in entry_points(group=group)}
