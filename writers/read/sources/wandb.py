"""The ``run-<id>.wandb`` in one of W&B's local folders, offline or not."""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import IO, Any

import numpy as np

from writers.events.media.text import read_cell, take_cell, to_json
from writers.events.names import matches
from writers.read.sources import media_files
from writers.read.sources.imported import Found, Part, Place, as_number, as_step
from writers.read.sources.log_file import LogFile
from writers.read.sources.media_files import Encoded
from writers.read.sources.wandb_frames import MAGIC, read_records

_GOALS = {1: "min", 2: "max"}
_STATUSES = {0: "finished", 255: "stopped"}  # by exit code. The second is Ctrl-C's


class RunFile(LogFile):
    """A row's step is its ``_step`` or, in a run that this library logged, its ``iteration``."""

    has_media = True

    def start(self) -> None:
        super().start()
        self.parts.append(Part())  # for values that are only in the summary
        self._step_key, self._place = "_step", Place(0, 0)
        self._metrics: dict[str, dict[str, str]] = {}  # by name or glob: an axis, and a best
        self._fields: dict[str, dict[str, str]] = {}  # the same, by the names of the history
        self._latest: dict[str, float] = {}
        self._summary: dict[str, Any] = {}
        self._damaged = 0

    def read(self, file: IO[bytes]) -> int:
        from google.protobuf.message import DecodeError
        from wandb.proto.wandb_internal_pb2 import Record  # type: ignore[attr-defined]

        if not (offset := file.tell()) and not MAGIC.startswith(file.read(len(MAGIC))):
            self.complaint = "It is not one of W&B's logs."
            return 0
        for data, end in read_records(file):
            offset = end
            try:
                self._take(Record.FromString(data))
            except (DecodeError, TypeError, ValueError, AttributeError, RecursionError):
                self._damaged += 1
                self.complaint = f"It is damaged in {self._damaged:,} place(s), which are left out."
        numbers = {name: as_number(value) for name, value in _leaves(self._summary)}
        self.parts[1] = Part()
        self.parts[1].add(
            self._place,
            {k: v for k, v in numbers.items() if v is not None and self._is_only_a_summary(k)},
        )
        return offset

    def _is_only_a_summary(self, name: str) -> bool:
        """``loss.min`` is W&B's own work."""
        return not self._latest.keys() & {name, name.rpartition(".")[0]} and name != self._step_key

    def _take(self, record: Any) -> None:
        kind = record.WhichOneof("record_type")
        if kind == "history":
            self._take_row(_nested(record.history.item), record.history.step.num)
        elif kind in ("run", "config"):
            config = record.run.config if kind == "run" else record.config
            _nested(config.update, self.config).pop("_wandb", None)
            self._take_run(record.run)
        elif kind == "exit":
            self.status = _STATUSES.get(record.exit.exit_code, "failed")
        elif kind == "summary":
            _nested(record.summary.update, self._summary)
        elif kind == "metric":
            self._take_metric(record.metric)

    def _take_run(self, run: Any) -> None:
        """Offline, a resume counts its steps from 0 again. Older clients don't mark it."""
        self.title, self.notes = run.display_name or self.title, run.notes or self.notes
        self.tags = [*run.tags] or self.tags
        branch = getattr(run, "branch_point", None)
        if branch and branch.run and branch.run == run.run_id:  # a rewind
            self.parts[0].start_iter = int(branch.value) + 1
        self.parts[0].goes_on = self._step_key == "_step"

    def _take_metric(self, metric: Any) -> None:
        if metric.name == "iteration" and metric.options.hidden:
            self._step_key, self.parts[0].goes_on = "iteration", False
        fields = self._metrics.setdefault(metric.name or metric.glob_name, {})
        ends = [end for end in ("min", "max") if getattr(metric.summary, end)]
        if best := _GOALS.get(metric.goal) or (len(ends) == 1 and ends[0]):
            fields["best"] = best
        if metric.step_metric:
            fields["axis"] = metric.step_metric
        self._fields = {}

    def _take_row(self, row: dict[str, Any], own_step: int) -> None:
        step = as_step(row.pop(self._step_key, own_step))
        if step is None:
            raise ValueError("the row has no step")
        self._place = place = Place(step, step, as_number(row.get("_timestamp")) or math.nan)
        numbers = {}
        for name, value in _leaves(row):
            if (number := as_number(value)) is not None:
                numbers[name] = number
            else:
                for found in self._media_in(name, value):
                    self.parts[0].add_media(place, found)
        self._latest |= numbers
        by_axis: dict[str, dict[str, float]] = defaultdict(dict)
        for name, number in numbers.items():
            by_axis[self._define(name).get("axis", "")][name] = number
        for axis, values in by_axis.items():
            self.parts[0].add(place, values, self._latest.get(axis, math.nan))

    def _define(self, name: str) -> dict[str, str]:
        if name not in self._fields:
            fields: dict[str, str] = {}
            for pattern in sorted(self._metrics, key=lambda pattern: pattern == name):
                fields |= self._metrics[pattern] if matches(name, pattern) else {}
            if fields.get("axis") in (name, "_step", self._step_key):
                del fields["axis"]
            self._fields[name] = fields
            self.parts[0].define(name, **fields)
        return self._fields[name]

    def _media_in(self, name: str, value: Any) -> Iterator[Found]:
        if isinstance(value, str):
            text = value.encode(errors="replace"), {"format": "plain"}
            yield Found(name, "text", ".txt", lambda: text)
        if not isinstance(value, dict):
            return
        kind, path = value["_type"], value.get("path")
        if kind == "histogram":
            yield Found(name, "histogram", ".json", partial(_histogram, value))
        elif kind == "images/separated":
            paths, captions = value.get("filenames", ()), iter(value.get("captions") or ())
            for path in paths:
                image = {"_type": "image-file", "path": path, "caption": next(captions, None)}
                yield from self._media_in(name, image)
        elif kind in _FILES and (kind != "video-file" or str(path).endswith(".gif")):
            own_kind, suffix, convert = _FILES[kind]
            yield Found(name, own_kind, suffix, partial(self._load, value, convert))

    def _load(self, value: dict[str, Any], convert: Callable[[bytes, Any], Encoded]) -> Encoded:
        folder = self.path.with_name("files").resolve()
        path = (folder / value["path"].replace("\\", "/")).resolve()
        if not path.is_relative_to(folder):
            raise ValueError(f"{value['path']} is outside the run's folder")
        return convert(path.read_bytes(), value.get("caption"))


def _nested(items: Iterable[Any], tree: dict[str, Any] | None = None) -> dict[str, Any]:
    tree = {} if tree is None else tree
    for item in items:
        *path, last = item.nested_key or [item.key]
        node = tree
        for key in path:
            if not isinstance(node.get(key), dict):
                node[key] = {}
            node = node[key]
        node[last] = json.loads(item.value_json)
    return tree


def _leaves(row: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Nested keys are joined by dots, as on W&B's pages. Its own start with an underscore."""
    for key, value in row.items():
        if not prefix and key.startswith("_"):
            continue
        if isinstance(value, dict) and not isinstance(value.get("_type"), str):
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _histogram(value: dict[str, Any]) -> Encoded | None:
    if packed := value.get("packedBins"):
        edges = packed["min"] + packed["size"] * np.arange(len(value["values"]) + 1)
    return media_files.histogram(edges if packed else value["bins"], value["values"])


def _table(data: bytes, _: Any) -> Encoded:
    table = json.loads(data)
    rows = [[read_cell(take_cell(cell)) for cell in row] for row in table["data"]]
    return to_json({"columns": [*map(str, table["columns"])], "rows": rows}), {}


def _page(data: bytes, _: Any) -> Encoded:
    return data.decode(errors="replace").encode(), {"format": "html"}


_FILES: dict[str, tuple[str, str, Callable[[bytes, Any], Encoded]]] = {
    "image-file": ("image", ".png", media_files.picture),
    "video-file": ("video", ".gif", media_files.picture),
    "audio-file": ("audio", ".wav", lambda data, _: media_files.sound(data)),
    "table-file": ("table", ".json", _table),
    "html-file": ("text", ".html", _page),
}
