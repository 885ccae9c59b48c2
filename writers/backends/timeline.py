"""One writer's place in a run's history: where it starts, what it must drop, and what it lacks."""

from collections.abc import Callable
from itertools import islice
from pathlib import Path

from writers.backends.batch import Batch
from writers.backends.delivery import Origin
from writers.backends.held import Held
from writers.backends.naming import Naming
from writers.backends.resume import SeenAttempt, Superseded, refill
from writers.backends.view import View
from writers.events.cut import Cut
from writers.record.replay import Replay, Restart


class Timeline:
    """`destination` is None for a back end that can't remove what it has been given."""

    def __init__(
        self,
        window: int,
        period: int | None,
        naming: Naming,
        takes_media: bool,
        destination: Path | None,
        rewind: Callable[[Superseded | None], Held | None],
        offer: Callable[[Batch], None],
    ) -> None:
        self._window, self._period, self._naming = window, period, naming
        self._destination, self._rewind, self._offer = destination, rewind, offer
        self._view = View(window, naming, takes_media)
        self._restart: Restart | None = None  # while the first steps of a resume come in
        self._not_again: Held | None = None  # what a back end that can't rewind still has

    def start(self, origin: Origin, first_cuts: list[Cut]) -> None:
        """Before a storage's first write."""
        record = origin.feed.record
        seen = self._seen(record.folder) if record else None
        if origin.resume_step:
            self._restart = Restart.of(origin.resume_step, first_cuts)
            replay = Replay(record.folder, below=record.attempt) if record else None
            held = self._apply_restarts(replay, seen)
            self._not_again = None if self._destination else held
        if seen and record:
            seen.write(record.attempt)
        if origin.resume_step and replay:
            self._refill(replay, held)

    def add(self, cut: Cut) -> None:
        if self._restart:
            self._supersede_again(self._restart, cut)
        self._view.add(cut, self._not_again)

    def write(self) -> None:
        self._offer(self._view.batch())

    def sync(self, run: Path, replay: Replay, advance: Callable[[int], None]) -> None:
        """With no storage: offer all that the back end lacks of a run."""
        seen = self._seen(run)
        held = self._apply_restarts(replay, seen) or Held()
        if seen and replay.attempts:
            seen.write(replay.attempts[-1].number)
        self._refill(replay, held, advance)
        self.write()

    def _seen(self, run: Path) -> SeenAttempt | None:
        return SeenAttempt(run, self._destination) if self._destination else None

    def _refill(
        self, replay: Replay, held: Held | None, advance: Callable[[int], None] = lambda _: None
    ) -> None:
        attempts = (cuts for _, cuts in replay.standing(self._restart, advance))
        refill(self._view, attempts, held, self._period, self._window, self._offer)

    def _apply_restarts(self, replay: Replay | None, seen: SeenAttempt | None) -> Held | None:
        """This one, and those of earlier attempts that the back end was down for."""
        attempts, last_seen = replay.attempts if replay else [], seen.read() if seen else None
        missed = [a.restart for a in attempts if last_seen is not None and a.number > last_seen]
        restart = Restart.earliest([self._restart, *missed])
        if not (restart and self._destination):
            return self._rewind(None)
        # Where two names collide the first wins, so meet them as the run's first write did.
        for cut in islice(attempts[0].read(lambda _: None), 1) if attempts else ():
            self._view.has_news(cut, Held())
        return self._rewind(Superseded.by(restart, self._naming))

    def _supersede_again(self, restart: Restart, cut: Cut) -> None:
        """A name of the restart's own step may be put again after the first write."""
        step = restart.step
        if again := Restart.of(step, [cut]).again - restart.again:
            self._restart = Restart(step, restart.again | again)
            self._view.forget([name for name, kind in again if kind == "scalar"], step)
            if self._destination:
                names = Superseded.by(Restart(step, again), self._naming).names
                self._rewind(Superseded(step, names, onwards=False))
        if cut.step > step + self._window:
            self._restart = None
