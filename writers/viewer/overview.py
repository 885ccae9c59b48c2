"""What the page shows before any curve: the table of runs, the legend and the list of charts."""

import re
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from writers.checks import one_of
from writers.events.scalars import remembered
from writers.read import configs, legend, names
from writers.read.charts import twin_of
from writers.read.names import Arranged, Rank
from writers.read.standings import Standings
from writers.read.stored_run import StoredRun
from writers.read.sweep import Column, Group, NoMatch, QueryError, Sweep
from writers.viewer.run_table import MAX_METRICS, swept_keys, table, telling_keys
from writers.viewer.watch import Watch

Json = dict[str, Any]
T = TypeVar("T")

_ALL_UP_TO, _BEST_ROWS = 24, 10  # what is chosen at first
_MAX_HEADLINE_CHARTS, _MAX_FOUND = 6, 5000
_WORD = re.compile(r"""(?:(?<==)'[^']*'|"[^"]*"|[^\s"])+""")
_SECTIONS = {Rank.OTHER_LOSS: "Losses", Rank.HOUSEKEEPING: "Time and counters"}


def overview(watch: Watch, question: Json) -> Json:
    watch.look()
    every = watch.with_earlier if question["earlier"] else watch.latest
    earlier = len(watch.with_earlier.runs) - len(watch.latest.runs)
    answer: Json = {"title": watch.title, "total": len(every.runs), "earlier": earlier}
    answer |= _chosen(watch, question) if every.runs else {}
    return answer | {"problems": watch.problems(), "remarks": watch.remarks()}


class Choice:
    """The runs that the page's fields ask for, in their order.

    A field that is wrong is left out and named, so that the page stays whole while typing.
    """

    def __init__(self, watch: Watch, question: Json) -> None:
        self.mistakes: list[QueryError] = []
        self.every = every = watch.with_earlier if question["earlier"] else watch.latest
        sound, sweep = list[str](), every
        for condition in (e for word in _conditions(question["where"]) for e in every.parted(word)):
            found = self._unless_wrong(partial(every.where, [*sound, condition]), sweep)
            sound, sweep = sound + [condition] * (found is not sweep), found
        if only := set(question["only"]):
            if not (runs := [run for run in sweep.runs if run.name in only]):
                self.mistakes.append(
                    NoMatch("None of the runs that are selected under Sweep fits.")
                )
            sweep = Sweep(runs) if runs else sweep
        self.sweep, self.is_empty = sweep, any(isinstance(e, NoMatch) for e in self.mistakes)
        self.by = by = self._unless_wrong(lambda: every.grouping(question["group"]), list[Column]())
        ends = {name: one_of("best", end, ("min", "max")) for name, end in question["ends"].items()}
        self.usual = self.standings = Standings(sweep, None, by, ends=ends)
        metrics, sort = self.usual.metrics, self.usual.order and str(self.usual.order)
        if patterns := question["metrics"].replace(",", " ").split():
            more = self._unless_wrong(lambda: sweep.metrics(patterns), list[str]())
            if len(more) > MAX_METRICS:
                self.mistakes.append(
                    QueryError(f"The first {MAX_METRICS} of {len(more):,} are shown.")
                )
            metrics = list(dict.fromkeys([*more[:MAX_METRICS], *metrics]))
        for wanted in [*filter(None, [question["sort"]]), *[sort] * bool(patterns)]:
            with suppress(QueryError):  # a filter may have taken the column away
                self.standings = Standings(sweep, metrics, by, wanted, ends=ends)
                break

    def _unless_wrong(self, read: Callable[[], T], usual: T) -> T:
        try:
            return read()
        except QueryError as error:
            self.mistakes.append(error)
            return usual


def _chosen(watch: Watch, question: Json) -> Json:
    choice = Choice(watch, question)
    if (picked := question["picked"]) is None:
        first = _first_choice(choice.usual)
        picked = ["" if name in question["dropped"] else name for name in first]
    groups, colours = _groups(choice.sweep, choice.by, [] if choice.is_empty else picked)
    chosen = [run for group in groups for run in group.runs]
    nothing: Json = {"rows": [], "notes": [], "troubles": []} if choice.is_empty else {}
    return {
        "mistake": " ".join(map(str, choice.mistakes)),
        "table": table(choice.standings, question["reverse"]) | nothing,
        "groupings": _groupings(choice.every),
        "legend": describe_groups(groups, colours),
        "sections": _sections(shown := Sweep(chosen)),
        "found": _found(shown, question["search"]),
        "stamp": _stamp(chosen),
        "stampOfAll": _stamp(choice.every.runs),
    }


def _stamp(runs: list[StoredRun]) -> int:
    return zlib.crc32(ascii([(r.stored.version, r.status, r.labels) for r in runs]).encode())


def _conditions(typed: str) -> list[str]:
    """Spaces part them, except in quotes. A bare word is looked for in the runs' names."""
    words = _WORD.findall(re.sub(r"\s*([<>!=]+|,)\s*", r"\1", typed))
    found = []
    for word in (word.replace('"', "").strip(",") for word in words):
        bare, rest = re.findall(r"((?:[^,<>=]*(?:,|$))*)(.*)", word, re.S)[0]
        found += ["run=" + ",".join(f"*{e}*" for e in bare.split(",") if e)] * bool(bare)
        found += [rest] * bool(rest)
    return found


def _first_choice(standings: Standings) -> list[str]:
    rows = standings.rows if len(standings.rows) <= _ALL_UP_TO else standings.rows[:_BEST_ROWS]
    return [run.name for row in rows for run in row.runs]


def _groups(sweep: Sweep, by: list[Column], picked: list[str]) -> tuple[list[Group], list[str]]:
    """As far as it can, a run keeps its colour whichever others are chosen.

    Of many, colours go in the order of `picked`, in which an empty name holds a free one's place.
    """
    every, wanted = sweep.groups(by), set(picked)
    kept = [each._replace(runs=[run for run in each.runs if run.name in wanted]) for each in every]
    groups, count = [each for each in kept if each.runs], len(legend.PALETTE)
    if len(every) > count >= len(groups):
        owners = {run.name: place for place, each in enumerate(groups) for run in each.runs}
        slots = list(dict.fromkeys(owners.get(name, ~at) for at, name in enumerate(picked)))
        if any(place >= 0 for place in slots[count:]):
            slots = [place for place in slots if place >= 0]
        taken = {at: groups[place] for at, place in enumerate(slots) if place >= 0}
        return list(taken.values()), [legend.PALETTE[at] for at in taken]
    if len(every) > _ALL_UP_TO:
        return groups, legend.colours(sweep, groups)
    return groups, [c for c, e in zip(legend.colours(sweep, every), kept, strict=True) if e.runs]


def describe_groups(groups: Sequence[Group], colours: Sequence[str]) -> Json:
    heading, labels = legend.labels(groups) if groups else ("", [])
    entries = [
        {"label": each.label, "brief": brief, "colour": colour, "runs": [r.name for r in each.runs]}
        for each, brief, colour in zip(groups, labels, colours, strict=True)
    ]
    return {"heading": heading, "groups": entries}


def _groupings(sweep: Sweep) -> list[list[str]]:
    """The value and the label of each choice."""
    keys = telling_keys(sweep.runs, [Column("key", key) for key in sweep.keys])[0]
    others = [str(k) for k in swept_keys(sweep.runs, sweep.keys) if not configs.is_seed(k.name)]
    has_seeds = any(configs.is_seed(key.name) for key in keys)
    found = [[",".join(others), "all but the seed"]] * (has_seeds and len(others) > 1)
    found += [[str(key), key.name] for key in keys] + [["status", "status"]]
    found += [["tag", "tag"]] * any(run.labels.tags for run in sweep.runs)
    return found + [["parent", "parent"]] * any(run.parent for run in sweep.runs)


def arranged(sweep: Sweep) -> Arranged:
    """All but its headlines. It is worked out again only once a run has changed."""
    return _arranged(*[run.series for run in sweep.runs], *sweep.runs)[1]


@remembered
def _arranged(*series_and_runs: Any) -> tuple[list[str], Arranged]:
    sweep = Sweep(series_and_runs[len(series_and_runs) // 2 :])
    series = sweep.series
    first = [*dict.fromkeys([*sweep.headlines(), *names.headlines(series)])][:_MAX_HEADLINE_CHARTS]
    first = [name for name in first if not series[name].family]
    rest = [name for name in names.pick(series, ["*"]) if name not in first]
    singles, families = names.arrange(series, rest)
    stand_ins = {twin: name for name in [*singles, *first] if (twin := twin_of(name, sweep))}
    first = list(dict.fromkeys(stand_ins.get(name, name) for name in first))
    singles = [name for name in singles if name not in stand_ins and name not in first]
    return first, Arranged(singles, families)


def _sections(sweep: Sweep) -> list[Json]:
    first, (singles, families) = _arranged(*[run.series for run in sweep.runs], *sweep.runs)
    parts: dict[str, list[str]] = {}
    for name in singles:
        prefix, slash, _ = name.partition("/")
        rank = names.rank(sweep.series[name])
        other = "Evaluation" if rank <= Rank.OTHER_EVALUATION else _SECTIONS.get(rank, "Other")
        parts.setdefault(prefix + slash if slash else other, []).append(name)
    found = [
        {"title": title, "kind": "curves", "names": each, "count": len(each)}
        for title, each in [("Headline", first), *parts.items()]
        if each
    ]
    for title, members, is_of_classes in families:
        own = {"title": f"{title} by class", "kind": "classes", "names": list(members)}
        as_one = {"title": title, "kind": "family", "names": []}
        found.append((own if is_of_classes else as_one) | {"count": len(members)})
    return found


def _found(sweep: Sweep, search: str) -> Json | None:
    """The names that have each word, of any part between "|" or "or". That very name is first."""
    if not search.strip():
        return None
    fitting = set[str]()
    for part in filter(str.strip, re.split(r"\||\sor\s", search.lower())):
        found = list(sweep.series)
        for word in re.split(r"[\s*]+", part):
            found = [name for name in found if word in name.lower()]
        fitting.update(found)
    found = [name for name in sweep.series if name in fitting]
    found = sorted(names.ranked(map(sweep.series.__getitem__, found)), key=search.__ne__)
    return {"names": found[:_MAX_FOUND], "count": len(found), "search": search}
