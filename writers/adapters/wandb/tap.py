"""`Tap`: on a run of the real client, it takes what the script logs to our back ends too."""

import glob
import inspect
import os
import threading
import time
from collections.abc import Callable
from functools import cache, partial, wraps
from pathlib import Path
from typing import Any

import wandb

from writers import internals, patches
from writers.adapters.wandb import values
from writers.adapters.wandb.media import as_real, is_kept
from writers.adapters.wandb.relay import SUMMARY, Call, Relay, ask_to_share
from writers.adapters.wandb.steps import Steps
from writers.backends.wandb.ledger import note_beside
from writers.config.forms import as_data
from writers.events.media.base import Content
from writers.events.names import flatten
from writers.events.storage import buffer_of, put_content_made
from writers.locks import is_our_thread
from writers.masking import mask_config
from writers.notices import describe
from writers.read.sources.tensorboard import events_in
from writers.record.facts import Ending
from writers.run.run import Run
from writers.run.storage import RunStorage, put_values, worker_of

taps: list["Tap"] = []


class Tap:
    """
    Args:
        relay: None where W&B is off, and in a worker, which calls the client at once.
        ledger: the file that says what W&B has been sent.
    """

    def __init__(
        self,
        real: Any,
        storage: RunStorage,
        folder: Path,
        relay: Relay | None = None,
        ledger: Path | None = None,
        resumes: bool = False,
    ) -> None:
        self.real, self._storage, self._run = real, storage, Run.of(storage)
        self._folder, self._own_relay, self._ledger, self._pid = folder, relay, ledger, os.getpid()
        self._steps, self._lock = Steps(storage, folder if resumes else None), threading.RLock()
        self._in_the_row: tuple[int, set[str]] = (-1, set())
        self._awaiting_x: list[tuple[dict[str, Any], list[tuple[str, Content]], int]] = []
        self._config: dict[str, Any] = {}
        self._first_board = ""
        self._run.before_safe = self._put_what_awaits_its_x
        for name in ("define_metric", "alert", "finish"):
            self._wrap(name, getattr(self, f"_{name}"))
        vars(real).update(flush=storage.flush, __reduce_ex__=self._for_a_worker)
        internals.around_the_end(real, self._finish, self._in_a_worker)

    @property
    def _relay(self) -> Relay | None:
        return self._own_relay if self._pid == os.getpid() else None

    def _wrap(self, name: str, ours: Callable[..., Any]) -> None:
        theirs = getattr(self.real, name)
        vars(self.real)[name] = wrapped = wraps(theirs)(partial(ours, theirs))
        if wandb.run is self.real and name != "finish":
            setattr(wandb, name, wrapped)

    def listen(self) -> None:
        self._config = as_data(dict(self.real.config))
        internals.around_config(self.real, self._set_config)
        if self.real.disabled:
            self._wrap("log", self._log_while_off)
        else:
            internals.around_calls(self.real, self._log, self._set_summary, self.settle)
        if wandb.patched["tensorboard"]:
            patches.hear_of_events(self._take_an_event)

    # Rows

    def _log(self, send: Callable[..., Any], data: Any, step: Any, commit: bool | None) -> None:
        if self._is_aside():
            return send(as_real(data))
        kept, relay = values.Kept(data), self._relay
        numbers, media = self._sort(kept.values, "")
        names, commits = [*numbers, *dict(media)], step is None if commit is None else bool(commit)
        make: Any = partial(self._send, send, kept.values, time.time(), media)
        with self._lock:
            can_wait = kept.can_wait and _is_a_plain_step(step) and not self._is_ours()
            if not (relay and can_wait and not relay.is_shared):
                self._make_now(lambda: send(as_real(kept.values)))
                make = bool
            step = None if step is None else int(step)
            self._put_row(numbers, media, at := self._steps.of(step, numbers), commits)
            if relay:
                relay.add(Call(make, kept.nbytes, names, at, step, commits))
            elif self._ledger:
                note_beside(self._ledger, [(0, at, names)])

    def _make_now(self, make: Callable[[], object]) -> None:
        self._relay.make_now(make) if self._relay else make()

    def _send(self, send: Any, kept: Any, now: float, media: list[tuple[str, Content]]) -> None:
        """A value that the client refuses costs the row nothing else."""
        assert self._relay
        for _, content in media:
            content.encoded()  # first, since the client moves its files
        try:
            return send({"_timestamp": now} | as_real(kept))
        except ConnectionError:
            raise
        except Exception:
            for key, value in kept.items():
                try:
                    send({key: as_real(value)}, flush=False)
                except Exception as error:
                    self._relay.losses.add(1, describe(error), repr(key))
        send({"_timestamp": kept.get("_timestamp", now)})

    def _log_while_off(self, theirs: Any, data: Any, step: Any = None, commit: Any = None) -> None:
        theirs(data, step, commit)
        self._log(lambda _: None, dict(data), step, commit)

    def _sort(self, kept: Any, prefix: str) -> tuple[dict[str, Any], list[tuple[str, Content]]]:
        numbers, media = {}, list[tuple[str, Content]]()
        for name, value in flatten(kept, ".", prefix).items():
            if name in ("_step", "_timestamp", "_runtime") or not name:
                continue
            if type(value) is float or values.is_number(value):
                numbers[name] = value.number() if is_kept(value) and not value.on_device else value
            else:
                media += values.contents(name, value)
        return numbers, media

    def _put_row(self, numbers: dict[str, Any], media: list[Any], at: int, commits: bool) -> None:
        """A value's x is that of its row, which a later call may yet bring."""
        catalog = buffer_of(self._storage).catalog
        if catalog.axes:
            if at != self._in_the_row[0]:
                self._put_what_awaits_its_x()
                self._in_the_row = at, set()
            self._in_the_row[1].update(numbers)
            series = buffer_of(self._storage).series
            axes = {name: series(name).axis for name in [*numbers, *(name for name, _ in media)]}
            late = {n for n, axis in axes.items() if axis and axis not in self._in_the_row[1]}
            later = {name: numbers[name] for name in numbers if name in late}
            self._put({n: numbers[n] for n in numbers if n not in late}, [], at)
            self._awaiting_x.append((later, media, at))
            if commits or self._has_every_x():
                self._put_what_awaits_its_x()
        else:
            self._put(numbers, media, at)
        if commits:
            self._steps.commit(at)

    def _has_every_x(self) -> bool:
        series = buffer_of(self._storage).series
        names = [n for numbers, media, _ in self._awaiting_x for n in [*numbers, *dict(media)]]
        return {series(name).axis for name in names} - {None} <= self._in_the_row[1]

    def _put_what_awaits_its_x(self) -> None:
        while self._awaiting_x:
            self._put(*self._awaiting_x.pop(0))

    def _put(self, numbers: dict[str, Any], media: list[tuple[str, Content]], at: int) -> None:
        put_values(self._storage, numbers, at)
        put_content_made(self._storage, at, media)

    def _take_an_event(self, folder: str, event: Any) -> None:
        """One for TensorBoard, under ``sync_tensorboard``. W&B reads it from the file."""
        if wandb.run is not self.real or self._is_aside():
            return
        numbers, media = events_in(event, self._folder_prefix(folder))
        if not (numbers or media):  # such as a file's header, whose step is 0
            return
        with self._lock:
            self._put(numbers, media, at := self._steps.of(event.step, {}))
            if self._ledger:
                note_beside(self._ledger, [(0, at, [*numbers, *dict(media)])])

    def _folder_prefix(self, folder: str) -> str:
        """As in W&B, the names from any folder but the first start with that folder's."""
        self._first_board = self._first_board or folder
        return "" if folder == self._first_board else f"{Path(folder).name}/"

    # The rest of what the script tells the client

    def _set_summary(self, send: Callable[[], None], changes: dict[str, Any]) -> None:
        if self._is_aside():
            return send()
        kept = values.Kept(changes)
        numbers, media = self._sort(kept.values, SUMMARY)
        if self._relay and all(type(each) in (int, float, str) for each in changes.values()):
            self._relay.add(Call(send, kept.nbytes, at=self._storage.iter))
        else:
            self._make_now(send)
        self._put(numbers, media, self._storage.iter)

    def _set_config(self, send: Callable[..., None], **change: Any) -> None:
        """The script keeps its secrets, and no back end gets them."""
        shown = {
            k: mask_config(v, change.get("key") or "") for k, v in change.items() if k != "key"
        }
        send(**change | shown)
        keys = change.get("data") or [change.get("key")]
        now = {key: as_data(self.real.config[key]) for key in keys if _is_shown(key, self.real)}
        if news := {key: now[key] for key in now if self._config.get(key, self) != now[key]}:
            self._config |= news
            if not self._run.is_closed or self._pid != os.getpid():
                self._storage.put_hparams(news)

    def _define_metric(self, theirs: Any, name: str, *arguments: Any, **options: Any) -> Any:
        self.settle()
        metric = theirs(name, *arguments, **options)
        if self._is_aside():
            return metric
        signature = inspect.signature(wandb.sdk.wandb_run.Run.define_metric)
        given = signature.bind(None, name, *arguments, **options).arguments
        pattern = glob.escape(name[:-1]) + "*" if name.endswith("*") else name
        if (best := str(given.get("goal") or "")[:3] or given.get("summary")) in ("min", "max"):
            self._storage.define(pattern, best=best)
        axis = getattr(given.get("step_metric"), "name", given.get("step_metric"))
        if axis and not axis.startswith("_"):
            self._storage.define(pattern, axis=axis)
        return metric

    def _alert(self, theirs: Any, title: str, text: str, *more: Any, **options: Any) -> None:
        theirs(title, text, *more, **options)
        self._storage.put_text(f"alerts/{title}", str(text))

    def settle(self) -> None:
        """Before the client is asked anything that depends on the calls so far."""
        if self._relay:
            self._relay.settle()

    def _is_aside(self) -> bool:
        """Whether a call is the relay's own, or has come after our run's end."""
        has_ended = self._run.is_closed and self._pid == os.getpid() and self._run.has_had_workers
        return has_ended or bool(self._relay and self._relay.is_calling)

    def _is_ours(self) -> bool:
        """A back end of another run of ours removes its files as soon as its call returns."""
        return is_our_thread()

    # The end

    def _finish(self, theirs: Any, *arguments: Any, **options: Any) -> Any:
        self.close(next(iter(arguments), options.get("exit_code")))
        return theirs(*arguments, **options)

    def close(self, exit_code: int | None = None) -> None:
        if self in taps and self._pid == os.getpid():
            taps.remove(self)
            if self.real.disabled:  # its summary tells of no change
                logged = {name.partition(".")[0] for name in self._storage.histories()}
                own = {k: v for k, v in dict.items(self.real.summary) if k not in logged}
                self._put(self._sort(values.Kept(own).values, SUMMARY)[0], [], self._storage.iter)
            if exit_code is not None and bool(exit_code) == (
                self._run.ending().status == "finished"
            ):
                self._run.end_as(Ending("failed" if exit_code else "finished"))
            self._storage.close()

    # Workers

    def _in_a_worker(self) -> None:
        """The client has attached the run in another process."""
        self._lock, self._awaiting_x = threading.RLock(), []
        if self._ledger:
            ask_to_share(self._ledger)
        self.listen()

    def _for_a_worker(self, protocol: int) -> Any:
        state = self.real.__getstate__()
        return _unpickle, (type(self.real), state, self._folder, self._ledger, self._storage.iter)


def _unpickle(kind: Any, state: Any, folder: Path, ledger: Path | None, step: int) -> Any:
    real = kind.__new__(kind)
    real.__setstate__(state)
    if state:
        Tap(real, _storage_of_a_worker(folder), folder, None, ledger)
        _storage_of_a_worker(folder).iter = max(step, _storage_of_a_worker(folder).iter)
    return real


_storage_of_a_worker = cache(worker_of)


def _is_a_plain_step(step: Any) -> bool:
    return step is None or (type(step) is int and abs(step) < 2**62)


def _is_shown(key: Any, real: Any) -> bool:
    return isinstance(key, str) and not key.startswith("_") and key in real.config
