"""An evaluation's tallies as tables, and the choice of the images that are kept."""

import heapq
import zlib
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from writers.detectron2.trainer.errors.matching import KINDS, NOTHING, OBJECTS, Tally

Cells = Counter[tuple[int, int]]
Rows = list[list[Any]]

PIXELS = "sem_seg"


class Names:
    """Of the classes. No two are the same, since a cell of the matrix is known by them."""

    def __init__(self, names: Sequence[str]) -> None:
        counts = Counter([*names, "(nothing)"])
        self.listed = [f"{n} #{at}" if counts[n] > 1 else n for at, n in enumerate(names)]

    def __getitem__(self, number: int) -> str:
        if number == NOTHING:
            return "(nothing)"
        return self.listed[number] if 0 <= number < len(self.listed) else f"#{number}"


def total(counters: Iterable[Counter[Any]]) -> Counter[Any]:
    found = Counter[Any]()
    for each in counters:
        found.update(each)
    return found


def choose(tallies: Mapping[str, Tally], count: int, before: Collection[str]) -> dict[str, str]:
    """Up to `count` images, the worst first, each with why it is kept.

    Two steps or runs can be compared only on images that both have. So a quarter are those that
    were worst `before`, and at least a quarter are a sample that depends on nothing but the names.
    """
    share = -(-count // 4)
    order = sorted(tallies, key=lambda key: (-tallies[key].errors, key))
    kept = {key: "worst" for key in order[:share] if tallies[key].errors}
    examples: dict[tuple[int, int], str] = {}
    for key in order:
        for cell, number in tallies[key].cells.items():
            if cell not in examples or number > tallies[examples[cell]].cells[cell]:
                examples[cell] = key
    shown, limit = {cell for key in kept for cell in tallies[key].cells}, len(kept) + share
    cells = total(each.cells for each in tallies.values())
    for cell in sorted(cells, key=lambda cell: (NOTHING in cell, -cells[cell], cell)):
        if cell[0] != cell[1] and cell not in shown and len(kept) < limit:
            kept[examples[cell]] = "confusion"
            shown.update(tallies[examples[cell]].cells)
    sample = heapq.nsmallest(count, tallies, lambda k: zlib.crc32(k.encode(errors="replace")))
    for why, keys in [("worst before", before), ("sample", sample)]:
        kept |= {key: why for key in keys if key in tallies and key not in kept}
    kept = dict(list(kept.items())[:count])
    return {key: kept[key] for key in order if key in kept}


def confusion(cells: Cells, names: Names) -> Rows:
    """A row for each cell that isn't 0: the confusions first, by size."""
    order = sorted(cells, key=lambda cell: (cell[0] == cell[1], -cells[cell], cell))
    return [[names[real], names[found], cells[real, found]] for real, found in order]


def by_class(task: str, tallies: Collection[Tally], names: Names) -> tuple[list[str], Rows]:
    cells, kinds = total(each.cells for each in tallies), total(each.kinds for each in tallies)
    real, found, taken_for = Counter[int](), Counter[int](), dict[int, str]()
    for (row, column), number in cells.most_common():
        real[row] += number
        found[column] += number
        if column not in (row, NOTHING):
            taken_for.setdefault(row, names[column])

    def figures(kind: int) -> dict[str, Any]:
        right, count = cells[kind, kind], real[kind] if task == PIXELS else kinds[kind, OBJECTS]
        if task == PIXELS:
            own = {"pixels": count, "IoU": _share(right, count + found[kind] - right)}
        else:
            own = {OBJECTS: count, "right": right} | {k: kinds[kind, k] for k in KINDS}
        rates = {"precision": _share(right, found[kind]), "recall": _share(right, count)}
        return {"class": names[kind], **own, **rates, "most taken for": taken_for.get(kind)}

    classes = sorted((real.keys() | found.keys()) - {NOTHING})
    return list(figures(NOTHING)), [list(figures(kind).values()) for kind in classes]


def of_an_image(task: str, tally: Tally) -> dict[str, Any]:
    if task == PIXELS:
        return {"wrong %": tally.errors}
    kinds = {kind: sum(n for (_, k), n in tally.kinds.items() if k == kind) for kind in KINDS}
    return {"errors": tally.errors, **kinds}


def _share(part: int, whole: int) -> float | None:
    return round(part / whole, 4) if whole else None
