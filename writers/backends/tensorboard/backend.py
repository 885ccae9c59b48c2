"""TensorBoard's back end: one event per step, with all of the step's scalars."""

import json
import math
import os
import re
import socket
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from writers.backends.remote import AtUrl
from writers.backends.wandb import session
from writers.checks import one_of
from writers.delivery.backend import Backend
from writers.delivery.batch import Batch, Point, Row
from writers.events.media.base import Media
from writers.events.names import flatten
from writers.files import (
    AppendFile,
    PathLike,
    end_of,
    find,
    finish_replacing,
    goes_on_from,
    writable_folder,
)
from writers.notices import Notices, describe
from writers.read.sources.event_frames import OWN_WRITER
from writers.urls import as_url

SUB_RUN_SUFFIX = ".split"  # marks the files in a sub-folder as part of the run above it
EVENT_FILES = ("events.out.tfevents.*", f"*/events.out.tfevents.*{SUB_RUN_SUFFIX}")
_AT_A_URL = r"(.*/)?(events\.out\.tfevents\.[^/]+|superseded\.events)|projector(_config\.pbtxt|/.+)"
_HPARAMS_FILE = "events.out.tfevents.0000000000.hparams"
_NOT_SUB_RUNS = ("record", "wandb", "previous", "projector")
_SUMMARY_WRITER_KEYWORDS = ("comment", "purge_step", "max_queue", "flush_secs", "filename_suffix")
_MAX_TEMPLATES = 256
_MAX_SHARE = 0.05  # of the time, spent on putting late events in their places
_NOT_SYNCED = (
    "W&B's sync_tensorboard doesn't see this library's TensorBoard files. To get the events into "
    "W&B, add 'wandb' to the back ends, or a WandbWriter to the writers."
)


def make(
    log_dir: PathLike,
    split: bool | Iterable[str] = (),
    like_torch: bool = False,
    reserves_names: bool = True,
    **kwargs: Any,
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
    if url := as_url(log_dir):
        return AtUrl(url, _AT_A_URL, lambda local: TensorboardBackend(local, *options))
    backend = TensorboardBackend(log_dir, *options)
    backend.reserved_names = backend.reserved_names if reserves_names else ()
    return backend


class _Late(NamedTuple):
    """An event whose name already has a later step."""

    name: str
    step: int
    run: str
    frames: list[bytes]


class TensorboardBackend(Backend):
    """
    Args:
        like_torch: write events in their order even if a step goes back, and reserve no name.
    """

    def __init__(
        self,
        folder: PathLike,
        split: Any,
        suffix: str,
        purge_step: int | None,
        like_torch: bool = False,
    ) -> None:
        event_pb2 = _import_messages()
        from writers.backends.tensorboard import event_files, hparams, projector, summaries
        from writers.read.sources.event_frames import framed

        self._hparams_file, self._like_torch = hparams, like_torch
        self._hparams: dict[str, Any] | None = None
        self._is_resume = False
        if like_torch:
            self.reserved_names = ()

        self._notices = Notices()
        self._continued: set[str] = set()  # runs whose next file goes on from an ended one
        self._protos, self._frame, self._summaries = event_pb2, framed, summaries
        self._event_files, self._projector = event_files, projector
        self._split, self._suffix, self._purge_step = split, suffix, purge_step
        self.location = self._folder = writable_folder(folder)
        self._files: dict[str, AppendFile] = {}
        self._templates: dict[tuple[Any, ...], list[tuple[str, Any, list[Any], list[int]]]] = {}
        self._standing = event_files.Standing()
        self._bookmark: dict[str, Any] | None = None  # `held` and `rewind` start there
        self._late: list[_Late] = []
        self._next_insertion = 0.0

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
        self._hparams, self._is_resume, self._bookmark = None, resuming, None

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
        if self._late and time.monotonic() > self._next_insertion:
            self._insert_the_late()
        frames: dict[str, list[bytes]] = defaultdict(list)
        newest: dict[str, int] = {}
        late: list[_Late] = []
        for row in batch.rows:
            step = _position(row)
            if behind := self._behind(row.names, step, newest):
                pairs = list(zip(row.names, row.values, strict=True))
                for name, value in [pair for pair in pairs if pair[0] in behind]:
                    alone = row._replace(names=(name,), values=[value])
                    late += [_Late(name, step, *each) for each in self._scalar_frames(alone, step)]
                kept = {name: value for name, value in pairs if name not in behind}
                row = row._replace(names=tuple(kept), values=list(kept.values()))
            for run, pieces in self._scalar_frames(row, step):
                frames[run] += pieces
        for event, step, run, pieces in self._media_frames(batch):
            if self._behind((event.name,), step, newest):
                late.append(_Late(event.name, step, run, pieces))
            else:
                frames[run] += pieces
        self._append({run: b"".join(each) for run, each in frames.items()})
        self._standing.newest.update(newest)
        self._late += late
        if late and time.monotonic() > self._next_insertion:
            with suppress(Exception):  # the batch must not come again. A flush will say why
                self._insert_the_late()

    def _insert_the_late(self) -> None:
        """At the end of a file, one would make TensorBoard erase its name's later events."""
        start = time.monotonic()
        self._close_files()
        for run in {each.run for each in self._late}:
            own = sorted([each for each in self._late if each.run == run], key=lambda e: e.step)
            waiting: dict[str, list[tuple[int, bytes]]] = defaultdict(list)
            for each in reversed(own):
                waiting[each.name].append((each.step, b"".join(each.frames)))
            others = [each for each in self._late if each.run != run]
            for file in [file for file, its_run in _event_files(self._folder) if its_run == run]:
                self._event_files.insert(file, run, waiting)
                left = [
                    _Late(n, step, run, [data])
                    for n, e in waiting.items()
                    for step, data in e[::-1]
                ]
                self._late = others + left
            self._append(
                {run: b"".join(e.frames[0] for e in left)}
                if (left := self._late[len(others) :])
                else {}
            )
            self._late = others
        self._next_insertion = start + (time.monotonic() - start) / _MAX_SHARE

    def flush(self) -> None:
        if self._late:
            self._insert_the_late()
        for file in self._files.values():
            file.sync()

    def close(self, failed: bool) -> None:
        if self._late:
            self._insert_the_late()
        self._close_files()

    def _close_files(self) -> None:
        self._continued.update(self._files)
        while self._files:
            self._files.popitem()[1].close()

    def held(self) -> Iterator[Point]:
        if self._late:
            self._insert_the_late()
        for file, run in _event_files(self._folder):
            yield from self._event_files.held(file, run, self._start_in(file))
        yield from self._projector.held(self._folder)

    def rewind(self, points: Collection[Point]) -> None:
        self.close(False)
        before = self._bookmark or {"newest": {}, "last_step": {}}
        standing = self._event_files.Standing(dict(before["newest"]), dict(before["last_step"]))
        for file, run in _event_files(self._folder):
            self._event_files.rewind(file, run, points, standing, self._start_in(file))
        standing.newest[""] = max(standing.newest.values(), default=-(2**62))
        self._standing, self._continued = standing, set()
        self._projector.rewind(self._folder, points)

    def bookmark(self) -> dict[str, Any] | None:
        files = {self._name_of(file): end_of(file) for file, _ in _event_files(self._folder)}
        standing = {"newest": self._standing.newest, "last_step": self._last_steps()}
        return None if self._late else standing | {"files": files}

    def _last_steps(self) -> dict[str, int]:
        """No run goes further than the furthest name."""
        last = max(self._standing.newest.values(), default=None)
        return (
            {}
            if last is None or self._like_torch
            else {run: last for _, run in _event_files(self._folder)}
        )

    def resume_at(self, bookmark: Any) -> bool:
        ends = bookmark["files"].items() if bookmark else ()
        is_sound = all(goes_on_from(self._folder / name, end) for name, end in ends)
        self._bookmark = bookmark if is_sound else None
        return bool(self._bookmark)

    def _name_of(self, file: Path) -> str:
        return file.relative_to(self._folder).as_posix()

    def _start_in(self, file: Path) -> int:
        return self._bookmark["files"].get(self._name_of(file), [0])[0] if self._bookmark else 0

    def _scalar_frames(self, row: Row, step: int) -> Iterator[tuple[str, list[bytes]]]:
        names, values = row.names, row.values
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
            yield run, self._frame([event.SerializeToString()])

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

    def _media_frames(self, batch: Batch) -> Iterator[tuple[Media, int, str, list[bytes]]]:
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
                values = self._summaries.SUMMARIES[group[0].kind](tag, group)
            except Exception as error:  # it touches no file, so another try would fail too
                values = []
                for item in group:
                    batch.refuse(item, describe(error))
            stamp = self._protos.Event(step=step, wall_time=_wall_time(group[-1]))
            for value in values:
                event = self._summaries.as_event(stamp, value, self._note(group[-1], step))
                yield group[-1], step, run, self._frame(event)

    def _behind(self, names: tuple[str, ...], step: int, newest: dict[str, int]) -> set[str]:
        """The names that already have a later step. `newest` takes the step for the others."""
        before, late = self._standing.newest, set[str]()
        if self._like_torch:  # only what a resume has found there counts
            return {name for name in names if step < before.get(name, step)} if before else late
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
