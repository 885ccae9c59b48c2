"""`put_vector`, and puts of very many names."""

import numpy as np
import pytest
import torch

from tests.support.devices import on_device
from tests.support.readers import read_json
from writers import EventStorage, open_run, read_run
from writers.cli.main import main


def table(folder, pattern="*"):
    found = read_run(folder).scalars(pattern)
    return list(zip(found["name"], found["step"], found["value"], strict=True))


@pytest.mark.parametrize(
    "make",
    [
        list,
        np.array,
        on_device,
        lambda values: torch.tensor(values, dtype=torch.bfloat16),
        lambda values: torch.tensor(values, dtype=torch.float32, requires_grad=True),
        lambda values: [torch.tensor([each]) for each in values],
        lambda values: [on_device(each) for each in values],
    ],
)
def test_a_vector_is_its_scalars(tmp_path, make):
    with open_run(tmp_path, ["record", "json"]) as run, run.name_scope("a"):
        run.put_vector("v", make([1, 2]), ["x", 7])
        run.put_vector("v", make([3, 4]), cur_iter=5)
    expected = [("a/v/x", 0, 1), ("a/v/7", 0, 2), ("a/v/0", 5, 3), ("a/v/1", 5, 4)]
    assert table(tmp_path) == expected
    assert sorted(read_json(tmp_path).scalars) == sorted(expected)


def test_later_changes_to_the_values_or_the_labels_change_nothing(tmp_path):
    values, labels = np.ones(2), ["a", "b"]
    with open_run(tmp_path, ["record"]) as run:
        run.put_vector("v", values, labels)
        values[0], labels[0] = 2, "c"
        run.put_vector("v", values, labels)
    assert table(tmp_path) == [("v/a", 0, 1), ("v/b", 0, 1), ("v/c", 0, 2), ("v/b", 0, 1)]


def test_members_follow_their_own_axes(tmp_path):
    with open_run(tmp_path, ["record"]) as run:
        run.put_vector("v", [1, 2])
        run.define("v/1", axis="epoch")
        run.define("w/*", axis="epoch")
        run.step()
        run.put_scalar("epoch", 0.5)
        run.put_vector("v", [1, 2])
        run.put_vector("w", [1, 2])
    curves = read_run(tmp_path).curves("[vw]/*").query("step == 1")
    assert dict(zip(curves["name"], curves["x"], strict=True)) == {
        "v/0": 1,
        "v/1": 0.5,
        "w/0": 0.5,
        "w/1": 0.5,
    }


@pytest.mark.parametrize(
    ("values", "labels", "cause"),
    [
        ([1, 2], ["a"], "2 values and 1 labels"),
        ([[1, 2]], None, r"not shape \(1, 2\)"),
        ([1, 2], "ab", "labels must be a list"),
        ([1, 2], [1, "1"], "give the name 'v/1'"),
        (["a"], None, "real numbers"),
        (np.zeros(500_001), None, "at most 500,000 names"),
    ],
)
def test_a_bad_vector_names_its_cause_and_puts_nothing(values, labels, cause):
    with pytest.raises((TypeError, ValueError), match=f"vector 'v'.*{cause}"):
        (storage := EventStorage()).put_vector("v", values, labels)
    assert not storage.latest()


def test_past_the_limit_only_new_names_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("writers.events.names.MAX_NAMES", 3)
    with open_run(tmp_path, ["record"]) as run:
        run.log({"a": 1, "b": 1}, 0)
        with pytest.raises(ValueError, match="at most 3 names"):
            run.log({"a": 2, "c": 2, "d": 2}, 1)
        run.log({"a": 3, "c": 3}, 2)
    assert table(tmp_path) == [("a", 0, 1), ("b", 0, 1), ("a", 2, 3), ("c", 2, 3)]


@pytest.mark.parametrize("way", ["vector", "log"])
@pytest.mark.parametrize("asked", ["nothing", "define", "no record"])
def test_dashboards_get_thousands_of_names_only_if_asked(tmp_path, warnings, way, asked):
    with open_run(tmp_path, ["json"] if asked == "no record" else ["json", "record"]) as run:
        if asked == "define":
            run.define("v/*", dashboards=True)
        if way == "vector":
            run.put_vector("v", np.ones(5001))
        run.log({f"v/{n}": 1.0 for n in range(5001) if way == "log"} | {"loss": 1.0})
        run.put_vector("few", np.ones(8))
    is_held_back = asked == "nothing"
    assert len(read_json(tmp_path).names()) == 9 + 5001 * (not is_held_back)
    assert ["go to the record alone" in each for each in warnings] == [True] * is_held_back
    if is_held_back:
        assert len(table(tmp_path)) == 5010
        main(["sync", str(tmp_path), "--to", "json", "-o", str(tmp_path / "again")])
        assert read_json(tmp_path / "again").names() == read_json(tmp_path).names()
        with pytest.raises(KeyError, match="record alone"):
            run.history("v/7")


def test_a_family_keeps_a_short_history_and_stays_off_the_printers_line(tmp_path, printed):
    with open_run(tmp_path, ["console"], period=300) as run:
        for step in range(300):
            run.put_vector("loss_by_class", np.full(8, step))
            run.put_scalar("loss", step)
            run.step()
    assert [len(run.history(name).values()) for name in ("loss", "loss_by_class/3")] == [300, 100]
    assert run.history("loss_by_class/3").global_avg() == 149.5
    assert "loss: " in printed[0] and "by_class" not in printed[0]


def test_logging_the_same_names_again_takes_any_kind_of_value(tmp_path):
    with open_run(tmp_path, ["record"]) as run:
        for value in [1.0, 2.0, torch.tensor(3.0), None, "text", {"c": 4}, on_device(5.0), 6]:
            run.log({"a": value, "b": 0.5})
    assert [row[1:] for row in table(tmp_path, "a*")] == [
        (0, 1),
        (1, 2),
        (2, 3),
        (5, 4),
        (6, 5),
        (7, 6),
    ]
    assert len(table(tmp_path, "b")) == 8 and list(read_run(tmp_path).media().step) == [4]
