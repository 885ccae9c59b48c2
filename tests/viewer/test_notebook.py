"""In a real kernel."""

import html
import re
from urllib.request import urlopen

import pytest

from tests.support.processes import ROOT


@pytest.fixture
def cell(tmp_path):
    """Runs code, and gives what a notebook would show of its result."""
    from jupyter_client.manager import start_new_kernel

    manager, client = start_new_kernel(cwd=tmp_path)

    def run(code):
        shown = {}
        reply = client.execute_interactive(
            code, timeout=90, output_hook=lambda each: shown.update(each["content"].get("data", {}))
        )
        assert reply["content"]["status"] == "ok", reply["content"]["evalue"]
        return shown

    run(f"import sys; sys.path.insert(0, {str(ROOT)!r}); import writers")
    run("run = writers.open_run('sweep/a', ['record'], cfg={'lr': 1}); run.log({'loss': 0.5})")
    yield run
    client.stop_channels()
    manager.shutdown_kernel(now=True)


def test_an_open_run_shows_as_a_table_and_a_figure(cell):
    shown = cell("run.log({'loss': 0.25, '<b>$x$': 1}); writers.read_run('sweep/a')")["text/html"]
    assert "<td>loss</td><td>0.25</td>" in shown and "running" in shown and "<b>" not in shown
    assert (
        "<td>0.125</td>"
        in cell("run.log({'loss': 0.125}); writers.read_runs('sweep')")["text/html"]
    )
    for code in (
        "writers.read_run('sweep/a').plot()",
        "writers.read_runs('sweep').plot('loss', smooth=0.5)",
    ):
        assert "image/png" in cell(code)
    address = html.unescape(re.search('src="(.*?)"', cell("writers.view('sweep')")["text/html"])[1])
    assert address in cell("writers.view('sweep')")["text/plain"]
    with urlopen(address) as page:
        assert "frame-ancestors" not in page.headers["Content-Security-Policy"]


@pytest.mark.browser
def test_the_page_draws_in_a_cell(cell, browser, tmp_path):
    (tmp_path / "notebook.html").write_text(cell("writers.view('sweep')")["text/html"])
    with browser.new_page() as page:
        page.goto((tmp_path / "notebook.html").as_uri())
        page.frame_locator("iframe").locator(".ytick").first.wait_for()
