"""Event names, and what `define` has said about each."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from writers.checks import one_of

REDUCTIONS = ("median", "last", "mean", "sum", "min", "max", "all")
ACROSS_RANKS = ("mean", "sum", "min", "max", "rank0", "each")

MAX_NAMES = 500_000
WIDE = 1000  # so many names in one put are stored as a block, and are looked at for families
MAX_SHOWN_IN_FAMILIES = 5000  # names, where a record has the rest

# What `watch` logs as norm/KIND and norm/KIND/LAYER, in the order in which a step computes them.
NORMS = ("activation", "gradient", "update", "weight")
LOSS_SCALE = "norm/loss_scale"

# One rank's own value of a name and, where that rank is slow, the mean of the others
OF_A_RANK = re.compile(r"(.+)/rank(\d+)", re.S)
WITHOUT_A_RANK = re.compile(r"(.+)/without_rank(\d+)", re.S)

_MIN_NUMBERED = 8
_NUMBER = re.compile(r"\d+")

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
        if type(value) is not float and isinstance(value, Mapping):
            flat.update(flatten(value, separator, name + separator))
        else:
            flat[name] = value
    return flat


def matches(name: str, pattern: str) -> bool:
    """A glob match. A name also matches itself, since ``[metric]x`` looks like a glob."""
    return name == pattern or fnmatchcase(name, pattern)


def families_among(names: Iterable[str]) -> dict[str, list[str]]:
    """Of very many names, those that differ only in numbers or in their end, by a glob for each."""
    by_number, by_start = defaultdict(list), defaultdict(list)
    for name in names:
        by_number[_NUMBER.sub("*", name)].append(name)
    found = {title: each for title, each in by_number.items() if len(each) >= _MIN_NUMBERED}
    for name in [name for title, each in by_number.items() if title not in found for name in each]:
        by_start[name[: max(name.rfind("/"), name.find("-")) + 1]].append(name)
    return found | {
        f"{start}*": each for start, each in by_start.items() if start and len(each) >= WIDE
    }


class Series(NamedTuple):
    """A name, and how it is shown."""

    name: str
    reduce: str = "median"
    axis: str | None = None
    across_ranks: str = "mean"  # also "norm 2", which is the root of the mean square
    sub_run: bool = False  # its first path part is a TensorBoard sub-run, whatever `split` says
    order: int = 0  # names count up in the order of their first put
    best: str | None = None  # "min" or "max", where the name doesn't say
    family: str | None = None  # a glob for the names that were put with it, as one vector is
    dashboards: bool = True  # or else only the record gets it


def check_definition(
    pattern: str,
    reduce: str | None,
    axis: str | None,
    across_ranks: str | None,
    best: str | None = None,
    dashboards: bool | None = None,
) -> dict[str, Any]:
    """The fields that a call of `define` sets."""
    fields: dict[str, Any] = {}
    where = f"define({check_name(pattern)!r})"
    if reduce is not None:
        fields["reduce"] = one_of(f"{where} reduce", reduce, REDUCTIONS)
    if axis is not None:
        fields["axis"] = check_name(axis)
    if across_ranks is not None:
        fields["across_ranks"] = one_of(f"{where} across_ranks", across_ranks, ACROSS_RANKS)
    if best is not None:
        fields["best"] = one_of(f"{where} best", best, ("min", "max"))
    if dashboards is not None:
        if dashboards not in (True, False):
            raise ValueError(f"{where} dashboards must be True or False, not {dashboards!r}")
        fields["dashboards"] = bool(dashboards)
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
        self.defaults: dict[str, Mapping[str, Any]] = {}  # set before a name's first put
        self.ranks_needed: dict[str, int] = {}  # of scalars that each rank has only a part of
        self.revised: list[int] = []  # the places that have changed since the last cut
        self._places: dict[str, int] = {}
        self._patterns: dict[tuple[str, str], Any] = {}
        self._pinned: dict[str, dict[str, Any]] = {}

    def __contains__(self, name: object) -> bool:
        return name in self._places

    def define(self, pattern: str, fields: dict[str, Any]) -> None:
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

    def show_as_it_is(self, names: list[str]) -> None:
        self.as_it_is.update(names)
        self._revise(names)

    def of(self, name: str, hint: bool | None = None) -> Series:
        """The series of a name that is being put. Scalars pass their smoothing hint."""
        self.check_room(name not in self._places)
        if hint is not None:
            if name not in self.hints:
                self.hints[name] = hint
                if name in self._places:
                    self._revise([name])
            elif self.hints[name] != hint:
                raise HintError(f"Scalar {name} was put with a different smoothing_hint!")
        if name not in self._places:
            self.table.append(self._resolve(name, len(self.table)))
            self._places[name] = len(self.table) - 1
        return self.table[self._places[name]]

    def check_room(self, count: int, whole: bool = False) -> None:
        """For so many new names or, if that is the `whole` of a put, for it alone."""
        if count + (0 if whole else len(self.table)) > MAX_NAMES:
            raise ValueError(
                f"a run has at most {MAX_NAMES:,} names, and this would add {count:,} to its "
                f"{len(self.table):,}. Is a step or a sample's id a part of the name?"
            )

    @property
    def version(self) -> tuple[object, ...]:
        """While these are the same, `describe` says the same."""
        return self.table, len(self.table), self._patterns

    def describe(self, foreign: Series) -> Series:
        """A series of another rank's, as this storage defines it."""
        if foreign.name in self._places:
            return self.table[self._places[foreign.name]]
        return foreign._replace(**self.fields_by_pattern(foreign.name))

    def fields_by_pattern(self, name: str) -> dict[str, Any]:
        pairs = self._patterns.items()
        return {field: value for (pattern, field), value in pairs if matches(name, pattern)}

    def _revise(self, names: Iterable[str]) -> None:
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
        fields.update(self.defaults.get(name, ()))
        fields |= self.fields_by_pattern(name) | self._pinned.get(name, {})
        if fields.get("axis") in (name, "iteration"):
            del fields["axis"]
        return Series(name, **fields)
