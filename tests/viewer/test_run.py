"""The tab of one run, and what a report keeps to itself."""

import subprocess

import pytest
from playwright.sync_api import expect

from tests.support.commands import writers
from tests.support.launching import LOOP, launch, script

pytestmark = pytest.mark.browser

CRASH = """while not os.path.exists('a/record/attempt-0000.setup'): time.sleep(0.01)
print('<b>my own</b>'); os.abort()"""


def test_it_has_the_cause_the_output_and_the_code(tmp_path, page, serve):
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    for name, last, code in [("a", CRASH, -6), ("b", "pass", 0)]:
        launch(tmp_path, script(tmp_path, LOOP.replace("out", name), last)).finish(code)
    page.goto(serve(tmp_path) + "#tab=run&one=a")
    expect(page.get_by_text("It crashed at train.py:9: Aborted.")).to_be_visible()
    expect(page.locator(".printed")).to_have_text("step 0 step 1 step 2 <b>my own</b>")
    expect(page.locator("pre").last).to_contain_text("+pass")
    writers("report", tmp_path, "-o", tmp_path / "report.html")
    assert "my own" not in (tmp_path / "report.html").read_text()
