"""The page's main jobs, in Firefox. Playwright can drive only a build of its own."""

import shutil
from pathlib import Path

import pytest
from selenium.webdriver import ActionChains, Firefox, FirefoxOptions, FirefoxService, Keys

from tests.support.charts import eventually
from tests.support.detections import analysed

pytestmark = pytest.mark.browser


@pytest.fixture
def firefox(tmp_path):
    paths = [shutil.which(name) for name in ("firefox", "geckodriver")]
    assert all(paths), "this needs firefox and geckodriver on the PATH, as under make test-page"
    options = FirefoxOptions()
    options.binary_location = str(Path(paths[0]).with_name("FirefoxApp") / "firefox")  # conda's
    options.add_argument("-headless")
    options.set_preference("browser.download.folderList", 2)
    options.set_preference("browser.download.dir", str(tmp_path))
    with Firefox(options, FirefoxService(paths[1])) as driver:
        driver.set_window_size(1280, 900)
        driver.implicitly_wait(30)
        yield driver


def test_curves_errors_a_sweep_and_labels(firefox, serve, tmp_path):
    def find(selector):
        return firefox.find_element("css selector", selector)

    def shows(selector, code, expected):
        script = f"return [...document.querySelectorAll(arguments[0])].map((e) => {code})"
        eventually(lambda: firefox.execute_script(script, selector), expected)

    analysed(tmp_path / "runs/a", {"x": 9}, {"x": 1, "y": 3})
    analysed(tmp_path / "runs/b", {"x": 8})
    firefox.get(serve(tmp_path / "runs"))
    shows(".plot", "e.data?.map((each) => each.y.at(-1))", [[42, 46]])
    find("[aria-label='Chart of AP']").send_keys("+")
    shows(".plot", "e.layout.xaxis.range[1] < 1", [True])
    find("[aria-label='Chart of AP']").send_keys("0")
    find("[aria-label='Save AP'] :last-child").click()
    eventually(lambda: (file := tmp_path / "AP.csv").exists() and file.read_text().count("\n"), 4)
    find("nav [value=media]").click()
    shows(".matrix", "e.rows.length", [3, 3])  # either run's may come first
    find("[aria-label^='cat, taken for dog']").click()
    shows("dialog figcaption", "e.textContent", ["name: y · errors: 3"])
    ActionChains(firefox).send_keys(Keys.RIGHT).perform()
    shows("dialog figcaption", "e.textContent", ["name: x · errors: 1"])
    shows("dialog img", "e.naturalWidth === 50 && e.clientWidth > 500", [True, True])
    ActionChains(firefox).send_keys(Keys.ESCAPE).perform()
    shows("dialog", "e.open", [False])
    find("nav [value=sweep]").click()
    plot = find("[aria-label='Scatter plot'] .nsewdrag")
    drag = ActionChains(firefox).move_to_element(plot).click_and_hold().move_by_offset(20, -20)
    drag.move_by_offset(
        plot.size["width"] // 2 - 15, 15 - plot.size["height"] // 2
    ).release().perform()
    shows(".runs tbody th", "e.textContent", ["a"])
    find("[aria-label=Tags]").send_keys("good", Keys.ENTER)
    shows(".runs tbody tr", "e.textContent.includes('good')", [True])
