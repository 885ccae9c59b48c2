"""Of very many names, a resume looks at one member of each family, and hides the rest with it."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from writers.events.names import MAX_SHOWN_IN_FAMILIES, Series
from writers.events.scalars import Scalars, remembered
from writers.record.marks import FAMILY, Key, Mark, Span


class Delegates:
    """`known` are the series of the run's earlier attempts. With none, it leaves all be."""

    def __init__(self, known: Mapping[str, Series] | None = None) -> None:
        self._known, self._choose = known, remembered(self._chosen)
        self._families: dict[Key, Key] = {}  # of those who have spoken since the last mark

    def among(self, scalars: Scalars) -> Scalars:
        if self._known is None or len(scalars.series) <= MAX_SHOWN_IN_FAMILIES:
            return scalars
        is_kept, families = self._choose((scalars := scalars.compact()).series)
        self._families |= families
        return scalars.only(is_kept)

    def _chosen(self, series: tuple[Series, ...]) -> tuple[np.ndarray, dict[Key, Key]]:
        assert self._known is not None
        is_kept, first = np.ones(len(series), bool), dict[str, tuple[str, int]]()
        for place, each in enumerate(series if len(series) > MAX_SHOWN_IN_FAMILIES else ()):
            earlier = self._known.get(each.name)
            if each.family and (earlier is None or earlier.family == each.family):
                is_kept[place], own = False, (each.name, place)
                if earlier:
                    first[each.family] = min(own, first.get(each.family, own))
        is_kept[[place for _, place in first.values()]] = True
        return is_kept, {(name, "scalar"): (title, FAMILY) for title, (name, _) in first.items()}

    def speaking_for_all(self, mark: Mark | None) -> Mark | None:
        families, self._families = self._families, {}
        if not (mark and families):
            return mark
        spans: dict[Key, list[Span]] = {}
        for key, own in mark.spans.items():
            spans.setdefault(families.get(key, key), []).extend(own)
        return replace(mark, spans=spans, again=frozenset(families.get(k, k) for k in mark.again))
