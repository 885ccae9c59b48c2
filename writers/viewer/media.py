"""Media, as the page takes them. An event is asked for by its name and place, never by a path."""

import json
import zlib
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from typing import Any

import numpy as np

from writers.events.media import overlays
from writers.events.media.base import Info, Media
from writers.events.media.bins import Bins
from writers.events.media.classes import Class
from writers.read import configs, histograms
from writers.read.stored_run import StoredRun
from writers.read.sweep import QueryError
from writers.viewer.curves import listed
from writers.viewer.overview import Json
from writers.viewer.watch import Watch

TYPES = {"image": "image/png", "video": "image/gif", "audio": "audio/wav"}

_KINDS = ("image", "video", "table", "histogram", "pr_curve", "text", "audio")
_MAX_AT_A_STEP, _MAX_ROWS, _MAX_HISTOGRAMS, _MAX_OPENED = 16, 2000, 100, 100


def listing(watch: Watch, question: Json) -> Json:
    runs = watch.runs(question["runs"])
    ends = [(len(each), each[-1].wall_time) for run in runs for each in run.media().values()]
    return {
        "kinds": {kind: found for kind in _KINDS if (found := names(runs, kind))},
        "stamp": zlib.crc32(ascii(ends).encode()),
    }


def names(runs: list[StoredRun], kind: str) -> list[str]:
    """Images with layers come first, unless there are too many names to open one of each."""
    firsts = {
        key[0]: each[0] for run in runs for key, each in run.media().items() if key[1] == kind
    }
    found = sorted(firsts, key=configs.sort_key)
    if kind == "image" and len(found) <= _MAX_OPENED:
        found.sort(key=lambda name: not _item(firsts[name]).get("layers"))
    return found


def frame(watch: Watch, question: Json) -> Json:
    """Each run's latest events up to a step, or up to the last."""
    key = question["name"], question["kind"]
    own = [(run, run.media()[key]) for run in watch.runs(question["runs"]) if key in run.media()]
    steps = sorted({event.step for _, events in own for event in events})
    step = steps[-1] if steps and question["step"] is None else question["step"]
    cells = []
    for run, events in own:
        stop = bisect_right(events, step, key=lambda event: event.step)
        at = events[stop - 1].step if stop else None
        start = bisect_left(events, at, key=lambda event: event.step) if at is not None else 0
        items = [
            _item(events[place]) | {"place": place, "version": events[place].wall_time.hex()}
            for place in range(start, min(stop, start + _MAX_AT_A_STEP))
        ]
        cells.append({"run": run.name, "step": at, "items": items, "count": stop - start})
    return {"steps": steps, "step": step, "cells": cells}


def heat(watch: Watch, question: Json) -> Json:
    key = question["name"], "histogram"
    runs = [run for run in watch.runs(question["runs"]) if key in run.media()]
    return {"cells": [_heat(run.media()[key]) | {"run": run.name} for run in runs]}


def file(run: StoredRun, name: str, kind: str, place: int) -> bytes:
    events = run.media().get((name, kind), [])
    if kind not in TYPES or not 0 <= place < len(events):
        raise QueryError("There is no such file.")
    return read(events[place])[0]


def read(event: Media) -> tuple[bytes, Info]:
    """Nothing is kept, so memory doesn't grow as a slider moves."""
    try:
        encoded = event.content.encode()
    except Exception as error:
        raise QueryError(f"It can't be read: {error}") from None
    if encoded is None:
        raise QueryError("It is empty.")
    return encoded


def _item(event: Media) -> Json:
    try:
        return _DESCRIBE[event.kind](*read(event))
    except QueryError as error:
        return {"problem": str(error)}


def _picture(_: bytes, info: Info) -> Json:
    layers = [_layer(name, layer) for name, layer in overlays.layers_of(info).items()]
    return {key: info.get(key) for key in ("width", "height", "caption")} | {"layers": layers}


def _layer(name: str, layer: Info) -> Json:
    def shown(kind: Class, score: float | None) -> Json:
        return {"label": kind.name, "colour": kind.colour, "score": score}

    boxes = [
        shown(overlays.box_class(box), box["score"]) | {"corners": box["corners"]}
        for box in layer.get("boxes", ())
    ]
    scores = {number: score for number, _, score in layer.get("mask_classes", ())}
    classes = overlays.mask_classes(layer) if "mask" in layer else {}
    regions = [shown(kind, scores.get(n)) | {"number": n} for n, kind in classes.items()]
    return {"name": name or "labels", "boxes": boxes, "mask": layer.get("mask"), "regions": regions}


def _text(data: bytes, info: Info) -> Json:
    """The page puts `html` in a sandbox."""
    import markdown

    text = data.decode(errors="replace")
    if info["format"] == "markdown":
        return {"html": markdown.markdown(text, extensions=["tables", "fenced_code"])}
    return {"html" if info["format"] == "html" else "text": text}


def _table(data: bytes, _: Info) -> Json:
    def whole(digits: str) -> int | str:
        """JavaScript would round one that is too long."""
        return int(digits) if abs(int(digits)) <= 2**53 else digits

    table = json.loads(data, parse_int=whole)
    return table | {"rows": table["rows"][:_MAX_ROWS], "count": len(table["rows"])}


def _pr_curve(data: bytes, _: Info) -> Json:
    """A threshold that nothing passes has no precision."""
    curve = {key: np.array(values) for key, values in json.loads(data).items()}
    curve["thresholds"] = np.linspace(0, 1, len(curve["tp"]))
    is_met = curve["tp"] + curve["fp"] > 0
    return {key: listed(curve[key][is_met]) for key in ("precision", "recall", "thresholds")}


def _heat(events: list[Media]) -> Json:
    steps, found, problem = [], [], ""
    for place in np.unique(np.linspace(0, len(events) - 1, _MAX_HISTOGRAMS).round().astype(int)):
        try:
            found.append(Bins.decode(read(events[place])[0]))
            steps.append(events[place].step)
        except QueryError as error:
            problem = str(error)
    if not found:
        return {"problem": problem}
    middles, shares, quantiles = histograms.heat(found)
    rows = {"shares": [*map(listed, shares.round(5))], "quantiles": [*map(listed, quantiles)]}
    return {"steps": steps, "middles": listed(middles), **rows}


_DESCRIBE: dict[str, Callable[[bytes, Info], dict[str, Any]]] = {
    "image": _picture,
    "video": _picture,
    "audio": lambda *_: {},
    "text": _text,
    "table": _table,
    "pr_curve": _pr_curve,
}
