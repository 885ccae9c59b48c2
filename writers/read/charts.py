"""What a chart shows, for `writers plot`, the viewer and the report to draw."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from writers.read import lines, names, scales
from writers.read.curves import Curve
from writers.read.lines import Line, Span
from writers.read.names import Family, Rank
from writers.read.stored_run import Mark, StoredRun
from writers.read.sweep import Group, Sweep

X_CHOICES = ("axis", "step", "time")
MAX_CHARTS = 24  # unless names were asked for

_MAX_MEMBERS = 60  # of a family, that one run's chart draws one by one
_MAX_MARKS = 200


class Look(NamedTuple):
    x: str = "axis"
    smoothing: float = 0
    log_x: bool = False
    log_y: bool | None = None  # by default, where the values span much
    span: Span | None = None
    span_label: str | None = None  # the x axis that `span` is for, if not any
    limits: Span | None = None  # of y; by default, the usual values'
    clips: bool = True
    points: int = 150
    superseded: bool = False
    alerts: bool = False


class Trace(NamedTuple):
    group: int
    kind: str  # curve, validation, superseded, member, or the fewer runs that go on in a group
    name: str
    line: Line


class Chart(NamedTuple):
    title: str
    x_label: str
    traces: list[Trace]
    marks: list[tuple[int, float, Mark]]  # each with its group and its x
    log_y: bool
    span: Span | None
    limits: Span | None
    outliers: list[tuple[int, scales.Outlier]]  # each with its group


class ClassChart(NamedTuple):
    """Each class's last value. `values` has a row for each group, and NaN where there is none."""

    title: str
    classes: list[str]
    values: np.ndarray


def plan(sweep: Sweep, patterns: Sequence[str] | None) -> tuple[list[str | Family], list[str]]:
    """A name or a family for each chart, the most important first, and the titles left out."""
    metrics = sweep.metrics(patterns)
    is_short = bool(patterns) and len(metrics) <= MAX_CHARTS
    singles, families = (metrics, []) if is_short else names.arrange(sweep.series, metrics)
    stand_ins: dict[str | None, str | Family] = {twin_of(name, sweep): name for name in singles}
    if not is_short:
        stand_ins |= {
            name: each for each in _evaluated_once(sweep, singles) for name in each.members
        }
    parts: list[list[str | Family]] = [[], [*families], [], []]
    seen = set()
    for name in singles:
        subject, rank = stand_ins.get(name, name), names.rank(sweep.series[name])
        part = 0 if patterns or rank <= Rank.OTHER_LOSS else 3 if rank == Rank.HOUSEKEEPING else 2
        if _title(subject) not in seen:
            seen.add(_title(subject))
            parts[part].append(subject)
    every = [subject for part in parts for subject in part]
    count = len(every) if patterns else min(len(every) - len(parts[3]) or len(every), MAX_CHARTS)
    return every[:count], [_title(subject) for subject in every[count:]]


def _title(subject: str | Family) -> str:
    return subject if isinstance(subject, str) else subject.title


def _evaluated_once(sweep: Sweep, metrics: list[str]) -> list[Family]:
    """One point is no curve, so such scores share a chart with those of the same prefix."""
    once = [
        name
        for name in metrics
        if names.is_evaluation(name) and names.direction(sweep.series[name]) == "max"
        if all(len(c.steps) == 1 for run in sweep.runs for c in run.curves([name]).values())
    ]
    kin: dict[str, dict[str, str]] = {}
    for name in once:
        prefix, slash, rest = name.rpartition("/")
        kin.setdefault(f"{prefix}{slash}*", {})[name] = rest
    return [Family(title, members, True) for title, members in kin.items() if len(members) > 2]


def twin_of(name: str, sweep: Sweep) -> str | None:
    """The same metric on the validation set, which shares its chart."""
    found = [sweep.series[each] for each in names.twins(name) if each in sweep.series]
    return next((each.name for each in found if each.axis == sweep.series[name].axis), None)


def class_chart(family: Family, groups: Sequence[Group]) -> ClassChart:
    """The best class comes first."""
    values = np.full((len(groups), len(family.members)), np.nan)
    for row, group in zip(values, groups, strict=True):
        scores = [run.scores(family.members) for run in group.runs]
        for place, name in enumerate(family.members):
            found = [each[name].last.value for each in scores if name in each]
            if found := [value for value in found if np.isfinite(value)]:
                row[place] = sum(found) / len(found)
    order = np.argsort(-np.nan_to_num(np.fmax.reduce(values), nan=-np.inf), kind="stable")
    classes = list(family.members.values())
    return ClassChart(family.title, [classes[place] for place in order], values[:, order])


def planned(
    subject: str | Family, sweep: Sweep, groups: Sequence[Group], look: Look
) -> Chart | ClassChart:
    """The chart for an entry of `plan`."""
    if isinstance(subject, str):
        return chart(subject, groups, look, twin_of(subject, sweep))
    return class_chart(subject, groups) if subject.is_of_classes else chart(subject, groups, look)


def chart(
    subject: str | Family, groups: Sequence[Group], look: Look, twin: str | None = None
) -> Chart:
    title = _title(subject)
    members = list(subject.members) if isinstance(subject, Family) else [subject]
    runs = [run for group in groups for run in group.runs]
    series = [run.series[name] for run in runs for name in members if name in run.series]
    ruler = Ruler(look, {each.axis for each in series})
    traces, marks, means = list[Trace](), [], []
    for number, group in enumerate(groups):
        own, twins = list[Line](), list[Line]()
        for run in group.runs:
            curves = run.curves([*members, twin] if twin else members)
            twins += [ruler.line(run, curves.pop(twin))] if twin in curves else []
            found = {name: ruler.line(run, curve) for name, curve in curves.items()}
            if len(members) > 1 and len(runs) == 1 and len(found) <= _MAX_MEMBERS:
                traces += [Trace(number, "member", n, ruler.thin(e)) for n, e in found.items()]
            elif len(members) > 1 and found:
                own.append(lines.across(list(found.values()), is_a_group=False))
            else:
                own += found.values()
            for curve in run.superseded(title) if look.superseded and title in run.series else ():
                traces.append(
                    Trace(number, "superseded", title, ruler.thin(ruler.line(run, curve)))
                )
            for curve in list(curves.values())[:1]:
                events = [*run.marks(), *(run.alerts() if look.alerts else ())][-_MAX_MARKS:]
                marks += [(number, x, mark) for x, mark in ruler.place(run, curve, events)]
        for kind, name, each in [("curve", title, own), ("validation", twin, twins)]:
            if len(each) > 1:
                mean = ruler.thin(lines.across(each), is_a_mean=True)
                means.append((number, [*map(ruler.thin, each)], mean))
                line, rest = lines.split_at_first_end(mean, each)
                traces.append(Trace(number, kind, name or "", line))
                traces += [Trace(number, "fewer runs", name or "", rest)] if rest else []
            elif each:
                traces.append(Trace(number, kind, name or "", ruler.thin(each[0])))
    standing = [each for each in traces if each.kind != "superseded"]
    drawn = [each.line for each in standing]
    first = series[0] if series else None
    is_a_rate = first is not None and names.rank(first) == Rank.RATE
    is_a_score = first is not None and names.direction(first) == "max"
    log_y = look.log_y
    if log_y is None:
        log_y = not is_a_score and not (is_a_rate and len(drawn) < 2) and scales.wants_log(drawn)
    is_bounded = is_a_score and all(np.abs(line.ys).max(initial=0) <= 100 for line in drawn)
    limits = look.limits
    if limits is None and look.clips and not (is_a_rate or is_bounded):
        limits = scales.usual_range(drawn, log_y)
    off = [(t.group, each) for t in standing if limits for each in scales.outliers(t.line, limits)]
    for number, seeds, mean in () if is_a_rate or is_bounded else means:
        found_off = scales.spikes(seeds, mean, limits or scales.extent(drawn), log_y)
        off += [(number, each) for each in found_off]
    title += f" and {twin}" if twin and twin != f"val/{title}" else ""
    return Chart(title, ruler.label, traces, marks, log_y, ruler.span, limits, off)


class Ruler:
    """The x axis of one chart. Runs that disagree on a name's own axis meet on the step."""

    def __init__(self, look: Look, axes: set[str | None]) -> None:
        self._look = look
        self._axis = next(iter(axes)) if look.x == "axis" and len(axes) == 1 else None
        self.label = "minutes since the start" if look.x == "time" else self._axis or "step"
        self.span = look.span if look.span_label in (None, self.label) else None

    def line(self, run: StoredRun, curve: Curve) -> Line:
        return lines.whole(self.xs(run, curve), curve.values, self._look.smoothing)

    def thin(self, line: Line, is_a_mean: bool = False) -> Line:
        return lines.thinned(line, self._look.points, self.span, self._look.log_x, is_a_mean)

    def place(self, run: StoredRun, curve: Curve, marks: list[Mark]) -> list[tuple[float, Mark]]:
        if not marks:
            return []
        if is_time := self._look.x == "time":  # the same curve for every chart
            curve = next(iter(run.curves(list(run.series)[:1]).values()), curve)
        xs, at = self.xs(run, curve), [float(mark.iteration) for mark in marks]
        if not np.array_equal(xs, curve.clocks):
            at = np.interp(at, np.maximum.accumulate(curve.clocks), xs).tolist()
        for place, mark in enumerate(marks if is_time else ()):
            at[place] = at[place] if mark.time is None else (mark.time - run.began()) / 60
        low, high = self.span or (-np.inf, np.inf)
        return [(x, mark) for x, mark in zip(at, marks, strict=True) if low <= x <= high]

    def xs(self, run: StoredRun, curve: Curve) -> np.ndarray:
        if self._look.x == "time":
            return (curve.times - run.began()) / 60
        return curve.xs if self._axis else curve.steps.astype(float)
