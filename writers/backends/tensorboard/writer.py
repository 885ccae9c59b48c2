"""`TensorboardWriter`: one event per step, with all of the step's scalars."""

import math
import os
import re
import socket
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from writers.backends.background import BackgroundWriter
from writers.backends.batch import Batch, Row
from writers.backends.held import Held
from writers.backends.remote import RemoteFolder
from writers.backends.resume import Superseded
from writers.checks import one_of
from writers.events.media.base import Media
from writers.files import AppendFile, PathLike, is_url, writable_folder
from writers.notices import Notices
from writers.ranks import get_rank
from writers.rules import Rules

SUB_RUN_SUFFIX = ".split"  # marks the files in a sub-folder as part of the run above it
EVENT_FILES = ("events.out.tfevents.*", f"*/events.out.tfevents.*{SUB_RUN_SUFFIX}")
SIDE_FILES = ("superseded.events", "projector_config.pbtxt", "projector/*.tsv")
_NOT_SUB_RUNS = ("record", "wandb", "previous", "projector")
_SUMMARY_WRITER_KEYWORDS = ("comment", "purge_step", "max_queue", "flush_secs", "filename_suffix")
_MAX_TEMPLATES = 256


class TensorboardWriter(BackgroundWriter):
    """Writes every kind of event to TensorBoard's files in `log_dir`, a folder or an fsspec URL.

    Args:
        split: first path parts that become sub-runs. With ``("train", "val")``, ``train/loss``
            and ``val/loss`` share the chart ``loss``. True splits every name that has a slash.
        kwargs: `SummaryWriter`'s keywords. `filename_suffix` and `purge_step` work as there. The
            rest have nothing to set: each batch reaches its file at once.
    """

    _outages = (OSError,)
    _is_local = True
    _sync_name = "tensorboard"

    def __init__(
        self,
        log_dir: PathLike,
        window_size: int = 20,
        rules: Rules | None = None,
        split: bool | Iterable[str] = (),
        **kwargs: Any,
    ) -> None:
        from tensorboard.compat.proto import event_pb2

        from writers.backends.tensorboard import framing, projector, summaries

        for keyword in kwargs:
            one_of("TensorboardWriter's keyword", keyword, _SUMMARY_WRITER_KEYWORDS)
        self._protos, self._frame, self._summaries = event_pb2, framing.frame, summaries.SUMMARIES
        self._projector = projector
        self._split = _check_split(split)
        self._suffix = str(kwargs.get("filename_suffix") or "")
        self._purge_step: int | None = kwargs.get("purge_step")
        if is_url(log_dir) and get_rank() == 0:
            self._remote = RemoteFolder(str(log_dir), [*EVENT_FILES, *SIDE_FILES])
            log_dir = self._remote.local
        self._folder = writable_folder(log_dir) if get_rank() == 0 else Path(log_dir)
        self._files: dict[str, AppendFile] = {}
        self._templates: dict[tuple[Any, ...], list[tuple[str, Any, list[Any], list[int]]]] = {}
        self._newest: dict[str, int] = {}  # by name, in TensorBoard's steps
        self._last_step: dict[str, int] = {}  # by run, as a resume found it
        self._notices = Notices()
        self._destination = self._folder
        super().__init__(window_size, rules)

    def write_batch(self, batch: Batch) -> None:
        records: dict[str, list[bytes]] = defaultdict(list)
        newest: dict[str, int] = {}
        for row in batch.rows:
            for run, event in self._scalar_events(row, newest):
                records[run].append(self._frame(event.SerializeToString()))
        for run, event in self._media_events(batch.media, newest):
            records[run].append(self._frame(event.SerializeToString()))
        self._append({run: b"".join(frames) for run, frames in records.items()})
        self._newest.update(newest)

    def _scalar_events(self, row: Row, newest: dict[str, int]) -> Iterator[tuple[str, Any]]:
        names, values, step = row.names, row.values, _position(row)
        if len(kept := self._not_behind(names, step, newest)) < len(names):
            by_name = dict(zip(names, values, strict=True))
            names, values = kept, [by_name[name] for name in kept]
        if names and not max(map(abs, values)) < 3e38:  # past float32, or hidden by a NaN
            with np.errstate(over="ignore"):
                values = np.array(values).astype(np.float32).tolist()
        for run, event, slots, places in self._template(names, row.sub_run, row.axis is not None):
            for slot, place in zip(slots, places, strict=True):
                slot.simple_value = values[place]
            yield run, _stamped(event, row, step)

    def _template(
        self, names: tuple[str, ...], sub_run: bool, has_axis: bool
    ) -> list[tuple[str, Any, list[Any], list[int]]]:
        """For each run that these names go to: an event to fill in, its values and their places."""
        key = (names, sub_run, has_axis)
        if key not in self._templates:
            if len(self._templates) >= _MAX_TEMPLATES:
                self._templates.clear()
            parts: dict[str, tuple[str, Any, list[Any], list[int]]] = {}
            for place, name in enumerate(names):
                run, tag = self._run_and_tag(name, sub_run)
                if run not in parts:
                    parts[run] = run, self._protos.Event(), [], []
                _, event, slots, places = parts[run]
                slots.append(event.summary.value.add(tag=tag))
                places.append(place)
            self._templates[key] = list(parts.values())
        return self._templates[key]

    def _media_events(
        self, media: list[Media], newest: dict[str, int]
    ) -> Iterator[tuple[str, Any]]:
        groups: dict[tuple[str, int], list[Media]] = defaultdict(list)
        for item in media:
            groups[item.name, _position(item)].append(item)
        for (name, step), group in groups.items():
            if group[0].kind == "embedding":
                self._projector.add(self._folder, group[-1], step)
            elif self._not_behind((name,), step, newest):
                run, tag = self._run_and_tag(name, group[0].sub_run)
                for value in self._summaries[group[0].kind](tag, group):
                    event = self._protos.Event()
                    event.summary.value.append(value)
                    yield run, _stamped(event, group[-1], step)

    def _not_behind(
        self, names: tuple[str, ...], step: int, newest: dict[str, int]
    ) -> tuple[str, ...]:
        """Leave out late values: for one of those, TensorBoard would erase the points after it."""
        if step < self._newest.get("", step) or step < newest.get("", step):  # "" is any name
            late = [n for n in names if step < newest.get(n, self._newest.get(n, step))]
            for name in late:
                self._notices.warn_once(
                    "late",
                    f"TensorBoard can't go back: {name!r} at step {step} and other late values "
                    "are left out of it. The other writers have them.",
                )
            names = tuple(name for name in names if name not in late) if late else names
        else:
            newest[""] = step
        newest.update(dict.fromkeys(names, step))
        return names

    def _run_and_tag(self, name: str, sub_run: bool) -> tuple[str, str]:
        run, _, tag = name.partition("/")
        wanted = sub_run or self._split is True or (self._split and run in self._split)
        return (run, tag) if wanted and tag and _is_sub_run_name(run) else ("", name)

    def _append(self, data: dict[str, bytes]) -> None:
        """Write to every run's file or to none, so that a repeat doubles nothing."""
        done = []
        try:
            for run, records in data.items():
                self._file(run).append(records)
                done.append(run)
        except OSError:
            for run in done:
                self._files[run].take_back(len(data[run]))
            raise

    def _file(self, run: str) -> AppendFile:
        if run not in self._files:
            suffix = self._suffix + (SUB_RUN_SUFFIX if run else "")
            self._files[run] = AppendFile(_new_path(self._folder / run, suffix))
        file = self._files[run]
        if not file.size:
            events = [self._protos.Event(wall_time=time.time(), file_version="brain.Event:2")]
            if (step := self._start_step(run)) is not None:
                start = self._protos.SessionLog(status=self._protos.SessionLog.START)
                events.append(
                    self._protos.Event(wall_time=time.time(), step=step, session_log=start)
                )
            file.append(b"".join(self._frame(event.SerializeToString()) for event in events))
        return file

    def _start_step(self, run: str) -> int | None:
        """For a server that has already loaded superseded events. It purges none that stand."""
        if self._purge_step is not None:
            return self._purge_step
        if run in self._last_step:
            return self._last_step[run] + 1
        return 0 if len(list((self._folder / run).glob("*tfevents*"))) == 1 else None

    def _open_destination(self, resuming: bool) -> None:
        self._close_destination(False)
        self._newest, self._last_step = {}, {}

    def _rewind(self, superseded: Superseded | None) -> Held:
        from writers.backends.tensorboard.rewind import Stock, rewind

        self._close_destination(False)
        stock = Stock()
        for pattern in EVENT_FILES:
            for file in sorted(self._folder.glob(pattern)):
                run = "" if file.parent == self._folder else file.parent.name
                rewind(file, run, superseded, stock)
        self._newest = stock.steps | {"": max(stock.steps.values(), default=-(2**62))}
        self._last_step = stock.last_step
        self._projector.rewind(self._folder, superseded, stock.iterations)
        return stock.iterations

    def _sync_destination(self) -> None:
        for file in self._files.values():
            file.sync()

    def _close_destination(self, failed: bool) -> None:
        while self._files:
            self._files.popitem()[1].close()


def _position(event: Row | Media) -> int:
    if event.axis is None:
        return event.step
    assert isinstance(event.x, int | float)
    return max(min(math.floor(event.x), 2**62), -(2**62))


def _stamped(event: Any, source: Row | Media, step: int) -> Any:
    event.step = step
    event.wall_time = source.wall_time if source.wall_time > 0 else time.time()  # NaN if unknown
    if source.axis is not None:
        # A resume goes by the iteration. Readers ignore this field when there is a tag.
        event.summary.value[0].node_name = str(source.step)
    return event


def _new_path(folder: Path, suffix: str) -> Path:
    """Files load in order of name, so a new one's time must be past every other's."""
    found = [
        re.match(r"events\.out\.tfevents\.(\d+)", path.name) for path in folder.glob("events.*")
    ]
    stamp = max([int(time.time()), *(int(match[1]) + 1 for match in found if match)])
    return folder / f"events.out.tfevents.{stamp:010d}.{socket.gethostname()}.{os.getpid()}{suffix}"


def _is_sub_run_name(name: str) -> bool:
    return bool(re.fullmatch(r"\w[\w .@+=-]{0,99}", name)) and name not in _NOT_SUB_RUNS


def _check_split(split: bool | Iterable[str]) -> Any:
    if isinstance(split, bool):
        return split
    names = [split] if isinstance(split, str) else list(split)
    for name in names:
        if not isinstance(name, str) or not _is_sub_run_name(name):
            raise ValueError(f"split: {name!r} can't be the name of a sub-run's folder")
    return frozenset(names)
