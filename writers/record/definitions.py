"""What the record keeps of a series beside its name."""

from collections import defaultdict
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

from writers.events.names import Series

_FIELDS = ("reduce", "axis", "sub_run", "best", "family", "dashboards")
_fields_of = attrgetter(*_FIELDS)
_DEFAULTS = _fields_of(Series(""))


def definition_of(series: Series) -> dict[str, Any]:
    """Less the fields that are default."""
    triples = zip(_FIELDS, _fields_of(series), _DEFAULTS, strict=True)
    return {key: value for key, value, default in triples if value != default}


def described(series: Sequence[Series]) -> list[Any]:
    """``[fields, places]`` for those that aren't default."""
    groups = defaultdict(list)
    for place, each in enumerate(series):
        groups[_fields_of(each)].append(place)
    groups.pop(_DEFAULTS, None)
    return [[definition_of(series[places[0]]), places] for places in groups.values()]


def series_of(names: Sequence[str], definitions: list[Any], first: int = 0) -> tuple[Series, ...]:
    """The reverse. Their `order` counts from `first`."""
    likes = [Series("")] * len(names)
    for fields, places in definitions:
        like = Series("", **{key: value for key, value in fields.items() if key in _FIELDS})
        for place in places:
            likes[place] = like
    triples = zip(names, likes, range(first, first + len(names)), strict=True)
    return tuple([Series(name, *like[1:5], order, *like[6:]) for name, like, order in triples])
