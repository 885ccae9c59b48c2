"""A family's heat map, and what went wrong first, in Chromium."""

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.support.charts import axis, chart, ends, eventually
from tests.support.commands import record
from writers import open_run

pytestmark = pytest.mark.browser

BAD = "<b>layers</b>.1234"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    labels = [BAD if n == 1234 else f"layers.{n}" for n in range(2000)]
    with open_run(folder := tmp_path_factory.mktemp("run"), ["record"]) as run:
        for step, row in enumerate(np.exp(np.random.default_rng(0).normal(0, 0.05, (1000, 2000)))):
            row[1234] *= 100 if 300 <= step < 310 else 1
            row[7] *= 100 if step == 800 else 1
            run.put_vector("grad", row, labels)
            run.put_scalar("loss", 9 if step in (305, 803) else row[0])
            run.step()
    return folder


def click_at(page, element, x, share_of_height):
    element.scroll_into_view_if_needed()
    low, high = element.evaluate("element => element.layout.xaxis.range")
    box = element.locator(".nsewdrag").first.bounding_box()
    place = (
        box["x"] + box["width"] * (x - low) / (high - low),
        box["y"] + box["height"] * share_of_height,
    )
    page.mouse.move(*place)
    element.locator(".hoverlayer text").first.wait_for()
    page.mouse.click(*place)


def test_the_first_screen_names_the_layer_and_a_click_on_a_later_spike_another(page, serve, folder):
    page.goto(serve(folder))
    expect(
        page.get_by_text(f"First to leave its usual range: grad/{BAD} jumped")
    ).to_be_in_viewport()
    eventually(lambda: bool(axis(page, "loss", "x")), True)
    click_at(page, chart(page, "loss"), 810, 0.5)
    asked = page.get_by_label("Explanation")
    expect(asked).to_contain_text("around step 803")
    asked.get_by_role("button", name="grad/layers.7").click()
    eventually(lambda: ends(page, "grad/layers.7") != [], True)
    page.wait_for_url("**explain=loss**")
    asked.get_by_role("button", name="Close").click()
    expect(asked).to_be_hidden()


def test_a_family_is_one_map_with_its_unusual_members_first(page, serve, folder):
    page.goto(serve(folder))
    page.locator("summary", has_text="grad/*").click()
    heat = page.get_by_role("img", name="Map of grad/*")
    expect(heat.locator(".ytick").first).to_have_text(f"! {BAD}")
    expect(heat.locator(".ytick").nth(1)).to_have_text("! layers.7")
    click_at(page, heat, 802, 1.5 / 42)
    expect(heat.locator(".hoverlayer")).to_contain_text("grad/layers.7")
    expect(page.get_by_label("Explanation")).to_contain_text("around step 800")


def test_forks_show_their_parent_and_can_be_filtered_by_it(page, serve, tmp_path):
    record(tmp_path / "base", {"loss": [3, 2, 1]})
    with open_run(tmp_path / "fork", ["record"], start_iter=2, parent=tmp_path / "base") as run:
        run.put_scalar("loss", 5)
    page.goto(serve(tmp_path))
    page.get_by_label("Filter runs").fill("ancestor=base")
    row = page.get_by_role("table", name="Runs").locator("tbody tr")
    expect(row).to_have_count(1)
    expect(row.locator("td").nth(2)).to_have_text("base")
    expect(page.locator(".explanation")).to_be_hidden()
