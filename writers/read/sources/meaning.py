"""What a table's columns mean: which is the step, which say whose a row is, which are metrics."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from writers.events.names import Series
from writers.events.scalars import Scalars
from writers.read.sources.history import repeats_steps
from writers.read.sources.imported import MAX_STEP, as_name
from writers.read.sources.steps import counted_on, counts_instead, filled, steps_among
from writers.read.sources.table import Table, word
from writers.read.sources.tools import Tool

_PHASES = ("split", "phase", "mode", "stage", "subset", "set", "partition")
# Columns of numbers that may part rows.
_IDS = ["fold", "seed", "rank", "run", "runid", "trial", "worker", "task", "istrain", "layer", "k"]
_IDS += ["class", "classid", "label"]
_NAMES = ("name", "metric", "tag", "key")  # beside "value", in a table with a row for each value
_PHASE = re.compile(r"train\w*|(val|eval|test|dev)\w*", re.I)
_MAX_SPLITS, _MAX_NAMED = 50, 6


class Meaning:
    """Each decision is made once, from all the rows.

    Args:
        prefix: goes before each name.

    Attributes:
        header: what the rows before the first step say, which is config.
        remarks: what was left out or assumed, in sentences.
    """

    def __init__(self, table: Table, tool: Tool, prefix: str = "") -> None:
        self._table, self._tool = table, tool
        self._rows, self._ids, self._values = table.numbers()
        self._is_read = np.ones(len(table), bool)
        self._used = set(tool.no_metrics)  # the columns that are no metrics
        self.header: dict[str, Any] = {}
        self.remarks: list[str] = []
        self._step_key = self._find_the_step()
        self._own = self._column(self._step_key)
        self._epoch_key = self._named(["epoch"])
        self._epochs = self._column(self._epoch_key)
        self._used |= {self._step_key, self._epoch_key}
        self._leave_out_what_is_no_row()
        self._value_key = self._named(["value"])
        self._groups, self._prefixes = self._split()
        self._is_evaluation = ~self._has(*tool.of_training) & bool(tool.of_training)
        self.scalars = self._with_means(self._scalars(prefix))
        self.remarks += self._of_texts()

    def _named(self, words: list[str]) -> str:
        names = (each for each in self._table.names if each != self._step_key)
        return next((name for name in names if word(name) in words), "")

    def _among(self, *names: str) -> np.ndarray:
        """Which of the numbers are in these columns."""
        return np.array([name in names for name in self._table.names], bool)[self._ids]

    def _has(self, *names: str) -> np.ndarray:
        return np.bincount(self._rows[self._among(*names)], minlength=len(self._table)) > 0

    def _column(self, name: str) -> np.ndarray:
        column, own = np.full(len(self._table), np.nan), self._among(name)
        column[self._rows[own]] = self._values[own]
        return column

    def _find_the_step(self) -> str:
        likeliest, *others = steps_among(self._table.names, self._tool) or [""]
        found = likeliest
        for other in others if found != self._tool.step else ():
            found = other if counts_instead(self._column(other), self._column(found)) else found
        if found != likeliest:
            self.remarks.append(f"{likeliest!r} doesn't count the rows, so {found!r} is the step.")
        return found

    def _leave_out_what_is_no_row(self) -> None:
        has_a_step = self._has(self._step_key)
        if count := (is_bad := has_a_step & ~(np.abs(self._own) < MAX_STEP)).sum():
            self.remarks.append(f"{count:,} row(s) whose step is not finite are left out.")
            self._is_read[is_bad], self._own[is_bad] = False, np.nan
        counted = self._has(*steps_among(self._table.names, self._tool))
        names = list(self._table.names)
        for row in range(int(counted.argmax()) if counted.any() else 0):
            if texts := {k: each[row] for k, each in self._table.texts.items() if row in each}:
                own = slice(*np.searchsorted(self._rows, [row, row + 1]))
                keys = [names[each] for each in self._ids[own]]
                self.header |= dict(zip(keys, self._values[own].tolist(), strict=True)) | texts
                self._is_read[row] = False
        self.header.pop("env_info", None)  # mmcv's, which is a page long

    def _split(self) -> tuple[np.ndarray, list[str]]:
        """Each row's group, and what goes before the names of each group."""
        texts = {name: {*each.values()} for name, each in self._table.texts.items()}
        named = [name for name in texts if word(name) in _NAMES][: bool(self._value_key)]
        phases = [name for name in texts if _is_of_phases(name, texts[name]) and [name] != named]
        ids = [name for name in self._table.names if word(name) in _IDS]
        chosen = [*phases, *named]
        for name in dict.fromkeys([*texts, *ids]):
            is_free = name not in chosen and name not in self._used
            if is_free and len(texts.get(name, ())) <= _MAX_SPLITS and self._parts(name, chosen):
                chosen.insert(len(chosen) - len(named) - len(phases), name)
        self._used.update(chosen)
        self._value_key = self._value_key if named else ""
        groups, labels = self._grouped(chosen)
        return groups, ["".join(f"{part}/" for part in each if part) for each in labels]

    def _grouped(self, names: list[str]) -> tuple[np.ndarray, list[tuple[str, ...]]]:
        """Each row's group, and each group's labels."""
        if not names:
            return np.zeros(len(self._table), np.int64), [()]
        known: dict[tuple[str, ...], int] = {}
        rows = zip(*map(self._labels, names), strict=True)
        return np.array([known.setdefault(row, len(known)) for row in rows], np.int64), list(known)

    def _labels(self, name: str) -> Iterator[str]:
        texts = self._table.texts.get(name, {})
        for row, number in enumerate(self._column(name).tolist()):
            yield texts.get(row) or (f"{name}{number:.15g}" if number == number else "")

    def _parts(self, name: str, chosen: list[str]) -> bool:
        """Whether a column tells apart rows of one step. A host's name after a resume doesn't."""
        if not (repeats := self._repeats(self._grouped(chosen)[0], [name, *chosen])):
            return False
        rows = np.flatnonzero(~np.isnan(self._own))
        own, labels = self._grouped([name])
        steps, starts = self._own[rows], np.flatnonzero(np.diff(own[rows], prepend=-1))
        now, before = starts[1:], starts[:-1]
        takes_turns = (steps[now] == steps[now - 1]) & (len(starts) > len(labels))
        is_beside = (steps[now] <= steps[before]) | takes_turns
        if len(labels) > _MAX_SPLITS or 3 * is_beside.sum() < max(len(now), 1):
            return False
        return self._repeats(self._grouped([name, *chosen])[0], [name, *chosen]) < repeats

    def _repeats(self, groups: np.ndarray, labels: list[str]) -> int:
        """How many values have the name and the step of another in their group."""
        counts = ~self._among(*self._used, *labels) & ~np.isnan(self._own)[self._rows]
        rows = self._rows[counts]
        keys = np.array([np.nan_to_num(self._epochs)[rows], self._own[rows], groups[rows]])
        keys = np.vstack([keys, self._ids[counts]])
        return int((np.diff(keys[:, np.lexsort(keys)]) == 0).all(axis=0).sum())

    def _steps(self, has_values: np.ndarray) -> np.ndarray:
        own, epochs = self._own, self._epochs
        is_scoring = np.array([_is_of_an_evaluation(each) for each in self._prefixes])[self._groups]
        trains = ~np.isnan(own) & ~is_scoring & ~self._is_evaluation
        steps, in_epochs = own.copy(), np.flatnonzero(trains & ~np.isnan(epochs))
        if (counted := counted_on(own[in_epochs], epochs[in_epochs])) is not None:
            steps[in_epochs] = counted
        reached = filled(np.where(trains, steps, np.nan))
        is_apart = is_scoring & (self._tool.counts_apart or counted is not None)
        is_an_epoch = (own < reached) | (own == filled(np.where(trains, epochs, np.nan)))
        is_apart |= self._is_evaluation & is_an_epoch
        steps = np.where(is_apart & ~np.isnan(reached), reached, steps)
        if count := (np.isnan(own) & np.isnan(epochs) & has_values).sum():
            key = self._step_key
            self.remarks.append(f"{count:,} row(s) have no {key!r}, and take the one before.")
        return np.nan_to_num(filled(steps)).astype(np.int64)

    def _scalars(self, prefix: str) -> Scalars:
        is_kept = self._is_read[self._rows] & ~self._among(*self._used)
        key, axis = self._step_key, "epoch" * ("epoch" in word(self._step_key))
        if key and not (self._own % 1 > 0).any():
            steps = self._steps(np.bincount(self._rows[is_kept], minlength=len(self._table)) > 0)
        else:
            steps, axis = np.cumsum(self._is_read) - 1, axis or key
            cause = f"{key!r} has fractions" if key else "No column is a step"
            self.remarks += [f"{cause}, so each row's number is its step."] * (len(steps) > 1)
        is_epoch = self._among(self._epoch_key) & self._is_read[self._rows]
        places, at = np.flatnonzero(is_epoch), steps[self._rows[is_epoch]]
        pairs = np.array([at, self._values[places]])
        is_kept[places] = (np.diff(pairs, prepend=np.nan) != 0).any(axis=0)  # many rows repeat it
        rows = self._rows[is_kept]
        ids, names = self._names(rows, self._ids[is_kept], prefix)
        series = [Series(as_name(name), "all", order=place) for place, name in enumerate(names)]
        series = [each._replace(axis=axis) for each in series] if axis else series
        xs = np.where(np.isnan(self._own), steps, self._own) if axis else steps * np.nan
        at, times, weights = steps[rows], self._table.times()[rows], np.broadcast_to(1.0, len(rows))
        return Scalars(tuple(series), ids, self._values[is_kept], at, at, times, weights, xs[rows])

    def _with_means(self, scalars: Scalars) -> Scalars:
        """A name with a value for each batch of a step is not judged by its luckiest."""
        is_mean = repeats_steps(scalars) & np.array(
            [e.name != self._epoch_key for e in scalars.series], bool
        )
        pairs = list(zip(scalars.series, is_mean, strict=True))
        if names := [each.name for each, has_many in pairs if has_many]:
            self.remarks.append(
                f"A step has several values of {_listed(names)}; a curve has their mean."
            )
        series = [each._replace(reduce="mean") if has_many else each for each, has_many in pairs]
        return scalars._replace(series=tuple(series))

    def _names(
        self, rows: np.ndarray, ids: np.ndarray, prefix: str
    ) -> tuple[np.ndarray, list[str]]:
        """An id for each value, and the ids' names in the order of their first values."""
        columns = list(self._table.names)
        kinds = (2 * self._groups + self._is_evaluation)[rows] * len(columns) + ids
        kinds, firsts, places = np.unique(kinds, return_index=True, return_inverse=True)
        trained = {columns[each] for each in np.unique(ids[~self._is_evaluation[rows]])}
        names: dict[str, int] = {}
        numbers = np.zeros(len(kinds), np.int32)
        for place in np.argsort(firsts):
            row, column = rows[firsts[place]], columns[ids[firsts[place]]]
            phase = "val/" if self._is_evaluation[row] and column in trained else ""
            name = f"{prefix}{(group := self._prefixes[self._groups[row]])}{phase}{column}"
            name = prefix + group[:-1] if column == self._value_key and group else name
            name = column if column == self._epoch_key else name
            numbers[place] = names.setdefault(name, len(names))
        return numbers[places], list(names)

    def _of_texts(self) -> list[str]:
        texts = {name: rows for name, rows in self._table.texts.items() if name not in self._used}
        texts |= {key: rows for key in [self._step_key] if (rows := self._table.texts.get(key))}
        names = [name for name, rows in texts.items() if self._is_read[list(rows)].any()]
        if not names or self._tool.has_text:
            return []
        return [f"What is no number is left out, of {_listed(names)}."]


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _MAX_NAMED:,} more" * (len(names) > _MAX_NAMED)
    return ", ".join(map(repr, names[:_MAX_NAMED])) + more


def _is_of_phases(name: str, texts: set[str]) -> bool:
    fits = [bool(_PHASE.fullmatch(text)) for text in texts]
    is_named_so = word(name) in _PHASES and any(fits)
    return len(texts) <= _MAX_SPLITS and (is_named_so or (len(texts) > 1 and all(fits)))


def _is_of_an_evaluation(prefix: str) -> bool:
    return any((found := _PHASE.fullmatch(each)) and found[1] for each in prefix.split("/"))
