"""Taking superseded events out of TensorBoard's files.

Its own way, a START event, is ignored by its default reader and goes by TensorBoard's step, which
on an axis such as the epoch is not the iteration. Files without the events read the same in all.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog

from writers.backends.held import Held
from writers.backends.resume import Superseded
from writers.backends.tensorboard.framing import frame, read_frames
from writers.backends.tensorboard.summaries import HPARAMS_TAG
from writers.files import Edit, revise


@dataclass
class Stock:
    """What the files hold, by shown name."""

    iterations: Held = field(default_factory=Held)
    steps: dict[str, int] = field(default_factory=dict)  # TensorBoard's own
    last_step: dict[str, int] = field(default_factory=dict)  # by run


def rewind(file: Path, run: str, superseded: Superseded | None, stock: Stock) -> None:
    aside = file.with_name("superseded.events")  # without "tfevents", no reader loads it
    revise(file, _edits(file, run, superseded, stock), aside)


def _edits(file: Path, run: str, superseded: Superseded | None, stock: Stock) -> Iterator[Edit]:
    prefix = run and f"{run}/"
    for original, payload in read_frames(file):
        if payload is None:
            yield original, b"", original
            continue
        event = Event.FromString(payload)
        values, step = event.summary.value, event.step
        note = values[0].node_name if values else ""
        iteration = int(note) if note.lstrip("-").isdecimal() else step
        names, kept, removed = [prefix + _tag(value) for value in values], original, b""
        if superseded and iteration >= superseded.step:
            gone = [superseded.covers(name, iteration) for name in names]
            if any(gone):
                names = [name for name, is_gone in zip(names, gone, strict=True) if not is_gone]
                kept, removed = (_only(event, gone, wanted, note) for wanted in (False, True))
            elif event.session_log.status == SessionLog.START and superseded.onwards and step:
                kept = b""  # it stood past events that are now gone
        for name in names:
            stock.steps[name] = step
            stock.iterations.note(name, iteration)
        if names:
            stock.last_step[run] = max(stock.last_step.get(run, step), step)
        yield original, kept, removed


def _tag(value: Any) -> str:
    return value.metadata.display_name if value.tag == HPARAMS_TAG else value.tag


def _only(event: Event, gone: list[bool], wanted: bool, note: str) -> bytes:
    part = Event(step=event.step, wall_time=event.wall_time)
    pairs = zip(event.summary.value, gone, strict=True)
    part.summary.value.extend(value for value, is_gone in pairs if is_gone == wanted)
    if not part.summary.value:
        return b""
    if note:
        part.summary.value[0].node_name = note
    return frame(part.SerializeToString())
