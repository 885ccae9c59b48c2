"""Each back end read as its own tools read it, into one shape."""

import atexit
import functools
import io
import json
import shutil
import struct
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

from tests.support.processes import wait_until
from tests.support.versions import needs_a_prompt_wandb


@dataclass
class Shown:
    scalars: list = field(default_factory=list)  # (name, step, value)
    images: dict = field(default_factory=dict)  # (name, step): pixels
    histograms: dict = field(default_factory=dict)  # (name, step): (count, min, max)

    def series(self, name):
        return sorted((step, value) for each, step, value in self.scalars if each == name)

    def steps(self, name):
        return [step for step, _ in self.series(name)]

    def names(self):
        return {name for name, _, _ in self.scalars}

    def as_float32(self):
        return sorted((name, step, str(np.float32(value))) for name, step, value in self.scalars)


def decode(data):
    return np.asarray(Image.open(io.BytesIO(data)))


def json_rows(path):
    def refuse(word):
        raise AssertionError(f"{word} is not JSON")

    return [json.loads(line, parse_constant=refuse) for line in Path(path).read_text().splitlines()]


def read_json(folder):
    rows = json_rows(Path(folder) / "metrics.json")
    return Shown(
        [
            (k, row["iteration"], float(v))
            for row in rows
            for k, v in row.items()
            if k != "iteration"
        ]
    )


def accumulate(folder):
    from tensorboard.backend.event_processing.event_accumulator import (
        STORE_EVERYTHING_SIZE_GUIDANCE,
        EventAccumulator,
    )

    return EventAccumulator(str(folder), STORE_EVERYTHING_SIZE_GUIDANCE).Reload()


def read_tensorboard(folder):
    events, shown = accumulate(folder), Shown()
    for tag in events.Tags()["scalars"]:
        shown.scalars += [(tag, event.step, event.value) for event in events.Scalars(tag)]
    for tag in events.Tags()["images"]:
        for event in events.Images(tag):
            assert (tag, event.step) not in shown.images
            shown.images[tag, event.step] = decode(event.encoded_image_string)
    for tag in events.Tags()["histograms"]:
        for event in events.Histograms(tag):
            bins = event.histogram_value
            assert sum(bins.bucket) == bins.num and (tag, event.step) not in shown.histograms
            shown.histograms[tag, event.step] = (bins.num, bins.min, bins.max)
    return shown


def _comparable(value):
    """A picture by its pixels, since two encoders give other bytes."""
    tensor, metadata = value.tensor, value.metadata
    if metadata.plugin_data.plugin_name == "images":
        return tensor.string_val[:2], decode(tensor.string_val[2]).tolist()
    if metadata.plugin_data.plugin_name == "hparams":
        from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData

        return HParamsPluginData.FromString(metadata.plugin_data.content)
    return tensor.SerializeToString(), metadata.plugin_data.content  # as bytes, NaN equals NaN


def event_contents(folder):
    """By sub-run and tag: each event's step, plug-in and value."""
    from tensorboard.backend.event_processing.event_file_loader import EventFileLoader

    found = {}
    for file in sorted(Path(folder).rglob("*tfevents*")):
        run = str(file.parent.relative_to(folder))
        for event in EventFileLoader(str(file)).Load():
            for value in event.summary.value:
                plugin = value.metadata.plugin_data.plugin_name
                time = event.wall_time if event.wall_time < 1e9 else None  # if one was given
                point = event.step, time, plugin, _comparable(value)
                found.setdefault((run, value.tag), []).append(point)
    return found


def read_hparams(folder):
    """As the HParams tab has them: it keeps the first set that it reads."""
    from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
    from tensorboard.plugins.hparams import metadata

    contents = EventAccumulator(str(folder)).Reload().PluginTagToContent("hparams")
    info = metadata.parse_session_start_info_plugin_data(contents[metadata.SESSION_START_INFO_TAG])
    return {key: getattr(slot, slot.WhichOneof("kind")) for key, slot in info.hparams.items()}


class WandbRun:
    """A run's local log: LevelDB's log format in 32 KiB blocks, after a 7-byte header."""

    def __init__(self, file):
        from wandb.proto.wandb_internal_pb2 import Record

        self.files, self.records = file.parent / "files", []
        data, parts = file.read_bytes(), []
        for start in range(0, len(data), 32768):
            block = io.BytesIO(data[max(start, 7) : start + 32768])
            while len(header := block.read(7)) == 7:
                _, size, kind = struct.unpack("<IHB", header)
                parts.append(block.read(size))
                if kind in (1, 4) and len(parts[-1]) == size:
                    self.records.append(Record.FromString(b"".join(parts)))
                    parts = []
        self.rows = [_nest(history.item) for history in self.all("history")]
        self.axes = {m.name or m.glob_name: m.step_metric for m in self.all("metric")}
        self.exit_code = next((ending.exit_code for ending in self.all("exit")), None)
        self.info = next(iter(self.all("run")), None)
        self.config = _nest(self.info.config.update) if self.info else {}
        for update in self.all("config"):
            self.config.update(_nest(update.update))
        self.config.pop("_wandb", None)
        self.summary = {}
        for update in self.all("summary"):
            self.summary.update(_nest(update.update))

    def all(self, kind):
        return [getattr(record, kind) for record in self.records if record.HasField(kind)]


def _nest(items):
    tree = {}
    for item in items:
        path, node = list(item.nested_key) or [item.key], tree
        for key in path[:-1]:
            node = node.setdefault(key, {})
        node[path[-1]] = json.loads(item.value_json)
    return tree


def _open_in_children():
    paths = set()
    for child in psutil.Process().children():
        with suppress(psutil.NoSuchProcess, psutil.AccessDenied):  # it has just ended
            paths.update(Path(file.path) for file in child.open_files())
    return paths


def wandb_runs(folder):
    files = list(Path(folder).glob("wandb/*run-*/run-*.wandb"))
    if needs_a_prompt_wandb.args[0]:  # then `finish` returns before its helper has closed the file
        wait_until(lambda: not {file.resolve() for file in files} & _open_in_children(), 10)
    return [WandbRun(file) for file in sorted(files, key=lambda file: file.stat().st_mtime_ns)]


def add_wandb_rows(shown, rows, read_file):
    for row in rows:
        for key, value in row.items():
            if key.startswith("_") or key == "iteration" or "iteration" not in row:
                continue
            step = row["iteration"]
            if not isinstance(value, dict):
                shown.scalars.append((key, step, float(value)))
            elif value["_type"] == "image-file":
                assert (key, step) not in shown.images
                shown.images[key, step] = decode(read_file(value["path"]))
            elif value["_type"] == "histogram":
                edges = value["bins"]
                shown.histograms[key, step] = (sum(value["values"]), edges[0], edges[-1])
    return shown


def read_wandb(folder):
    shown = Shown()
    for run in wandb_runs(folder):
        add_wandb_rows(shown, run.rows, lambda path, run=run: (run.files / path).read_bytes())
    return shown


@functools.cache
def mlflow_store():
    """One real SQLite store for the process, since making one takes seconds."""
    import mlflow

    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder, True)
    uri = f"sqlite:///{folder}/mlflow.db"
    mlflow.MlflowClient(uri).create_experiment("tests", f"{folder}/artifacts")
    return uri


def mlflow_run(folder, store=None):
    import mlflow

    client = mlflow.MlflowClient(store or mlflow_store())
    return client, client.get_run((Path(folder) / "mlflow-run-id").read_text())


def read_mlflow(folder, store=None):
    (client, run), shown = mlflow_run(folder, store), Shown()
    for name in run.data.metrics:
        shown.scalars += [
            (name, m.step, m.value) for m in client.get_metric_history(run.info.run_id, name)
        ]
    with tempfile.TemporaryDirectory() as copy:
        media = Path(copy, "media")
        if client.list_artifacts(run.info.run_id):
            client.download_artifacts(run.info.run_id, "media", copy)
        for file in (path for path in media.rglob("*") if path.is_file()):
            key = str(file.parent.relative_to(media)), int(file.stem.split("_")[0])
            if file.suffix == ".png":
                shown.images[key] = decode(file.read_bytes())
            elif file.suffix == ".json" and "counts" in (bins := json.loads(file.read_bytes())):
                shown.histograms[key] = (sum(bins["counts"]), bins["min"], bins["max"])
    return shown


def assert_dashboards_agree(folder, tensorboard):
    """JSON, W&B with its default rules, and what was read from TensorBoard.

    Only TensorBoard has the layers of predictions drawn in, so `assert_layers` checks those.
    """
    wandb = read_wandb(folder)
    wandb.scalars = [(name.removeprefix("train/"), *rest) for name, *rest in wandb.scalars]
    assert read_json(folder).as_float32() == tensorboard.as_float32() == wandb.as_float32()
    assert tensorboard.images.keys() == wandb.images.keys()
    for key, pixels in wandb.images.items():
        if not key[0].startswith("predictions/"):
            np.testing.assert_array_equal(tensorboard.images[key], pixels)
    assert tensorboard.histograms.keys() == wandb.histograms.keys()
    for key, summary in wandb.histograms.items():
        np.testing.assert_allclose(tensorboard.histograms[key], summary, rtol=1e-5)
