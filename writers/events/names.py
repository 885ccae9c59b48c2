"""Event names, and what `define` has said about each."""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from writers.checks import one_of

REDUCTIONS = ("median", "last", "mean", "sum", "min", "max", "all")
ACROSS_RANKS = ("mean", "sum", "min", "max", "rank0")

# A metric and its class, as detectron2's evaluators join them: AP-cat, min(IoU, B-Iou)-wall
OF_A_CLASS = re.compile(r"(A[PR]\d*[sml]?|\w*IoU|ACC|Dice|F1|[PSR]Q|min\(.*?\))-(.+)", re.I)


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


class Series(NamedTuple):
    """A name, and how it is shown."""

    name: str
    reduce: str = "median"
    axis: str | None = None
    across_ranks: str = "mean"  # also "norm 2", which is the root of the mean square
    sub_run: bool = False  # its first path part is a TensorBoard sub-run, whatever `split` says
    order: int = 0  # names count up in the order of their first put
    best: str | None = None  # "min" or "max", where the name doesn't say


def check_definition(
    pattern: str,
    reduce: str | None,
    axis: str | None,
    across_ranks: str | None,
    best: str | None = None,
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
    if best is not None:
        fields["best"] = one_of(f"{where} best", best, ("min", "max"))
    return fields


class HintError(ValueError, AssertionError):
    """Also an `AssertionError`, which is what detectron2 raises."""


class Catalog:
    """The series of one storage. A series' `order` is its place in `table`.

    `table` only ever gains entries; a change of an entry makes a new table. So a chunk can keep
    the table that it was cut under without copying it.
    """

    def __init__(self) -> None:
        self.table: list[Series] = []
        self.hints: dict[str, bool] = {}
        self.axes: set[str] = set()
        self.as_it_is: set[str] = set()  # names whose `reduce` is by default "all"
        self.ranks_needed: dict[str, int] = {}  # of scalars that each rank has only a part of
        self.revised: list[int] = []  # the places that have changed since the last cut
        self._places: dict[str, int] = {}
        self._patterns: dict[tuple[str, str], str] = {}
        self._pinned: dict[str, dict[str, Any]] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._places

    def define(self, pattern: str, fields: dict[str, str]) -> None:
        patterns = dict(self._patterns)  # other threads read it with no lock
        for field, value in fields.items():
            patterns.pop((pattern, field), None)
            patterns[pattern, field] = value
        self._patterns = patterns
        if "axis" in fields:
            self.axes.add(fields["axis"])
        self._revise(list(self._places))

    def pin(self, name: str, **fields: Any) -> None:
        """Set fields of one exact name, above any pattern."""
        if not fields.items() <= self._pinned.get(name, {}).items():
            self._pinned.setdefault(name, {}).update(fields)
            self._revise([name])

    def show_as_it_is(self, name: str) -> None:
        self.as_it_is.add(name)
        self._revise([name])

    def of(self, name: str, hint: bool | None = None) -> Series:
        """The series of a name that is being put. Scalars pass their smoothing hint."""
        if hint is not None:
            if name not in self.hints:
                self.hints[name] = hint
                self._revise([name])
            elif self.hints[name] != hint:
                raise HintError(f"Scalar {name} was put with a different smoothing_hint!")
        if name not in self._places:
            self.table.append(self._resolve(name, len(self.table)))
            self._places[name] = len(self.table) - 1
        return self.table[self._places[name]]

    def describe(self, foreign: Series) -> Series:
        """A series of another rank's, as this storage defines it."""
        if foreign.name in self._places:
            return self.table[self._places[foreign.name]]
        return foreign._replace(**self._fields_by_pattern(foreign.name))

    def _fields_by_pattern(self, name: str) -> dict[str, Any]:
        pairs = self._patterns.items()
        return {field: value for (pattern, field), value in pairs if matches(name, pattern)}

    def _revise(self, names: list[str]) -> None:
        known = [self.table[self._places[name]] for name in names if name in self._places]
        changed = [new for old in known if (new := self._resolve(old.name, old.order)) != old]
        if changed:
            table = list(self.table)
            for series in changed:
                table[series.order] = series
            self.table = table
            self.revised.extend(series.order for series in changed)

    def _resolve(self, name: str, order: int) -> Series:
        smoothed = self.hints.get(name, True) and name not in self.axes
        fields: dict[str, Any] = {"reduce": "median" if smoothed else "last", "order": order}
        if name in self.as_it_is and name not in self.axes:
            fields["reduce"] = "all"
        fields |= self._fields_by_pattern(name) | self._pinned.get(name, {})
        if fields.get("axis") in (name, "iteration"):
            del fields["axis"]
        return Series(name, **fields)
