"""Wide puts read back as any others do. With `small`, a put is wide from 4 names on."""

import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.readers import read_json
from writers import open_run, read_run
from writers.cli.main import main
from writers.read.find import one_run
from writers.record import layout, stream
from writers.record.grids import grids


@pytest.fixture
def small(monkeypatch):
    for name, value in {"WIDE": 4, "_TILE_VALUES": 4, "_MIN_TILE_COLUMNS": 2}.items():
        monkeypatch.setattr(f"writers.record.blocks.{name}", value)
    monkeypatch.setattr("writers.record.index.SEGMENT_BATCHES", 2)
    monkeypatch.setattr("writers.record.grids._BLOCK_VALUES", 9)
    monkeypatch.setattr("writers.record.blocks._UNPROVEN_LAYOUTS", 64)
    monkeypatch.setattr("writers.record.delegates.MAX_SHOWN_IN_FAMILIES", 4)


def rows_of(table):
    return [
        (n, s, repr(v))
        for n, s, v in zip(table["name"], table["step"], table["value"], strict=True)
    ]


def by_name(rows):
    return sorted(rows, key=lambda row: row[0])


def in_grids(folder):
    return [
        (series.name, step, repr(value))
        for grid in grids(one_run(folder).source, None)
        for step, row in zip(grid.steps.tolist(), grid.values.tolist(), strict=True)
        for series, value in zip(grid.series, row, strict=True)
    ]


values = st.sampled_from([0.5, 0.1, -3.0, 1e300, float("nan"), float("inf")])
a_put = st.tuples(st.sampled_from([[0], [0, 1, 2, 3, 4], [4, 3, 2, 1], [*range(9)]]), values)
a_step = st.tuples(st.lists(a_put, min_size=1, max_size=3), st.booleans())
attempts = st.lists(
    st.tuples(st.integers(0, 9), st.lists(a_step, min_size=1, max_size=5)), min_size=1, max_size=3
)


@settings(max_examples=25)
@given(attempts, st.integers(1, 9))
def test_any_puts_through_resumes_and_a_fork(small, tmp_path_factory, attempts, fork):
    root, expected, start = tmp_path_factory.mktemp("run"), [], 0
    for number, (back, steps) in enumerate(attempts):
        start = max(start - back, 1) if number else 0
        expected = [row for row in expected if row[1] < start]
        with open_run(root / "a", ["record", "json"], 2, start) as run:
            run.define("*", reduce="all")
            for puts, flushes in steps:
                for labels, value in [*puts, (range(9), 1.0)]:
                    own = [value * (label + 1) for label in labels]
                    run.put_vector("v", own, labels)
                    expected += [
                        (f"v/{n}", run.iter, repr(v)) for n, v in zip(labels, own, strict=True)
                    ]
                assert not flushes or run.flush()
                run.step()
            start = run.iter
    with open_run(root / "b", ["record"], start_iter=fork, parent=root / "a") as run:
        run.put_scalar("own", 1)
    assert rows_of(read_run(root / "a").scalars()) == expected
    assert rows_of(read_run(root / "a").scalars("v/3")) == [e for e in expected if e[0] == "v/3"]
    assert by_name(in_grids(root / "a")) == by_name(expected)
    assert sorted(e[:2] for e in read_json(root / "a").scalars) == sorted(e[:2] for e in expected)
    shutil.rmtree(root / "a/record/cache", ignore_errors=True)
    assert rows_of(read_run(root / "a").scalars()) == expected
    shutil.rmtree(root / "a")
    inherited = [*(row for row in expected if row[1] < fork), ("own", fork, "1.0")]
    assert rows_of(read_run(root / "b").scalars()) == inherited
    assert by_name(in_grids(root / "b")) == by_name(inherited)
    main(["sync", str(root / "b"), "--to", "json"])
    assert sorted(e[:2] for e in read_json(root / "b").scalars) == sorted(e[:2] for e in inherited)


def wide_run(folder, steps, **options):
    data = np.random.default_rng(0).random((steps, 2000), np.float32)
    with open_run(folder, ["record"], **options) as run:
        for row in data:
            run.put_vector("v", row)
            run.put_scalar("loss", row[0])
            run.iter % 10 == 9 and run.flush()
            run.step()
    return data


def test_a_single_takes_under_five_bytes_with_its_index(tmp_path):
    data = wide_run(tmp_path, 200)
    assert list(read_run(tmp_path).scalars("v/1999").value) == list(data[:, 1999])
    files = [
        each for each in (tmp_path / "record").rglob("*") if each.suffix in (".arrows", ".index")
    ]
    assert len(files) == 2 and sum(each.stat().st_size for each in files) < 5 * data.size


@pytest.mark.parametrize("has_its_index", [True, False])
def test_damage_to_the_batch_with_the_names_costs_no_other(tmp_path, warnings, has_its_index):
    data, file = wide_run(tmp_path, 200), layout.attempt_file(tmp_path, 0)
    first, *_ = stream.scan(file, pytest.fail)
    lost = len(next(stream.decode([first]))[2]["blocks"][0]["puts"])
    with open(file, "r+b") as opened:
        opened.write(bytes(len(first.data)))
    if not has_its_index:
        shutil.rmtree(tmp_path / "record/cache")
    assert list(read_run(tmp_path).scalars("v/5").value) == list(data[lost:, 5])
    assert warnings and all("is damaged" in each for each in warnings)


def test_names_that_never_repeat_get_few_layouts(small, tmp_path):
    with open_run(tmp_path, ["record"]) as run:
        for step in range(100):
            run.put_vector("v", np.arange(4), range(step, step + 4))
            run.flush()
            run.step()
    assert len(one_run(tmp_path).source.attempts[0].sheets()) == 64
    assert list(read_run(tmp_path).scalars("v/65").value) == [3, 2, 1, 0]


def test_lost_names_cost_only_their_blocks(tmp_path, warnings):
    wide_run(tmp_path, 50)
    first, second, *_ = stream.scan(file := layout.attempt_file(tmp_path, 0), pytest.fail)
    with open(file, "r+b") as opened:
        opened.write(bytes(len(first.data) + len(second.data)))
    main(["sync", str(tmp_path), "--to", "json", "WRITERS.PERIOD=1"])
    assert read_json(tmp_path).names() == {"loss"} and read_json(tmp_path).steps("loss")[-30:] == [
        *range(20, 50)
    ]
    assert any("is damaged" in each for each in warnings)


@pytest.mark.parametrize("others", [{"loss": 1}, {}])
def test_a_resume_among_thousands_of_names_marks_a_family_as_one(tmp_path, others):
    def train(steps, value):
        with open_run(tmp_path, ["record", "json"], resume=True) as run:
            for step in steps:
                run.put_vector("shown", np.full(8, value), cur_iter=step)
                run.log({f"v/{n}": value for n in range(6000)} | others, step)

    train(range(30), 1.0)
    train(range(10, 25), 2.0)
    for name in ("shown/7", "v/5999"):
        assert list(read_run(tmp_path).scalars(name).value) == [1] * 10 + [2] * 15
    assert read_json(tmp_path).series("shown/7")[-1] == (24, 2)
    assert sum(len(mark.spans) for mark in one_run(tmp_path).source.attempts[1].marks()) < 100
