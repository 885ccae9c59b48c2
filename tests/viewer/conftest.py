import contextlib
import shutil
import signal
import subprocess
import sys

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.commands import sweep

QUIET = "gpu quic background-networking component-update sync"


@pytest.fixture(scope="session")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    assert path, "these tests need chromium on the PATH"
    expect.set_options(timeout=30_000)
    flags = ["--no-first-run", *(f"--disable-{each}" for each in QUIET.split())]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=flags)


@pytest.fixture
def page(browser):
    """An exception in the page's code fails the test."""
    context = browser.new_context(viewport={"width": 1280, "height": 900})
    page, errors = context.new_page(), []
    page.on("pageerror", errors.append)
    yield page
    context.close()
    assert not errors


@pytest.fixture
def serve():
    """Starts `writers view`, and gives its address. `serve.stop()` is Ctrl-C."""

    def heed_ctrl_c():
        """A shell's background job is started with it ignored."""
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    def stop(process):
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 0

    def start(folder, port=0):
        command = [sys.executable, "-m", "writers.cli", "view", str(folder), "--port", str(port)]
        process = subprocess.Popen(command, stdout=subprocess.PIPE, preexec_fn=heed_ctrl_c)
        started.enter_context(process)
        started.callback(process.kill)
        started.callback(stop, process)
        return process.stdout.readline().split()[1].decode()

    with contextlib.ExitStack() as started:
        start.stop = started.close
        yield start


@pytest.fixture(scope="session")
def six(tmp_path_factory):
    return sweep(tmp_path_factory.mktemp("six"))
