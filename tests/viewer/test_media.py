"""Media, one run's details and the report, in Chromium."""

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.support.charts import card, ends, eventually, traces
from tests.support.commands import writers
from writers import open_run

pytestmark = pytest.mark.browser

MARKUP = "<img src=x onerror=\"document.title='ran'\"><b>bold</b></script><!--"


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("media")
    layers = {
        "truth": {"masks": np.eye(40, dtype=int)},
        "prediction": {"boxes": [[0, 0, 20, 10], [5, 5, 9, 9]], "scores": [0.9, 0.2]},
    }
    for name in ("a", "b"):
        with open_run(folder / name, ["record"], cfg={"name": name, "same": 1}) as run:
            for step in range(3):
                image = np.full((40, 40, 3), step, np.uint8)
                run.put_image("sample", image, f"{name}{step}", layers=layers)
                run.put_histogram("weights", np.arange(101.0) + step)
                run.log({"loss": 3 - step})
            run.put_text("note", "**bold**", "markdown")
            run.put_table("scores", [{"class": "cat", "AP": 41}])
            run.put_audio("sound", np.zeros(4000), 8000)
            run.put_video("film", np.zeros((2, 8, 8, 3), np.uint8))
            run.put_pr_curve("pr", [0, 1], [0.2, 0.9])
    return folder


def test_images_have_a_slider_layers_and_a_threshold(page, serve, runs):
    page.goto(serve(runs))
    page.get_by_role("button", name="Media").click()
    sample = card(page, "sample")
    expect(sample.locator("figcaption")).to_contain_text(["a2", "b2"])
    page.get_by_label("Step of sample").press("ArrowLeft")
    expect(sample.locator("figcaption")).to_contain_text(["a1", "b1"])
    expect(sample.locator(".picture")).to_have_count(4)
    expect(sample.locator("img").first).to_have_js_property("naturalWidth", 40)
    alphas = "c => [0, 9].map(x => c.getContext('2d').getImageData(x, 0, 1, 1).data[3] > 0)"
    eventually(lambda: sample.locator("canvas").first.evaluate(alphas), [True, False])
    page.get_by_label("Least score").first.fill("0.5")
    expect(sample.locator(".box")).to_have_text(["0.90", "0.90"])
    frame, box = (
        sample.locator(each).bounding_box() for each in (".picture >> nth=1", ".box >> nth=0")
    )
    assert box["width"] / frame["width"] == pytest.approx(0.5, abs=0.01)
    page.get_by_label("truth").uncheck()
    expect(sample.locator("canvas")).to_have_count(0)
    page.wait_for_url("**hidden=truth**")
    page.reload()
    expect(sample.locator("figcaption")).to_contain_text(["a1", "b1"])
    expect(sample.locator(".picture")).to_have_count(2)


def test_each_other_kind_is_shown(page, serve, runs):
    page.goto(serve(runs) + "#tab=media")

    def data(name, code):
        return card(page, name).locator(".plot").first.evaluate(f"e => e.data && e.data{code}")

    expect(card(page, "film").locator("img").first).to_have_js_property("naturalWidth", 8)
    expect(card(page, "scores").locator("td")).to_have_text(["cat", "41"] * 2)
    eventually(lambda: data("weights", "[2].y"), pytest.approx([50, 51, 52], abs=0.6))
    eventually(lambda: data("pr", ".map(each => Math.min(...each.y))"), [0.5, 0.5])
    expect(card(page, "pr").locator(".who")).to_contain_text(["a", "b"])
    expect(card(page, "note").frame_locator("iframe >> nth=0").locator("strong")).to_have_text(
        "bold"
    )
    expect(card(page, "sound").locator("audio").first).to_have_js_property("duration", 0.5)


def test_a_run_shows_its_traceback_and_its_config_against_anothers(page, serve, runs, tmp_path):
    (tmp_path / "a").symlink_to(runs / "a")
    cfg = {"name": "c", "same": 1}
    with pytest.raises(KeyError), open_run(tmp_path / "c", ["record"], cfg=cfg) as run:
        run.log({"loss": 1})
        raise KeyError("no such batch")
    page.goto(serve(tmp_path))
    page.get_by_role("button", name="c", exact=True).click()
    expect(page.locator("pre")).to_contain_text("KeyError: 'no such batch'")
    expect(page.get_by_text("Command: ")).to_be_visible()
    config = page.locator(".content table").last
    expect(config).to_contain_text("nameca")
    expect(config).not_to_contain_text("same")


@pytest.fixture
def marked_up(tmp_path):
    for name in ("<i>a", "b"):
        with open_run(tmp_path / name, ["record"], cfg={MARKUP: name + MARKUP}) as run:
            run.put_image(MARKUP, np.zeros((8, 8, 3), np.uint8), MARKUP)
            run.put_text("plain", MARKUP)
            run.put_text(
                "page", "<p>shown</p><script>document.body.textContent = 'ran'</script>", "html"
            )
            run.put_text("alerts/a", MARKUP)
            run.log({MARKUP: 1})
    return tmp_path


def assert_only_text(page):
    assert page.title() != "ran" and not page.locator("img[src=x], i, b:text-is('bold')").count()


def test_users_text_stays_text_and_their_html_runs_nothing(page, serve, marked_up):
    page.goto(serve(marked_up))
    eventually(lambda: ends(page, MARKUP), [1, 1])
    page.locator(".nsewdrag").first.hover(force=True)
    expect(page.locator(".hoverlayer")).to_contain_text("<i>a")
    assert_only_text(page)
    page.get_by_role("button", name="Media").click()
    expect(card(page, "plain").locator("pre").first).to_have_text(MARKUP)
    expect(card(page, "page").frame_locator("iframe >> nth=0").locator("body")).to_contain_text(
        "shown"
    )
    assert_only_text(page)
    page.get_by_role("button", name="Run", exact=True).click()
    expect(page.locator(".content table").last.locator("td").first).to_have_text(MARKUP)
    assert_only_text(page)


def open_report(page, path, *words):
    """Returns the list of what it has asked any server for."""
    writers("report", *words, "-o", path)
    asked = []
    page.on("request", lambda r: r.url.startswith(("data:", "file:")) or asked.append(r.url))
    page.goto(path.as_uri())
    return asked


def test_a_report_has_the_table_and_the_curves_and_needs_no_network(page, six, tmp_path):
    asked = open_report(
        page, tmp_path / "a.html", six, "--where", "seed>1", "--group-by", "base_lr"
    )
    expect(page.get_by_role("cell", name="0.915 ± 0.0071")).to_be_visible()
    eventually(lambda: ends(page, "val/accuracy"), [0.915, 0.825])
    assert len(traces(page, "val/accuracy", "band")) == 2 and not asked
    page.set_viewport_size({"width": 800, "height": 900})
    eventually(lambda: page.locator(".main-svg").first.bounding_box()["width"] > 700, True)


def test_a_report_has_the_latest_images(page, runs, tmp_path):
    open_report(page, tmp_path / "a.html", runs)
    expect(page.locator("figcaption")).to_have_text(["a2", "b2"])
    assert page.locator("img").first.evaluate("image => image.naturalWidth") > 40
    open_report(page, tmp_path / "b.html", runs, "--group-by", "status")
    expect(page.get_by_text("Images are of 1 of the 2 runs.")).to_be_visible()


def test_a_report_keeps_text_as_text(page, marked_up):
    open_report(page, marked_up / "a.html", marked_up)
    expect(page.locator("figcaption").first).to_have_text(MARKUP)
    eventually(lambda: ends(page, MARKUP), [1, 1])
    assert [each["marker"]["symbol"] for each in traces(page, MARKUP, "marks")] == [["star"]] * 2
    assert_only_text(page)
