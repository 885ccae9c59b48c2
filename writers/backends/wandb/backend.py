"""W&B's back end: rows that carry their own x-axis, in a run that the user may log to as well."""

import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from writers import internals
from writers.backends.names import shorten
from writers.backends.wandb import session
from writers.backends.wandb.history import History, Unsafe
from writers.backends.wandb.start import check_arguments, setting
from writers.delivery.backend import Backend
from writers.delivery.batch import Batch, Point, refusals
from writers.events.names import check_name
from writers.files import PathLike
from writers.rules import BaseRule, IsIn, Prefix

_MAX_MEDIA_KEY_BYTES = 96  # a key becomes part of a file's name, and of a table's artifact's
_MAX_WAITING_BYTES = 64 << 20
_FINISH_WAIT_S = 50


class WandbBackend(Backend):
    """W&B can't delete a row, so this can't rewind.

    If the user finishes the run first, later batches wait for a flush or the close. The run is
    then resumed for just long enough to take them: while it is active, the user's next
    `wandb.init` would return it.

    Args:
        home: the folder of our own run, if that isn't `dir`.
        stays_online: wait for a server that is down, rather than go offline.
    """

    default_rules = ((IsIn("/"), BaseRule()), (IsIn("loss"), Prefix("train")))
    reserved_names = ("iteration", "_step", "_runtime", "_timestamp", "_wandb")
    open_wait_s = 10  # the user's own `wandb.log` calls need the run

    def __init__(
        self,
        image_key: str | None = None,
        home: PathLike | None = None,
        stays_online: bool = False,
        /,
        **init_args: Any,
    ) -> None:
        self._image_key = None if image_key is None else check_name(image_key)
        if image_key:
            self.reserved_names = (*self.reserved_names, image_key)  # type: ignore[assignment]
        self._init_args, self._stays_online = check_arguments(init_args), stays_online
        home = home or self._init_args.get("dir")
        self._home = Path(home).expanduser().absolute() if home else None
        self._session: session.Session | None = None
        self._history: History | None = None
        self._newest: dict[str, int] = {}
        self._waiting: deque[Batch] = deque()
        self._waiting_bytes = 0
        self._refused: list[tuple[str, int, str]] = []
        self._refusals_told = 0
        session.backends.add(self)

    @classmethod
    def files(cls, folder: Path) -> list[Path]:
        return session.finished_files(folder)

    def use(self, given: session.Session) -> None:
        self._session = given

    def open(self, resuming: bool) -> None:
        self._session = self._session or session.join_or_begin(
            self, self._init_args, resuming, self._home, self._stays_online
        )
        with self._session.lock:
            if not (self._history or self._session.run.disabled):
                self._session.ledger()
                if not self._session.is_finishing:
                    self._history = History(self._session, self._image_key, self._newest)

    @property
    def run(self) -> Any:
        """W&B's own run object, once it is open."""
        return self._session.run if self._session else None

    def write_config(self, config: Mapping[str, Any]) -> None:
        """A run that we start may have it already. In the user's own, the user's values stay."""
        assert self._session
        values = {str(key): value for key, value in config.items()}
        with self._session.lock:
            if self._session.is_finishing:
                return
            if not self._session.is_ours:
                self.run.config.setdefaults(values)
            elif news := values.keys() - (self._init_args.get("config") or {}).keys():
                self.run.config.update({key: values[key] for key in news}, allow_val_change=True)

    def held(self) -> Iterable[Point] | None:
        assert self._session
        if "resume_from" in self._init_args or self._session.run.disabled:
            return None  # with the first, the user has W&B rewind by itself
        points = (ledger := self._session.ledger()).held()
        if ledger.is_verbatim:
            shown = cache(self._shown_for)
            points = ((each, *place) for name, *place in points for each in shown(name))  # type: ignore[misc]
        return self._noting_the_newest(points)

    def _shown_for(self, name: str) -> set[str]:
        """What this would call an event that a script has logged under its own name."""
        legal = {self.legal_name(name, kind) for kind in ("scalar", "image", "table")}
        return {f"{name}_2"} if name in self.reserved_names else legal

    def _noting_the_newest(self, points: Iterable[Point]) -> Iterator[Point]:
        for point in points:
            self._newest[point[0]] = max(point[1], self._newest.get(point[0], point[1]))
            yield point

    def write(self, batch: Batch) -> None:
        assert self._session
        with self._session.lock:
            if not self._session.is_finishing:
                if self._history:
                    self._history.add(batch)
                return
        if self._waiting_bytes > _MAX_WAITING_BYTES:
            self._log_what_waits(False)
        self._waiting.append(batch)
        self._waiting_bytes += 100 * len(batch) + sum(len(event.data) for event in batch.media)

    def legal_name(self, name: str, kind: str) -> str:
        name = re.sub(r"[*\x00-\x1f]", "_", name)  # `define_metric` takes a star for a glob
        if kind in ("table", "embedding", "pr_curve"):  # its artifact would take "Q:" for a drive
            name = name.replace(":", "_")
        if kind != "scalar":
            name = re.sub(r"^[./]+", "_", name)
            name = shorten(name, _MAX_MEDIA_KEY_BYTES, "~", name)
        return name

    def is_refusal(self, error: Exception) -> bool:
        return isinstance(error, Unsafe)

    def flush(self) -> None:
        if self._waiting or self._refused[self._refusals_told :]:
            if self._waiting:
                self._log_what_waits(False)
            told, self._refusals_told = self._refusals_told, len(self._refused)
            if told < len(self._refused):
                raise Unsafe(self._describe_refusals())
        elif self._history and not self._history.session.has_finished.is_set():
            self._history.wait_for_the_disk()

    def close(self, failed: bool) -> None:
        session.backends.discard(self)
        if (ours := self._session) is None:
            return
        is_ours_to_finish = session.leave(ours, self)
        if self._waiting:
            self._log_what_waits(failed)
        elif is_ours_to_finish:
            _finish(ours.run, failed)
        if self._refused:
            raise ValueError(self._describe_refusals())

    def end_run(self, failed: bool) -> None:
        """A run that is the user's, or that the user has named, stays the one."""
        ours = self._session
        if ours and ours.is_ours and not setting(self._init_args, "id", "run_id"):
            self.close(failed)
            self._session, self._history, self._newest = None, None, {}
            session.backends.add(self)

    def _describe_refusals(self) -> str:
        name, step, cause = self._refused[0]
        return f"W&B refused {len(self._refused)}: {name!r} at step {step}, {cause}"

    def _log_what_waits(self, failed: bool) -> None:
        assert self._session
        if not self._session.has_finished.wait(_FINISH_WAIT_S):
            raise TimeoutError("wandb.finish() has not returned")
        again = session.begin_again(self._session, self)
        try:
            history = History(again, self._image_key, self._newest)
            while self._waiting:
                history.add(self._waiting[0])
                self._refused += refusals(self._waiting.popleft())
            self._waiting_bytes = 0
        finally:
            _finish(again.run, failed or bool(internals.exit_code_of(self._session.run)))


def _finish(run: Any, failed: bool) -> None:
    try:
        run.finish(exit_code=int(failed))
    except TimeoutError:
        raise TimeoutError("W&B's server did not answer for the last rows") from None
