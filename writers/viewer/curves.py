"""Charts and class tables, as the page takes them."""

import math
from collections.abc import Sequence

import numpy as np

from writers.checks import one_of
from writers.read import charts, names
from writers.read.charts import Chart, ClassChart, Look
from writers.read.sweep import Group, Sweep
from writers.viewer.overview import Json
from writers.viewer.watch import Watch


def points(groups: Sequence[Group]) -> int:
    """Of each curve, at any zoom and for any length of run. Many are readable only with fewer."""
    return 250 if sum(len(group.runs) for group in groups) <= 2 else 100


def chart(watch: Watch, question: Json) -> Json:
    groups = _groups(watch, question)
    label, *span = question["zoom"] or [None]
    limits = question["limits"]
    look = Look(
        x=one_of("x", question["x"], charts.X_CHOICES),
        smoothing=min(max(float(question["smooth"]), 0), 0.999),
        log_x=bool(question["logx"]),
        log_y={"log": True, "linear": False}.get(question["y"]),
        span=(float(span[0]), float(span[1])) if span else None,
        span_label=label,
        limits=(float(limits[0]), float(limits[1])) if limits else None,
        clips=not question["outliers"],
        points=points(groups),
        superseded=bool(question["superseded"]),
        alerts=True,
    )
    made = charts.chart(question["name"], groups, look)
    return describe_chart(made) | {"logX": look.log_x}


def classes(watch: Watch, question: Json) -> Json:
    groups = _groups(watch, question)
    series = Sweep([run for group in groups for run in group.runs]).series
    _, families = names.arrange(series, [n for n in question["names"] if n in series], False)
    if not families:
        return {"classes": [], "values": []}
    return describe_classes(charts.class_chart(families[0], groups))


def describe_chart(made: Chart) -> Json:
    traces = [
        {"group": group, "kind": kind, "name": name}
        | {field: listed(values) for field, values in line._asdict().items()}
        for group, kind, name, line in made.traces
    ]
    return {
        **{"title": made.title, "xLabel": made.x_label, "logX": False, "logY": made.log_y},
        **{"span": made.span, "limits": made.limits, "traces": traces},
        "marks": [{"group": g, "x": x, "kind": m.kind, "text": m.text} for g, x, m in made.marks],
        "outliers": [
            {"group": g, "x": x, "value": value, "isAbove": up}
            for g, (x, value, up) in made.outliers
        ],
    }


def describe_classes(made: ClassChart) -> Json:
    return {"title": made.title, "classes": made.classes, "values": [*map(listed, made.values.T)]}


def listed(values: np.ndarray | None) -> list[float | None] | None:
    return None if values is None else [v if math.isfinite(v) else None for v in values.tolist()]


def _groups(watch: Watch, question: Json) -> list[Group]:
    return [Group(each["label"], watch.runs(each["runs"])) for each in question["legend"]]
