"""`WandbWriter`: rows that carry their own x-axis, and never W&B's `step=`."""

import json
import re
import tempfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from writers.backends.background import BackgroundWriter
from writers.backends.batch import Batch, as_records
from writers.backends.delivery import Origin
from writers.backends.held import Held
from writers.backends.resume import Superseded
from writers.backends.wandb import ledger, session
from writers.events.feed import Feed
from writers.events.media.base import Media
from writers.events.names import check_name
from writers.notices import Notices, describe
from writers.ranks import get_rank
from writers.rules import BaseRule, IsIn, Prefix, Rules

DEFAULT_RULES = ((IsIn("/"), BaseRule()), (IsIn("loss"), Prefix("train")))
_START_WAIT_S = 10
_MAX_MEDIA_KEY_BYTES = 96  # a key becomes part of a file's name, and of a table's artifact's

_Record = tuple[dict[str, Any], list[str]]  # a row to log, and the names that it shows


class WandbWriter(BackgroundWriter):
    """Writes every kind of event to the active W&B run, or to one that it starts.

    Args:
        rules: by default, a loss without a slash in its name goes under ``train/``.
        image_key: gather each step's images in one captioned gallery of this name.
        init_args: arguments of `wandb.init`, for a run that this writer starts.
    """

    _outages = (OSError,)
    _sync_name = "wandb"
    _reserved_names = ("iteration", "_step", "_runtime", "_timestamp", "_wandb")

    def __init__(
        self,
        window_size: int = 1,
        rules: Rules | None = None,
        image_key: str | None = None,
        **init_args: Any,
    ) -> None:
        self._image_key = None if image_key is None else check_name(image_key)
        if image_key:
            self._reserved_names = (*self._reserved_names, image_key)  # type: ignore[assignment]
        self._init_args = session.check_arguments(init_args) if get_rank() == 0 else {}
        self._run: Any = None
        self._ledger: ledger.Ledger | None = None
        self._resuming: bool | None = None
        self._finish_timed_out = False
        self._axes: dict[str, str] = {}
        self._rows_logged: WeakKeyDictionary[Batch, int] = WeakKeyDictionary()
        self._notices = Notices()
        super().__init__(window_size, DEFAULT_RULES if rules is None else rules)
        if self._delivery:
            origin = self._delivery.origin
            if origin or not ledger.last_run(self._init_args.get("dir")):
                self._connect_soon(origin)  # else it depends on whether the storage is a resume

    def _adopt(self, feed: Feed) -> None:
        super()._adopt(feed)
        if self._delivery and self._resuming is None:
            self._connect_soon(self._delivery.origin)

    def _connect_soon(self, origin: Origin | None) -> None:
        """The user's own `wandb.log` calls need the run, but an outage must not hold them up."""
        self._resuming = bool(origin and origin.resume_step)
        retry = self._running.retry
        self._running.submit(lambda: retry.run(self._connect, tries=1)).wait(_START_WAIT_S)

    def _connect(self) -> None:
        import wandb

        if self._run is None:
            joins = wandb.run is not None and self._init_args.get("reinit") != "create_new"
            run: Any = wandb.run if joins else session.start(self._init_args, bool(self._resuming))
            run.define_metric("iteration", hidden=True)
            if run.id in session.ours:  # in a user's run, the user's own charts keep their axis
                run.define_metric("*", step_metric="iteration")
            self._run = run
        if self._ledger is None and not self._run.disabled:
            self._ledger = ledger.Ledger(self._run)

    def _open_destination(self, resuming: bool) -> None:
        self._resuming = resuming
        self._connect()

    def _rewind(self, superseded: Superseded | None) -> Held | None:
        if "resume_from" in self._init_args:  # the user has W&B rewind by itself
            return None
        return self._ledger.held() if self._ledger else None

    def write_batch(self, batch: Batch) -> None:
        self._connect()
        for row in batch.rows:
            self._define(row.names, row.axis)
        with ExitStack() as stack:
            records: list[_Record] = [(record, [*record]) for record in as_records(batch.rows)]
            if batch.media:
                folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="writers-")))
                records += self._media_records(batch.media, folder)
                records.sort(key=lambda pair: pair[0]["iteration"])
            done = self._rows_logged.get(batch, 0)
            if self._ledger:
                rows = [(record["iteration"], names) for record, names in records[done:]]
                self._ledger.note(self._run.step, rows)
            for count, (record, names) in enumerate(records[done:], done + 1):
                try:
                    self._run.log(record)
                except (TypeError, ValueError) as error:
                    self._report_refusal(names[0], error)
                    self._run.log({"iteration": record["iteration"]})  # the ledger counts on a row
                self._rows_logged[batch] = count

    def _report_refusal(self, name: str, error: Exception) -> None:
        self._notices.warn_once(name, f"W&B refuses {name!r}. {describe(error)}")

    def _media_records(self, media: list[Media], folder: Path) -> Iterator[_Record]:
        """Media have rows of their own, so that one that W&B refuses costs no scalar."""
        from writers.backends.wandb.media import Converter

        converter = Converter(folder, self._notices.warn_once)
        groups: dict[tuple[Any, ...], list[Media]] = defaultdict(list)
        for event in media:
            key = self._image_key if self._image_key and event.kind == "image" else event.name
            groups[key, event.step, event.axis, event.x if event.axis else None].append(event)
        for (key, step, axis, x), events in groups.items():
            names = list({event.name for event in events})
            if events[0].kind == "hparams":
                for event in events:
                    self._run.config.update(json.loads(event.data), allow_val_change=True)
                yield {"iteration": step}, names  # a row, so that the ledger has it
                continue
            self._define((key,), axis)
            for event in events:
                if event.info.get("alert"):
                    self._run.alert(event.data.decode()[:64], event.data.decode(), "WARN")
            try:
                values = converter.values(key, events)
            except (TypeError, ValueError) as error:
                self._report_refusal(key, error)
                continue
            for value in values:
                yield {key: value, "iteration": step} | ({axis: x} if axis else {}), names

    def _define(self, names: tuple[str, ...], axis: str | None) -> None:
        """By exact name: where two of W&B's globs overlap, it picks one at random."""
        axis = axis or "iteration"
        unset = "iteration" if self._run.id in session.ours else None
        for name in names:
            if self._axes.get(name, unset) != axis:
                self._run.define_metric(name, step_metric=axis)
                self._axes[name] = axis

    def _legal_name(self, name: str, kind: str) -> str:
        name = re.sub(r"[*\x00-\x1f]", "_", name)  # `define_metric` takes a star for a glob
        if kind in ("table", "embedding", "pr_curve"):  # its artifact would take "Q:" for a drive
            name = name.replace(":", "_")
        if kind != "scalar":
            name = re.sub(r"^[./]+", "_", name)
            if len(encoded := name.encode()) > _MAX_MEDIA_KEY_BYTES:
                start = encoded[: _MAX_MEDIA_KEY_BYTES - 9].decode(errors="ignore")
                name = f"{start}~{zlib.crc32(encoded):08x}"
        return name

    def _sync_destination(self) -> None:
        if self._run is not None and not self._run.disabled and not self._run._is_finished:
            _ = self._run.step  # answered by W&B's process once it has every earlier row

    def _close_destination(self, failed: bool) -> None:
        if self._run is not None and self._run.id in session.ours:
            try:
                self._run.finish(exit_code=int(failed))
            except TimeoutError:
                self._finish_timed_out = True

    def _losses(self) -> list[str]:
        late = ["the last rows, as W&B's server did not answer"] if self._finish_timed_out else []
        return super()._losses() + late
