"""`writers view`, in Chromium."""

import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from playwright.sync_api import Page, sync_playwright

import writers

Result = dict[str, float]

_QUIET = ("gpu", "quic", "background-networking", "component-update", "sync")
_CURVE = ".scatterlayer .js-line"


@contextmanager
def _browser() -> Iterator[Page]:
    """It is open before any clock starts, as a user's is, and has nothing in its cache."""
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        sys.exit("this needs chromium on the PATH")
    with sync_playwright() as playwright:
        flags = [f"--disable-{each}" for each in _QUIET]
        page = playwright.chromium.launch(executable_path=path, args=flags).new_page()
        page.wait_for_timeout(2000)  # for the rest of its own start
        yield page


@contextmanager
def _serving(folder: str) -> Iterator[str]:
    command = [sys.executable, "-m", "writers.cli", "view", folder, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield next(iter(server.stdout or ())).split()[1]
        finally:
            server.terminate()


def _wait(page: Page, selector: str) -> None:
    page.wait_for_function("selector => document.querySelector(selector)", arg=selector)


def first_curves(folder: str) -> Result:
    """From the start of the command's process."""
    with _browser() as page:
        start = time.perf_counter()
        with _serving(folder) as address:
            page.goto(address, wait_until="commit")
            _wait(page, _CURVE)
            return {"wall": time.perf_counter() - start}


def zoom(folder: str, steps: int) -> Result:
    """To the middle half of a noisy curve."""
    with writers.open_run(folder, ["record"]) as storage:
        for value in np.random.default_rng(0).random(steps).tolist():
            storage.put_scalar("loss", value)
            storage.step()
    with _browser() as page, _serving(folder) as address:
        page.goto(address)
        _wait(page, _CURVE)
        start = time.perf_counter()
        with page.expect_response("**/ask/chart?*") as answer:
            page.locator(".plot").press("+")
        return {"bytes": len(answer.value.body()), "wall": time.perf_counter() - start}


def many_names(folder: str, names: int) -> Result:
    """Each time is until a curve is drawn."""
    with writers.open_run(folder, ["record"]) as storage:
        for row in np.random.default_rng(0).random((200, names)).tolist():
            storage.put_scalars(loss=row[0], **{f"layer/{n}": each for n, each in enumerate(row)})
            storage.step()
    result = {"start": first_curves(folder)["wall"]}
    with _browser() as page, _serving(folder) as address:
        page.goto(address)
        _wait(page, _CURVE)
        curve = f"[aria-label='Chart of layer/%d'] {_CURVE}"
        for work, code, drawn in [
            ("open", "document.querySelector('[data-key=\"layer/*\"]').click()", ".family .hm"),
            ("each", "document.querySelector('.note button').click()", curve % 0),
            ("scroll", "scrollTo(0, document.body.scrollHeight)", curve % (names - 1)),
        ]:
            start = time.perf_counter()
            page.evaluate(code)
            _wait(page, drawn)
            result[work] = time.perf_counter() - start
            page.wait_for_timeout(2000)
        return result | {"drawn": page.locator(".plot:has(svg)").count()}
