"""One run: what made it, how it ended, and its config beside another's."""

import time
from typing import Any

from writers.read import code, configs
from writers.read.stored_run import StoredRun
from writers.read.story import last_output, story
from writers.read.sweep import Column
from writers.urls import as_typed
from writers.viewer.overview import Json
from writers.viewer.watch import Watch

_OUTPUT_LINES = 200
_ATTEMPTS = ["attempt", "status", "from step", "started", "ended", "host", "commit", "command"]


def details(watch: Watch, question: Json) -> Json:
    run = watch.run(question["run"])
    pair = [run, *watch.runs([question["other"]])]
    config = []
    for key in dict.fromkeys(key for each in pair for key in each.settings):
        values = [Column("key", key).of(each) for each in pair]
        differs = len(set(map(configs.comparable, values))) > 1
        config.append({"cells": [key, *map(configs.as_text, values)], "differs": differs})
    versions = run.attempts[-1]["versions"] if run.attempts else None
    starts = run.starts()
    rows = [_attempt(a, starts.get(a["attempt"], a["start_iter"])) for a in run.attempts]
    return {
        "story": [
            *story(run, with_traceback=False),
            f"Folder: {as_typed(run.folder)}",
            *(["Versions: " + ", ".join(map(" ".join, versions.items()))] if versions else []),
        ],
        "attempts": {"columns": _ATTEMPTS, "rows": rows},
        "tracebacks": [[a["attempt"], a["traceback"]] for a in run.attempts if a["traceback"]],
        "config": config,
        "labels": run.labels._asdict(),
        "output": "\n".join(last_output(run, _OUTPUT_LINES)),
        **_code(*pair),
    }


def _code(run: StoredRun, other: StoredRun | None = None) -> Json:
    if other is not None:
        return {"code": code.differences([run, other]), "diff": code.between(run, other)}
    setup = code.setup_of(run)
    return {"code": [*map(list, code.facts_of(setup).items())], "diff": setup["diff"] or ""}


def _attempt(facts: dict[str, Any], start: int | None) -> list[Any]:
    times = [facts[key] for key in ("started", "ended")]
    return [
        facts["attempt"],
        " by ".join(filter(None, [facts["status"], facts["signal"]])),
        start,
        *(each and time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(each)) for each in times),
        facts["host"],
        (facts["commit"] or "")[:12] + " with changes" * bool(facts["dirty"]),
        facts["command"],
    ]
