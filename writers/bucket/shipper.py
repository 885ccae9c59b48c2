"""`Shipper`: the follower that sends a run's bytes to its URL."""

import math
import shlex
import time

from writers.bucket import contents
from writers.bucket.lane import Lane
from writers.bucket.mirror import Mirror, Stage
from writers.bucket.store import BucketError, Outage, Refusal
from writers.bucket.turns import Taken
from writers.notices import Notices, logger
from writers.record import facts
from writers.urls import url_of

EVERY_S = 15.0  # with a batch every 10 s, a machine that vanishes takes under 30 s along
CLOSE_S, START_S = 60.0, 5.0
_FAILING_S = 10.0  # the longest that a flush waits for a store that is known to be down
_GUESTS_S = 10.0  # that a guest waits at its close, for another to stop feeding


def stops_a_start(mirror: Mirror, error: BaseException) -> bool:
    """An outage doesn't. Nor does a key, if the folder is the user's own."""
    return (
        bool(url_of(mirror.folder)) if isinstance(error, Refusal) else not isinstance(error, Outage)
    )


class Shipper:
    """The record has one lane, so that no checkpoint can hold it up, and plain files another.

    Args:
        trouble: why the store hasn't been reached yet.
    """

    def __init__(self, mirror: Mirror, trouble: BucketError | None) -> None:
        self._mirror, self._trouble = mirror, trouble
        self.folder, self.url, self.holds = mirror.folder, mirror.url, 0
        self._notices, self._lanes = Notices(), list[Lane]()
        self._stage: Stage = "going"
        self._is_urgent = self._is_last = False
        self._due, self._news, self._stop_by = 0.0, object(), math.inf
        self._taken: Taken | None = None
        self._has_begun, self._first_refusal = False, math.inf
        self._closed_cleanly: bool | None = None

    def begin(self) -> None:
        """The first piece shows whether the key may write, and whether another was quicker."""
        if self._lanes:
            return
        self._lanes = [
            Lane(self._push, self._is_due, self._tell),
            Lane(self._send, bool, self._tell),
        ]
        self._mirror.files.on_progress = self._lanes[1].note_progress
        self._mirror.on_progress = self._lanes[0].note_progress
        if not self._trouble and self._mirror.is_owner:
            self._lanes[0].run(time.monotonic() + START_S)
        if (error := self._lanes[0].error or self._trouble) and stops_a_start(self._mirror, error):
            self._closed_cleanly = False
            raise error
        self._has_begun = True
        if error:
            self._tell(error)

    def join(self) -> None:
        """For the attempt that this process is about to begin."""
        facts.reserved.setdefault(self.folder, []).append(self._mirror.join())

    # On the lanes

    def _is_due(self) -> bool:
        if self._taken or self._is_last:
            return False
        return time.monotonic() >= self._due or self._news != contents.signs_of_news(self.folder)

    def _push(self) -> None:
        if self._taken:
            raise self._taken
        self._due, self._news = time.monotonic() + EVERY_S, contents.signs_of_news(self.folder)
        packs = self._is_last and self._stop_by == math.inf
        try:
            self._mirror.push(self._stage, holds_the_index=packs)
        except Taken as error:
            self._taken = error if self._mirror.has_taken or not self._mirror.is_owner else None
            raise
        self._lanes[1].ask()

    def _send(self) -> None:
        dispatch, is_urgent = self._mirror.dispatch, self._is_urgent
        dispatch.send(is_urgent, self._is_last)
        if dispatch.is_moving:
            self._lanes[0].ask()

    def _tell(self, error: BucketError) -> None:
        if not self._has_begun or self._is_last:
            return
        remedy = "Training goes on, and all is sent once that ends."
        if self._taken:
            remedy = f"This process sends nothing more there. {self._remedy()}"
        self._notices.warn_once(type(error), f"{str(error).rstrip('.')}. {remedy}")

    def _remedy(self) -> str:
        target = "ANOTHER_URL" if self._taken else shlex.quote(self.url)
        folder = "'{}'".format(str(self.folder).replace("'", "'\\''"))
        return f"To send what this machine has: writers sync {folder} --to {target}"

    # For those that hold it

    @property
    def error(self) -> BucketError | None:
        return next(filter(None, (each.error for each in self._lanes)), None)

    def flush(self, deadline: float, with_logs: bool = False) -> bool:
        """Whether the bucket has all that the record's files have now, and perhaps the logs."""
        if not self._lanes or self._closed_cleanly is not None:
            return bool(self._closed_cleanly)
        if self._lanes[0].error:
            deadline = min(deadline, time.monotonic() + _FAILING_S)
        is_level = self._level(deadline, 0) if with_logs else self._lanes[0].run(deadline)
        if not (is_level or self.error):
            self._tell(Outage(f"{self.url} doesn't answer"))
        return is_level

    def _level(self, deadline: float, patience_s: float) -> bool:
        self._is_urgent = True
        try:
            while all(each.run(deadline, patience_s) for each in self._lanes):
                if not self._mirror.dispatch.is_moving:
                    return True
            return False
        finally:
            self._is_urgent = False

    def may_feed(self, is_awaited: bool) -> bool | None:
        """For a guest: whether it is to feed the dashboards. None if it is worth asking again."""
        mirror, now = self._mirror, time.monotonic()
        is_new = not mirror.wants_to_feed()
        mirror.wanted_to_feed = now
        if not mirror.feeds and (is_new or is_awaited):
            self._lanes[0].run(now + CLOSE_S / 4)
        if mirror.feeds or mirror.rival() or not is_awaited:
            return mirror.feeds
        self._first_refusal = min(self._first_refusal, now)
        time.sleep(0.5)
        return None if now < self._first_refusal + _GUESTS_S else False

    def stop_by(self, deadline: float) -> None:
        """The process is about to be killed."""
        self._stop_by = min(self._stop_by, deadline)

    def finish(self) -> bool:
        """When a run ends, whether or not another hold outlasts it."""
        if self._stop_by < math.inf or not self.holds:
            return self.close()
        return self.flush(time.monotonic() + CLOSE_S, with_logs=True)

    def close(self) -> bool:
        """An upload that makes progress is waited for, however large it is."""
        if self._closed_cleanly is None and self._lanes:
            self._is_last, is_hurried = True, self._stop_by < math.inf
            times = min(time.monotonic() + CLOSE_S, self._stop_by), 0 if is_hurried else CLOSE_S
            self._closed_cleanly = self._level(*times) or self._level(*times)
            if self._closed_cleanly:
                self._stage = "leaving" if is_hurried else "packing"
                self._lanes[0].run(min(time.monotonic() + CLOSE_S, self._stop_by), times[1])
            else:
                cause = str(self.error or f"{self.url} is too slow").rstrip(".")
                logger.warning(f"The run has not all been sent. {cause}. {self._remedy()}")
        for each in self._lanes:
            each.end()
        return bool(self._closed_cleanly)
