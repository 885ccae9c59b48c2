"""Every public class, function, method and property has a docstring of this library's own."""

import importlib
import inspect
from functools import cached_property

import pytest

from tests.support import public_api

MODULES = [name for name in public_api.MODULES if "detectron2" not in name]


def has_docstring(value):
    """Not `inspect.getdoc`, which would accept the text of another library's base class."""
    text = (value.__doc__ or "").strip()
    # A dataclass or a named tuple with no docstring is given its signature as one.
    is_generated = isinstance(value, type) and text.startswith(f"{value.__name__}(")
    return bool(text) and not is_generated


def is_code(value):
    return inspect.isroutine(value) or isinstance(value, type | property | cached_property)


def undocumented(name, value):
    """`name` and its members, where they lack a docstring. One in a base class of ours counts."""
    if not (is_code(value) or inspect.ismodule(value)):
        return []
    gaps = [] if has_docstring(value) else [name]
    if isinstance(value, type):
        ours = [vars(base) for base in value.__mro__ if base.__module__.startswith("writers")]
        for member in public_api.members(value):
            versions = [each[member] for each in ours if member in each]
            if is_code(versions[0]) and not any(map(has_docstring, filter(is_code, versions))):
                gaps.append(f"{name}.{member}")
    return gaps


@pytest.mark.parametrize("module_name", MODULES)
def test_exported_names_and_their_members_have_docstrings(module_name):
    module = importlib.import_module(module_name)
    assert [
        gap for name in module.__all__ for gap in undocumented(name, getattr(module, name))
    ] == []


def test_returned_objects_and_their_members_have_docstrings():
    kinds = public_api.returned_classes().values()
    assert [gap for kind in kinds for gap in undocumented(kind.__name__, kind)] == []


def test_a_missing_docstring_would_be_noticed():
    class Foreign:
        """Another library's."""

        def foreign(self):
            """Another library's."""

    class Base(Foreign):
        __module__ = "writers.example"

        def inherited(self):
            """Ours."""

    class Child(Base):
        __module__ = "writers.example"
        data = 1
        bare_property = property(lambda self: None)
        bare_static = staticmethod(lambda: None)

        def foreign(self): ...

        def inherited(self): ...

    gaps = ["Child", "Child.bare_property", "Child.bare_static", "Child.foreign"]
    assert undocumented("Child", Child) == gaps
