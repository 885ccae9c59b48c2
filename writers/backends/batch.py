"""What a back end is given: reduced, renamed and in step order."""

from dataclasses import dataclass
from typing import NamedTuple

from writers.events.media.base import Media


class Row(NamedTuple):
    """Scalars with distinct names, at one step and one place on one axis."""

    step: int
    wall_time: float
    names: tuple[str, ...]
    values: list[float]
    axis: str | None
    x: float  # only with an axis
    sub_run: bool
    order: int  # that of its first name, by first put


@dataclass(frozen=True, eq=False)
class Batch:
    rows: list[Row]
    media: list[Media]

    @property
    def scalars(self) -> list[tuple[str, int, float]]:
        """``(name, step, value)`` for each point."""
        return [
            (name, row.step, value)
            for row in self.rows
            for name, value in zip(row.names, row.values, strict=True)
        ]

    def __bool__(self) -> bool:
        return bool(self.rows or self.media)


def as_records(rows: list[Row]) -> list[dict[str, float]]:
    """One dict per step, with ``iteration`` and the axes. A name that repeats starts another."""
    records: list[dict[str, float]] = []
    for row in rows:
        fields = dict(zip(row.names, row.values, strict=True))
        place: dict[str, float] = {"iteration": row.step}
        if row.axis:
            place[row.axis] = row.x
        last = records[-1] if records else None
        if (
            last is not None
            and all(last.get(key, value) == value for key, value in place.items())
            and last.keys().isdisjoint(fields)
        ):
            last.update(fields, **place)
        else:
            records.append(fields | place)
    return records
