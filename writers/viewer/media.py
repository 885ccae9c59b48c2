"""Media, as the page takes them. An event is asked for by its name and place, never by a path."""

import json
import re
import zlib
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from writers.events.media import overlays
from writers.events.media.base import Info, Media
from writers.events.media.classes import Class
from writers.read import configs
from writers.read.standings import listed as listed_texts
from writers.read.stored_run import StoredRun
from writers.read.sweep import QueryError
from writers.viewer.curves import listed
from writers.viewer.overview import Json
from writers.viewer.watch import Watch

TYPES = {"image": "image/png", "video": "image/gif", "audio": "audio/wav"}

_KINDS = ("image", "video", "table", "histogram", "pr_curve", "text", "audio")
_ELSEWHERE = {"embedding": "TensorBoard's projector", "tensorboard": "TensorBoard", "file": "W&B"}
_MAX_AT_A_STEP, _MAX_OPENED = 16, 100
_TAGS = "a|b|blockquote|br|code|details|div|em|h[1-6]|hr|i|img|li|ol|p|pre|span|strong|sub|summary"
_NO_TAG = re.compile(rf"<(?!/?({_TAGS}|sup|table|tbody|td|th|thead|tr|u|ul)[\s/>])", re.I)


def listing(watch: Watch, question: Json) -> Json:
    """A confusion matrix and the tables beside it come first."""
    runs = watch.runs(question["runs"])
    ends = [(len(each), each[-1].wall_time) for run in runs for each in run.media().values()]
    kinds = {kind: names(runs, kind) for kind in _KINDS}
    folders = {n.removesuffix("confusion") for n in kinds["table"] if n.endswith("/confusion")}
    errors = [name for name in kinds["table"] if name.rpartition("/")[0] + "/" in folders]
    kinds["table"] = [name for name in kinds["table"] if name not in errors]
    errors.sort(key=lambda name: (name.rpartition("/")[0], not name.endswith("/confusion")))
    return {
        "kinds": {kind: found for kind, found in ({"errors": errors} | kinds).items() if found},
        "notes": [
            f"Only {where} can show {listed_texts(found)}."
            for kind, where in _ELSEWHERE.items()
            if (found := names(runs, kind))
        ],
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
        places = places_up_to(events, step)
        shown, paging = page_of(places, _MAX_AT_A_STEP, question.get("page", 0))
        items = [
            _item(events[place]) | {"place": place, "version": events[place].wall_time.hex()}
            for place in shown
        ]
        at = events[places[0]].step if places else None
        cells.append({"run": run.name, "step": at, "items": items, **paging})
    return {"steps": steps, "step": step, "cells": cells}


def page_of(places: Sequence[int], size: int, page: int) -> tuple[Sequence[int], Json]:
    """The nearest page that there is, and where that stands."""
    last = max(len(places) - 1, 0) // size
    first = min(max(page, 0), last) * size
    return places[first : first + size], {"count": len(places), "first": first, "pages": last + 1}


def places_up_to(events: list[Media], step: int | None) -> range:
    """Those of the latest step that isn't later."""
    stop = len(events) if step is None else bisect_right(events, step, key=lambda e: e.step)
    return range(stop and bisect_left(events, events[stop - 1].step, key=lambda e: e.step), stop)


def event_at(run: StoredRun, name: str, kind: str, place: int) -> Media:
    if not 0 <= place < len(events := run.media().get((name, kind), [])):
        raise QueryError("There is no such file.")
    return events[place]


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
    if event.kind == "table":  # which the page asks for in parts
        return {}
    try:
        return _DESCRIBE[event.kind](*read(event))
    except QueryError as error:
        return {"problem": str(error)}


def picture(_: bytes, info: Info) -> Json:
    layers = [_layer(name, layer) for name, layer in overlays.layers_of(info).items()]
    return {key: info.get(key) for key in ("width", "height", "caption")} | {"layers": layers}


def _layer(name: str, layer: Info) -> Json:
    def shown(kind: Class, score: float | None) -> Json:
        return {"label": kind.name, "colour": kind.colour, "score": score}

    boxes = [
        shown(overlays.box_class(box), box["score"]) | {k: box.get(k) for k in ("corners", "note")}
        for box in layer.get("boxes", ())
    ]
    scores = {number: score for number, _, score in layer.get("mask_classes", ())}
    classes = overlays.mask_classes(layer) if "mask" in layer else {}
    regions = [shown(kind, scores.get(n)) | {"number": n} for n, kind in classes.items()]
    masks = {"mask": layer.get("mask"), "patches": layer.get("mask_patches", [])}
    return {"name": name or "labels", "boxes": boxes, "regions": regions, **masks}


def _text(data: bytes, info: Info) -> Json:
    """The page puts `html` in a sandbox. In Markdown, such as ``<unk>`` is no tag."""
    import markdown

    text = data.decode(errors="replace")
    if info["format"] == "markdown":
        made = markdown.markdown(text, extensions=["tables", "fenced_code"])
        return {"text": text, "html": _NO_TAG.sub("&lt;", made)}
    return {"text": text} | ({"html": text} if info["format"] == "html" else {})


def _pr_curve(data: bytes, _: Info) -> Json:
    """A threshold that nothing passes has no precision."""
    curve = {key: np.array(values) for key, values in json.loads(data).items()}
    curve["thresholds"] = np.linspace(0, 1, len(curve["tp"]))
    is_met = curve["tp"] + curve["fp"] > 0
    return {key: listed(curve[key][is_met]) for key in ("precision", "recall", "thresholds")}


_DESCRIBE: dict[str, Callable[[bytes, Info], dict[str, Any]]] = {
    "image": picture,
    "video": picture,
    "audio": lambda *_: {},
    "text": _text,
    "pr_curve": _pr_curve,
}
