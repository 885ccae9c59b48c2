"""Rows as flat dicts, which is how JSON and W&B take them."""

from typing import Any, NamedTuple

from writers.delivery.batch import Row


class Line(NamedTuple):
    fields: dict[str, Any]  # the values, the axes, and the step under the key "iteration"
    put_at: dict[str, int | None]  # the iteration of each name for which it isn't the step


def as_lines(rows: list[Row]) -> list[Line]:
    """One for each step. A name that repeats starts another."""
    lines: list[Line] = []
    for row in rows:
        fields = dict(zip(row.names, row.values, strict=True))
        place: dict[str, float] = {"iteration": row.step}
        if row.axis:
            place[row.axis] = row.x
        last = lines[-1].fields if lines else None
        if (
            last is not None
            and all(last.get(key, value) == value for key, value in place.items())
            and last.keys().isdisjoint(fields)
        ):
            last.update(fields, **place)
        else:
            lines.append(Line(fields | place, {}))
        if row.iteration != row.step:
            lines[-1].put_at.update(
                dict.fromkeys(filter(None, (*row.names, row.axis)), row.iteration)
            )
    return lines
