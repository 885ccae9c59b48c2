"""The worker that feeds a back end: chunks are reduced, renamed and written, once each."""

import shlex
from collections.abc import Callable
from functools import partial
from itertools import compress
from pathlib import Path

from writers.checks import whole_number
from writers.events.chunk import Chunk
from writers.notices import describe, logger
from writers.pipeline.assignment import Assignment
from writers.pipeline.backend import Backend, can_be_refilled
from writers.pipeline.batch import Batch, halves, refusals
from writers.pipeline.batcher import Batcher
from writers.pipeline.catch_up import Level, catch_up, catch_up_names
from writers.pipeline.doubts import Seen
from writers.pipeline.naming import Naming
from writers.pipeline.retry import TRIES
from writers.pipeline.worker import Worker
from writers.record.facts import Ending
from writers.rules import Rules, check_rules
from writers.sources import Source
from writers.sources.restart import Earlier, Key, Restart


class Feeder(Worker):
    """
    Args:
        window: a noisy scalar is shown as the median of this many steps.
        rules: None means the back end's own.
        sync_name: what ``writers sync --to`` calls the back end.
    """

    def __init__(
        self,
        backend: Backend,
        label: str,
        window: int = 20,
        rules: Rules | None = None,
        sync_name: str | None = None,
    ) -> None:
        self.backend, self.takes_media = backend, backend.takes_media
        self.delivered = 0
        self._window, self._sync_name = whole_number("window_size", window), sync_name
        checked = check_rules(backend.default_rules if rules is None else rules)
        self.naming = Naming(label, checked, backend.legal_name, tuple(backend.reserved_names))
        self._restart: Restart | None = None
        self._level: Level | None = None  # None until the back end has caught up
        super().__init__(label)
        self.open_wait_s = backend.open_wait_s
        self.gates_checkpoints = not can_be_refilled(backend)
        self.batcher = Batcher(self._window, self.naming, self.losses)

    def open(self, assignment: Assignment) -> None:
        is_resume = assignment.start_iter != 0
        self.batcher = Batcher(self._window, self.naming, self.losses)
        self._restart, self._level = Restart(assignment.start_iter) if is_resume else None, None
        self.retry.run(partial(self.backend.open, is_resume))
        if config := assignment.run.shown_config:
            try:
                write = partial(self.backend.write_config, config)
                self.retry.run(write, self.backend.is_refusal, TRIES)
            except Exception as error:  # the events must go out all the same
                logger.warning(f"{self.label} goes on without the config. {describe(error)}")

    def process(self, assignment: Assignment, chunks: list[Chunk]) -> None:
        if self._level is None:
            # What a resume supersedes depends on what it puts, so catching up waits for that.
            if not any(each.brings_events() or each.reason == "close" for each in chunks):
                return
            self._catch_up(assignment, chunks)
        elif self._level.doubts:
            self._settle_doubts(assignment, chunks, self._level)
        stays = self._level.stays if self._level else None
        for chunk in chunks:
            scalars, media = chunk.scalars(), chunk.media
            self.losses.count_unreadable(scalars)
            if stays:
                media = list(compress(media, stays.new_media(media)))
            self.batcher.add(scalars, media, stays.new_scalars(scalars) if stays else None)
        self.deliver(self.batcher.batch())

    def deliver(self, batch: Batch) -> None:
        """One event that the back end refuses costs that event alone."""
        if not (count := len(batch)):
            return
        try:
            self.retry.run(partial(self.backend.write, batch), self.backend.is_refusal)
        except Exception as error:
            if count > 1:
                for half in halves(batch):
                    self.deliver(half)
                return
            batch.refuse([*batch.rows, *batch.media][0], describe(error))  # type: ignore[arg-type]
        refused = refusals(batch)
        for name, step, cause in refused:
            self.losses.add(1, cause, f"{name!r} at step {step}")
        self.delivered += count - len(refused)

    def make_durable(self) -> None:
        try:
            self.retry.run(self.backend.flush, self.backend.is_refusal, TRIES)
        except Exception as error:
            if not (
                self.is_closing and self.backend.is_refusal(error)
            ):  # `close` has the last word
                raise

    def release(self, ending: Ending) -> None:
        self.backend.close(ending.status != "finished")

    def remedy(self) -> str:
        if not (self._sync_name and self.assignment and (record := self.assignment.run.record)):
            return ""
        folder = shlex.quote(str(record.file.run))
        return f"To deliver what the record holds: writers sync {folder} --to {self._sync_name}"

    def sync(self, folder: Path, source: Source, advance: Callable[[int], None]) -> None:
        """On the thread: send the back end all that it lacks of the run in `folder`."""
        self._level = Level()
        self._or_lose(
            lambda: catch_up(self, source, None, Seen(folder, self.backend, self.label), advance), 1
        )

    def _catch_up(self, assignment: Assignment, chunks: list[Chunk]) -> None:
        restart, level = self._restart, None
        if restart:
            for chunk in chunks:
                restart.note(chunk)

            def from_the_start() -> Level:
                self.batcher = Batcher(self._window, self.naming, self.losses)
                return catch_up(self, _earlier(assignment), restart, self._seen(assignment))

            level = self._or_lose(from_the_start, TRIES)
        self._level = level or Level()
        self._note_seen(assignment, self._level)

    def _settle_doubts(self, assignment: Assignment, chunks: list[Chunk], level: Level) -> None:
        """The resume's first put of a name may supersede events that have stood so far."""
        assert self._restart
        restart = self._restart
        earlier: dict[Key, Earlier] = {}
        for chunk in chunks:
            earlier = restart.note(chunk) | earlier
        hit = [
            key
            for key in earlier
            if (name := self.naming.show(*key))
            and level.doubts.settle(name, restart.first_steps[key], key in restart.again)
        ]
        if hit:
            before = restart.undoing(earlier)
            names = {key[0] for key in hit if key[1] == "scalar" and key not in before.first_steps}
            again = partial(catch_up_names, self, before=before, restart=restart, names=names)
            self._or_lose(lambda: again(_earlier(assignment)), 1)
            self._note_seen(assignment, level)

    def _or_lose(self, catching_up: Callable[[], Level], tries: int) -> Level | None:
        """If the source can't be read, the new events must go out all the same."""
        try:
            return self.retry.run(catching_up, tries=tries)
        except Exception as error:
            self.losses.add_uncounted(describe(error), "what it lacks of the earlier events")
            return None

    def _seen(self, assignment: Assignment) -> Seen | None:
        record = assignment.run.record
        return Seen(record.file.run, self.backend, self.label) if record else None

    def _note_seen(self, assignment: Assignment, level: Level) -> None:
        if (record := assignment.run.record) and (seen := self._seen(assignment)):
            seen.write(record.file.number, level.doubts)


def _earlier(assignment: Assignment) -> Source:
    record = assignment.run.record
    return record.earlier() if record else Source()
