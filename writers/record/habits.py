"""What a run's names and command say of its training, for telling that from an evaluation."""

import math
import os
import re
import sys
from collections.abc import Sequence

from writers.record.marks import LAST
from writers.record.resume import steps_by_name
from writers.record.source import Extent, StoredAttempt

# Rising steps that show training: from the start, where the evidence is weak, and weaker still.
FEW_STEPS, SOME_STEPS, MANY_STEPS = 4, 10, 100

_SCORE = re.compile(
    r"\b(val|valid|validation|eval|evaluation|test|dev|score|acc|accuracy|m?ap|m?iou|f1|auc|bleu"
    r"|psnr|ssim|fid|wer|cer|precision|recall|top)\d*\b"
)
_EVALUATES = re.compile(
    r"(\w+_)?(eval|test|score|val|infer|predict)\w*\.py|(--(do_)?)?(eval|evaluate|test)([-_]only)?"
)
_OF_TRAINING = re.compile(r"\b(train|training|lr|learning rate|grad)\b")


def is_an_evaluation(training: Sequence[str]) -> bool:
    """By what this process's command has, and the command of the `training` lacks."""
    own, theirs = ({*map(os.path.basename, each)} for each in (sys.orig_argv[1:], training))
    return any(map(_EVALUATES.fullmatch, own - theirs))


class Habits:
    """
    Attributes:
        cycling: the names whose steps start again within an attempt, as a count in each epoch does.
        frequent: those logged most often, less the scores. One with a value a step comes first.
        plain: the frequent names that are plainly of training.
        first: the step at which the frequent names start.
    """

    def __init__(self, attempts: Sequence[StoredAttempt], extents: dict[str, Extent]) -> None:
        self._extents = extents
        self.cycling = {
            name for each in attempts if not each.only_scores for name in self._cycling(each)
        }
        sizes = {name: each.size for name, each in extents.items() if name not in self.cycling}
        sizes = sizes or dict.fromkeys(self.cycling, 1)
        top = max(sizes, key=sizes.__getitem__)
        names = [n for n, size in sizes.items() if 2 * size > sizes[top] or self.take_turns(n, top)]
        names = [name for name in names if not _SCORE.search(_words(name))] or names
        self.frequent = dict.fromkeys(sorted(names, key=lambda name: _oddness(extents[name])))
        self.plain = {n for n in names if _OF_TRAINING.search(_words(n)) or "loss" in n.lower()}
        leader = next(iter(self.frequent))
        self.first = min(
            extents[n].lowest for n in names if n == leader or self.take_turns(n, leader)
        )

    def _cycling(self, attempt: StoredAttempt) -> list[str]:
        names = [name for name, each in attempt.extents().items() if each.size > 2]
        names = [name for name in names if name in self._extents]
        lowest = min((self._extents[name].lowest for name in names), default=0)
        return [
            name
            for (name, _), steps in steps_by_name(
                attempt.scalars(names, False, (lowest, lowest + 1))
            )
            if ((steps[1:-1] == steps[0]) & (steps[:-2] > steps[0] + 1)).any()
        ]

    def take_turns(self, name: str, other: str) -> bool:
        """Whether one took over from the other at the same pace, as in two phases of training."""
        a, b = sorted([self._extents[name], self._extents[other]], key=lambda each: each.lowest)
        is_alike = min(a.size, b.size) >= FEW_STEPS and abs(_oddness(a) - _oddness(b)) < 1
        return is_alike and 0 <= b.lowest - a.highest <= FEW_STEPS * (a.highest - a.lowest) / a.size

    def is_a_later_phase(self, name: str) -> bool:
        first = self._extents[name].lowest
        return any(
            self._extents[n].lowest < first and self.take_turns(name, n) for n in self.frequent
        )

    def steps_that_are_enough(self, name: str) -> int:
        """For one name to show training by itself, though others have gone. 0 if it is mute."""
        if name in self.frequent:
            return SOME_STEPS if name in self.plain else LAST if self.plain else MANY_STEPS
        if _SCORE.search(words := _words(name)) or name in self.cycling:
            return 0
        if name in self._extents:
            return LAST
        return SOME_STEPS if _OF_TRAINING.search(words) else MANY_STEPS * ("loss" in words)

    def are_all(self, starts: dict[str, int]) -> bool:
        """Whether they are most frequent names, and all that the run was logging at that step."""
        if not starts:
            return False
        leader, step = next(iter(starts.items()))
        others = [n for n in self.frequent if not (n in starts or self.take_turns(n, leader))]
        is_missed = (e.lowest <= step <= e.highest for e in map(self._extents.__getitem__, others))
        return len(starts) > len(others) and not any(is_missed)


def _words(name: str) -> str:
    return re.sub(r"[\W_]+", " ", name.lower())


def _oddness(extent: Extent) -> float:
    """0 for a name with one value a step. One whose step is an epoch or a token count has more."""
    return abs(math.log((extent.highest - extent.lowest + 1) / extent.size))
