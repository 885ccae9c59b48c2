"""The figure of `writers plot` and of ``.plot()``."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from writers.read import charts
from writers.read.charts import Look
from writers.read.legend import colours
from writers.read.sweep import Column, QueryError, Sweep

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_CHARTS = 100


def look_of(x: str, smooth: float, log_x: bool, log_y: bool | None, xlim: Any, ylim: Any) -> Look:
    if x not in charts.X_CHOICES:
        raise QueryError(f"x must be {' or '.join(charts.X_CHOICES)}, not {x!r}")
    if not 0 <= smooth < 1:
        raise QueryError(f"smooth must be from 0 to below 1, not {smooth:g}")
    for flag, span, is_log in [("xlim", xlim, log_x), ("ylim", ylim, log_y)]:
        if span and not (0 if is_log else -math.inf) < span[0] < span[1] < math.inf:
            raise QueryError(f"{flag} needs a lower number and a higher, above 0 for a log scale")
    log_y = False if ylim and ylim[0] <= 0 else log_y
    return Look(x, smooth, log_x, log_y, xlim and tuple(xlim), limits=ylim and tuple(ylim))


def figure_of(
    sweep: Sweep, patterns: Sequence[str] | None, by: Sequence[Column], look: Look
) -> tuple["Figure", list[str]]:
    """With the titles of the charts that are left out."""
    from writers.read.drawing import draw

    groups, (plan, others) = sweep.groups(by), charts.plan(sweep, patterns)
    if len(plan) > _MAX_CHARTS:
        raise QueryError(f"{len(plan):,} charts are over the limit of {_MAX_CHARTS}; pick with -m")
    made = [charts.planned(each, sweep, groups, look) for each in plan]
    if look.x == "time" and not any(math.isfinite(each.began()) for each in sweep.runs):
        raise QueryError("these logs have no wall times; use --x step")
    return draw(made, groups, colours(sweep, groups), look), others
