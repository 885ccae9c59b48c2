"""What TensorBoard's files hold, and taking superseded events out of them.

Its own way to do that, a START event, is ignored by its default reader and goes by TensorBoard's
step, which on an axis such as the epoch is not the iteration. Files without the events read the
same in all readers.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError
from tensorboard.compat.proto.event_pb2 import Event, SessionLog

from writers.backends.tensorboard.summaries import HPARAMS_TAG, SHEET_SUFFIX
from writers.delivery.batch import Point
from writers.files import Edit, find, finish_replacing, revise
from writers.read.sources.event_frames import OWN_WRITER, TEXT_SUFFIX, frame, read_frames


@dataclass
class Standing:
    """What the files hold after a rewind, in TensorBoard's own steps."""

    newest: dict[str, int] = field(default_factory=dict)  # by shown name
    last_step: dict[str, int] = field(default_factory=dict)  # by run
    to_purge: set[str] = field(default_factory=set)  # runs with superseded events of other writers


def _head(file: Path) -> tuple[str, int | None]:
    """Who wrote the file, and the step of the START that it begins with."""
    try:
        events = [Event.FromString(data) for _, data in islice(read_frames(file), 2) if data]
    except DecodeError:
        return "", None
    starts = [each.step for each in events if each.session_log.status == SessionLog.START]
    return events[0].source_metadata.writer if events else "", next(iter(starts), None)


def is_ours(file: Path) -> bool:
    """The files beside a record of version 1 name no writer, and begin with a START."""
    writer, start = _head(file)
    return writer == OWN_WRITER if writer else start is not None


def clocks_note(step: int, iteration: int | None) -> str:
    """For an event's `node_name`, which readers ignore when there is a tag."""
    return str(step) if iteration == step else f"{step} {'' if iteration is None else iteration}"


def _clocks(event: Any) -> tuple[int, int | None]:
    """The step and the iteration. With no note, both are TensorBoard's own step."""
    values = event.summary.value
    step, space, iteration = (values[0].node_name if values else "").partition(" ")
    try:
        if step:
            return int(step), (int(iteration) if iteration else None) if space else int(step)
    except ValueError:  # another writer's note
        pass
    return event.step, event.step


def _names(event: Any, prefix: str) -> list[str]:
    if event.HasField("summary"):
        return [prefix + _name(value) for value in event.summary.value]
    if event.HasField("tagged_run_metadata"):
        return [f"{prefix}graph/{event.tagged_run_metadata.tag}"]
    return [f"{prefix}graph"] if event.HasField("graph_def") else []


def _name(value: Any) -> str:
    if value.tag == HPARAMS_TAG:
        return value.metadata.display_name or value.tag
    is_torchs_text = value.tag.endswith(TEXT_SUFFIX) and len(value.tensor.tensor_shape.dim) == 1
    return value.tag.removesuffix(TEXT_SUFFIX if is_torchs_text else SHEET_SUFFIX)


def _purged_from(file: Path) -> float:
    """Another writer's file is never changed, so the STARTs of our later ones hide its tail."""
    if is_ours(file):
        return float("inf")
    later = [path for path in find(file.parent, "events.out.tfevents.*") if path.name > file.name]
    return min([step for _, step in map(_head, later) if step is not None], default=float("inf"))


def held(file: Path, run: str, start: int) -> Iterator[Point]:
    prefix, purged_from = run and f"{run}/", _purged_from(file)
    for _, data in read_frames(file, start):
        if data is not None and (event := Event.FromString(data)).step < purged_from:
            step, iteration = _clocks(event)
            yield from [(name, step, iteration) for name in _names(event, prefix)]


def rewind(file: Path, run: str, points: Collection[Point], standing: Standing, start: int) -> None:
    finish_replacing(file.resolve())
    edits = _edits(file, run, points, standing, start)
    if is_ours(file):
        revise(file, edits, file.with_name("superseded.events"), start)  # no reader loads that name
    elif sum(bool(removed) for _, _, removed in edits):
        standing.to_purge.add(run)


def _edits(
    file: Path, run: str, points: Collection[Point], standing: Standing, start: int
) -> Iterator[Edit]:
    prefix, purged_from = run and f"{run}/", _purged_from(file)
    steps = {step for _, step, _ in points}
    for original, data in read_frames(file, start):
        if data is None:
            yield original, b"", original
            continue
        event, kept, removed = Event.FromString(data), original, b""
        names, (step, iteration) = _names(event, prefix), _clocks(event)
        if step in steps and any(gone := [(name, step, iteration) in points for name in names]):
            names = [name for name, is_gone in zip(names, gone, strict=True) if not is_gone]
            kept, removed = (_only(event, gone, wanted) for wanted in (False, True))
        if names and (position := event.step) < purged_from:
            standing.newest.update(dict.fromkeys(names, position))
            standing.last_step[run] = max(standing.last_step.get(run, position), position)
        yield original, kept, removed


def insert(file: Path, run: str, late: dict[str, list[tuple[int, bytes]]]) -> None:
    """Put late frames before the first event of their name with a later step.

    `late` has each name's steps and frames, by falling step. Those that find a place leave it.
    """

    def edits() -> Iterator[Edit]:
        for original, data in read_frames(file):
            before, event = [], Event.FromString(data or b"")
            for name in _names(event, run and f"{run}/"):
                while (waiting := left.get(name)) and waiting[-1][0] < event.step:
                    before.append(waiting.pop()[1])
            yield original, b"".join([*before, original]), b""

    finish_replacing(file.resolve())
    if is_ours(file):
        left = {name: list(each) for name, each in late.items()}
        revise(file, edits(), file.with_name("superseded.events"))
        late.update(left)


def _only(event: Any, gone: list[bool], wanted: bool) -> bytes:
    if not event.HasField("summary"):
        return frame(event.SerializeToString()) if gone == [wanted] else b""
    part = Event(step=event.step, wall_time=event.wall_time)
    pairs = zip(event.summary.value, gone, strict=True)
    part.summary.value.extend(value for value, is_gone in pairs if is_gone == wanted)
    if not part.summary.value:
        return b""
    if note := event.summary.value[0].node_name:
        part.summary.value[0].node_name = note
    return frame(part.SerializeToString())
