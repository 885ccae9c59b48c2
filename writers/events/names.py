"""Event names as small integers, and what `define` has said about each."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from writers.checks import one_of
from writers.locks import Lock

REDUCTIONS = ("median", "last", "mean", "sum", "min", "max", "all")
ACROSS_RANKS = ("mean", "sum", "min", "max", "rank0")

# One table for the process, so that columns from storages, records and other ranks can be joined.
NAMES: list[str] = []
_ids: dict[str, int] = {}
_lock = Lock()


def name_id(name: str) -> int:
    if name not in _ids:
        with _lock:
            if name not in _ids:
                NAMES.append(name)
                _ids[name] = len(NAMES) - 1
    return _ids[name]


def check_name(name: object) -> str:
    if not isinstance(name, str):
        raise TypeError(f"an event's name must be a string, not {name!r}")
    if not name or name.encode(errors="replace").decode() != name:
        raise ValueError(f"an event's name must be valid text and not empty: {name!r}")
    return name


def flatten(nested: Mapping[Any, Any], separator: str, prefix: str = "") -> dict[str, Any]:
    """Each value of nested dicts, under its keys joined into one name."""
    flat = {}
    for key, value in nested.items():
        name = f"{prefix}{key}"
        if isinstance(value, Mapping):
            flat.update(flatten(value, separator, name + separator))
        else:
            flat[name] = value
    return flat


def matches(name: str, pattern: str) -> bool:
    """A glob match. A name also matches itself, since ``[metric]x`` looks like a glob."""
    return name == pattern or fnmatchcase(name, pattern)


class Definition(NamedTuple):
    """How one name is shown."""

    reduce: str = "median"
    axis: str | None = None
    across_ranks: str = "mean"
    sub_run: bool = False  # its first path part is a TensorBoard sub-run, whatever `split` says
    order: int = 0  # names count up in the order of their first put


def check_definition(
    pattern: str, reduce: str | None, axis: str | None, across_ranks: str | None
) -> dict[str, str]:
    """The fields that a call of `define` sets."""
    fields = {}
    where = f"define({check_name(pattern)!r})"
    if reduce is not None:
        fields["reduce"] = one_of(f"{where} reduce", reduce, REDUCTIONS)
    if axis is not None:
        fields["axis"] = check_name(axis)
    if across_ranks is not None:
        fields["across_ranks"] = one_of(f"{where} across_ranks", across_ranks, ACROSS_RANKS)
    return fields


class HintError(ValueError, AssertionError):
    """Also an `AssertionError`, which is what detectron2 raises."""


class Definitions:
    """The definitions of one storage.

    `table` only ever gains entries; a change of an entry makes a new table. So a cut can keep the
    table that it was made under without copying it.
    """

    def __init__(self) -> None:
        self.table: dict[int, Definition] = {}
        self.hints: dict[str, bool] = {}
        self.axes: set[str] = set()
        self._patterns: dict[tuple[str, str], str] = {}
        self._pinned: dict[str, dict[str, Any]] = {}

    def define(self, pattern: str, fields: dict[str, str]) -> None:
        for field, value in fields.items():
            self._patterns.pop((pattern, field), None)
            self._patterns[pattern, field] = value
        if "axis" in fields:
            self.axes.add(fields["axis"])
        self._revise([NAMES[key] for key in self.table])

    def pin(self, name: str, **fields: Any) -> None:
        """Set fields of one exact name, above any pattern."""
        if not fields.items() <= self._pinned.get(name, {}).items():
            self._pinned.setdefault(name, {}).update(fields)
            self._revise([name])

    def of(self, name: str, hint: bool | None = None) -> Definition:
        """The definition of a name that is being put. Scalars pass their smoothing hint."""
        if hint is not None:
            if name not in self.hints:
                self.hints[name] = hint
                self._revise([name])
            elif self.hints[name] != hint:
                raise HintError(f"Scalar {name} was put with a different smoothing_hint!")
        key = name_id(name)
        if key not in self.table:
            self.table[key] = self._resolve(name, len(self.table))
        return self.table[key]

    def fields_by_pattern(self, name: str) -> dict[str, Any]:
        pairs = self._patterns.items()
        return {field: value for (pattern, field), value in pairs if matches(name, pattern)}

    def _revise(self, names: list[str]) -> None:
        changed = {}
        for name in names:
            old = self.table.get(key := name_id(name))
            if old and (new := self._resolve(name, old.order)) != old:
                changed[key] = new
        if changed:
            self.table = self.table | changed

    def _resolve(self, name: str, order: int) -> Definition:
        smoothed = self.hints.get(name, True) and name not in self.axes
        fields: dict[str, Any] = {"reduce": "median" if smoothed else "last", "order": order}
        fields |= self.fields_by_pattern(name) | self._pinned.get(name, {})
        if fields.get("axis") in (name, "iteration"):
            del fields["axis"]
        return Definition(**fields)
