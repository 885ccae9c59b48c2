"""A run's attempts, read back as the cuts that they were made of."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice, starmap
from pathlib import Path

import numpy as np

from writers.events.cut import Cut
from writers.events.names import NAMES, name_id
from writers.notices import Notices
from writers.record import layout

Event = tuple[str, str]  # a raw name and its kind


@dataclass(frozen=True)
class Restart:
    """A resume at `step` supersedes all that lies after it, and there what it records again."""

    step: int
    again: frozenset[Event]

    @classmethod
    def of(cls, step: int, cuts: Iterable[Cut]) -> "Restart":
        again: set[Event] = set()
        for cut in cuts:
            columns = cut.columns()
            again |= {(NAMES[key], "scalar") for key in columns.ids[columns.steps == step].tolist()}
            again |= {(event.name, event.kind) for event in cut.media if event.step == step}
            if columns.size and columns.steps.min() > step:
                break
        return cls(step, frozenset(again))

    @classmethod
    def earliest(cls, restarts: Iterable["Restart | None"]) -> "Restart | None":
        """The one restart that supersedes what all of these do."""
        real = [restart for restart in restarts if restart and restart.step > 0]
        if not real:
            return None
        step = min(restart.step for restart in real)
        return cls(step, frozenset().union(*(each.again for each in real if each.step == step)))

    def what_stands(self, cut: Cut) -> Cut:
        """The cut without what is superseded. If it lost anything, its write is undone too."""
        columns = cut.columns()
        stands = columns.steps < self.step
        if cut.step < self.step and not cut.media and stands.all():
            return cut
        again = [name_id(name) for name, kind in self.again if kind == "scalar"]
        stands |= (columns.steps == self.step) & ~np.isin(columns.ids, again)
        media = [
            event
            for event in cut.media
            if event.step < self.step
            or (event.step == self.step and (event.name, event.kind) not in self.again)
        ]
        if cut.step <= self.step and stands.all() and len(media) == len(cut.media):
            return cut
        kept = columns.take(stands)
        return replace(cut, columns=lambda: kept, media=media, reason="size")


@dataclass(frozen=True)
class Attempt:
    number: int
    restart: Restart
    size: int  # in the units that `read` reports
    read: Callable[[Callable[[int], None]], Iterator[Cut]]  # takes a function to report progress to


class Replay:
    """The attempts in a run's record, or those before `below`."""

    def __init__(self, run: Path, below: int | None = None) -> None:
        layout.check_manifest(run)
        self._notices = Notices()
        numbers = [n for n in layout.attempt_numbers(run) if below is None or n < below]
        opened = [self._open(layout.attempt_file(run, number), number) for number in numbers]
        self.attempts = [attempt for attempt in opened if attempt]

    def standing(
        self, then: Restart | None = None, advance: Callable[[int], None] = lambda _: None
    ) -> Iterator[tuple[Attempt, Iterator[Cut]]]:
        """Each attempt's cuts, less what later attempts and `then` supersede."""
        later = [Restart.earliest([then])]
        for attempt in reversed(self.attempts[1:]):
            later.append(Restart.earliest([later[-1], attempt.restart]))
        for attempt, restart in zip(self.attempts, reversed(later), strict=False):
            cuts = attempt.read(advance)
            yield attempt, map(restart.what_stands, cuts) if restart else cuts

    def _open(self, path: Path, number: int) -> Attempt | None:
        from writers.record import stream  # pyarrow is slow to import
        from writers.record.batches import Decoder

        def report(start: int, end: int) -> None:
            self._notices.warn_once(
                (path, start),
                f"{path} is damaged in bytes {start:,} to {end:,}: a checksum is wrong. The events "
                "there are left out.",
            )

        def scan(advance: Callable[[int], None]) -> Iterator[tuple[bytes, int]]:
            for data, offset in stream.scan(path, report):
                advance(len(data))
                yield data, offset

        def read(advance: Callable[[int], None]) -> Iterator[Cut]:
            return starmap(Decoder(path.parent).cut, stream.decode(scan(advance)))

        for _, details in stream.decode(islice(scan(lambda _: None), 1)):
            start = details["start_iter"]
            restart = Restart.of(start, read(lambda _: None) if start else ())
            return Attempt(number, restart, path.stat().st_size, read)
        return None
