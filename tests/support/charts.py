"""Reading what Plotly has drawn in a browser."""

import time

import pytest

# What the page asks at first.
OVERVIEW = dict.fromkeys(("where", "sort", "metrics", "reverse", "earlier", "search"), "")
OVERVIEW |= {"group": [], "only": [], "dropped": [], "ends": {}, "picked": None}


def eventually(read, expected):
    """Waits until `read()` gives that."""
    end = time.monotonic() + 30
    while (found := read()) != expected and time.monotonic() < end:
        time.sleep(0.1)
    assert found == expected


def chart(page, name):
    return page.get_by_role("img", name=f"Chart of {name}", exact=True)


def traces(page, name, kind="line"):
    """Those of a kind: line, band or marks."""
    found = chart(page, name).evaluate("element => element.data ?? []")
    return [each for each in found if kind in each["uid"]]


def ends(page, name):
    """The last value of each line."""
    return pytest.approx([each["y"][-1] for each in traces(page, name)])


def axis(page, name, which, field="range"):
    return chart(page, name).evaluate(f"element => element.layout?.{which}axis.{field}")


def drag_across(page, name, first, last):
    """From one x to another, with the mouse."""
    chart(page, name).scroll_into_view_if_needed()
    low, high = axis(page, name, "x")
    box = chart(page, name).locator(".nsewdrag").first.bounding_box()
    start, stop = (box["x"] + box["width"] * (x - low) / (high - low) for x in (first, last))
    page.mouse.move(start, y := box["y"] + box["height"] / 2)
    page.mouse.down()
    page.mouse.move(stop, y, steps=3)
    page.mouse.up()


def card(page, name):
    """Scrolled into sight."""
    found = page.locator(".card", has=page.get_by_role("heading", name=name, exact=True))
    found.scroll_into_view_if_needed()
    return found
