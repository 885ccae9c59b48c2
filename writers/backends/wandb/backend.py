"""W&B's back end: rows that carry their own x-axis, and never W&B's `step=`."""

import json
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from writers.backends.lines import Line, as_lines
from writers.backends.names import shorten
from writers.backends.wandb import ledger, session
from writers.events.media.base import Media
from writers.events.names import check_name
from writers.notices import Notices, describe
from writers.pipeline.backend import Backend
from writers.pipeline.batch import Batch, Point
from writers.rules import BaseRule, IsIn, Prefix

_MAX_MEDIA_KEY_BYTES = 96  # a key becomes part of a file's name, and of a table's artifact's
_REFUSALS = (TypeError, ValueError)


class _Row(NamedTuple):
    line: Line
    names: list[str]  # that it shows
    media: Sequence[Media] = ()


class WandbBackend(Backend):
    """W&B can't delete a row, so this can't rewind."""

    default_rules = ((IsIn("/"), BaseRule()), (IsIn("loss"), Prefix("train")))
    reserved_names = ("iteration", "_step", "_runtime", "_timestamp", "_wandb")
    open_wait_s = 10  # the user's own `wandb.log` calls need the run

    def __init__(self, image_key: str | None = None, **init_args: Any) -> None:
        self._image_key = None if image_key is None else check_name(image_key)
        if image_key:
            self.reserved_names = (*self.reserved_names, image_key)  # type: ignore[assignment]
        self._init_args = session.check_arguments(init_args)
        self._run: Any = None
        self._ledger: ledger.Ledger | None = None
        self._axes: dict[str, str] = {}
        self._rows_logged: WeakKeyDictionary[Batch, int] = WeakKeyDictionary()
        self._notices = Notices()

    @classmethod
    def files(cls, folder: Path) -> list[Path]:
        return session.finished_files(folder)

    def open(self, resuming: bool) -> None:
        if self._run is None:
            self._run = session.join_or_start(self, self._init_args, resuming)
        if self._ledger is None:
            self._run.define_metric("iteration", hidden=True)
            if self._run.id in session.ours:  # in a user's run, the user's charts keep their axis
                self._run.define_metric("*", step_metric="iteration")
            self._ledger = None if self._run.disabled else ledger.Ledger(self._run)

    def held(self) -> Iterable[Point] | None:
        if "resume_from" in self._init_args:  # the user has W&B rewind by itself
            return None
        return self._ledger.held() if self._ledger else None

    def write(self, batch: Batch) -> None:
        for row in batch.rows:
            self._define(row.names, row.axis)
        with ExitStack() as stack:
            rows = [_Row(line, [*line.fields]) for line in as_lines(batch.rows)]
            if batch.media:
                folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="writers-")))
                rows += self._media_rows(batch, folder)
                rows.sort(key=lambda each: each.line.fields["iteration"])
            done = self._rows_logged.get(batch, 0)
            if self._ledger:
                self._ledger.note(self._run.step, [each[:2] for each in rows[done:]])
            for count, each in enumerate(rows[done:], done + 1):
                self._log(each, batch)
                self._rows_logged[batch] = count

    def _log(self, row: _Row, batch: Batch) -> None:
        fields = row.line.fields
        try:
            self._run.log(fields)
        except _REFUSALS as error:
            for event in row.media:
                batch.refuse(event, describe(error))
            for scalars in [] if row.media else batch.rows:
                if scalars.step == fields["iteration"] and scalars.names[0] in fields:
                    batch.refuse(scalars, describe(error))
            self._run.log({"iteration": fields["iteration"]})  # the ledger counts on a row

    def _media_rows(self, batch: Batch, folder: Path) -> Iterator[_Row]:
        """Media have rows of their own, so that one that W&B refuses costs no scalar."""
        from writers.backends.wandb.media import Converter

        converter = Converter(folder, self._notices.warn_once)
        groups: dict[tuple[Any, ...], list[Media]] = defaultdict(list)
        for event in batch.media:
            is_picture = event.kind == "image"
            key = self._image_key if self._image_key and is_picture else event.name
            place = event.step, event.axis, event.x if event.axis else None
            groups[(key, *place, None if is_picture else id(event))].append(event)
        for (key, step, axis, x, _), events in groups.items():
            put_at = {event.name: event.iteration for event in events}
            fields = {"iteration": step} | ({axis: x} if axis else {})
            try:
                fields |= self._fields(key, events, converter)
            except _REFUSALS as error:
                for event in events:
                    batch.refuse(event, describe(error))
            else:
                yield _Row(Line(fields, put_at), list(put_at), events)

    def _fields(self, key: str, events: list[Media], converter: Any) -> dict[str, Any]:
        first = events[0]
        if first.kind == "hparams":  # they still get a row, so that the ledger has them
            self._run.config.update(json.loads(first.data), allow_val_change=True)
            return {}
        self._define((key,), first.axis)
        if first.info.get("alert"):
            self._run.alert(first.data.decode()[:64], first.data.decode(), "WARN")
        return {key: converter.value(key, events)}

    def _define(self, names: tuple[str, ...], axis: str | None) -> None:
        """By exact name: where two of W&B's globs overlap, it picks one at random."""
        axis = axis or "iteration"
        unset = "iteration" if self._run.id in session.ours else None
        for name in names:
            if self._axes.get(name, unset) != axis:
                self._run.define_metric(name, step_metric=axis)
                self._axes[name] = axis

    def legal_name(self, name: str, kind: str) -> str:
        name = re.sub(r"[*\x00-\x1f]", "_", name)  # `define_metric` takes a star for a glob
        if kind in ("table", "embedding", "pr_curve"):  # its artifact would take "Q:" for a drive
            name = name.replace(":", "_")
        if kind != "scalar":
            name = re.sub(r"^[./]+", "_", name)
            name = shorten(name, _MAX_MEDIA_KEY_BYTES, "~", name)
        return name

    def flush(self) -> None:
        if self._run is not None and not self._run.disabled and not self._run._is_finished:  # noqa: SLF001
            _ = self._run.step  # answered by W&B's process once it has every earlier row

    def close(self, failed: bool) -> None:
        if self._run is not None and session.leave(self):
            try:
                self._run.finish(exit_code=int(failed))
            except TimeoutError:
                raise TimeoutError("W&B's server did not answer for the last rows") from None
