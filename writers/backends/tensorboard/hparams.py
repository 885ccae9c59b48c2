"""A run's hyperparameters, for the HParams tab.

TensorBoard keeps the first set that it reads for a run, and ignores later ones. So where the config
and the hyperparameters come in several parts, all of them are kept in a file that loads first.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData

from writers.backends.tensorboard.summaries import hparams_value
from writers.files import replacing
from writers.read.sources.event_frames import OWN_WRITER, frame, read_frames


def read(path: Path) -> dict[str, Any]:
    values = {}
    for _, data in read_frames(path) if path.exists() else ():
        for value in Event.FromString(data or b"").summary.value:
            info = HParamsPluginData.FromString(value.metadata.plugin_data.content)
            for key, slot in info.session_start_info.hparams.items():
                values[key] = getattr(slot, slot.WhichOneof("kind"))
    return values


def write(path: Path, values: Mapping[str, Any], wall_time: float) -> None:
    head = Event(wall_time=wall_time, file_version="brain.Event:2")
    head.source_metadata.writer = OWN_WRITER
    event = Event(wall_time=wall_time, step=-1)  # before any step that a resume purges from
    event.summary.value.append(hparams_value(values, wall_time))
    with replacing(path, durable=False) as file:
        file.write(frame(head.SerializeToString()) + frame(event.SerializeToString()))
