"""What a resume has not superseded in a back end so far, and the record's note of that."""

import json
import zlib
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from writers.events.chunk import Chunk
from writers.events.scalars import UNKNOWN
from writers.files import replacing
from writers.pipeline.backend import Backend
from writers.pipeline.batch import Point
from writers.pipeline.naming import Naming
from writers.record import layout
from writers.sources.restart import Restart

_TRIES = 3


@dataclass
class Doubts:
    """Events of earlier attempts that stand until the resume puts their name, by shown name.

    Attributes:
        highest: the highest step of such events.
        at_point: names with such an event at the resume point itself, which has its own rule.
    """

    highest: dict[str, int] = field(default_factory=dict)
    at_point: set[str] = field(default_factory=set)

    def __bool__(self) -> bool:
        return bool(self.highest or self.at_point)

    def add(self, point: Point, resume_point: int | None) -> None:
        name, step, iteration = point
        if step == iteration == resume_point:
            self.at_point.add(name)
        else:
            self.highest[name] = max(step, self.highest.get(name, step))

    def add_chunk(self, chunk: Chunk, restart: Restart, naming: Naming) -> None:
        """Take what is in doubt of an earlier attempt's chunk."""
        scalars, point = chunk.scalars(), restart.point
        scalars = scalars.take(restart.may_cover_rows(scalars))
        is_at_point = (scalars.steps == point) & (scalars.iterations == point)
        for part, iteration in (
            (scalars.take(is_at_point), point),
            (scalars.take(~is_at_point), None),
        ):
            steps = np.full(len(part.series), UNKNOWN)
            np.maximum.at(steps, part.ids, part.steps)
            for i in part.present():
                if name := naming.show(part.series[i].name):
                    self.add((name, int(steps[i]), iteration), point)
        for event in chunk.media:
            if restart.may_cover(event.iteration) and (name := naming.show(event.name, event.kind)):
                self.add((name, event.step, event.iteration), point)

    def has(self, point: Point, resume_point: int | None) -> bool:
        """Whether an event in the back end is one of these, and not one of the resume's own."""
        name, step, iteration = point
        if step == iteration == resume_point:
            return name in self.at_point
        return name in self.highest and step <= self.highest[name]

    def settle(self, name: str, first_step: int, is_put_at_point: bool) -> bool:
        """The resume has put `name`. Says whether that supersedes any of these."""
        is_hit = is_put_at_point and name in self.at_point
        if is_hit:
            self.at_point.remove(name)
        if self.highest.get(name, UNKNOWN) >= first_step:
            self.highest[name], is_hit = first_step - 1, True
        return is_hit


class Seen:
    """A note in the record of the last resume that one back end has been rewound for.

    The back end may have been down, or left out, for later ones.
    """

    def __init__(self, run: Path, backend: Backend, label: str) -> None:
        place, run = backend.location or label, run.resolve()
        if isinstance(place, Path):
            place = place.resolve()
            place = place.relative_to(run) if place.is_relative_to(run) else place
        else:
            place = Path("/", place)
        self._path = layout.record_folder(run) / f"seen-{zlib.crc32(bytes(place)):08x}"

    def read(self) -> tuple[int, Doubts] | None:
        """The attempt's number, and what was in doubt. Version 1 had the number alone."""
        try:
            data = self._path.read_bytes()
        except FileNotFoundError:
            return None
        with suppress(ValueError, TypeError, KeyError):
            if isinstance(note := json.loads(data), int):
                return note, Doubts()
            return int(note["attempt"]), Doubts(dict(note["highest"]), set(note["at_point"]))
        return None

    def write(self, attempt: int, doubts: Doubts) -> None:
        """A record that is read-only, or on a full disk, must not hold up the back end."""
        note = {"attempt": attempt, "highest": doubts.highest, "at_point": sorted(doubts.at_point)}
        for _ in range(_TRIES):
            with suppress(Exception):
                with replacing(self._path, "w", durable=False) as file:
                    file.write(json.dumps(note))
                return
