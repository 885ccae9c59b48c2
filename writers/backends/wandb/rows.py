"""A batch as W&B's rows: one for each step, unless a name repeats."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from writers.backends.lines import as_lines
from writers.delivery.batch import Row
from writers.events.media.base import Media

_MAX_PIECES = 200  # the server drops a row of over 10 MB, and a histogram may take 20 KB


class Piece(NamedTuple):
    """What W&B may refuse by itself: a step's scalars, its images of one name, or another event."""

    fields: dict[str, Any]  # the step is under the key "iteration"
    media: Sequence[Media] = ()


@dataclass(slots=True)
class Entry:
    """One row of W&B's history."""

    step: int
    fields: dict[str, Any]
    pieces: list[Piece]
    names: list[str]  # that it shows
    put_at: dict[str, int | None]  # the iteration of each name for which it isn't the step

    @property
    def wanted_step(self) -> int:
        """Its ``_step``, by which W&B's slider shows media. A count of tokens must not move it."""
        return min([self.step, *(when for when in self.put_at.values() if when is not None)])

    def has_room_for(self, fields: dict[str, Any], axis: str | None) -> bool:
        shared = (fields.keys() & self.fields.keys()) - {"iteration"}
        agrees = all(key == axis and fields[key] == self.fields[key] for key in shared)
        return agrees and len(self.pieces) < _MAX_PIECES


def entries(rows: list[Row], media: Iterable[Piece]) -> list[Entry]:
    found = [
        Entry(fields["iteration"], dict(fields), [Piece(fields)], [*fields], put_at)
        for fields, put_at in as_lines(rows)
    ]
    at_step = defaultdict(list)
    for entry in found:
        at_step[entry.step].append(entry)
    for piece in media:
        step, axis = piece.media[0].step, piece.media[0].axis
        fitting = (each for each in at_step[step] if each.has_room_for(piece.fields, axis))
        if (row := next(fitting, None)) is None:
            found.append(row := Entry(step, {}, [], [], {}))
            at_step[step].append(row)
        put_at = {event.name: event.iteration for event in piece.media}
        row.fields = row.fields | piece.fields
        row.pieces.append(piece)
        row.names += put_at
        row.put_at.update({name: when for name, when in put_at.items() if when != step})
    return sorted(found, key=lambda entry: entry.step)
