"""The table and the curves of `writers view`, in Chromium."""

import math
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from tests.support.charts import axis, chart, drag_across, ends, eventually, traces
from tests.support.commands import record
from writers import open_run

pytestmark = pytest.mark.browser


def rows(page):
    return page.get_by_role("table", name="Runs").locator("tbody th")


def test_choosing_rows_chooses_curves_and_a_reload_returns_to_them(page, serve, six):
    page.goto(serve(six))
    expect(rows(page).first).to_have_text("lr0.01-s3")
    eventually(lambda: ends(page, "val/accuracy"), [0.9, 0.91, 0.92, 0.81, 0.82, 0.83])
    page.get_by_label("All runs").click()
    expect(page.get_by_text("Choose runs in the table")).to_be_visible()
    page.get_by_label("lr0.1-s2").press("Space")
    eventually(lambda: ends(page, "val/accuracy"), [0.82])
    expect(page.get_by_label("lr0.1-s2")).to_be_focused()
    page.get_by_label("y", exact=True).select_option("log")
    page.get_by_label("Theme").select_option("dark")
    page.wait_for_url("**theme=dark**")
    page.reload()
    eventually(lambda: ends(page, "val/accuracy"), [0.82])
    assert axis(page, "val/accuracy", "y", "type") == "log"
    expect(page.locator("body")).to_have_css("background-color", "rgb(21, 23, 27)")


def test_unticking_under_a_filter_leaves_the_hidden_runs_and_back_undoes_a_tab(page, serve, six):
    page.goto(serve(six) + "#where=seed=1")
    page.get_by_label("lr0.1-s1").click()
    expect(page.get_by_text("1 of 6 runs chosen")).to_be_visible()
    page.get_by_label("Filter runs").fill("")
    expect(page.get_by_text("5 of 6 runs chosen")).to_be_visible()
    page.get_by_role("button", name="lr0.1-s2").click()
    page.wait_for_url("**tab=run**")
    page.go_back()
    eventually(lambda: len(traces(page, "val/accuracy")), 5)


def test_a_curve_that_a_log_scale_leaves_out_is_named(page, serve, tmp_path):
    record(tmp_path / "below", {"loss": [-1, -2]})
    record(tmp_path / "above", {"loss": [123456.7, 2000]})
    page.goto(serve(tmp_path) + "#y=log")
    expect(page.get_by_text("Not above 0: below.")).to_be_visible()
    eventually(lambda: traces(page, "loss")[0]["text"], ["123456.7", "2000"])
    assert chart(page, "loss").locator(".ytick").count() < 9


def test_the_table_sorts_filters_and_groups(page, serve, six):
    page.goto(serve(six))
    page.locator("button[title='total_loss:last']").click()
    expect(rows(page).first).to_have_text("lr0.01-s1")
    page.locator("button[title='total_loss:last']").click()
    expect(rows(page).first).to_have_text("lr0.1-s3")
    page.get_by_label("Filter runs").fill("sead<3")
    expect(page.get_by_role("alert")).to_contain_text("Did you mean SEED")
    page.get_by_label("Filter runs").fill("seed > 1")
    expect(rows(page)).to_have_count(4)
    page.get_by_label("Group by").select_option("SOLVER.BASE_LR")
    expect(page.get_by_role("cell", name="0.915 ± 0.0071")).to_be_visible()
    eventually(lambda: ends(page, "val/accuracy"), [0.915, 0.825])
    band = traces(page, "val/accuracy", "band")[0]["y"]
    assert (min(band), max(band)) == pytest.approx((0.915 - 0.00707, 0.935 + 0.00707), abs=1e-5)


def test_one_spike_in_a_million_steps_shows_and_a_zoom_reaches_it(page, serve, tmp_path):
    record(tmp_path, {"loss": (2 if step == 654_321 else 1 for step in range(1_000_000))})
    sizes = []
    page.on("response", lambda r: "/chart" in r.url and sizes.append(r.headers["content-length"]))
    page.goto(serve(tmp_path))
    eventually(lambda: [max(each["y"]) for each in traces(page, "loss", "band")], [2])
    for reach in (100_000, 10_000, 1000, 100):
        before = traces(page, "loss")[0]["x"]
        drag_across(page, "loss", 654_321 - reach, 654_321 + reach)
        eventually(lambda: traces(page, "loss")[0]["x"] == before, False)  # noqa: B023
        assert max(y for each in traces(page, "loss", "") for y in each["y"]) == 2
    (line,) = traces(page, "loss")
    assert line["x"][line["y"].index(2)] == 654_321 and line["x"][1] - line["x"][0] == 1
    assert max(map(int, sizes)) < 12_000
    chart(page, "loss").press("0")
    eventually(lambda: axis(page, "loss", "x")[1] > 990_000, True)


def test_a_group_marks_the_spike_that_its_mean_hides(page, serve, tmp_path):
    for seed in (1, 2):
        values = [1000 if (seed, step) == (2, 1500) else 1 for step in range(3000)]
        record(tmp_path / str(seed), {"loss": values})
    page.goto(serve(tmp_path) + "#group=status")
    eventually(
        lambda: [each["text"] for each in traces(page, "loss", "marks")],
        [["off the chart, to 1000"]],
    )


def test_a_double_click_leaves_an_outlier_off_the_chart(page, serve, tmp_path):
    page.goto(serve(record(tmp_path, {"loss": [1e6, *range(50, 0, -1)]})) + "#y=linear")
    eventually(lambda: ends(page, "loss"), [1])
    top = axis(page, "loss", "y")[1]
    chart(page, "loss").press("Shift+ArrowDown")
    eventually(lambda: axis(page, "loss", "y")[1] < 0.6 * top, True)
    for _ in ("zoomed", "as at first"):
        chart(page, "loss").locator(".nsewdrag").first.dblclick(force=True)
        page.wait_for_timeout(700)
        eventually(lambda: axis(page, "loss", "y")[1], top)


def test_y_can_be_zoomed_and_a_log_axis_has_whole_labels(page, serve, tmp_path):
    page.goto(serve(record(tmp_path, {"loss": [0.9, 0.3, 0.04]})) + "#y=log")
    expect(chart(page, "loss").locator(".ytick")).to_contain_text(["0.05", "0.5"])
    box = chart(page, "loss").locator(".nsewdrag").first.bounding_box()
    page.mouse.move(box["x"] + 100, box["y"] + 2)
    page.mouse.down()
    page.mouse.move(box["x"] + 100, box["y"] + box["height"] / 2, steps=3)
    page.mouse.up()
    page.wait_for_url("**limits=**")
    page.reload()
    eventually(lambda: traces(page, "loss", "marks") != [], True)  # 0.04 is off the chart
    assert 0.1 < 10 ** axis(page, "loss", "y")[0] < 0.3
    page.get_by_role("button", name="Reset zoom").click()
    eventually(lambda: 10 ** axis(page, "loss", "y")[0] < 0.04, True)


def test_a_live_run_appears_and_grows_and_keeps_the_zoom(page, serve, tmp_path):
    page.goto(serve(tmp_path))
    expect(page.get_by_role("status")).to_contain_text("New runs appear here")
    with open_run(tmp_path / "live", ["record"]) as run:
        for step in range(50):
            run.log({"loss": step}, step=step)
        run.flush()
        eventually(lambda: ends(page, "loss"), [49])
        expect(page.get_by_role("cell", name="running")).to_be_visible()
        chart(page, "loss").press("ArrowRight")
        eventually(lambda: axis(page, "loss", "x")[1] > 60, True)
        before = axis(page, "loss", "x")
        for step in range(50, 60):
            run.log({"loss": step}, step=step)
        eventually(lambda: ends(page, "loss"), [59])  # with no flush
        assert axis(page, "loss", "x") == before and before[0] > 5
    expect(page.get_by_role("cell", name="finished")).to_be_visible()


def test_resumes_forks_alerts_and_non_finite_values_are_marked(page, serve, tmp_path):
    record(tmp_path / "a", {"loss": [5, 4, math.nan]})
    with open_run(tmp_path / "a", ["record"], start_iter=3) as run:
        for step in (3, 4, 5):
            run.log({"loss": 3}, step=step)
    with open_run(tmp_path / "a", ["record"], start_iter=4) as run:
        run.put_text("alerts/spike", "It jumped.")
        run.log({"loss": 1})
    with open_run(tmp_path / "b", ["record"], parent=tmp_path / "a", start_iter=1) as run:
        run.log({"loss": 2})
    page.goto(serve(tmp_path))
    marks = ["not finite", "Resumed at 3", "Resumed at 4", "It jumped."]
    eventually(
        lambda: [each["text"] for each in traces(page, "loss", "marks")],
        [marks, [f"Forked from {tmp_path / 'a'} at 1"]],
    )
    page.get_by_label("Superseded").check()
    eventually(
        lambda: [each["x"] for each in traces(page, "loss")], [[4, 5], [0, 1, None, 3, 4], [0, 1]]
    )


def test_smoothing_time_and_hovering(page, serve, tmp_path):
    page.goto(serve(record(tmp_path, {"loss": [8, 4]})))
    page.get_by_label("Smoothing", exact=True).fill("0.5")
    eventually(lambda: ends(page, "loss"), [16 / 3])
    box = chart(page, "loss").locator(".nsewdrag").first.bounding_box()
    page.mouse.move(box["x"] + box["width"] * 0.94, box["y"] + 50, steps=3)
    expect(page.locator(".hoverlayer")).to_contain_text("5.3333")
    page.get_by_label("x", exact=True).select_option("time")
    expect(chart(page, "loss")).to_contain_text("minutes since the start")


def test_of_5000_names_only_those_in_sight_are_drawn(page, serve, tmp_path):
    page.goto(serve(record(tmp_path, {f"layer/{n}": [n, n + 1] for n in range(5000)})))
    page.get_by_role("button", name="Show each curve").click()
    eventually(lambda: ends(page, "layer/3"), [4])
    page.locator("[data-name='layer/4000']").evaluate("box => box.scrollIntoView()")
    eventually(lambda: ends(page, "layer/4000"), [4001])
    assert page.locator(".plot:has(svg)").count() < 25
    page.get_by_label("Search metrics").fill("1234")
    eventually(lambda: ends(page, "layer/1234"), [1235])
    expect(page.locator("div.plot")).to_have_count(1)


def test_classes_are_a_table_that_sorts(page, serve, tmp_path):
    scores = {"bbox/AP": [20], "bbox/AP-cat": [9], "bbox/AP-dog": [30], "bbox/AP-emu": [21]}
    page.goto(serve(record(tmp_path, scores)))
    page.get_by_text("bbox/AP by class").click()
    names = page.locator(".card td:first-child")
    expect(names).to_have_text(["dog", "emu", "cat"])
    page.locator(".card th button").last.click()
    expect(names).to_have_text(["cat", "emu", "dog"])


def test_damage_and_a_lost_server_are_named_and_the_page_comes_back(page, serve, tmp_path):
    record(tmp_path / "good", {"loss": [1]})
    record(tmp_path / "newer", {"loss": [2]})
    (tmp_path / "newer/record/manifest.json").write_text(
        '{"format": "event-writers record", "version": 99}'
    )
    page.route(lambda url: "/ask/" in url and "/overview" not in url, lambda each: each.abort())
    page.goto(old := serve(tmp_path))
    expect(page.locator(".warnings")).to_contain_text("newer is left out")
    expect(page.locator(".card > .state").first).to_contain_text("writers view doesn't answer")
    page.unroute_all()
    eventually(lambda: ends(page, "loss"), [1])
    serve.stop()
    expect(page.locator("body > .state")).to_contain_text("writers view doesn't answer")
    page.goto(serve(tmp_path, urlsplit(old).port))
    eventually(lambda: ends(page, "loss"), [1])
    page.goto(f"{old}#y=log")  # a bookmark
    eventually(lambda: axis(page, "loss", "y", "type"), "log")


def test_earlier_runs_are_listed_on_request(page, serve, tmp_path):
    for loss in (1, 2):
        record(tmp_path / "run", {"loss": [loss]})
    page.goto(serve(tmp_path))
    expect(rows(page)).to_have_text(["run"])
    page.get_by_label("Earlier runs").check()
    expect(rows(page)).to_have_text(["run/previous/1", "run"])
