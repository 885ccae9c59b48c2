"""A sweep's plots and labels, saved charts, and what must stay readable, in Chromium."""

import csv
import math

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.support.charts import axis, chart, ends, eventually, traces
from tests.support.commands import record, sweep, writers
from writers import open_run

pytestmark = pytest.mark.browser


def rows(page):
    return page.get_by_role("table", name="Runs").locator("tbody th")


def drag_over(page, name, corners):
    """They are shares of the plot's width and height."""
    box = page.get_by_role("img", name=name).locator(".nsewdrag").bounding_box()
    x0, y0, x1, y1 = corners
    page.mouse.move(box["x"] + x0 * box["width"], box["y"] + y0 * box["height"])
    page.mouse.down()
    page.mouse.move(box["x"] + x1 * box["width"], box["y"] + y1 * box["height"], steps=4)
    page.mouse.up()


def test_the_plots_filter_the_table_whose_runs_can_be_tagged_and_hidden(page, serve, tmp_path):
    page.goto(serve(sweep(tmp_path)) + "#tab=sweep")
    expect(page.get_by_role("button", name="Hide", exact=True)).to_be_disabled()
    drag_over(page, "Scatter plot", (0.5, 0.5, 0.99, 0.99))
    expect(rows(page)).to_have_text(["lr0.1-s3", "lr0.1-s2", "lr0.1-s1"])
    page.get_by_label("Best is").select_option("min")
    expect(rows(page).first).to_have_text("lr0.1-s1")
    drag_over(page, "Parallel coordinates", (0.4, 0.01, 0.6, 0.6))
    expect(rows(page)).to_have_text(["lr0.1-s2", "lr0.1-s3"])
    page.get_by_label("Tags").fill("slow")
    page.get_by_role("button", name="Tag", exact=True).click()
    expect(page.get_by_role("cell", name="slow")).to_have_count(2)
    drag_over(page, "Scatter plot", (0.5, 0.01, 0.99, 0.99))
    page.wait_for_timeout(1000)
    page.get_by_role("img", name="Scatter plot").locator(".nsewdrag").dblclick(force=True)
    expect(rows(page)).to_have_count(6)
    page.get_by_role("button", name="lr0.1-s2").click()
    page.get_by_label("Note").fill("<b>odd</b>")
    page.get_by_role("button", name="Save note").click()
    expect(page.get_by_text("Note: <b>odd</b>")).to_be_visible()
    page.get_by_role("button", name="Hide", exact=True).click()
    expect(rows(page)).to_have_count(5)
    assert "slow; <b>odd</b>; hidden" in writers("label", tmp_path / "lr0.1-s2")


def test_back_undoes_each_change_and_the_run_tab_follows_the_ticks(page, serve, six):
    page.goto(serve(six))
    page.get_by_label("Group by").select_option("SOLVER.BASE_LR")
    page.get_by_label("and by").select_option("SEED")
    expect(rows(page).first).to_have_text("BASE_LR=0.01 SEED=3 (1)")
    page.go_back()
    expect(rows(page)).to_have_count(2)
    page.go_back()
    page.get_by_role("button", name="lr0.1-s2").click()
    page.get_by_label("All runs").click()
    page.get_by_label("lr0.1-s1").click()
    expect(page.locator("h2")).to_contain_text("lr0.1-s1")
    for busy_ms in (0, 40, 100):  # the page may be drawing when Back is pressed
        page.evaluate(
            """ms => {
                document.querySelector('nav [value=media]').click();
                history.back();
                for (const end = performance.now() + ms; performance.now() < end; );
            }""",
            busy_ms,
        )
        expect(page.locator("nav [aria-current]")).to_have_text("Run")
    page.goto(serve(six) + "#tab=run&where=seed=9")
    expect(page.get_by_text("No runs.")).to_have_count(2)
    expect(page.locator("body")).not_to_contain_text("KeyError")


def test_twins_share_a_chart_which_can_be_saved(page, serve, tmp_path):
    record(tmp_path / "=a", {"train/loss": [3, 2, 1], "val/loss": [4, 3], "lr": [1], "x": [1]})
    page.goto(serve(tmp_path))
    eventually(lambda: ends(page, "train/loss"), [1, 3])
    expect(chart(page, "val/loss")).to_have_count(0)
    for form in ("SVG", "PNG", "CSV"):
        with page.expect_download() as download:
            page.get_by_label("Save train/loss").select_option(form)
        download.value.save_as(tmp_path / download.value.suggested_filename)
    assert "train/loss and val/loss" in (tmp_path / "train_loss.svg").read_text()
    assert Image.open(tmp_path / "train_loss.png").width > 2000
    table = list(csv.reader((tmp_path / "train_loss.csv").read_text().splitlines()))
    assert (len(table), table[-1]) == (6, ["'=a", "val/loss", "1", "3.0"])
    page.get_by_label("Search metrics").fill("lr or val | nothing")
    expect(page.locator("div.plot")).to_have_count(2)


def test_gaps_spikes_single_scores_and_zooms_say_what_is_there(page, serve, tmp_path):
    values = [math.nan if 3000 <= n < 4000 else {6137: 9, 7000: -1}.get(n, 1) for n in range(9000)]
    record(tmp_path / "long", {"loss": values, "AP": [41.5]})
    record(tmp_path / "short", {"loss": [100, 100]})
    page.goto(serve(tmp_path) + "#y=log")
    expect(chart(page, "AP").locator(".textpoint")).to_have_text("41.5")
    expect(chart(page, "AP").locator(".xtick")).to_have_text("0")
    expect(page.get_by_text("Values that aren't above 0 are left out: long.")).to_be_visible()
    line = traces(page, "loss")[0]
    (gap,) = (at for at, y in enumerate(line["y"]) if y is None)
    assert line["x"][gap - 1] < 3000 and any("9 at 6137" in str(each) for each in line["text"])
    top, (low, high) = chart(page, "loss").bounding_box()["y"], axis(page, "loss", "x")
    chart(page, "loss").evaluate(
        "e => [1, 2, 3].map(() => e.onkeydown(new KeyboardEvent('k', {key: '+'})))"
    )
    eventually(lambda: round((high - low) / np.ptp(axis(page, "loss", "x"))), 8)
    assert chart(page, "loss").bounding_box()["y"] == top
    expect(page.get_by_text("No value in this zoom: short.")).to_be_visible()
    assert 10 ** axis(page, "loss", "y")[1] < 50
    box = page.get_by_label("Enlarge loss").bounding_box()
    page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    expect(page.locator(".wide")).to_have_count(1)


def test_what_differs_in_long_texts_and_a_failure_are_in_sight(page, serve, tmp_path):
    long, title = "a_very_long_name_" * 5, "validation/" * 8 + "its_own_loss"
    for part in ("first", "other"):
        cfg = {"weights": f"/{long}/{part}/{long}.pth"}
        record(tmp_path / f"runs/{long}{part}", {title: [2, 1]}, cfg=cfg)
    with pytest.raises(KeyError), open_run(tmp_path / "runs/bad", ["record"]) as run:
        run.log({title: 9})
        raise KeyError
    record(tmp_path / "runs/bad2", {title: [9]}), record(tmp_path / "runs/bad2", {title: [9]})
    page.goto(serve(tmp_path / "runs"))
    expect(page.get_by_text("Failed: bad.")).to_be_in_viewport()
    for cells in (rows(page), page.locator(".runs td:nth-child(4)")):
        expect(cells).to_contain_text(["first", "other"])
    expect(page.locator(".card h3 span", has_text="its_own_loss")).to_be_in_viewport(ratio=1)
    rows(page).first.get_by_role("button").click()
    cell = page.locator(".content td", has_text="/other/")
    cell.scroll_into_view_if_needed()
    fit = "all => all.map(each => each.scrollWidth <= each.clientWidth)"
    assert set(page.locator(".content .scrolls").evaluate_all(fit)) == {True}
    (tmp_path / "runs/bad2/record/manifest.json").write_text(
        '{"format": "event-writers record", "version": 99}'
    )
    writers("report", tmp_path / "runs", "-o", tmp_path / "a.html")
    page.goto((tmp_path / "a.html").as_uri())
    expect(page.get_by_text("Failed: bad.")).to_be_in_viewport()
    expect(page.locator(".warnings")).to_contain_text("bad2 is left out")


def test_a_slow_answer_costs_no_note_and_gives_none_to_another_run(page, serve, tmp_path):
    def answer_until(condition):
        eventually(lambda: (held and held.pop().continue_()) or condition(), True)

    for name in "ab":
        record(tmp_path / name, {"loss": [1]})
    held, box = [], page.get_by_label("Note")
    save = page.get_by_role("button", name="Save note")
    page.route(lambda url: "/ask/details" in url, lambda route: held.append(route))
    page.goto(serve(tmp_path) + "#tab=run&one=a")
    expect(box).to_be_disabled()
    answer_until(box.is_enabled)
    box.fill("first")
    save.click()
    box.fill("first, and more")
    answer_until(page.get_by_text("Note: first").is_visible)
    expect(box).to_have_value("first, and more")
    page.get_by_role("combobox", name="Run", exact=True).select_option("b")
    expect(save).to_be_disabled()
    answer_until(save.is_enabled)
    expect(box).to_have_value("")
