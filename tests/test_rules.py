import pytest

from tests.support.writers import Collector
from writers import BaseRule, Drop, EventStorage, Glob, IsIn, Prefix, Regex, Replace, Suffix


@pytest.mark.parametrize(
    ("rule", "result"),
    [
        (BaseRule(), "loss_box"),
        (IsIn("box"), True),
        (Glob("box*"), False),
        (Regex("_b.x$"), True),
        (IsIn("loss") & ~Glob("*box"), False),
        (IsIn("mask") | str.islower, True),
        (Prefix("train"), "train/loss_box"),
        (Suffix("train"), "loss_box/train"),
        (Replace("loss_(.*)", r"\1/loss"), "box/loss"),
        (Drop(), None),
    ],
)
def test_each_rule(rule, result):
    assert rule("loss_box") == result


@pytest.mark.parametrize(
    "make",
    [
        lambda: Regex("("),
        lambda: Replace("a", r"\2"),
        lambda: IsIn(3),
        lambda: Collector(rules=[(IsIn("a"), Drop)]),
        lambda: Collector(rules=[(Prefix("a"), IsIn("a"))]),
    ],
)
def test_a_wrong_rule_is_refused(make):
    with pytest.raises((TypeError, ValueError), match=r"Regex|Replace|IsIn|Drop"):
        make()


def test_the_first_condition_decides_once_per_name():
    asked = []
    rules = [(asked.append, Drop()), (IsIn("a"), Prefix("1")), (IsIn("a"), Prefix("2"))]
    with EventStorage() as storage, Collector(rules=rules) as writer:
        for _ in range(3):
            storage.put_scalars(a=1, b=1)
            writer.write()
    assert {name for name, _, _ in writer.scalars} == {"1/a", "b"}
    assert asked == ["a", "b"]
