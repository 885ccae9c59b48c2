"""`Backend`: the interface of all that stores batches, built in or not."""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from writers.delivery.batch import Batch, Point
from writers.rules import Rules


class Backend:
    """A place where events go. Only `write` is required::

        class PrintBackend(writers.Backend):
            def write(self, batch):
                for name, step, value in batch.scalars:
                    print(step, name, value)

        with writers.open_run("output/run", [PrintBackend(), "record"]) as storage: ...

    A back end is a plain object. The library gives it a thread of its own, on rank 0 alone, and
    does its queueing, reduction, renaming and retries. Every method but `files` is called on that
    thread. A call that raises is repeated until it works, unless `is_refusal` says otherwise.
    `writers.testing.check_backend` tests a back end.

    Attributes:
        takes_media: False if it stores only scalars. Its batches then have no media.
        default_rules: the rules that apply unless the user gives any.
        reserved_names: names that no event may have, since the back end uses them itself.
        location: the path or URL that it writes to. It tells two of one class apart.
        open_wait_s: how long training waits for `open`, where the user's own code needs it done.
    """

    takes_media: bool = True
    default_rules: Rules = ()
    reserved_names: Collection[str] = ("iteration",)
    location: Path | str | None = None
    open_wait_s: float = 0

    def write(self, batch: Batch) -> None:
        """Store a batch. If this raises, it must have stored nothing, or be safe to repeat."""
        raise NotImplementedError

    def open(self, resuming: bool) -> None:
        """Get ready, before the first batch of each storage. Open files and connections here.

        The constructor is too early: a new run moves the last one's `files` aside after it.
        """

    def write_config(self, config: Mapping[str, Any]) -> None:
        """Show the run's config, as nested dicts. It comes after `open`, at each resume too."""

    def flush(self) -> None:
        """Make all that was written survive a kill, or raise."""

    def close(self, failed: bool) -> None:
        """The last call for a run. `failed` says that training ended by an error or a signal."""

    def legal_name(self, name: str, kind: str) -> str:
        """The nearest name that it can store. `kind` is ``"scalar"`` or a kind of media."""
        return name

    def is_refusal(self, error: Exception) -> bool:
        """Whether an error of `write` is final, as a "413 Too Large" is. Any other is an outage.

        A refused batch is halved until the events at fault are found, and only those are lost.
        """
        return False

    @classmethod
    def files(cls, folder: Path) -> Iterable[Path]:
        """The files that it has written in a run's folder, which a new run moves aside."""
        return ()

    def held(self) -> Iterable[Point] | None:
        """``(name, step, iteration)`` of each event that it holds, or None if it can't tell.

        With this, a resume and ``writers sync`` send it just what it lacks. A back end that doesn't
        keep the iteration gives None for it, and is then judged by steps alone. Without this, a
        storage's `flush` waits for the back end itself, and not just for the record.
        """
        return None

    def rewind(self, points: Collection[Point]) -> None:
        """Remove these events, which `held` gave and a resume has superseded. There may be none.

        Without this, they stay, and the resume's values for the same steps aren't sent.
        """
        raise NotImplementedError

    def bookmark(self) -> Any:
        """Where its store ends now, as data that fits JSON. It is asked between writes.

        With this and `resume_at`, the resume of a long run looks only at the end of the store.
        """
        return None

    def resume_at(self, bookmark: Any) -> bool:
        """Whether the store is unchanged up to a bookmark. If so, until the next call `held` and
        `rewind` must leave out what came before it. With None, they take in everything again.
        """
        return False

    def end_run(self, failed: bool) -> None:
        """A resume has turned out to train from the start again, as a new run.

        The last run's `files` are moved aside next, and then `open` is called for the new one.
        By default this calls `close`, with how the last run had ended.
        """
        self.close(failed)


class Wrapper(Backend):
    """Passes every call on to another back end. A subclass changes some."""

    outlives_the_record = False  # and so a flush waits for it

    def __init__(self, inner: Backend) -> None:
        self.inner = inner
        self.takes_media, self.default_rules = inner.takes_media, inner.default_rules
        self.reserved_names, self.location = inner.reserved_names, inner.location
        self.open_wait_s = inner.open_wait_s

    def write(self, batch: Batch) -> None:
        self.inner.write(batch)

    def open(self, resuming: bool) -> None:
        self.inner.open(resuming)

    def write_config(self, config: Mapping[str, Any]) -> None:
        self.inner.write_config(config)

    def flush(self) -> None:
        self.inner.flush()

    def close(self, failed: bool) -> None:
        self.inner.close(failed)

    def legal_name(self, name: str, kind: str) -> str:
        return self.inner.legal_name(name, kind)

    def is_refusal(self, error: Exception) -> bool:
        return self.inner.is_refusal(error)

    def held(self) -> Iterable[Point] | None:
        return self.inner.held()

    def rewind(self, points: Collection[Point]) -> None:
        self.inner.rewind(points)

    def end_run(self, failed: bool) -> None:
        self.inner.end_run(failed)


def can_be_refilled(backend: Backend) -> bool:
    """Whether it can say what it holds, so that the record makes up for a kill."""
    if isinstance(backend, Wrapper):
        return can_be_refilled(backend.inner)
    return type(backend).held is not Backend.held
