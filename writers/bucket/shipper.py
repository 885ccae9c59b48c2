"""`Shipper`: the follower that sends a run's bytes to its URL, and says what goes wrong."""

import math
import shlex
import time
from collections.abc import Collection

from writers.bucket import contents
from writers.bucket.contents import Kind
from writers.bucket.lane import Lane
from writers.bucket.plain import Unsettled
from writers.bucket.replica import Replica
from writers.bucket.saved import Saved
from writers.bucket.sender import Role, Sender, Stage
from writers.bucket.store import BucketError, Outage, Refusal
from writers.bucket.turns import InUse, Taken
from writers.notices import Notices, logger
from writers.record import facts
from writers.record.facts import Ending
from writers.urls import url_of

EVERY_S = 15.0  # with a batch every 10 s, a machine that vanishes takes under 30 s along
CLOSE_S, START_S = 60.0, 5.0
ALL_LOGS = (Kind.EVENTS, Kind.LOG)
_FAILING_S = 10.0  # the longest that a flush waits for a store that is known to be down
_GUESTS_S = 10.0  # that a guest waits at its close, for another to stop feeding


def stops_a_start(replica: Replica, error: BaseException) -> bool:
    """An outage doesn't. Nor does a key, if the folder is the user's own."""
    if isinstance(error, Refusal):
        return bool(url_of(replica.folder))
    return not isinstance(error, Outage)


class Shipper:
    """The record, the logs and saved files each have a lane, so that none holds up another.

    Args:
        trouble: why the store hasn't been reached yet.
    """

    def __init__(self, replica: Replica, role: Role, trouble: BucketError | None) -> None:
        self._replica, self._sender, self._trouble = replica, Sender(replica, role), trouble
        self._saved = Saved(self._sender, self._push_for_the_saved)
        self.folder, self.url, self.holds = replica.folder, replica.url, 0
        self._notices, self._lanes = Notices(), list[Lane]()
        self._stage: Stage = "going"
        self._wanted: Collection[Kind] = ()
        self._ending = Ending()
        self._due, self._news = 0.0, object()
        self._stop_by = self._first_refusal = math.inf
        self._taken: Taken | None = None
        self._has_begun = self._is_closing = False
        self._closed_cleanly: bool | None = None

    def begin(self, wants_a_number: bool = False) -> None:
        """The first piece shows whether the key may write, and whether another was quicker.

        With `wants_a_number`, it reserves one for the attempt that this process is about to begin.
        """
        is_first, sender = not self._lanes, self._sender
        sender.wants_a_number, sender.number = wants_a_number and not self._trouble, None
        if is_first:
            self._record = Lane(self._push, self._is_due, self._tell)
            self._logs = Lane(self._send_logs, bool, self._tell)
            self._files = Lane(self._send_saved, self._are_saved_due, self._tell)
            self._lanes = [self._record, self._logs, self._files]
            sender.on_progress = self._record.note_progress
            self._replica.logs.on_progress = self._logs.note_progress
            self._replica.saved.on_progress = self._files.note_progress
        if not self._trouble and (wants_a_number or (is_first and sender.is_owner)):
            self._record.run(time.monotonic() + (START_S if sender.is_owner else CLOSE_S))
        sender.wants_a_number, error = False, self._record.error or self._trouble
        if sender.number is not None:
            facts.reserved[self.folder] = sender.number
        elif wants_a_number and not sender.is_owner:
            raise error or Outage(f"{self.url} doesn't answer")
        if error and is_first and stops_a_start(self._replica, error):
            self._closed_cleanly = False
            raise error
        self._has_begun, self._trouble = True, None
        if error:
            self._tell(error)

    # On the lanes

    def _is_due(self) -> bool:
        is_time = time.monotonic() >= self._due
        return not self._taken and (is_time or self._news != contents.signs_of_news(self.folder))

    def _push(self) -> None:
        if self._taken:
            raise self._taken
        self._due, self._news = time.monotonic() + EVERY_S, contents.signs_of_news(self.folder)
        try:
            self._sender.push(self._stage, self._is_closing and self._stop_by == math.inf)
        except Taken as error:
            self._taken = None if isinstance(error, InUse) else error
            raise
        self._logs.ask()

    def _send_logs(self) -> None:
        self._sender.logs.send(self._wanted)
        if self._sender.logs.is_moving:
            self._record.ask()

    def _are_saved_due(self) -> bool:
        is_fine = self._has_begun and not (self._is_closing or self._record.error)
        return is_fine and self._saved.is_due()

    def _send_saved(self) -> None:
        self._saved.send(self._ending if self._is_closing else None)

    def _push_for_the_saved(self) -> None:
        if not self._record.run(time.monotonic() + CLOSE_S, CLOSE_S):
            raise Unsettled("the record goes first")

    def _tell(self, error: BucketError) -> None:
        if not self._has_begun or self._is_closing or isinstance(error, Unsettled):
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

    def flush(self, deadline: float, logs: Collection[Kind] = ()) -> bool:
        """Whether the bucket has all that the record's files have now, and these kinds of logs."""
        if not self._lanes or self._closed_cleanly is not None:
            return bool(self._closed_cleanly)
        if self._record.error:
            deadline = min(deadline, time.monotonic() + _FAILING_S)
        is_level = self._level(logs, deadline, 0) if logs else self._record.run(deadline)
        if not (is_level or self._record.error or self._logs.error):
            self._tell(Outage(f"{self.url} doesn't answer"))
        return is_level

    def _level(self, logs: Collection[Kind], deadline: float, patience_s: float) -> bool:
        self._wanted = logs
        try:
            while self._record.run(deadline, patience_s):
                if self._logs.run(deadline, patience_s):
                    if not self._sender.logs.is_moving:
                        return True
                elif not isinstance(self._logs.error, Unsettled) or time.monotonic() > deadline:
                    break
            return False
        finally:
            self._wanted = ()

    def may_feed(self, is_awaited: bool) -> bool | None:
        """For a guest: whether it is to feed the dashboards. None if it is worth asking again."""
        sender, now = self._sender, time.monotonic()
        is_new = not sender.wants_to_feed()
        sender.wanted_to_feed = now
        if not sender.feeds and (is_new or is_awaited):
            self._record.run(now + CLOSE_S / 4)
        if sender.feeds or not is_awaited or self._record.error or self._replica.rival():
            return sender.feeds
        self._first_refusal = min(self._first_refusal, now)
        time.sleep(0.5)
        return None if now < self._first_refusal + _GUESTS_S else False

    def expect_the_end(self, ending: Ending, deadline: float = math.inf) -> None:
        """At a signal, the process will be killed after the `deadline`."""
        if ending.status != "finished" and not self._ending.signal:
            self._ending = ending
            self._stop_by = deadline if ending.signal else math.inf

    def finish(self) -> bool:
        """When a run ends, whether or not another hold outlasts it."""
        if self._stop_by < math.inf or not self.holds:
            return self.close()
        return self.flush(time.monotonic() + CLOSE_S, ALL_LOGS)

    def close(self) -> bool:
        """An upload that makes progress is waited for, however large it is."""
        if self._closed_cleanly is None and self._lanes:
            self._is_closing, is_hurried = True, self._stop_by < math.inf
            patience_s = 0 if is_hurried else CLOSE_S
            deadline = min(time.monotonic() + CLOSE_S, self._stop_by)
            self._closed_cleanly = any(
                self._level(ALL_LOGS, deadline, patience_s)
                and self._files.run(deadline, patience_s)
                for _ in range(2)
            )
            if self._closed_cleanly:
                self._stage = "leaving" if is_hurried else "packing"
                self._record.run(min(time.monotonic() + CLOSE_S, self._stop_by), patience_s)
            else:
                errors = [each.error for each in self._lanes if each.error]
                cause = str([*errors, f"{self.url} is too slow"][0]).rstrip(".")
                logger.warning(f"The run has not all been sent. {cause}. {self._remedy()}")
        facts.reserved.pop(self.folder, None)
        for each in self._lanes:
            each.end()
        return bool(self._closed_cleanly)
