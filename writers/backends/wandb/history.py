"""Logging batches to one W&B run."""

import json
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from writers.backends.wandb import rows
from writers.backends.wandb.layers import ClassNumbers
from writers.backends.wandb.local_log import last_row
from writers.backends.wandb.rows import Entry, Piece
from writers.backends.wandb.session import Session
from writers.delivery.batch import Batch
from writers.events.media.base import Media
from writers.notices import Notices, describe

_REFUSALS = (TypeError, ValueError)
_DISK_WAIT_S = 10


class Unsafe(RuntimeError):
    """A flush can't make every row safe, and another try wouldn't."""


class History:
    """`newest` has the highest step of each name, and is kept up to date."""

    def __init__(self, session: Session, image_key: str | None, newest: dict[str, int]) -> None:
        self.session, self._run = session, session.run
        self._image_key, self._newest = image_key, newest
        self._axes: dict[str, str] = {}
        self._rows_logged: WeakKeyDictionary[Batch, int] = WeakKeyDictionary()
        self._last_logged_at = 0.0
        self._classes: ClassNumbers | None = None
        self._notices = Notices()
        self._is_verbatim = session.ledger().is_verbatim
        self._unnoted = session.ledger().unnoted() if session.is_ours else range(0)
        if not self._is_verbatim:
            self._run.define_metric("iteration", hidden=True)
        if session.is_ours and not self._is_verbatim:  # the user's charts keep their axis
            self._run.define_metric("*", step_metric="iteration")

    def add(self, batch: Batch) -> None:
        """After an error, a repeat goes on from the row that failed."""
        for names, axis in dict.fromkeys((row.names, row.axis) for row in batch.rows):
            self._define(names, axis)
        new = {name for row in batch.rows for name in row.names} if self._is_verbatim else set()
        new -= self._newest.keys()
        with ExitStack() as stack:
            media: list[Piece] = []
            if batch.media:
                folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="writers-")))
                media += self._pieces(batch, folder)
            done = self._rows_logged.get(batch, 0)
            ledger, summary = self.session.ledger(), self._summary_to_keep(batch)
            entries = rows.entries(batch.rows, media)
            ledger.note_as_there([each for each in entries if each.step in self._unnoted])
            entries = [each for each in entries if each.step not in self._unnoted][done:]
            planned = self.session.plan(entries)
            ledger.note(entries, [step for step, _ in planned])
            for count, (entry, place) in enumerate(zip(entries, planned, strict=True), done + 1):
                self.session.move_to(*place)
                if self._is_verbatim:
                    self._as_the_script_would(entry, place[0], new)
                self._log(entry, batch)
                self._rows_logged[batch] = count
        if self._unnoted and any(each.step >= self._unnoted.stop for each in entries):
            self._unnoted = range(0)  # what comes later for those steps is new
        if summary:
            self._run.summary.update(summary)

    def _as_the_script_would(self, entry: Entry, place: int, new: set[str]) -> None:
        """A row needs ``iteration`` only if its ``_step`` has passed, as a joiner's may have."""
        if place == entry.step:
            del entry.fields["iteration"]
        for name in new & entry.fields.keys() - self._axes.keys() if place != entry.step else ():
            self._run.define_metric(name, step_metric="iteration")
            self._axes[name] = "iteration"

    def wait_for_the_disk(self) -> None:
        """Only a client that writes its log often is waited for."""
        interval = getattr(self._run.settings, "x_transaction_log_flush_interval", 0)
        deadline = time.monotonic() + (_DISK_WAIT_S if 0 < interval <= 1 else 0)
        while last_row(Path(self._run.dir).parent).logged_at < self._last_logged_at:
            if time.monotonic() >= deadline:
                raise Unsafe("W&B has its last rows only in memory; the record makes up for that")
            time.sleep(0.02)

    def _log(self, entry: Entry, batch: Batch) -> None:
        self._last_logged_at = time.time() - 1e-6  # W&B rounds its own stamp
        try:
            self.session.log(entry.fields)
        except _REFUSALS:
            for piece in entry.pieces:
                try:
                    self.session.log(piece.fields, commit=False)
                except _REFUSALS as error:
                    _refuse(piece, batch, describe(error))
            self.session.log({"iteration": entry.step})

    def _summary_to_keep(self, batch: Batch) -> dict[str, Any]:
        """W&B takes a name's last row for its summary, even if that is of an earlier step."""
        steps: dict[str, int] = {}
        for names, step in {row.names: row.step for row in batch.rows}.items():
            steps.update({name: max(step, steps.get(name, step)) for name in names})
        late = [name for name, step in steps.items() if step < self._newest.get(name, step)]
        self._newest.update({name: steps[name] for name in steps.keys() - late})
        kept = {name: self._run.summary.get(name) for name in late}
        return {name: value for name, value in kept.items() if isinstance(value, int | float)}

    def _pieces(self, batch: Batch, folder: Path) -> Iterator[Piece]:
        from writers.backends.wandb.media import Converter

        warn_once = self._notices.warn_once
        self._classes = self._classes or ClassNumbers(self.session.ledger().classes_file, warn_once)
        converter = Converter(folder, self._classes, warn_once)
        groups: dict[tuple[Any, ...], list[Media]] = defaultdict(list)
        for event in batch.media:
            is_picture = event.kind == "image"
            key = self._image_key if self._image_key and is_picture else event.name
            place = event.step, event.axis, event.x if event.axis else None
            groups[(key, *place, None if is_picture else id(event))].append(event)
        for (key, step, axis, x, _), events in groups.items():
            place_fields = {"iteration": step} | ({axis: x} if axis else {})
            try:
                yield Piece(place_fields | self._fields(key, events, converter), events)
            except _REFUSALS as error:
                _refuse(Piece(place_fields, events), batch, describe(error))

    def _fields(self, key: str, events: list[Media], converter: Any) -> dict[str, Any]:
        first = events[0]
        if first.kind == "hparams":  # they still get a row, so that the ledger has them
            self._run.config.update(json.loads(first.data), allow_val_change=True)
            return {}
        if first.kind == "tensorboard" or first.info.get("type", "Video") not in ("Video", "Audio"):
            return {}
        self._define((key,), first.axis)
        if first.info.get("alert"):
            self._run.alert(first.data.decode()[:64], first.data.decode(), "WARN")
        return {key: converter.value(key, events)}

    def _define(self, names: Sequence[str], axis: str | None) -> None:
        """By exact name: where two of W&B's globs overlap, it picks one at random."""
        axis = axis or "iteration"
        unset = "iteration" if self.session.is_ours else None
        for name in () if self._is_verbatim else names:  # its script has defined them
            if self._axes.get(name, unset) != axis:
                self._run.define_metric(name, step_metric=axis)
                self._axes[name] = axis


def _refuse(piece: Piece, batch: Batch, cause: str) -> None:
    for event in piece.media:
        batch.refuse(event, cause)
    for row in [] if piece.media else batch.rows:
        if row.step == piece.fields["iteration"] and row.names[0] in piece.fields:
            batch.refuse(row, cause)
