"""TensorBoard's back end: one event per step, with all of the step's scalars."""

import json
import math
import os
import re
import socket
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from writers.backends.remote import Store, Uploading
from writers.backends.wandb import session
from writers.checks import one_of
from writers.events.media.base import Media
from writers.events.names import flatten
from writers.files import AppendFile, PathLike, find, finish_replacing, is_url, writable_folder
from writers.notices import Notices, describe
from writers.pipeline.backend import Backend
from writers.pipeline.batch import Batch, Point, Row
from writers.sources.event_frames import OWN_WRITER

SUB_RUN_SUFFIX = ".split"  # marks the files in a sub-folder as part of the run above it
EVENT_FILES = ("events.out.tfevents.*", f"*/events.out.tfevents.*{SUB_RUN_SUFFIX}")
SIDE_FILES = ("superseded.events", "projector_config.pbtxt", "projector/*.tsv", "projector/*.png")
_HPARAMS_FILE = "events.out.tfevents.0000000000.hparams"
_NOT_SUB_RUNS = ("record", "wandb", "previous", "projector")
_SUMMARY_WRITER_KEYWORDS = ("comment", "purge_step", "max_queue", "flush_secs", "filename_suffix")
_MAX_TEMPLATES = 256
_MAX_UPLOADED_BYTES = 128 << 10  # a file that grows is uploaded whole again
_LATE = "TensorBoard can't go back to an earlier step without erasing the later ones"
_NOT_SYNCED = (
    "W&B's sync_tensorboard doesn't see this library's TensorBoard files. To get the events into "
    "W&B, add 'wandb' to the back ends, or a WandbWriter to the writers."
)


def make(
    log_dir: PathLike, split: bool | Iterable[str] = (), like_torch: bool = False, **kwargs: Any
) -> Backend:
    """`kwargs` are `SummaryWriter`'s keywords."""
    for keyword in kwargs:
        one_of("TensorboardWriter's keyword", keyword, _SUMMARY_WRITER_KEYWORDS)
    options = (
        _check_split(split),
        str(kwargs.get("filename_suffix") or ""),
        kwargs.get("purge_step"),
        like_torch,
    )
    if not is_url(log_dir):
        return TensorboardBackend(log_dir, *options)
    store = Store(str(log_dir), [*EVENT_FILES, *SIDE_FILES])
    return Uploading(store, lambda local: TensorboardBackend(local, *options, _MAX_UPLOADED_BYTES))


class TensorboardBackend(Backend):
    """
    Args:
        like_torch: write an event even if its step goes back, and reserve no name.
        max_file_bytes: a file that has passed it at a flush is ended, and a new one takes over.
    """

    def __init__(
        self,
        folder: PathLike,
        split: Any,
        suffix: str,
        purge_step: int | None,
        like_torch: bool = False,
        max_file_bytes: float = math.inf,
    ) -> None:
        event_pb2 = _import_messages()
        from writers.backends.tensorboard import event_files, hparams, projector, summaries
        from writers.sources.event_frames import framed

        self._hparams_file, self._like_torch = hparams, like_torch
        self._hparams: dict[str, Any] | None = None
        self._is_resume = False
        if like_torch:
            self.reserved_names = ()

        self._max_file_bytes, self._notices = max_file_bytes, Notices()
        self._continued: set[str] = set()  # runs whose next file goes on from an ended one
        self._protos, self._frame, self._summaries = event_pb2, framed, summaries
        self._event_files, self._projector = event_files, projector
        self._split, self._suffix, self._purge_step = split, suffix, purge_step
        self.location = self._folder = writable_folder(folder)
        self._files: dict[str, AppendFile] = {}
        self._templates: dict[tuple[Any, ...], list[tuple[str, Any, list[Any], list[int]]]] = {}
        self._standing = event_files.Standing()

    @classmethod
    def files(cls, folder: Path) -> Iterator[Path]:
        if found := [file for file, _ in _event_files(folder)]:
            from writers.backends.tensorboard import event_files, projector

            if ours := list(filter(event_files.is_ours, found)):
                yield from {file.with_name("superseded.events") for file in ours}
                yield from projector.files(folder)
                yield from ours
        yield folder / _HPARAMS_FILE

    def open(self, resuming: bool) -> None:
        self.close(False)
        for file, _ in _event_files(self._folder):
            finish_replacing(file.resolve())
        self._standing, self._continued = self._event_files.Standing(), set()
        self._hparams, self._is_resume = None, resuming

    def write_config(self, config: Mapping[str, Any]) -> None:
        self._add_hparams(flatten(config, "."), has_an_event=False)

    def _add_hparams(self, values: dict[str, Any], has_an_event: bool) -> None:
        """A run's first set needs no file of its own, if it has an event."""
        path = self._folder / _HPARAMS_FILE
        known = self._hparams_file.read(path) if self._hparams is None else self._hparams
        if known | values != known and (known or not has_an_event or self._is_resume):
            self._hparams_file.write(path, known | values, time.time())
        self._hparams = known | values

    def write(self, batch: Batch) -> None:
        if session.misses_tensorboard():
            self._notices.warn_once("wandb", _NOT_SYNCED)
        frames: dict[str, list[bytes]] = defaultdict(list)
        newest: dict[str, int] = {}
        for row in batch.rows:
            for run, event in self._scalar_events(row, newest, batch):
                frames[run] += self._frame([event.SerializeToString()])
        for run, pieces in self._media_events(batch, newest):
            frames[run] += self._frame(pieces)
        self._append({run: b"".join(each) for run, each in frames.items()})
        self._standing.newest.update(newest)

    def flush(self) -> None:
        for run, file in list(self._files.items()):
            file.sync()
            if file.size > self._max_file_bytes:
                self._files.pop(run).close()
                self._continued.add(run)

    def close(self, failed: bool) -> None:
        self._continued.update(self._files)
        while self._files:
            self._files.popitem()[1].close()

    def held(self) -> Iterator[Point]:
        for file, run in _event_files(self._folder):
            yield from self._event_files.held(file, run)
        yield from self._projector.held(self._folder)

    def rewind(self, points: Collection[Point]) -> None:
        self.close(False)
        standing = self._event_files.Standing()
        for file, run in _event_files(self._folder):
            self._event_files.rewind(file, run, points, standing)
        standing.newest[""] = max(standing.newest.values(), default=-(2**62))
        self._standing, self._continued = standing, set()
        self._projector.rewind(self._folder, points)

    def _scalar_events(
        self, row: Row, newest: dict[str, int], batch: Batch
    ) -> Iterator[tuple[str, Any]]:
        names, values, step = row.names, row.values, _position(row)
        if late := self._behind(names, step, newest):
            for name in late:
                batch.refuse(row, _LATE, name)
            kept = {
                name: value for name, value in zip(names, values, strict=True) if name not in late
            }
            names, values = tuple(kept), list(kept.values())
        if names and not max(map(abs, values)) < 3e38:  # past float32, or hidden by a NaN
            with np.errstate(over="ignore"):
                values = np.array(values).astype(np.float32).tolist()
        for run, event, slots, places in self._template(names, row.sub_run, _is_plain(row, step)):
            own = values if len(places) == len(values) else [values[place] for place in places]
            for slot, value in zip(slots, own, strict=True):
                slot.simple_value = value
            event.step, event.wall_time = step, _wall_time(row)
            if note := self._note(row, step):
                slots[0].node_name = note
            yield run, event

    def _template(
        self, names: tuple[str, ...], sub_run: bool, is_plain: bool
    ) -> list[tuple[str, Any, list[Any], list[int]]]:
        """For each run that these names go to: an event to fill in, its values and their places."""
        key = (names, sub_run, is_plain)  # a plain event must not keep another's note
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

    def _media_events(self, batch: Batch, newest: dict[str, int]) -> Iterator[tuple[str, Any]]:
        groups: dict[tuple[str, int], list[Media]] = defaultdict(list)
        for item in batch.media:
            groups[item.name, _position(item)].append(item)
        for (name, step), group in groups.items():
            if group[0].kind == "embedding":
                self._projector.add(self._folder, group[-1], step)
                continue
            for item in group if group[0].kind == "hparams" else ():
                if item.info.get("like_torch"):
                    group = []
                else:
                    self._add_hparams(json.loads(item.data), has_an_event=True)
            if not group:
                continue
            run, tag = self._run_and_tag(name, group[0].sub_run)
            try:
                cause = _LATE if self._behind((name,), step, newest) else None
                values = [] if cause else self._summaries.SUMMARIES[group[0].kind](tag, group)
            except Exception as error:  # it touches no file, so another try would fail too
                cause, values = describe(error), []
            for item in group:
                if cause:
                    batch.refuse(item, cause)
            stamp = self._protos.Event(step=step, wall_time=_wall_time(group[-1]))
            for value in values:
                yield run, self._summaries.as_event(stamp, value, self._note(group[-1], step))

    def _behind(self, names: tuple[str, ...], step: int, newest: dict[str, int]) -> set[str]:
        """The names that already have a later step. `newest` takes the step for the others."""
        before, late = self._standing.newest, set[str]()
        if self._like_torch:
            return late
        if step < before.get("", step) or step < newest.get("", step):  # "" is any name
            late = {name for name in names if step < newest.get(name, before.get(name, step))}
        else:
            newest[""] = step
        newest.update(dict.fromkeys([n for n in names if n not in late] if late else names, step))
        return late

    def _note(self, source: Row | Media, step: int) -> str:
        if _is_plain(source, step):
            return ""
        return self._event_files.clocks_note(source.step, source.iteration)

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
        except BaseException:
            for run in done:
                self._files[run].take_back(len(data[run]))
            raise

    def _file(self, run: str) -> AppendFile:
        if run not in self._files:
            suffix = self._suffix + (SUB_RUN_SUFFIX if run else "")
            self._files[run] = AppendFile(_new_path(self._folder / run, suffix))
        file = self._files[run]
        file.prepare()
        if not file.size:
            event, now = self._protos.Event, time.time()
            events = [event(wall_time=now, file_version="brain.Event:2")]
            events[0].source_metadata.writer = OWN_WRITER
            if (step := self._start_step(run)) is not None:
                start = self._protos.SessionLog(status=self._protos.SessionLog.START)
                count = 2 if run in self._standing.to_purge else 1  # one reader skips the first
                events += [event(wall_time=now, step=step, session_log=start)] * count
            frames = [self._frame([each.SerializeToString()]) for each in events]
            file.append(b"".join(chain.from_iterable(frames)))
        return file

    def _start_step(self, run: str) -> int | None:
        """For a server that has already loaded superseded events. It purges none that stand."""
        if run in self._continued:
            return None
        if self._purge_step is not None:
            return self._purge_step
        if run in self._standing.last_step:
            return self._standing.last_step[run] + 1
        is_first = (
            len({path.name for path in find(self._folder / run, "*tfevents*")} - {_HPARAMS_FILE})
            == 1
        )
        return 0 if is_first or run in self._standing.to_purge else None


def _import_messages() -> Any:
    try:
        from tensorboard.compat.proto import event_pb2
    except Exception as error:  # pip lets some releases of the two meet that don't work together
        raise ValueError(
            "The installed tensorboard can't load its messages with the installed protobuf. "
            f"Upgrade protobuf, or install an older tensorboard. {describe(error)}"
        ) from None
    return event_pb2


def _event_files(folder: Path) -> Iterator[tuple[Path, str]]:
    """Each file, in the order of loading, and the name of its sub-run."""
    for pattern in EVENT_FILES:
        for file in find(folder, pattern):
            if file.name != _HPARAMS_FILE:
                yield file, "" if file.parent == folder else file.parent.name


def _is_plain(event: Row | Media, position: int) -> bool:
    """Whether TensorBoard's own step says both the event's step and its iteration."""
    return event.iteration == event.step == position


def _wall_time(event: Row | Media) -> float:
    return event.wall_time if event.wall_time > 0 else time.time()  # NaN: it isn't known


def _position(event: Row | Media) -> int:
    if event.axis is None:
        return event.step
    assert isinstance(event.x, int | float)
    return max(min(math.floor(event.x), 2**62), -(2**62))


def _new_path(folder: Path, suffix: str) -> Path:
    """Files load in order of name, so a new one's time must be past every other's."""
    found = [
        re.match(r"events\.out\.tfevents\.(\d+)", path.name) for path in find(folder, "events.*")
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
