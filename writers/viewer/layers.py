"""A family as a heat map, and what went wrong first, as the page takes them."""

import numpy as np

from writers.read import charts, families
from writers.read.explain import explain, surroundings
from writers.read.stored_run import StoredRun
from writers.read.sweep import QueryError, Sweep
from writers.viewer.curves import listed
from writers.viewer.overview import Json, arranged
from writers.viewer.watch import Watch

_MAX_ROWS = 200


def family(watch: Watch, question: Json) -> Json:
    run, (label, *span) = watch.run(question["run"]), question["zoom"] or [None]
    found = [
        e
        for e in arranged(Sweep(watch.runs(question["runs"]))).families
        if e.title == question["title"]
    ]
    steps = (float(span[0]), float(span[1])) if label == "step" else None
    key = "family", question["title"], steps
    made = (
        watch.sparingly(run, key, lambda: families.map_of(run, found[0], steps)) if found else None
    )
    if made is None:
        return {"labels": []}
    texts = [[f"{value:.4g}" for value in row] for row in made.values.tolist()]
    with np.errstate(divide="ignore"):
        shades = np.log10(made.ratios).round(2)
    owners, places = np.unique(made.owners, return_inverse=True)
    return {
        **{"labels": made.labels, "edges": made.edges.tolist(), "unusual": made.unusual},
        **{"values": texts, "shades": [*map(listed, shades)], "broken": np.isinf(shades).tolist()},
        "names": [made.names[owner] for owner in owners.tolist()],
        "owners": places.reshape(made.owners.shape).tolist(),
    }


def explanation(watch: Watch, question: Json) -> Json:
    """Of a run's first trouble or, after a click, of the most unusual value near that."""
    runs, step = watch.runs(question["runs"]), None
    if not runs:
        raise QueryError("Choose a run.")
    if name := question["name"]:
        span = float(question["span"][0]), float(question["span"][1])
        run, step = _clicked(runs, name, question["x"], span)
    else:
        run = runs[0]
    found = watch.sparingly(run, ("explain", step), lambda: explain(run, step))
    state, output = ([], []) if found.step is None else surroundings(run, found.step)
    rows = [[name, at, f"{value:.4g}", f"{usual:.4g}"] for name, at, value, usual in found.rows()]
    return {
        **{"run": run.name, "step": found.step, "lines": [*found.lines, *state]},
        **{"rows": rows[:_MAX_ROWS], "count": len(rows), "output": "\n".join(output)},
    }


def _clicked(
    runs: list[StoredRun], name: str, x: str, span: tuple[float, float]
) -> tuple[StoredRun, int]:
    """A click is many steps wide. It means the first value that isn't finite, or the furthest."""
    axes = {run.series[name].axis for run in runs if name in run.series}
    ruler, found = charts.Ruler(charts.Look(x), axes), []
    for run in runs:
        for curve in run.curves([name]).values():
            xs = ruler.xs(run, curve)
            distances = np.nan_to_num(np.maximum(span[0] - xs, xs - span[1]), nan=np.inf).clip(0)
            near = np.flatnonzero(distances == distances.min())
            with np.errstate(all="ignore"):
                around = curve.values[max(near[0] - 100, 0) : near[-1] + 100]
                usual = np.median(np.append(around[np.isfinite(around)], 0))
                oddness = np.nan_to_num(
                    np.abs(curve.values[near] - usual), nan=np.inf, posinf=np.inf
                )
            place = near[oddness.argmax()]
            found.append((-distances[place], oddness.max(), run, int(curve.clocks[place])))
    if not found:
        raise QueryError(f"These runs have no {name}.")
    return max(found, key=lambda each: each[:2])[2:]
