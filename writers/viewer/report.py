"""The table, the curves and the latest images as one file, which needs no server or network."""

import base64
import io
import json
import re
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from writers.events.media import drawing, pixels
from writers.read import charts, legend
from writers.read.charts import ClassChart, Look
from writers.read.standings import Standings
from writers.read.stored_run import StoredRun
from writers.read.sweep import Column, QueryError, Sweep
from writers.viewer import curves, media, overview, run_table
from writers.viewer.assets import PAGE, plotly_script
from writers.viewer.overview import Json
from writers.viewer.watch import run_named_in

if TYPE_CHECKING:
    from writers.events.media.base import Media

_MAX_CHARTS, _MAX_GROUPS = 100, 24
_MAX_IMAGE_RUNS, _MAX_IMAGE_NAMES, _MAX_AT_A_STEP, _MAX_SIDE = 6, 12, 4, 1200


def report(
    title: str,
    sweep: Sweep,
    patterns: Sequence[str] | None,
    by: list[Column],
    sort: str | None,
    warnings: Sequence[str],
) -> str:
    """`warnings` may grow while the runs are read."""
    metrics = sweep.metrics(patterns)[: run_table.MAX_METRICS] if patterns else None
    standings = Standings(sweep, metrics, by, sort)
    best = {run for row in standings.rows[:_MAX_GROUPS] for run in row.runs}
    groups = [each for each in sweep.groups(by) if each.runs[0] in best]
    plan, others = charts.plan(sweep, patterns) if sweep.series else ([], [])
    if len(plan) > _MAX_CHARTS:
        raise QueryError(f"{len(plan):,} charts are over the limit of {_MAX_CHARTS}; pick with -m")
    look = Look(points=curves.points(groups), alerts=True)
    made = [charts.planned(each, sweep, groups, look) for each in plan]
    notes = [f"Curves are of the first {_MAX_GROUPS} rows."] * (len(standings.rows) > _MAX_GROUPS)
    notes += [f"{len(others):,} minor charts are left out; -m picks any."] * bool(others)
    notes += [f"The table has the first {run_table.MAX_METRICS} metrics."] * (
        bool(patterns) and len(sweep.metrics(patterns)) > run_table.MAX_METRICS
    )
    images, left_out = _images(standings)
    data: Json = {
        "title": title,
        "made": time.strftime("%Y-%m-%d %H:%M %Z"),
        "table": run_table.table(standings),
        "legend": overview.describe_groups(groups, legend.colours(sweep, groups)),
        "notes": notes + left_out,
        "charts": [curves.describe_chart(c) for c in made if not isinstance(c, ClassChart)],
        "classes": [curves.describe_classes(c) for c in made if isinstance(c, ClassChart)],
        "images": images,
        "problems": list(warnings),
    }
    data["remarks"] = remarks = dict[str, list[str]]()
    for text in warnings:
        if run := run_named_in(text, sweep.runs):
            remarks.setdefault(run.name, []).append(text)
    # A module that is inline has no folder, so each finds the others by its bare name.
    modules = {
        path.name: _as_url("text/javascript", path.read_bytes().replace(b' from "./', b' from "'))
        for path in PAGE.glob("*.js")
    }
    parts = {
        "style": (PAGE / "style.css").read_text("utf-8"),
        "plotly": plotly_script().read_text("utf-8"),
        "modules": json.dumps({"imports": modules}),
        "data": json.dumps(data, allow_nan=False).replace("<", "\\u003c"),
    }
    template = (PAGE / "report.html").read_text("utf-8")
    return re.sub(r"/\* (\w+) \*/", lambda found: parts[found[1]], template)


def _images(standings: Standings) -> tuple[list[Json], list[str]]:
    """With notes on what is left out."""
    runs = [row.runs[0] for row in standings.rows[:_MAX_IMAGE_RUNS]]
    names, total = media.names(runs, "image"), sum(len(row.runs) for row in standings.rows)
    notes = [f"Images are of {len(runs)} of the {total} runs."] * (
        bool(names) and len(runs) < total
    )
    notes += [f"{_MAX_IMAGE_NAMES} of {len(names):,} images' names are shown."] * (
        len(names) > _MAX_IMAGE_NAMES
    )
    if any(kind not in ("image", "hparams") for run in runs for _, kind in run.media()):
        notes.append("Media other than images are left out; writers view shows them.")
    return [
        {"name": name, "cells": [cell for run in runs for cell in _latest(run, name)]}
        for name in names[:_MAX_IMAGE_NAMES]
    ], notes


def _latest(run: StoredRun, name: str) -> list[Json]:
    events = run.media().get((name, "image"), [])
    last = [event for event in events if event.step == events[-1].step]
    part = f", {_MAX_AT_A_STEP} of {len(last)}" * (len(last) > _MAX_AT_A_STEP)
    return [
        {"run": run.name, "when": f"step {event.step}{part}", **_drawn(event)}
        for event in last[:_MAX_AT_A_STEP]
    ]


def _drawn(event: "Media") -> Json:
    """With its layers drawn in."""
    try:
        data, info = media.read(event)
    except QueryError as error:
        return {"url": None, "caption": str(error)}
    picture, file = drawing.draw(pixels.open_picture(data), info), io.BytesIO()
    picture.thumbnail((_MAX_SIDE, _MAX_SIDE))
    kind = "png" if picture.width * picture.height < 200_000 else "jpeg"
    (picture if kind == "png" else picture.convert("RGB")).save(file, kind, quality=88)
    return {"url": _as_url(f"image/{kind}", file.getvalue()), "caption": info.get("caption")}


def _as_url(kind: str, data: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"
