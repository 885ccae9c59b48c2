"""What the page is told about the runs, without a browser."""

import json
import math
import os

import pytest

from tests.support.charts import OVERVIEW, eventually
from tests.support.commands import record
from writers import open_run, read_run
from writers.notices import logger
from writers.read import charts
from writers.read.sweep import Group, QueryError
from writers.viewer import media, sweeps, tables
from writers.viewer.details import details
from writers.viewer.overview import overview
from writers.viewer.watch import Watch

pytestmark = pytest.mark.browser

KILLED = {"status": "running", "host": "elsewhere", "started": 1000, "alive": 1000}


def ask(*folders, watch=None, **question):
    watch = watch or Watch([str(each) for each in folders])
    return overview(watch, OVERVIEW | question)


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
    answer = ask(six, where="seed=2", **{field: ["nonsense"] if field == "group" else "nonsense"})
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
    asked = {"run": "a", "name": "ids", "place": 0, "sort": None, "isFalling": False, "page": 0}
    assert tables.table(watch, asked)["rows"] == [[str(2**60 + 1)], [7]]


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
    assert listed(ask(tmp_path, group=[value])) == ["step=0 (1)", "step=10 (1)"]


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


@pytest.mark.parametrize(
    "typed", ["seed=2, base_lr<0.1", "seed=2,base_lr<0.1,", "s2,s9, base_lr<0.1"]
)
def test_a_comma_drops_no_condition(six, typed):
    assert listed(ask(six, where=typed)) == ["lr0.01-s2"]


def test_all_but_the_seed_passes_over_names_and_a_group_has_its_best_run_first(tmp_path):
    for number in range(8):
        cfg = {"name": f"job {number}", "a": number // 4, "b": number // 2 % 2, "seed": number % 2}
        record(tmp_path / str(number), {"loss": [8 - number]}, cfg=cfg)
    value = next(v for v, label in ask(tmp_path)["groupings"] if label == "all but the seed")
    rows = ask(tmp_path, group=[value])["table"]["rows"]
    assert [row["runs"] for row in rows] == [["7", "6"], ["5", "4"], ["3", "2"], ["1", "0"]]


def test_one_odd_config_fills_no_columns_and_more_columns_keep_the_order(tmp_path):
    for number in range(4):
        cfg = {"lr": number} | {f"key{n}": number == 3 for n in range(20)}
        curves = {"loss": [number]} | {f"part/acc{n}": [number] for n in range(20)}
        record(tmp_path / str(number), curves, cfg=cfg)
    first, more = (ask(tmp_path, metrics=each) for each in ("", "part/*"))
    assert [each["label"] for each in first["table"]["columns"] if not each["over"]][3:] == ["lr"]
    assert "3 also differs in 20 keys" in " ".join(first["table"]["notes"])
    assert len({each["over"] for each in more["table"]["columns"]}) > 20
    assert listed(more) == listed(first)


def test_a_warning_stands_beside_its_run_until_the_cure(tmp_path):
    for name in ("a", "a2"):
        record(tmp_path / name, {"loss": [1]}, cfg={"lr": name})
    sound = (path := next((tmp_path / "a2").rglob("*config*.yaml"))).read_text()
    path.write_text("a: [")
    logger.addHandler(watch := Watch([str(tmp_path)]))
    try:
        assert list(ask(watch=watch)["remarks"]) == ["a2"]
        path.write_text("a: [[")
        watch.look(at_once=True)
        assert len(ask(watch=watch)["problems"]) == 1
        path.write_text(sound)
        watch.look(at_once=True)
        assert not ask(watch=watch)["problems"]
    finally:
        logger.removeHandler(watch)


def test_a_resume_is_at_one_time_on_every_chart(tmp_path):
    for start in (0, 5):
        with open_run(tmp_path, ["record"], start_iter=start) as run:
            for step in range(start, start + 5):
                run.log({"loss": 1} | ({"AP": 1} if step in (0, 9) else {}), step=step)
    ask(watch=(watch := Watch([str(tmp_path)])))
    made = [charts.chart(n, watch.latest.groups([]), charts.Look("time")) for n in ("loss", "AP")]
    (first,), (second,) = ([x for _, x, _ in each.marks] for each in made)
    assert made[0].traces[0].line.xs[4] < first == second


def test_labels_of_a_folder_that_cannot_be_written_are_refused_and_it_still_opens(tmp_path):
    (record(tmp_path / "a", {"loss": [1]}) / "record/labels.json").mkdir()
    watch = Watch([str(tmp_path)])
    assert listed(ask(watch=watch)) == ["a"]
    with pytest.raises(QueryError, match="labels can't be changed"):
        sweeps.label(watch, {"runs": ["a"], "tag": ["x"]})


def test_one_runs_nan_leaves_its_groups_line_whole_and_an_outlier_leaves_the_sweep_readable(
    tmp_path,
):
    for number, last in enumerate([math.nan, 1e6, 1, 2, 3, 4, 5]):
        record(tmp_path / str(number), {"val/loss": [last] * 3}, cfg={"lr": number})
    ask(watch=(watch := Watch([str(tmp_path)])))
    made = charts.chart("val/loss", [Group("all", watch.latest.runs)], charts.Look())
    assert [(len(each.line.xs), len(each.line.gaps)) for each in made.traces][-1] == (3, 0)
    result = sweeps.axes(watch, OVERVIEW)["axes"][-1]
    assert result["exact"][:3] == [None, 1e6, 1] and 5 < result["values"][1] < 10
