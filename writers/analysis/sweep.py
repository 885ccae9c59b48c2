"""Several runs together: what differs between them, and choosing and grouping them by it."""

import operator
import re
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from writers.analysis import configs, names
from writers.analysis.stored_run import StoredRun
from writers.checks import suggest
from writers.events.names import Series, matches

MISSING: Any = type("Missing", (), {"__repr__": lambda _: "-"})()

_MAX_HEADLINES, _MAX_LABEL_KEYS, _MAX_LABEL = 4, 3, 48
_MAX_SWEPT_KEYS = 8  # runs that differ in more are different jobs
_CONDITION = re.compile(r"\s*(.+?)\s*(!=|<=|>=|==?|<|>)\s*(.*?)\s*", re.S)
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_OWN: dict[str, Callable[[StoredRun], Any]] = {
    "run": lambda run: run.name,
    "status": lambda run: run.status,
    "step": lambda run: MISSING if run.step is None else run.step,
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

    kind: str  # own, key, last or best
    name: str

    @property
    def is_metric(self) -> bool:
        return self.kind in ("last", "best")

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


class Sweep:
    def __init__(self, runs: Sequence[StoredRun]) -> None:
        self.runs = list(runs)

    @cached_property
    def series(self) -> dict[str, Series]:
        """Of all runs. One run's `best` for a name counts for the others."""
        found: dict[str, Series] = {}
        for run in self.runs:
            found |= {k: v for k, v in run.series.items() if v.best or k not in found}
        return found

    @cached_property
    def keys(self) -> list[str]:
        """The config keys that differ."""
        if len(self.runs) < 2:
            return []
        return configs.differing_keys([run.settings for run in self.runs])

    def headlines(self) -> list[str]:
        """The main scores and losses. Of too many, those that most runs have."""
        main = names.headlines(self.series)
        if len(main) <= _MAX_HEADLINES:
            return main
        losses = [name for name in main if names.rank(self.series[name]) == names.Rank.LOSS]
        kept = sorted(main, key=lambda n: -sum(n in run.series for run in self.runs))
        kept = [*dict.fromkeys([*[name for name in kept if name in losses][:1], *kept])]
        return [name for name in main if name in kept[:_MAX_HEADLINES]]

    def metrics(self, patterns: Sequence[str] | None) -> list[str]:
        """The names that match, or all. The most important come first."""
        if not self.series:
            where = self.runs[0].folder if len(self.runs) == 1 else "these runs"
            raise QueryError(f"no scalar has been recorded in {where} yet")
        if not (found := names.pick(self.series, patterns or ["*"])):
            wanted = " or ".join(patterns or ())
            raise QueryError(f"no metric matches {wanted}. {_suggest(wanted, list(self.series))}")
        return found

    def column(self, name: str, metric_means: str = "last") -> Column:
        """A config key may be given by its end, and in any case."""
        metric, _, part = name.rpartition(":")
        if part in ("last", "best") and metric in self.series:
            return Column(part, metric)
        if name in _OWN:
            return Column("own", name)
        every = list(dict.fromkeys(key for run in self.runs for key in run.settings))
        is_metric = name in self.series
        if is_metric and (name not in every or metric_means == "best"):
            return Column(metric_means, name)
        name = name if name in every else name.removeprefix("config.")
        ending = f".{name.lower()}"
        fitting = [key for key in every if f".{key.lower()}".endswith(ending)]
        differing = [key for key in fitting if key in self.keys]
        for found in ([name] if name in every else [], differing, fitting):
            if len(found) == 1:
                return Column("key", found[0])
        if fitting:
            raise QueryError(f"{name} may be {' or '.join((differing or fitting)[:6])}")
        known = [*self.keys, *_OWN, *configs.short_keys(self.keys).values(), *self.series, *every]
        raise QueryError(f"{name} is no config key or metric. {_suggest(name, known)}")

    def where(self, conditions: Sequence[str]) -> "Sweep":
        """The runs that meet all, such as ``lr=0.1,0.01``, ``run!=old*`` or ``val/loss<0.2``."""
        runs = self.runs
        for condition in conditions:
            if not (found := _CONDITION.fullmatch(condition)):
                raise QueryError(f"{condition!r} is not KEY=VALUE, nor the same with !=, < or >")
            column, relation, wanted = self.column(found[1]), found[2], found[3]
            values = [column.of(run) for run in runs]
            runs = [r for r, v in zip(runs, values, strict=True) if _meets(v, relation, wanted)]
            if not runs:
                seen = [*dict.fromkeys(map(configs.as_text, sorted(values, key=configs.sort_key)))]
                listed = ", ".join(seen[:10]) + ", ..." * (len(seen) > 10)
                raise NoMatch(f"no run has {condition}: {column.name} is {listed}")
        return Sweep(runs) if conditions else self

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
            found.setdefault(key, Group(" ".join(map("=".join, shared)), [], shared)).runs.append(
                run
            )
        return [found[key] for key in sorted(found)]


def _meets(value: Any, relation: str, wanted: str) -> bool:
    own = configs.comparable(value)
    if relation in _ORDERS:
        if not isinstance(bound := configs.comparable(wanted), float):
            raise QueryError(f"{relation} needs a number, not {wanted!r}")
        return isinstance(own, float) and _ORDERS[relation](own, bound)

    def plain(text: str) -> str:
        return re.sub(r"""[\s'"()\[\]]""", "", text).lower()

    text = configs.as_text(value)
    is_equal = plain(text) == plain(wanted) or any(
        own == configs.comparable(each) or matches(text.lower(), each.strip().lower())
        for each in wanted.split(",")
    )
    return is_equal != (relation == "!=")


def _suggest(wanted: str, known: list[str]) -> str:
    advice = suggest(wanted, known)
    return advice if advice.startswith("Did") else suggest(wanted, list(dict.fromkeys(known))[:12])
