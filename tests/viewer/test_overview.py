"""What the page is told about the runs, without a browser."""

import json
import math
import os

import pytest

from tests.support.charts import eventually
from tests.support.commands import record
from writers import open_run, read_run
from writers.viewer import media
from writers.viewer.details import details
from writers.viewer.overview import overview
from writers.viewer.watch import Watch

pytestmark = pytest.mark.browser

KILLED = {"status": "running", "host": "elsewhere", "started": 1000, "alive": 1000}
PLAIN = dict.fromkeys(("where", "group", "sort", "metrics", "reverse", "earlier", "dropped"), "")


def ask(*folders, watch=None, **question):
    watch = watch or Watch([str(each) for each in folders])
    return overview(watch, PLAIN | {"picked": None, "search": ""} | question)


def listed(answer):
    return [row["cells"][0] for row in answer["table"]["rows"]]


def colours(answer):
    return {each["runs"][0]: each["colour"] for each in answer["legend"]["groups"]}


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    folder = tmp_path_factory.mktemp("many")
    for number in range(26):
        record(folder / f"r{number}", {"loss": [26 - number if number else math.nan]})
    return folder


def test_an_empty_or_unreadable_folder_costs_no_other_run_and_is_named_until_mended(tmp_path):
    (tmp_path / "queued").mkdir()
    manifest = record(tmp_path / "b", {"loss": [2]}) / "record/manifest.json"
    sound = manifest.read_text()
    manifest.write_text('{"format": "event-writers record", "version": 99}')
    record(tmp_path / "a", {"loss": [1]})
    watch = Watch([str(tmp_path / name) for name in ("queued", "b", "a")])
    answer = ask(watch=watch)
    assert listed(answer) == ["a"] and [p[:13] for p in answer["problems"]] == ["b is left out"]
    manifest.write_text(sound)
    eventually(lambda: listed(ask(watch=watch)), ["a", "b"])
    assert not watch.problems()


@pytest.mark.parametrize("field", ["group", "metrics", "sort"])
def test_a_mistake_in_one_field_leaves_the_filter(six, field):
    answer = ask(six, where="seed=2", **{field: "nonsense"})
    assert listed(answer) == ["lr0.01-s2", "lr0.1-s2"]
    assert ("nonsense" in answer["mistake"]) == (field != "sort")


def test_a_mistake_in_one_condition_leaves_the_others(six):
    answer = ask(six, where="sed=1 seed='2' base_lr<0.1")
    assert listed(answer) == ["lr0.01-s2"] and "Did you mean SEED" in answer["mistake"]


def test_a_resume_by_steps_is_marked_and_the_run_stands_where_it_went_back_to(tmp_path):
    for name, steps, reach in [("loss", range(100), 99), ("loss", (20, 21), 21), ("AP", [5], 21)]:
        with open_run(tmp_path, ["record"], resume=True) as run:
            for step in steps:
                run.log({name: 1}, step=step)
        watch = Watch([str(tmp_path)])
        assert ask(watch=watch)["table"]["rows"][0]["cells"][2] == str(reach)
    assert [mark.iteration for mark in watch.latest.runs[0].marks()] == [20]
    table = details(watch, {"run": watch.latest.runs[0].name, "other": ""})["attempts"]
    assert [row[table["columns"].index("from step")] for row in table["rows"]] == [0, 20, None]


def test_a_killed_run_ends_with_its_last_write_and_not_at_its_last_sign_of_life(tmp_path):
    path = record(tmp_path, {"loss": [1]}) / "record/attempt-0000.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | KILLED))
    for written, ended in [(1012, 1012), (99_999, 1030)]:  # the second is a copy's
        os.utime(path.with_suffix(".arrows"), (written, written))
        assert list(read_run(tmp_path).attempts.ended) == [ended]


def test_long_integers_of_a_table_keep_their_digits(tmp_path):
    with open_run(tmp_path / "a", ["record"]) as run:
        run.put_table("ids", [{"id": 2**60 + 1}, {"id": 7}])
    ask(watch=(watch := Watch([str(tmp_path)])))
    frame = media.frame(watch, {"runs": ["a"], "name": "ids", "kind": "table", "step": None})
    assert frame["cells"][0]["items"][0]["rows"] == [[str(2**60 + 1)], [7]]


def test_different_jobs_go_by_their_names(tmp_path):
    for name in "ab":
        record(tmp_path / name, {"loss": [1]}, cfg={f"key{n}": f"{name}{n}" for n in range(9)})
    assert [each["label"] for each in ask(tmp_path)["legend"]["groups"]] == ["a", "b"]


def test_a_filter_that_no_run_meets_leaves_none(six):
    answer = ask(six, where="status=running")
    assert not listed(answer) and not colours(answer) and "is finished" in answer["mistake"]


def test_sorting_keeps_the_choice_and_runs_without_a_value_last(many):
    assert colours(ask(many, sort="run")) == colours(ask(many))
    assert list(colours(ask(many))) == [f"r{number}" for number in range(25, 15, -1)]
    rows = listed(ask(many, reverse=True))
    assert (rows[0], rows[-1]) == ("r1", "r0")


def test_the_others_keep_their_colours_when_a_run_goes(many):
    before = colours(ask(many, picked=["r5", "r3", "r9"]))
    del before["r5"]
    assert colours(ask(many, picked=["", "r3", "r9"])) == before
    before = colours(ask(many, where="loss<20"))
    del before["r12"]
    assert colours(ask(many, where="loss<20", picked=list(before))) == before


def test_a_config_key_named_as_a_column_groups_by_the_config(tmp_path):
    for size in (0, 10):
        record(tmp_path / str(size), {"loss": [1]}, cfg={"step": size})
    value = next(value for value, label in ask(tmp_path)["groupings"] if label == "step")
    assert listed(ask(tmp_path, group=value)) == ["step=0 (1)", "step=10 (1)"]


def test_media_are_asked_for_again_only_when_there_are_new_ones(tmp_path):
    watch, stamps = Watch([str(tmp_path)]), []
    with open_run(tmp_path / "a", ["record"]) as run:
        for step, has_text in enumerate([True, False, True]):
            run.log({"loss": 1}, step=step)
            if has_text:
                run.put_text("note", str(step))
            run.flush()
            eventually(lambda: ask(watch=watch)["table"]["rows"][0]["cells"][2], str(step))
            stamps.append(media.listing(watch, {"runs": ["a"]})["stamp"])
    assert stamps[0] == stamps[1] != stamps[2]
    assert [event.data for event in watch.run("a").media()["note", "text"]] == [b"0", b"2"]
