"""What a back end is given: reduced, renamed and in step order."""

from dataclasses import dataclass, field
from typing import NamedTuple

from writers.events.media.base import Media

Point = tuple[str, int, int | None]  # a shown name, a step, and the iteration if it is known


class Row(NamedTuple):
    """Scalars with distinct names that share a step, an iteration and a place on an axis.

    Attributes:
        step: where they are shown.
        iteration: when they were put, or None if that isn't known. Keep it for `Backend.held`.
        axis: the name of the scalar that they are plotted against, if any. `x` is its value.
        sub_run: whether the first part of their names is a run of its own, where there are such.
        order: the rank of the first name among all names, by first put.
    """

    step: int
    iteration: int | None
    wall_time: float
    names: tuple[str, ...]
    values: list[float]
    axis: str | None
    x: float
    sub_run: bool
    order: int


@dataclass(frozen=True, eq=False)
class Batch:
    """The events of one write. Their number is ``len(batch)``.

    Attributes:
        rows: the scalars, as `Row`s. `scalars` is the simpler view.
        media: the other events, each with `name`, `step`, `iteration`, `kind`, `data`, `suffix`
            and `info`.
    """

    rows: list[Row]
    media: list[Media]
    _refused: dict[object, tuple[str, int, str]] = field(default_factory=dict, repr=False)

    @property
    def scalars(self) -> list[tuple[str, int, float]]:
        """``(name, step, value)`` for each point."""
        return [
            (name, row.step, value)
            for row in self.rows
            for name, value in zip(row.names, row.values, strict=True)
        ]

    def refuse(self, event: Row | Media, cause: str, name: str | None = None) -> None:
        """Say that `write` leaves out a row, one `name` of a row, or a media event, for good.

        The rest of the batch counts as stored, and this as lost. A repeated call counts once.
        """
        names = (name,) if name else event.names if isinstance(event, Row) else (event.name,)
        self._refused.update({(id(event), each): (each, event.step, cause) for each in names})

    def __len__(self) -> int:
        return len(self.media) + sum(len(row.names) for row in self.rows)


def refusals(batch: Batch) -> list[tuple[str, int, str]]:
    """The name, step and cause of each event that `Batch.refuse` was told of."""
    return list(batch._refused.values())  # noqa: SLF001


def halves(batch: Batch) -> tuple[Batch, Batch]:
    """Of a batch of two events or more."""
    rows, media = batch.rows, batch.media
    if rows and media:
        return Batch(rows, []), Batch([], media)
    if media:
        return Batch([], media[: len(media) // 2]), Batch([], media[len(media) // 2 :])
    if len(rows) == 1:
        row, middle = rows[0], len(rows[0].names) // 2
        parts = (slice(middle), slice(middle, None))
        rows = [row._replace(names=row.names[part], values=row.values[part]) for part in parts]
    return Batch(rows[: len(rows) // 2], []), Batch(rows[len(rows) // 2 :], [])
