"""Output is stored as a terminal would show it, within a limit."""

import io

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tqdm import tqdm

from tests.support.launching import launch
from writers import read_run
from writers.launch import transcript
from writers.launch.screen import Screen
from writers.record import facts, output
from writers.record.launched import Begun


def rows(*parts):
    screen = Screen()
    for part in parts:
        screen.feed(part)
    return screen.rows


@pytest.mark.parametrize(
    ("printed", "left"),
    [
        ("10%\r20%\r\nnext", ["20%", "next"]),
        ("a long one\rshort\x1b[K", ["short"]),
        ("abc\b\bX", ["aXc"]),
        ("\x1b[1;31mred\x1b[0m \x1b]8;;http://a\x1b\\link\x1b]8;;\x07\x1b(B", ["red link"]),
        ("one\ntwo\n\x1b[2A\x1b[2KONE\n", ["ONE", "two", ""]),
        ("kept\n\x1b[2J\x1b[Hnew", ["kept", "new"]),
    ],
)
def test_what_is_left_on_the_screen(printed, left):
    assert rows(printed.encode()) == left


def test_nested_bars_are_a_line():
    file = io.StringIO()
    for _ in tqdm(range(3), "epochs", file=file, mininterval=0):
        list(tqdm(range(50), "batches", file=file, mininterval=0, leave=False))
    (line,) = filter(str.strip, rows(file.getvalue().encode()))
    assert line.startswith("epochs: 100%")


@given(st.lists(st.sampled_from(["a", "é", "\n", "\r", "\x1b[A", "\x1b[31m", "\x1b[K"])), st.data())
def test_it_makes_no_difference_where_a_read_ends(parts, data):
    whole = "".join(parts).encode()
    cut = data.draw(st.integers(0, len(whole)))
    assert rows(whole[:cut], whole[cut:]) == rows(whole)


def test_the_start_and_the_end_are_kept_and_the_rest_is_counted(tmp_path, monkeypatch):
    monkeypatch.setattr(output, "HEAD_BYTES", 1000)
    monkeypatch.setattr(output, "TAIL_BYTES", 2000)
    monkeypatch.setattr(transcript, "_MAX_BYTES", 5000)
    own, kept = facts.Facts(tmp_path, 0, None, None), transcript.Transcript()
    attempt, followed, count = Begun(tmp_path, own.claim(), 0, own.started), b"", 0
    kept.add(b"api_key=abc123\n", 1)
    for number in range(1, 10_000):
        kept.add(b"%d\n" % number, 1)
        if number % 99 == 0:
            kept.save(attempt)
            new, count = output.after(output.read(tmp_path, 0), count)
            followed += new
    lines = output.read(tmp_path, 0).decode().splitlines()
    (gap,) = [line for line in lines if "left out" in line]
    assert lines[:2] == ["api_key=***", "1"] and lines[-1] == "9999" and len(lines) < 1400
    assert int(gap[1:].split()[0].replace(",", "")) + len(lines) - 1 == 10_000
    assert followed.split()[1:] == [b"%d" % number for number in range(1, 10_000)]


def test_secrets_are_masked_and_figures_are_not(tmp_path):
    code = 'echo ms/token: 12.5; echo "| $MY_API_KEY | $2 |"'
    command = ["sh", "-c", code, "sh", "--password", "hunter2hunter2"]
    launch(tmp_path, command, "--dir", "a", env={"MY_API_KEY": "abcdefgh123"}).finish()
    assert read_run(tmp_path / "a").output() == "ms/token: 12.5\n| *** | *** |\n"
