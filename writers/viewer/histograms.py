"""Histograms, as the page takes them."""

import numpy as np

from writers.events.media.base import Media
from writers.events.media.bins import Bins
from writers.read import histograms
from writers.read.sweep import QueryError
from writers.viewer.curves import listed
from writers.viewer.media import read
from writers.viewer.overview import Json
from writers.viewer.watch import Watch

_MAX_KNOWN = 500_000

_outlines: dict[tuple[str, str, int, float], tuple[float, int]] = {}


def heat(watch: Watch, question: Json) -> Json:
    """The runs share both axes, which a spike doesn't widen."""
    key, cells = (question["name"], "histogram"), []
    shown: list[tuple[Json, list[Bins]]] = []
    usual: list[Bins] = []
    for run in (run for run in watch.runs(question["runs"]) if key in run.media()):
        cell: Json = {"run": run.name}
        cells.append(cell)
        try:
            steps, found, is_spike, marks = _chosen(str(run.folder), run.media()[key])
        except QueryError as error:
            cell["problem"] = str(error)
            continue
        cell |= {"steps": steps, "marks": marks}
        shown.append((cell, found))
        usual += [
            e for e, is_odd in zip(found, is_spike, strict=True) if any(e.counts) and not is_odd
        ]
    span = histograms.span_of(usual) if usual else (0, 0)
    every = [step for cell, _ in shown for step in cell["steps"]]
    for cell, found in shown:
        middles, shares, quantiles = histograms.heat(found, span)
        cell |= {"shares": [*map(listed, shares.round(5))], "quantiles": [*map(listed, quantiles)]}
        cell |= {"middles": listed(middles), "span": [min(every), max(every)]}
    return {"cells": cells}


def _chosen(run: str, events: list[Media]) -> tuple[list[int], list[Bins], list[bool], list[Json]]:
    """Of each stretch, one that isn't finite or else the furthest spike, if there is such."""
    sound, outlines, problem = [], [], QueryError()
    for event in events:
        try:
            outlines.append(_outline(run, event))
            sound.append(event)
        except QueryError as error:
            problem = error
    if not sound:
        raise problem
    extents, broken = np.array(outlines, float).T
    is_spike = histograms.spikes(extents)
    places = histograms.thinned(np.where(is_spike, extents, broken > 0))
    found = [Bins.decode(read(sound[place])[0]) for place in places]
    marks = [
        {"step": sound[at].step, "kind": "spike", "text": f"from {e.min:.4g} to {e.max:.4g}"}
        for at, e in zip(places, found, strict=True)
        if is_spike[at]
    ]
    marks += [
        {"step": sound[at].step, "kind": "broken", "text": f"{int(broken[at]):,} not finite"}
        for at in histograms.thinned(broken)
        if broken[at]
    ]
    return [sound[place].step for place in places], found, is_spike[places].tolist(), marks


def _outline(run: str, event: Media) -> tuple[float, int]:
    """Its largest absolute value, and how many aren't finite. A live run's is read only once."""
    if (key := (run, event.name, event.step, event.wall_time)) not in _outlines:
        if len(_outlines) > _MAX_KNOWN:
            _outlines.clear()
        bins = Bins.decode(read(event)[0])
        _outlines[key] = max(abs(bins.min), abs(bins.max)), bins.non_finite
    return _outlines[key]
