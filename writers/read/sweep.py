"""Several runs together: what differs between them, and choosing and grouping them by it."""

import operator
import re
from collections.abc import Callable, Sequence
from difflib import SequenceMatcher
from functools import cached_property
from typing import Any, NamedTuple

from writers.events.names import Series, matches
from writers.read import configs, names
from writers.read.stored_run import StoredRun
from writers.urls import as_typed

MISSING: Any = type("Missing", (), {"__repr__": lambda _: "-"})()

_MAX_HEADLINES, _MAX_LABEL_KEYS, _MAX_LABEL, _MAX_NEAREST = 4, 3, 48, 3
_MAX_SWEPT_KEYS = 8  # runs that differ in more are different jobs
_CONDITION = re.compile(r"\s*(.+?)\s*(!=|<=|>=|==?|<|>)\s*(.*?)\s*", re.S)
_NEXT_CONDITION = re.compile(r",(?=\s*[\w./:@-]+\s*(?:[<>=]|!=))")
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_OWN: dict[str, Callable[[StoredRun], Any]] = {
    "run": lambda run: run.name,
    "status": lambda run: run.status,
    "step": lambda run: MISSING if run.step is None else run.step,
    "tag": lambda run: ", ".join(run.labels.tags) or MISSING,
    "parent": lambda run: run.parent.line[0] if run.parent else MISSING,
    "forked_at": lambda run: run.parent.step if run.parent else MISSING,
    "ancestor": lambda run: ", ".join(run.parent.line) if run.parent else MISSING,
}
_LISTS: dict[str, Callable[[StoredRun], Sequence[str]]] = {
    "tag": lambda run: run.labels.tags,
    "ancestor": lambda run: run.parent.line if run.parent else (),
}


class QueryError(ValueError):
    """What was asked for doesn't fit the runs. The message says why."""


class NoMatch(QueryError):
    """A condition is sound, and no run meets it."""


class Group(NamedTuple):
    """The runs that share some values. Without grouping, each run is one."""

    label: str
    runs: list[StoredRun]
    shared: tuple[tuple[str, str], ...] = ()  # the keys and values that make the label


class Column(NamedTuple):
    """Anything that runs can be chosen, grouped or sorted by."""

    kind: str  # own, key, last, best, or at: when another metric was best
    name: str

    @property
    def is_metric(self) -> bool:
        return self.kind in ("last", "best", "at")

    def __str__(self) -> str:
        """As `Sweep.column` takes it."""
        return {"own": "{}", "key": "config.{}"}.get(self.kind, f"{{}}:{self.kind}").format(
            self.name
        )

    def of(self, run: StoredRun) -> Any:
        if self.kind == "own":
            return _OWN[self.name](run)
        if self.kind == "key":
            return run.settings.get(self.name, MISSING)
        point = getattr(run.scores([self.name]).get(self.name), self.kind, None)
        return point.value if point else MISSING


TAG = Column("own", "tag")
LINEAGE = Column("own", "parent"), Column("own", "forked_at")


class Sweep:
    def __init__(self, runs: Sequence[StoredRun]) -> None:
        self.runs = list(runs)

    @cached_property
    def series(self) -> dict[str, Series]:
        """Of all runs. One run's `best` for a name counts for the others."""
        found: dict[str, Series] = {}
        for run in self.runs:
            own = run.series
            found |= {k: v for k, v in own.items() if v.best or k not in found} if found else own
        return found

    @cached_property
    def keys(self) -> list[str]:
        """The config keys that differ."""
        if len(self.runs) < 2:
            return []
        return configs.differing_keys([run.settings for run in self.runs])

    def headlines(self) -> list[str]:
        """The main scores and losses. Of too many, those that most runs have."""
        folds = {name for run in self.runs for each in run.folds.values() for name in each}
        main = names.headlines(
            {k: v for k, v in self.series.items() if k not in folds} if folds else self.series
        )
        if len(main) <= _MAX_HEADLINES:
            return main
        losses = [name for name in main if names.rank(self.series[name]) == names.Rank.LOSS]
        kept = sorted(main, key=lambda n: -sum(n in run.series for run in self.runs))
        kept = [*dict.fromkeys([*[name for name in kept if name in losses][:1], *kept])]
        return [name for name in main if name in kept[:_MAX_HEADLINES]]

    def metrics(self, patterns: Sequence[str] | None) -> list[str]:
        """The names that match, or all. The most important come first."""
        if not self.series:
            where = as_typed(self.runs[0].folder) if len(self.runs) == 1 else "these runs"
            raise QueryError(f"no scalar has been recorded in {where} yet")
        if not (found := names.pick(self.series, patterns or ["*"])):
            wanted = " or ".join(patterns or ())
            raise QueryError(f"no metric matches {wanted}. {_suggest(wanted, list(self.series))}")
        return found

    def column(self, name: str, sorts: bool = False) -> Column:
        """A config key may be given by its end, and in any case. It counts before a metric.

        If it `sorts`, a metric means its best, and counts before a key that never differs.
        """
        metric_means = "best" if sorts else "last"
        bare = name.removeprefix("metric.")
        metric, _, part = bare.rpartition(":")
        if part in ("last", "best") and metric in self.series:
            return Column(part, metric)
        if name in _OWN and (self._has(name) or not self._fitting(name)):
            return Column("own", name)
        if bare != name and bare in self.series and name not in self._every_key:
            return Column(metric_means, bare)
        key = name if name in self._every_key else name.removeprefix("config.")
        fitting = self._fitting(key)
        if name in self.series:  # our own settings don't stand in a metric's way
            fitting = [each for each in fitting if not configs.is_ours(each)]
        differing = [each for each in fitting if each in self.keys]
        fitting = differing if sorts and name in self.series else fitting
        for found in ([key] if key in fitting else [], differing, fitting):
            if len(found) == 1:
                return Column("key", found[0])
        if fitting:
            choices = (differing or fitting)[:6] + [f"metric.{name}"] * (name in self.series)
            raise QueryError(f"{name} may be {' or '.join(choices)}")
        if name in self.series:
            return Column(metric_means, name)
        keys = [*self.keys, *configs.short_keys(self.keys).values(), *self._every_key]
        kind, known = "config key or metric", [*self.keys, *_OWN, *self.series, *keys]
        if name != bare or name != key:
            kind, known = ("metric", [*self.series]) if name != bare else ("config key", keys)
        raise QueryError(f"{name} is no {kind}. {_suggest(min(bare, key, key=len), known)}")

    def _has(self, own: str) -> bool:
        """If no run has a tag or a parent, the word may be a config's key."""
        return own == "step" or any(_OWN[own](run) is not MISSING for run in self.runs)

    @cached_property
    def _every_key(self) -> dict[str, None]:
        return dict.fromkeys(key for run in self.runs for key in run.settings)

    def _fitting(self, ending: str) -> list[str]:
        return [key for key in self._every_key if f".{key.lower()}".endswith(f".{ending.lower()}")]

    def where(self, conditions: Sequence[str]) -> "Sweep":
        """The runs that meet all, such as ``lr=0.1,0.01``, ``run!=old*`` or ``val/loss<0.2``."""
        runs = self.runs
        for condition in (part for each in conditions for part in self.parted(each)):
            if not (found := _CONDITION.fullmatch(condition)):
                raise QueryError(f"{condition!r} is not KEY=VALUE, nor the same with !=, < or >")
            column, relation, wanted = self.column(found[1]), found[2], found[3]
            values = [column.of(run) for run in runs]
            if column.kind == "own" and column.name in _LISTS:
                runs = [run for run in runs if _has_one(column.name, run, relation, wanted)]
            else:
                runs = [r for r, v in zip(runs, values, strict=True) if _meets(v, relation, wanted)]
            if not runs:
                seen = [*dict.fromkeys(map(configs.as_text, sorted(values, key=configs.sort_key)))]
                listed = ", ".join(seen[:10]) + ", ..." * (len(seen) > 10)
                is_both = column.kind == "key" and found[1] in self.series
                hint = f". For the metric, write metric.{found[1]}" * is_both
                raise NoMatch(f"no run has {condition}: {column.name} is {listed}{hint}")
        return Sweep(runs) if conditions else self

    def parted(self, condition: str) -> list[str]:
        """``a=1,b<2`` is two conditions, unless a run has the value ``1,b<2``."""
        parts, found = _NEXT_CONDITION.split(condition), _CONDITION.fullmatch(condition)
        values = (value for run in self.runs for value in run.settings.values())
        return [condition] if parts[1:] and found and found[3] in values else parts

    def grouping(self, keys: Sequence[str]) -> list[Column]:
        """Each of `keys` may be several, with commas between them."""
        parts = [part.strip() for each in keys for part in each.split(",") if part.strip()]
        return list(dict.fromkeys(map(self.column, parts)))

    def groups(self, by: Sequence[Column]) -> list[Group]:
        """Without columns, each run is labelled by the keys that tell it apart, if few do."""
        if by:
            return self._grouped(by)
        telling, count = list[Column](), 1
        swept = self.keys if len(self.keys) <= _MAX_SWEPT_KEYS else []
        for column in (Column("key", key) for key in swept):
            if len(telling) <= _MAX_LABEL_KEYS and count < len(self.runs):
                finer = len(self._grouped([*telling, column]))
                telling, count = telling + [column] * (finer > count), finer
        if telling and len(telling) <= _MAX_LABEL_KEYS and count == len(self.runs):
            groups = self._grouped(telling)
            if all(len(label) <= _MAX_LABEL and run.settings for label, (run,), _ in groups):
                return groups
        return [Group(run.name, [run]) for run in self.runs]

    def _grouped(self, by: Sequence[Column]) -> list[Group]:
        short = configs.short_keys({*self.keys, *(column.name for column in by)})
        found: dict[tuple[Any, ...], Group] = {}
        for run in self.runs:
            values = [(short[column.name], column.of(run)) for column in by]
            shared = tuple((key, configs.as_text(value)) for key, value in values)
            key = tuple(configs.sort_key(value) for _, value in values)
            label = " ".join(map("=".join, shared))
            found.setdefault(key, Group(label, [], shared)).runs.append(run)
        return [found[key] for key in sorted(found)]


def _has_one(kind: str, run: StoredRun, relation: str, wanted: str) -> bool:
    if relation in _ORDERS:
        raise QueryError(f"{kind} takes = or !=, not {relation}")
    return any(_meets(tag, "=", wanted) for tag in _LISTS[kind](run)) != (relation == "!=")


def _meets(value: Any, relation: str, wanted: str) -> bool:
    own = configs.comparable(value, relation in _ORDERS)
    if relation in _ORDERS:
        if not isinstance(bound := configs.comparable(wanted, True), float):
            raise QueryError(f"{relation} needs a number, not {wanted!r}")
        return isinstance(own, float) and _ORDERS[relation](own, bound)

    def plain(text: str) -> str:
        return re.sub(r"""[\s'"()\[\]]""", "", text).lower()

    text = configs.as_text(value)
    is_equal = plain(text) == plain(wanted) or any(
        own == configs.comparable(each, not isinstance(value, str))
        or matches(text.lower(), each.strip().lower())
        or (value is None and each.strip() == "null")
        for each in wanted.split(",")
    )
    return is_equal != (relation == "!=")


def _suggest(wanted: str, known: list[str]) -> str:
    """A name is near if it is spelled alike, or if its last part is."""
    lowered = wanted.lower().strip("*")

    def nearness(name: str) -> float:
        forms = name.lower(), re.split("[./]", name.lower())[-1]
        ratio = max(SequenceMatcher(None, lowered, each).ratio() for each in forms)
        return max(ratio, 0.7 * (len(lowered) > 1 and lowered in forms[0]))

    distinct = list(dict.fromkeys(known))
    scored = sorted(((nearness(name), name) for name in distinct[:5000]), key=lambda e: -e[0])
    if nearest := [name for ratio, name in scored[:_MAX_NEAREST] if ratio >= 0.6]:
        return f"Did you mean {' or '.join(nearest)}?"
    return f"Choose from {', '.join(distinct[:12])}{', ...' * (len(distinct) > 12)}."
