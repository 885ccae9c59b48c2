"""Charts and class tables, as the page takes them."""

import base64
import io
import math
from collections.abc import Sequence

import numpy as np

from writers.checks import one_of
from writers.read import charts, names, sheets
from writers.read.charts import Chart, ClassChart, Look
from writers.read.sweep import Group, Sweep
from writers.viewer.overview import Json
from writers.viewer.watch import Watch

_POINTS_ON_PAPER = 400


def points(groups: Sequence[Group]) -> int:
    """Of each curve, at any zoom and for any length of run. Many are readable only with fewer."""
    return 250 if sum(len(group.runs) for group in groups) <= 2 else 100


def chart(watch: Watch, question: Json) -> Json:
    groups = _groups(watch, question)
    look = _look(question, groups)
    return describe_chart(_chart(question["name"], groups, look)) | {"logX": look.log_x}


def saved(watch: Watch, question: Json) -> Json:
    """A chart as a file, in base64: the figure of `writers plot`, or every value in sight."""
    groups, name = _groups(watch, question), question["name"]
    look = _look(question, groups)._replace(alerts=False, points=_POINTS_ON_PAPER)
    if (form := one_of("format", question["format"], ("svg", "png", "csv"))) == "csv":
        data = sheets.FORMATS["csv"](_values(name, groups, look)).encode(errors="replace")
    else:
        from writers.read.drawing import draw

        colours = [each["colour"] for each in question["legend"]]
        figure = draw([_chart(name, groups, look)], groups, colours, look)
        figure.savefig(file := io.BytesIO(), format=form, dpi=300)
        data = file.getvalue()
    return {"data": base64.b64encode(data).decode()}


def _values(name: str, groups: list[Group], look: Look) -> sheets.Sheet:
    runs = [run for group in groups for run in group.runs]
    wanted = [name, *filter(None, [_twin(name, groups)])]
    ruler = charts.Ruler(look, {run.series[name].axis for run in runs if name in run.series})
    low, high = ruler.span or (-math.inf, math.inf)
    rows, has_x = [], ruler.label != "step"
    for run in runs:
        for own, curve in run.curves(wanted).items():
            columns = curve.steps.tolist(), ruler.xs(run, curve).tolist(), curve.values.tolist()
            rows += [
                [run.name, own, step, *[x] * has_x, value]
                for step, x, value in zip(*columns, strict=True)
                if not (x < low or x > high)
            ]
    return sheets.Sheet(["run", "name", "step", *[ruler.label] * has_x, "value"], rows)


def _chart(name: str, groups: list[Group], look: Look) -> Chart:
    return charts.chart(name, groups, look, _twin(name, groups))


def _twin(name: str, groups: list[Group]) -> str | None:
    runs = [run for group in groups for run in group.runs if name in run.series]
    return next(filter(None, (charts.twin_of(name, Sweep([run])) for run in runs)), None)


def _look(question: Json, groups: list[Group]) -> Look:
    label, *span = question["zoom"] or [None]
    limits = question["limits"]
    return Look(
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
        | {field.replace("_xs", "Xs"): listed(each) for field, each in line._asdict().items()}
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
