"""Rules rename or drop events on their way to one writer.

A writer's rules are ``(condition, operation)`` pairs. The first condition that holds for a name
decides; if none does, the name stays::

    [(IsIn("/"), BaseRule()), (IsIn("loss") & ~Glob("debug_*"), Prefix("train"))]

Any callable on a name can be a condition or an operation. An operation drops by returning None.
"""

import re
from collections.abc import Callable, Iterable
from typing import Any

from writers.events.names import matches

Rule = Callable[[str], Any]
Rules = Iterable[tuple[Rule, Rule]]


class BaseRule:
    """The rule that keeps a name as it is, and the base class of all rules.

    As an operation it shields names from later rules. As a condition it always holds::

        rules = [(IsIn("/"), BaseRule()), (BaseRule(), Prefix("train"))]
        JSONWriter("metrics.json", rules=rules)  # val/loss stays, and loss becomes train/loss

    The first pair whose condition holds decides. Conditions combine with ``&``, ``|`` and ``~``.
    For a rule of your own, subclass this and override ``__call__(name)``.
    """

    def __call__(self, target: str) -> Any:
        return target

    def __and__(self, other: Rule) -> "BaseRule":
        return _Combined(f"({self!r} & {other!r})", lambda name: self(name) and other(name))

    def __or__(self, other: Rule) -> "BaseRule":
        return _Combined(f"({self!r} | {other!r})", lambda name: self(name) or other(name))

    def __invert__(self) -> "BaseRule":
        return _Combined(f"~{self!r}", lambda name: not self(name))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, vars(self).values()))})"


class _Combined(BaseRule):
    def __init__(self, text: str, test: Rule) -> None:
        self._text, self._test = text, test

    def __call__(self, target: str) -> bool:
        return bool(self._test(target))

    def __repr__(self) -> str:
        return self._text


class _KeywordRule(BaseRule):
    def __init__(self, keyword: str) -> None:
        self.keyword = _text(self, keyword)


class IsIn(_KeywordRule):
    """A condition that holds if the name contains `keyword`. Case matters.

    For example::

        IsIn("loss")("loss_mask")  # True
    """

    def __call__(self, target: str) -> bool:
        return self.keyword in target


class Glob(BaseRule):
    """A condition that holds if the whole name matches a shell pattern.

    For example::

        Glob("val/*")("val/bbox/AP")  # True, since * also matches /
        Glob("loss")("loss_mask")  # False
    """

    def __init__(self, pattern: str) -> None:
        self.pattern = _text(self, pattern)

    def __call__(self, target: str) -> bool:
        return matches(target, self.pattern)


class Regex(BaseRule):
    """A condition that holds if a regular expression is found anywhere in the name.

    For example::

        Regex("AP[0-9]+")("bbox/AP50")  # True
    """

    def __init__(self, pattern: str) -> None:
        self.pattern = _regex(self, pattern)

    def __call__(self, target: str) -> bool:
        return re.search(self.pattern, target) is not None


class Prefix(_KeywordRule):
    """An operation that puts `keyword` and a slash before the name.

    For example::

        Prefix("train")("loss")  # 'train/loss'
    """

    def __call__(self, target: str) -> str:
        return f"{self.keyword}/{target}"


class Suffix(_KeywordRule):
    """An operation that puts a slash and `keyword` after the name.

    For example::

        Suffix("train")("loss")  # 'loss/train'
    """

    def __call__(self, target: str) -> str:
        return f"{target}/{self.keyword}"


class Replace(BaseRule):
    """An operation that replaces every match of a regular expression, as `re.sub` does.

    For example::

        Replace("^loss_", "loss/")("loss_mask")  # 'loss/mask'
    """

    def __init__(self, pattern: str, replacement: str) -> None:
        self.pattern = _regex(self, pattern, _text(self, replacement))
        self.replacement = replacement

    def __call__(self, target: str) -> str:
        return re.sub(self.pattern, self.replacement, target)


class Drop(BaseRule):
    """An operation that leaves the event out of this writer. Other writers still get it.

    For example::

        JSONWriter("metrics.json", rules=[(Glob("debug_*"), Drop())])
    """

    def __call__(self, target: str) -> None:
        return None


CONDITIONS: dict[str, type[BaseRule]] = {"IsIn": IsIn, "Glob": Glob, "Regex": Regex}
OPERATIONS: dict[str, type[BaseRule]] = {
    rule.__name__: rule for rule in (BaseRule, Prefix, Suffix, Replace, Drop)
}


def check_rules(rules: Rules | None) -> list[tuple[Rule, Rule]]:
    if rules is not None and not isinstance(rules, Iterable):
        raise TypeError(f"rules must be a list of (condition, operation) pairs, not {rules!r}")
    pairs = []
    for pair in rules or ():
        if not isinstance(pair, tuple | list) or len(pair) != 2 or not all(map(callable, pair)):
            raise TypeError(f"a rule must be a (condition, operation) pair, not {pair!r}")
        condition, operation = pair
        for rule in pair:
            if isinstance(rule, type):
                raise TypeError(f"a rule needs an instance: write {rule.__name__}(...)")
        if isinstance(operation, (*CONDITIONS.values(), _Combined)):
            raise TypeError(f"{operation!r} is a condition, and must come first in its pair")
        pairs.append((condition, operation))
    return pairs


def _text(rule: BaseRule, value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{type(rule).__name__} needs a string, not {value!r}")
    return value


def _regex(rule: BaseRule, pattern: str, replacement: str = "") -> str:
    try:
        re.sub(_text(rule, pattern), replacement, "")
    except (re.error, IndexError) as error:
        raise ValueError(f"{type(rule).__name__}({pattern!r}) is not valid: {error}") from None
    return pattern
