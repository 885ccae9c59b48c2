"""Errors, large images, long tables and other media at their limits, in Chromium."""

import math

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.support.charts import card, eventually
from tests.support.detections import analysed
from writers import open_run

pytestmark = pytest.mark.browser


def test_a_cell_opens_its_images_which_zoom_and_stand_beside_another_runs(page, serve, tmp_path):
    analysed(tmp_path / "a", {"x": 9}, {"w": 4, "x": 1, "y": 3, "z": 2})
    analysed(tmp_path / "b", {"x": 8, "y": 0, "z": 3})
    page.goto(serve(tmp_path) + "#tab=media")
    large = page.get_by_role("dialog")
    expect(page.locator(".matrix")).to_have_count(2)  # either run's may come first
    expect(page.get_by_label("dog, taken for cat").first).to_be_disabled()
    page.get_by_label("cat, taken for dog").first.click()
    expect(large.locator("figcaption")).to_have_text("name: y · errors: 3")
    page.keyboard.press("ArrowRight")
    expect(large.locator("figcaption")).to_have_text("name: x · errors: 1")
    expect(large).to_contain_text("2 of 2")
    width = large.locator(".picture").first.bounding_box()["width"]
    assert width > 550
    page.keyboard.press("+")
    large.get_by_label("Least score").fill("0.5")
    expect(large.locator(".box")).to_have_count(2)
    assert large.locator(".picture").last.bounding_box()["width"] == pytest.approx(1.5 * width)
    large.get_by_label("Against").select_option(label="a, step 0")
    expect(large.locator("figcaption")).to_have_text(["name: x · errors: 1", "name: x · errors: 9"])
    large.get_by_role("button", name="Close").click()
    card(page, "errors/bbox/worst_images").locator(".cell").first.locator(".opens").first.click()
    large.get_by_label("Against").select_option(label="b, step 0")
    expect(large).to_contain_text("of 3 that both have, of 4")
    for order, names in [("-errors", "xzy"), ("+errors", "yzx")]:
        large.get_by_label("First").select_option(order)
        for name in names:
            expect(large.locator("figcaption")).to_contain_text([f"name: {name}"] * 2)
            page.keyboard.press("ArrowRight")


def test_a_long_table_sorts_whole_and_a_live_run_resets_nothing(page, serve, tmp_path):
    rows = [{"n": n, "loss": {7: math.nan, 8: "none", 9: None}.get(n, n)} for n in range(5000)]
    with open_run(tmp_path, ["record"]) as run:
        run.put_table("rows", rows)
        run.log({"loss": 1})
        run.flush()
        page.goto(serve(tmp_path) + "#tab=media")
        table = card(page, "rows")
        for first in ("0", "7"):
            table.get_by_role("button", name="loss").click()
            expect(table.locator("td").first).to_have_text(first)
        expect(table.locator("td").nth(2)).to_have_text("4999")
        table.locator(".scrolls").evaluate("box => box.scrollTop = 300")
        run.put_table("rows", [*rows, {"n": -1, "loss": 1e6}], 1)
        run.put_text("a new name", "text")
        run.flush()
        expect(table.locator("td").nth(2)).to_have_text("-1")
        expect(page.get_by_role("heading", name="a new name")).to_be_attached()
        assert table.locator(".scrolls").evaluate("box => box.scrollTop") == 300
        table.get_by_role("button", name="Last").click()
        expect(table.locator("td").last).to_have_text("-")


def test_all_of_many_boxes_images_and_masks_can_be_reached(page, serve, tmp_path):
    masks = np.zeros((2, 300, 300), bool)
    masks[0, :200, :200] = masks[1, 10:190, 10:190] = True
    boxes = [[n % 25 * 10, n // 25 * 10, n % 25 * 10 + 9, n // 25 * 10 + 9] for n in range(600)]
    with open_run(tmp_path, ["record"]) as run:
        run.put_image("covered", masks[0] & False, masks={"masks": masks, "scores": [0.9, 0.2]})
        run.put_image("crowd", masks[0], boxes={"boxes": boxes, "labels": ["ant"] * 600})
        run.put_images("many", np.zeros((32, 8, 8)), [f"image {n}" for n in range(32)])
        run.put_embedding("vectors", np.eye(3))
    page.goto(serve(tmp_path) + "#tab=media")
    edge = "c => c.getContext('2d').getImageData(100, 10, 1, 1).data[3] > 200"
    eventually(lambda: card(page, "covered").locator("canvas").evaluate(edge), True)
    expect(page.get_by_text("Only TensorBoard's projector can show vectors.")).to_be_attached()
    card(page, "many").get_by_role("button", name="Next").click()
    expect(card(page, "many").locator("figcaption").last).to_have_text("image 31")
    expect(crowd := card(page, "crowd")).to_contain_text("The best 500 of 600 boxes")
    expect(crowd.locator(".box span:visible")).to_have_count(0)
    crowd.locator(".opens").click()
    expect(page.locator("dialog .box")).to_have_count(600)
    for _ in range(6):
        page.keyboard.press("+")
    expect(page.locator("dialog .box span").first).to_be_visible()


def test_texts_sounds_histograms_and_linked_sliders(page, serve, tmp_path):
    for name, scale in [("a", 1), ("b", 3)]:
        with open_run(tmp_path / name, ["record"]) as run:
            for step in range(300):
                values = np.linspace(-1, 1, 9) * scale * (1000 if step == 151 else 1)
                run.put_histogram("weights", [*values, math.nan if step == 31 else 0], 8, step)
            for step in (0, 10, 20):
                run.put_text("said", f"<unk> **{step}** `<s>`", "markdown", step)
                run.put_audio("sound", np.zeros(80_000), 8000, cur_iter=step)
    page.goto(serve(tmp_path) + "#tab=media")
    plots = card(page, "weights").locator(".plot")
    read = "all => all.map(e => e.data && [e.data.at(-1).x, e.layout.yaxis.range.map(Math.round)])"
    eventually(lambda: plots.evaluate_all(read), [[[151, 31], [-3, 3]]] * 2)
    said = card(page, "said")
    expect(said.frame_locator("iframe >> nth=0").locator("p")).to_have_text("<unk> 20 <s>")
    place = (slider := page.get_by_label("Step of said")).bounding_box()
    page.get_by_label("Text as logged").check()
    page.get_by_label("Step", exact=True).fill("12")
    expect(said.locator("pre").first).to_have_text("<unk> **10** `<s>`")
    assert slider.bounding_box()["x"] == place["x"]
    slider.press("ArrowLeft")
    expect(card(page, "sound").locator(".step")).to_have_text("step 0")
    sound = card(page, "sound").locator("audio").first
    eventually(lambda: sound.evaluate("e => e.seekable.length && e.seekable.end(0)"), 10)
