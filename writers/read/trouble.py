"""Which unusual values mean trouble, and in which order they may have caused each other."""

import math
import re
from collections import Counter
from collections.abc import Container
from typing import Any

import numpy as np

from writers.events.grids import Grid
from writers.events.names import LOSS_SCALE, NORMS, OF_A_RANK, WITHOUT_A_RANK, Series
from writers.read import names
from writers.read.names import Rank
from writers.read.unusual import Departure, Detector

SPIKE_FACTOR = 4.0  # for a loss
_OF_OTHERS, _OF_LASTING_OTHERS = 3, 2  # times as far, since there are many more of them
_SETTLED, _WHILE_UNSETTLED = 30, 250  # in a warm-up, much grows from 0
_OF_A_LASTING_LOSS = 0.4
_LASTING = 5  # values
_MANY_UPDATES = 4
_OF_NO_SETTING = 1e5  # reaches: nobody plans such a change
_OF_WATCH = re.compile(rf"(?:^|/)norm/({'|'.join(NORMS)})(/|$)")
_OF_A_LAYER = re.compile(r"norm|grad|activation|rms", re.I)
_LOSSES = (Rank.EVALUATION_LOSS, Rank.LOSS)


def is_the_loss(series: Series) -> bool:
    return (
        not series.family and names.is_a_loss(series.name) and names.rank_of(series.name) in _LOSSES
    )


def _share_of(series: Series) -> float:
    return _OF_A_LASTING_LOSS if is_the_loss(series) else 1


def rank_in(name: str) -> int | None:
    found = OF_A_RANK.fullmatch(name)
    return int(found[2]) if found else None


def _is_a_jump_of_an_update(each: Departure) -> bool:
    return each.way == "up" and "norm/update" in each.series.name


class Lookout:
    """A `Detector`, and what a run's names say of its findings. It also finds slow ranks."""

    def __init__(self, factor: float = SPIKE_FACTOR, least: float | None = None) -> None:
        """It finds what is `least` reaches out, and takes a loss that is `factor` for trouble."""
        self._factor, self._detector = factor, Detector(least or factor, _share_of)
        self._has_a_scaler = False
        self._new_rates: set[int] = set()  # the clocks at which most layers' updates have jumped
        self._slow: set[str] = set()

    def feed(self, grid: Grid) -> list[Departure]:
        found = self._detector.feed(grid)
        jumps = Counter(each.clock for each in found if _is_a_jump_of_an_update(each))
        if jumps and max(jumps.values()) >= _MANY_UPDATES:
            layers = sum("norm/update/" in each.name for each in grid.series)
            self._new_rates |= {k for k, n in jumps.items() if n >= max(layers / 2, _MANY_UPDATES)}
        return found

    def note_names(self, known: Container[str]) -> None:
        self._has_a_scaler |= LOSS_SCALE in known

    def may_matter(self, each: Departure) -> bool:
        """Whether a departure of that series, and in that way, ever does."""
        name = each.series.name
        if of_watch := _OF_WATCH.search(name):
            if of_watch[1] in ("activation", "weight") and not of_watch[2]:  # its layers say more
                return each.way == "broken"
            return each.way != "down" or of_watch[1] != "update"  # that follows the rate
        is_a_score = names.direction(each.series) == "max" and not names.is_guessed(each.series)
        if each.way == "broken":  # COCO's evaluation gives NaN for an empty class
            return names.is_a_loss(name) or not (is_a_score or names.is_evaluation(name))
        if each.way == "down":
            return bool(_OF_A_LAYER.search(name)) and not names.is_a_loss(name)
        if name.endswith(LOSS_SCALE):
            return False
        is_housekeeping = names.rank_of(name) >= Rank.RATE and not _OF_A_LAYER.search(name)
        is_measured = each.series.family or names.is_a_loss(name) or _OF_A_LAYER.search(name)
        is_planned = (each.was_flat and each.size < _OF_NO_SETTING) or names.is_a_setting(name)
        return not (is_housekeeping or is_a_score or (is_planned and not is_measured))

    def is_routine(self, each: Departure) -> bool:
        """AMP raises its scale until a gradient overflows, and then skips that step.

        And a schedule's restart makes every layer's update jump.
        """
        if _is_a_jump_of_an_update(each):
            return any(each.clock - late in self._new_rates for late in range(_LASTING))
        is_of_a_gradient = "grad" in each.series.name.lower()
        return each.way == "broken" and self._has_a_scaler and is_of_a_gradient

    def is_trouble(self, each: Departure) -> bool:
        if each.way == "slow":
            return True
        least = self._factor
        if each.way == "down":
            least = least if each.count >= _LASTING else math.inf
        elif is_the_loss(each.series):
            least *= _OF_A_LASTING_LOSS if each.count >= _LASTING else 1
        elif each.known < _SETTLED:
            least *= _WHILE_UNSETTLED
        else:
            least *= _OF_LASTING_OTHERS if each.count >= _LASTING else _OF_OTHERS
        is_far = each.way == "broken" or each.size >= least
        return is_far and not self.is_routine(each) and self.may_matter(each)

    def slow_ranks(self, grids: list[Grid]) -> list[Departure]:
        """The ranks' merger has found them, and has put the others' mean beside each one's time."""
        found, values = [], {}
        for grid in grids:
            for place, series in enumerate(grid.series):
                if "rank" in series.name:
                    values[series.name] = series, grid, grid.values[:, place]
        for name, (_, grid, others) in values.items():
            match = WITHOUT_A_RANK.fullmatch(name)
            if match and name not in self._slow and (own := f"{match[1]}/rank{match[2]}") in values:
                series, theirs, times = values[own]
                if (places := np.flatnonzero(theirs.steps == grid.steps[0])).size:
                    when = int(grid.steps[0]), int(grid.clocks[0])
                    value, usual = float(times[places[0]]), float(others[0])
                    found.append(Departure(series, *when, value, usual, "slow", peak=value))
                    self._slow.add(name)
        return found


def order_of(each: Departure) -> tuple[Any, ...]:
    """By when, and within one step in the order in which the step computes them.

    Outputs and the gradients that aren't finite spread from layer to layer, so they go by their
    place in the pass. Among the rest, the furthest comes first. One rank's comes before the mean.
    """
    series, of_watch = each.series, _OF_WATCH.search(each.series.name)
    is_a_mean = rank_in(series.name) is None
    if of_watch is None:
        stage = 0.7 if is_the_loss(series) else 0.6 if names.is_a_loss(series.name) else 0.5
        stage = 1 if "grad" in series.name.lower() else stage
        return each.clock, stage, 0, -min(each.size, 1e300), is_a_mean, series.order
    stage, is_the_whole = NORMS.index(of_watch[1]), not of_watch[2]
    if stage == 0 or (stage == 1 and each.way == "broken"):
        return each.clock, stage, is_the_whole, is_a_mean, -series.order if stage else series.order
    return each.clock, stage, is_the_whole, -each.size, is_a_mean


def in_words(each: Departure, unit: str = "step") -> str:
    name, when = each.series.name, f"at {unit} {each.step}"
    if each.way == "slow":
        base = name.rpartition("/")[0]
        times = f"{each.value:.3g} {when}, and the other ranks' is {each.usual:.3g}"
        return f"Rank {rank_in(name)} is slow: its {base} is {times}."
    if each.way == "broken":
        return f"{name} is {each.value} {when}."
    verb = "jumped" if each.way == "up" else "fell"
    is_the_peak = each.peak == each.value or math.isnan(each.peak) or each.way == "down"
    later = "" if is_the_peak else f", and then to {each.peak:.4g}"
    return f"{name} {verb} to {each.value:.4g} {when}, from about {each.usual:.4g}{later}."
