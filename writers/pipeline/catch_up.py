"""`catch_up`: bringing one back end level with a stored run, at a resume and for `writers sync`.

No cursor is kept, since a kill could part it from the back end's contents. The back end says what
it holds, and removes what has been superseded. The source is then replayed through the same
batcher as live events, and what the back end lacks goes out.
"""

import sys
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from functools import partial
from itertools import compress
from typing import Protocol

from writers.pipeline.backend import Backend
from writers.pipeline.batch import Batch, Point
from writers.pipeline.batcher import Batcher
from writers.pipeline.doubts import Doubts, Seen
from writers.pipeline.held import Held
from writers.pipeline.naming import Naming
from writers.pipeline.retry import Retry
from writers.pipeline.schedule import Replayed
from writers.sources import Source
from writers.sources.restart import Restart

IsSuperseded = Callable[[str, int, int | None], bool]


class Target(Protocol):
    """A back end, and the means to feed it."""

    backend: Backend
    naming: Naming
    batcher: Batcher
    retry: Retry
    period: int | None

    def deliver(self, batch: Batch) -> None: ...


@dataclass
class Level:
    """How a back end stands after catching up.

    Attributes:
        stays: what it holds, if it can't rewind. The resume must not send that again.
    """

    stays: Held | None = None
    doubts: Doubts = field(default_factory=Doubts)


def catch_up(
    target: Target,
    source: Source,
    restart: Restart | None,
    seen: Seen | None,
    advance: Callable[[int], None] = lambda _: None,
) -> Level:
    """Rewind the back end and refill it. With no `restart` this is a sync, and all of it goes out.

    At a resume, what came after the last write stays in the batcher, for the next one.
    """
    survey = source.survey()
    for key in survey.names:  # where two names collide, the first must win again
        target.naming.show(*key)
    show, last_seen = target.naming.show, seen.read() if seen else None
    attempt, doubts = last_seen or (sys.maxsize, Doubts())
    due = [each.renamed(show) for number, each in survey.restarts.items() if number > attempt]
    due += [restart.renamed(show)] if restart else []
    partly = survey.restarts[attempt].renamed(show) if attempt in survey.restarts else None

    def is_superseded(name: str, step: int, iteration: int | None) -> bool:
        for each in due:
            if each.covers(name, step, iteration):
                return True
        # Killed in mid-resume, the back end may not have heard of all that the resume had put.
        point = name, step, iteration
        return bool(partly and doubts.has(point, partly.point) and partly.covers(*point))

    held, level = _rewind(target, source, is_superseded, restart)
    if seen and source.attempts:
        seen.write(source.attempts[-1].number, Doubts())
    if restart is None and held is None:
        held = Held(target.naming)
    _refill(target, source, restart, held, level, advance)
    return level


def catch_up_names(
    target: Target, source: Source, before: Restart, restart: Restart, names: Collection[str]
) -> Level:
    """The resume has now put these raw names, and so supersedes more than it did `before`.

    The back end has events of the resume itself by now. `before` covers all of those.
    """
    old, new = before.renamed(target.naming.show), restart.renamed(target.naming.show)

    def is_superseded(*point: object) -> bool:
        return new.covers(*point) and not old.covers(*point)  # type: ignore[arg-type]

    held, level = _rewind(target, source, is_superseded, None)
    target.batcher.forget(names)
    if names:
        held = held if level.stays is None else None
        _refill(target, source, restart, held, Level(), only=names)
    return level


def _rewind(
    target: Target, source: Source, is_superseded: IsSuperseded, restart: Restart | None
) -> tuple[Held | None, Level]:
    # An older release told no back end the iteration, so for these names it only seems to be known.
    unsure = {target.naming.show(*key) for key in source.survey().off_the_clock}

    def take_stock() -> tuple[Held | None, Level, list[Point]]:
        points: Iterable[Point] | None = target.backend.held()
        held, level, gone = Held(target.naming), Level(), []
        for given in points or ():
            is_unsure = unsure and given[0] in unsure and given[1] == given[2]
            point = (given[0], given[1], None) if is_unsure else given
            if is_superseded(*point):
                gone.append((given[0], given[1], given[2]))
            else:
                held.note(*point)
                if restart and restart.may_cover(point[2]):
                    level.doubts.add(point, restart.point)
        return None if points is None else held, level, gone

    held, level, gone = target.retry.run(take_stock)
    if held is not None:
        try:
            rewind = partial(target.backend.rewind, set(gone))
            target.retry.run(rewind, lambda error: isinstance(error, NotImplementedError))
        except NotImplementedError:
            for point in gone:
                held.note(*point)
            level.stays = held.copy()  # the replay uses up the counts of `held`
    return held, level


def _refill(
    target: Target,
    source: Source,
    restart: Restart | None,
    held: Held | None,
    level: Level,
    advance: Callable[[int], None] = lambda _: None,
    only: Collection[str] | None = None,
) -> None:
    """With nothing known to be `held`, nothing is sent, and only the medians are primed."""
    batcher, writes = target.batcher, Replayed(target.period)
    for attempt, chunk in source.standing(restart, advance):
        if only is not None:
            wanted = chunk.scalars().rows_of(lambda series: series.name in only)
            chunk = chunk.select(wanted, [False] * len(chunk.media))
        if not target.backend.takes_media:
            chunk = chunk.without_media()
        scalars, ends = chunk.scalars(), writes.ends(chunk)
        if restart:
            level.doubts.add_chunk(chunk, restart, target.naming)
        if held is None:
            batcher.skip(scalars)
            continue
        is_new = held.new_scalars(scalars, by_step=not attempt.knows_iterations)
        is_new_media = held.new_media(chunk.media, by_step=not attempt.knows_iterations)
        if batcher.is_empty() and not (is_new.any() or any(is_new_media)):
            batcher.skip(scalars)
            continue
        if restart and level.stays is not None:  # what goes out now, the resume may put again
            repeatable = scalars.take(is_new & restart.may_cover_rows(scalars))
            level.stays.note_all(repeatable, list(compress(chunk.media, is_new_media)))
        start = (0, 0)
        for number, stop in enumerate([*ends, (scalars.size, len(chunk.media))]):
            piece, flags = chunk.between(start, stop), is_new[start[0] : stop[0]]
            pairs = zip(piece.media, is_new_media[start[1] : stop[1]], strict=True)
            media, start = [event for event, is_wanted in pairs if is_wanted], stop
            if batcher.is_empty() and not (media or flags.any()):
                batcher.skip(piece.scalars())
                continue
            batcher.add(piece.scalars(), media, flags)
            if number < len(ends):
                target.deliver(batcher.batch())
    if restart is None or (restart.point is not None and writes.owes_a_write(restart.point)):
        target.deliver(batcher.batch())
